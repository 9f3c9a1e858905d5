"""The built-in nucleus detector and classifier."""
