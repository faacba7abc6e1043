"""The prompts and answers of the sampled rows as plain text, and their sentence pairs."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from analyze.examples.rows import Row, Rows
from analyze.text.aligner import fit_percentiles

_MAX_PAIRS = 3_000


class Exchange(NamedTuple):
    """An answer, translation or document with the text before it, without special tokens."""

    row: Row
    prompt: str  # the source or the earlier turns; empty for a document
    answer: str
    places: Sequence[int]  # the answer's positions in `row.tokens`
    complete: bool  # whether the answer's end is in the row


def read_exchanges(rows: Sequence[Row], has_prompts: bool, is_stream: bool) -> Iterator[Exchange]:
    """Give one exchange for each assistant turn, and one for each row that is not a chat.

    Args:
        rows: Rows that have been decoded.
        has_prompts: Whether the tokens before a row's first label are a prompt.
        is_stream: Whether the rows are chunks, which start and end anywhere.
    """
    for row in rows:
        spans, prompt = row.plain_spans, ""
        for turn in row.turns:
            body = spans[turn.header.stop - row.start : turn.end - row.start]
            text = "".join(body).strip()
            if turn.role == "assistant":
                places = turn.words or range(turn.header.start, turn.end + 1)
                yield Exchange(row, prompt.strip(), text, places, turn.end < row.end)
            prompt += f"{text}\n"
        if not row.turns and row.length and True in row.supervised:
            size = max(row.first_target - row.start, 0) if has_prompts else 0
            prompt = row.plain_source + "".join(spans[:size])
            answer, places = "".join(spans[size:]), range(row.start + size, row.end)
            yield Exchange(
                row, prompt.strip(), answer.strip(), places, row.finished and not is_stream
            )


class SentencePairs:
    """The distinct pairs of a seq2seq run, each from the row where it first occurs.

    Args:
        rows: Rows that have been decoded.
    """

    def __init__(self, rows: Rows) -> None:
        distinct: dict[tuple[int, ...], Row] = {}
        for row in rows.all_rows:
            if row.source and row.length:
                distinct.setdefault(row.content, row)
        self.rows = list(distinct.values())[:: len(distinct) // _MAX_PAIRS + 1]
        self.sources = [
            _words(rows.source_roles.specials, r.source, r.source_spans) for r in self.rows
        ]
        self.targets = [_words(rows.roles.specials, r.text, r.spans) for r in self.rows]

    @cached_property
    def fit(self) -> np.ndarray:
        """For each pair, the fraction of wrong pairs that match worse."""
        return fit_percentiles(self.sources, self.targets)

    @cached_property
    def is_translation(self) -> bool:
        """Whether the two sides have different words, and about the same length."""
        a, b, c, d = (
            Counter(chain(*side[half::2]))
            for side in (self.sources, self.targets)
            for half in (0, 1)
        )
        source_size, target_size = a.total() + b.total(), c.total() + d.total()
        # Two halves of one side show how much overlap one language gives.
        within, between = _overlap(a, b) + _overlap(c, d), _overlap(a, d) + _overlap(b, c)
        return source_size / 3 < target_size < 3 * source_size and between < 0.55 * within


def _words(specials: Set[int], ids: Sequence[int], spans: Sequence[str]) -> list[str | int]:
    """Tokens are compared by their text, because the sides can have different vocabularies."""
    return [
        span.strip() or id_ for id_, span in zip(ids, spans, strict=True) if id_ not in specials
    ]


def _overlap(a: Counter[str | int], b: Counter[str | int]) -> float:
    totals = a.total(), b.total()
    return sum(min(a[word] / totals[0], b[word] / totals[1]) for word in a.keys() & b.keys())
