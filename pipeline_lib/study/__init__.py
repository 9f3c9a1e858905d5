"""Config, sample sheet, result paths and atomic writes. The Snakefile loads this, so imports stay light."""
