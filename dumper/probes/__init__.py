"""Extra forward passes that do not affect training: the probes and the audit."""
