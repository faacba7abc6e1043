"""Data augmentation: new training examples, in which words are replaced by synonyms."""
