"""`analyze record`: run a training command unchanged, and record the trainers that it starts."""
