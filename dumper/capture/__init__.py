"""Measure a batch, its logits, the optimizer and the parameters."""
