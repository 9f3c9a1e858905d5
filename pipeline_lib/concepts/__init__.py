"""Semantic maps: one concept, or none, for each patch."""
