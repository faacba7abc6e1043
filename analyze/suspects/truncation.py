"""Which examples the training code may have truncated, although the user's file has them whole."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from analyze.dump.ragged import Array, Ragged
from analyze.suspects.occurrences import Occurrences, count_ids, of_ids
from analyze.text.defects import DEFECTS
from dumper.format import CORPUS

# The reasons that the loss of the end of a source, or of a target, can cause.
_FROM_SHORT_SOURCE = (
    *("misaligned", "extra-text", "junk", "changed-number"),
    *("placeholder", "markup-only"),
)
_FROM_SHORT_TARGET = (
    *("misaligned", "cut-off", "echo", "changed-number", "lost-negation"),
    *DEFECTS,
)
_USUAL_ENDING = 0.05  # the fraction of texts that end in a token such as "."
_FEW_ROWS = 3


@dataclass(frozen=True)
class LengthLimits:
    """The `max_length` that a run seems to have used, in tokens. Infinite where it had none."""

    source: float
    target: float
    total: float
    has_stop_tokens: bool

    @classmethod
    def fit(cls, seen: Occurrences) -> LengthLimits:
        return cls(
            _limit(seen.source.lengths, seen.source),
            _limit(seen.text.lengths, seen.text),
            _limit(seen.length, seen.text),
            bool(seen.stopped.mean() > 0.5),
        )

    def truncated(self, seen: Occurrences) -> tuple[Array, Array]:
        """The rows whose source may have been truncated, and those whose target may."""
        # `analyze score` leaves out a row that is too long, and never truncates one.
        trained = (seen.frame["split"] != CORPUS).to_numpy()
        target = (seen.text.lengths >= self.target) | (seen.length >= self.total)
        # A text that is cut off in the file still gets its stop token from the tokenizer.
        target |= self.has_stop_tokens & ~seen.stopped
        return trained & (seen.source.lengths >= self.source), trained & target

    def explained_reasons(self, seen: Occurrences) -> dict[str, Array]:
        """For each reason, the rows in which truncation would explain it."""
        source, target = self.truncated(seen)
        found = dict.fromkeys(_FROM_SHORT_SOURCE, source)
        return found | {name: target | found.get(name, False) for name in _FROM_SHORT_TARGET}


def end_as_usual(texts: Ragged, rows: Array) -> Array:
    """For each of these rows that has a text, whether many other texts end in the same token."""
    ends = texts.where(texts.from_end == 0)
    others = ends.values[~rows[ends.row]]
    return of_ids(count_ids(others), ends.values[rows[ends.row]]) > _USUAL_ENDING * len(others)


def _limit(lengths: Array, side: Ragged) -> float:
    """The greatest length, unless the rows that have it are clearly complete.

    They are if they end as other texts do, and are not many more than those just below them.
    """
    longest = lengths.max()
    usual = end_as_usual(side, lengths == longest)
    just_below = ((lengths < longest) & (lengths >= longest - 3)).sum()
    whole = _FEW_ROWS <= len(usual) <= just_below and usual.mean() > 0.5
    return np.inf if whole or not longest else float(longest)
