"""Send a finished study to another hospital, and apply it there."""
