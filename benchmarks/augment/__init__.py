"""Benchmarks of `analyze augment`. README.md has their methods and results."""
