"""The slidelogic command."""
