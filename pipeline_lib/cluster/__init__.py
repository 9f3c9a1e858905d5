"""What jobs ask of a cluster, and what is wrong with its settings."""
