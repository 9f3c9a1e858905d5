"""Render stored results as HTML."""
