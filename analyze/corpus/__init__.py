"""The one reader of corpus files: TSV, CSV, JSONL, Parquet, plain text and aligned files."""

from analyze.corpus.reader import read_corpus
from analyze.corpus.rows import Corpus, CorpusError, Message, Row

__all__ = ["Corpus", "CorpusError", "Message", "Row", "read_corpus"]
