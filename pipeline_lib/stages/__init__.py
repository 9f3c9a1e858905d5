"""The workflow's steps: each is a function from its settings and input files to its output files."""
