"""Whole words: found in text and in tokens, and told from other forms of themselves."""
