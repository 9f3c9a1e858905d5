"""Colours and overlays."""
