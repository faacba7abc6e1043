"""Training examples that are probably wrong."""
