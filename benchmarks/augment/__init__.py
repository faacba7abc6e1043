"""Benchmarks of `analyze augment`. docs/augment.md has their commands and results."""
