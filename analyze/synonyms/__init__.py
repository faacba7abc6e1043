"""Near-synonyms, mined from what the model would have said instead."""
