"""Read datasets in their common formats, and write them back."""

from analyze.corpus.reader import read_corpus
from analyze.corpus.rows import Corpus, CorpusError, Message, Row

__all__ = ["Corpus", "CorpusError", "Message", "Row", "read_corpus"]
