"""Near-synonyms, from the top-k lists of a dump or from a pretrained model."""
