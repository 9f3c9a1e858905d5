"""The kinds of endpoint. Each has a module for learning it, and one for its statistics."""
