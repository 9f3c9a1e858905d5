"""What a user describes: the config and the sample sheet. The Snakefile loads this, so imports stay light."""
