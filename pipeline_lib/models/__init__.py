"""Multiple-instance models, without any I/O."""
