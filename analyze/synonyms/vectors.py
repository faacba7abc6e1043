"""Evidence from a sentence encoder: the terms whose vectors are close."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np
import polars as pl

from analyze.progress import track
from analyze.synonyms.abbreviations import is_short_form
from analyze.synonyms.evidence import Pair, pair_of
from analyze.text.terms import TermIndex, is_abbreviation
from reports.locale import tr

Encode = Callable[[Sequence[str]], np.ndarray]

# So many terms are embedded: a number for each text, within these bounds.
_TERMS_PER_TEXT, _LEAST_TERMS, _MOST_TERMS = 1.5, 15_000, 100_000
_NEAREST, _PARTNERS, _LEAST_COSINE = 30, 4, 0.55
_QUERIES_AT_ONCE = 256
_CENTRE_PRIOR = 10  # the mean of a few terms is no background


class Vectors:
    """The vectors of a corpus's terms, with their mean removed, and of length 1.

    Args:
        encode: Turns texts into vectors.
        index: The corpus. If it has too many terms, rare phrases are left out.
    """

    def __init__(self, encode: Encode, index: TermIndex) -> None:
        most = int(np.clip(_TERMS_PER_TEXT * len(index.texts), _LEAST_TERMS, _MOST_TERMS))
        short = (pl.col("size") < 3) | (pl.col("count") > 1)
        terms = index.terms.filter(
            pl.col("whole") | (pl.col("size") == 1) | (pl.col("count") == 1),
            # The vector of one Chinese character says little.
            pl.col("listed") | (pl.col("key").str.len_chars() > 1),
        )
        terms = terms.sort(
            "listed", "whole", (pl.col("count") > 1) | (pl.col("size") == 1), short, "field",
            "count", descending=True, maintain_order=True,
        ).head(most)  # fmt: skip
        self._encode, self._numbers = encode, dict[str, int]()
        self._mean, self._vectors = np.zeros(0), np.zeros((0, 0))
        self.add(dict(terms["key", "text"].iter_rows()))
        self._terms = list(self._numbers)

    def add(self, texts: dict[str, str]) -> None:
        """Embed more `texts`, given by their keys. They are no candidates for `neighbours`."""
        # An abbreviation's vector is close to those of others with the same letters.
        new = {k: t for k, t in texts.items() if k not in self._numbers and not is_short_form(t)}
        if not new:
            return
        vectors = self._encode([_lowered(text) for text in new.values()])
        if not self._numbers:
            self._mean = vectors.sum(0) / (len(vectors) + _CENTRE_PRIOR)
            self._vectors = vectors[:0]
        vectors = vectors - self._mean
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
        self._vectors = np.concatenate([self._vectors, vectors])
        self._numbers |= {key: number for number, key in enumerate(new, len(self._numbers))}

    def cosine(self, key: str, other: str) -> float | None:
        if key not in self._numbers or other not in self._numbers:
            return None
        return float(self._vectors[self._numbers[key]] @ self._vectors[self._numbers[other]])

    def neighbours(
        self, keys: Sequence[str], may_pair: Callable[[str, str], bool]
    ) -> Iterator[Pair]:
        """Pair each of `keys` with its nearest terms, of those that `may_pair` accepts."""
        keys = [key for key in keys if key in self._numbers]
        nearest = min(_NEAREST, len(self._terms))
        for first in track(range(0, len(keys), _QUERIES_AT_ONCE), tr("comparing batches of terms")):
            batch = keys[first : first + _QUERIES_AT_ONCE]
            queries = self._vectors[[self._numbers[key] for key in batch]]
            all_cosines = queries @ self._vectors[: len(self._terms)].T
            for key, cosines in zip(batch, all_cosines, strict=True):
                close = np.flatnonzero(cosines >= _LEAST_COSINE)
                others = (self._terms[n] for n in close[np.argsort(-cosines[close])[:nearest]])
                partners = (other for other in others if other != key and may_pair(key, other))
                yield from (pair_of(key, other) for other in islice(partners, _PARTNERS))


def _lowered(text: str) -> str:
    return " ".join(word if is_abbreviation(word) else word.lower() for word in text.split())
