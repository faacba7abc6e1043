"""Turn any tokenizer into the vocabulary table of a dump."""
