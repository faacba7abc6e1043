"""Checks that name a training fault from the dump alone."""
