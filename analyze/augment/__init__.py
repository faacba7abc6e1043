"""New training examples, with words swapped for synonyms that the model backed in place."""
