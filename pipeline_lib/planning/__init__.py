"""From a config and a sheet to the settings of each step."""
