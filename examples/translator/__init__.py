"""The parts of `examples/translate.py`, which the benchmarks use too."""
