"""Which term of a target translates each term of its source."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.ragged import Array, Ragged
from analyze.progress import track
from analyze.text.aligner import link_probabilities
from analyze.text.terms import TermIndex
from reports.locale import Phrase, tr, trn

MAX_WORDS = 150  # of each side of a row. The work grows with the square of the length
_LEAST_CONFIDENCE = 0.4


def align_terms(source: TermIndex, target: TermIndex) -> pl.DataFrame:
    """Match the terms of each source with those of its translation.

    Two terms match if their words are aligned with each other and with little else, and neither
    has a better match.

    Args:
        source: The terms of the sources.
        target: The terms of their translations, line for line.

    Returns:
        A row per match: `line`, a `confidence` from 0 to 1, and the `term`, `start` and `end` of
        each side, as `source_term`, `target_term` and so on.
    """
    ids: dict[str, int] = {}
    usable = ~too_long(source, target)
    sides = [_Side.of(index, usable, ids) for index in (source, target)]
    found: list[list[Array]] = [[np.zeros(0, np.int64)], [np.zeros(0, np.int64)], [np.zeros(0)]]
    links = link_probabilities(sides[0].words, sides[1].words)
    for line, (forward, backward) in enumerate(track(links, tr("aligning rows"), len(usable))):
        (ours, our_content), (theirs, their_content) = (side.in_line(line) for side in sides)
        if not (forward.size and len(ours) and len(theirs)):
            continue
        # Function words need no translation.
        forward, backward = forward * their_content, backward * our_content[:, None]
        shared = ours @ (forward + backward) @ theirs.T
        our_total = ours @ (forward.sum(1) + our_content)
        their_total = theirs @ (backward.sum(0) + their_content)
        confidence = shared / (our_total[:, None] + their_total - shared + 1e-9)
        best = confidence.argmax(1)
        mutual = np.flatnonzero(confidence.argmax(0)[best] == np.arange(len(best)))
        found[0].append(sides[0].bounds[line] + mutual)
        found[1].append(sides[1].bounds[line] + best[mutual])
        found[2].append(confidence[mutual, best[mutual]])
    first, second, confidence = map(np.concatenate, found)
    span = pl.col("term", "start", "end")
    return (
        source.occurrences[first]
        .select("line", span.name.prefix("source_"))
        .hstack(target.occurrences[second].select(span.name.prefix("target_")))
        .with_columns(confidence=pl.Series(confidence).round(4))
        .filter(pl.col("confidence") >= _LEAST_CONFIDENCE)
    )


def too_long(source: TermIndex, target: TermIndex) -> Array:
    """For each line, whether `align_terms` skips it because a side has over `MAX_WORDS` words."""
    lengths = [np.bincount(i.words["line"], minlength=len(i.texts)) for i in (source, target)]
    return np.maximum(*lengths) > MAX_WORDS


def too_long_note(count: int) -> Phrase:
    """Tells the user that `count` rows were `too_long`."""
    return trn(
        "{n:,} row has over {words} words, and was not aligned. Split it into sentences.",
        "{n:,} rows have over {words} words, and were not aligned. Split them into sentences.",
        count,
        words=MAX_WORDS,
    )


@dataclass(frozen=True)
class _Side:
    words: Ragged  # without those of the lines that are skipped
    content: Array  # for each of `words`, 1 unless it is a function word
    spans: Array  # the first and the last word of each occurrence, counted within its line
    bounds: Array  # where the occurrences of each line begin

    @classmethod
    def of(cls, index: TermIndex, usable: Array, ids: dict[str, int]) -> "_Side":
        keys = index.words["key"]
        stems = {
            key: ids.setdefault(index.language.stem(key), len(ids)) for key in keys.unique().sort()
        }
        numbers = keys.replace_strict(stems, return_dtype=pl.Int64).to_numpy()
        words = Ragged(numbers, index.words["line"].to_numpy(), len(usable))
        kept = usable[words.row]
        content = ~index.words["role"].is_in(["function", "link"]).to_numpy()
        lines = index.occurrences["line"].to_numpy()
        spans = index.occurrences["first", "last"].to_numpy() - words.starts[lines, None]
        bounds = np.searchsorted(lines, np.arange(len(usable) + 1))
        return cls(words.where(kept), content[kept].astype(float), spans, bounds)

    def in_line(self, line: int) -> tuple[Array, Array]:
        """A matrix of which words belong to which occurrence, and the words' `content`."""
        start, places = self.words.starts[line], np.arange(self.words.lengths[line])
        spans = self.spans[self.bounds[line] : self.bounds[line + 1]]
        inside = (spans[:, :1] <= places) & (places <= spans[:, 1:])
        return inside.astype(float), self.content[start : start + len(places)]
