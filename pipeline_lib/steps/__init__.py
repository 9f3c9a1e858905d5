"""The settings that each step of the workflow receives, as a file."""
