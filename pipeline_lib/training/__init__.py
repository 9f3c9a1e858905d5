"""Folds, bags, the training loop and checkpoints."""
