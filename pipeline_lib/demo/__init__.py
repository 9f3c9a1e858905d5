"""Generate a synthetic study."""
