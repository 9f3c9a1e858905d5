"""Annotation and cell files, and the shapes in them."""
