"""Recording from inside a training framework. Each adapter imports its own framework alone."""
