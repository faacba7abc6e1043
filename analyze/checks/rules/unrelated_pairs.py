"""Do sources and targets belong together?"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, find_extent, significance
from analyze.checks.findings import CannotRun
from analyze.checks.pair_fit import Words, fit_percentiles
from analyze.checks.rule import Detection, check
from analyze.examples.rows import Row
from reports.locale import tr

_LEAST_PAIRS, _MOST_PAIRS = 40, 6_000


@dataclass(frozen=True)
class Pairs:
    """Distinct pairs, each where it was first seen."""

    rows: list[Row]
    sources: list[Words]
    targets: list[Words]

    def is_translation(self) -> bool:
        """Whether the sides have words of their own, in about the same number."""
        sizes = [sum(map(len, side)) for side in (self.sources, self.targets)]
        return sizes[0] / 3 < sizes[1] < 3 * sizes[0] and self.likeness() < 0.55

    def likeness(self) -> float:
        """How alike the two sides' words are, where 1 is as alike as two halves of one side."""
        a, b, c, d = (
            Counter(word for text in side[half::2] for word in text)
            for side in (self.sources, self.targets)
            for half in (0, 1)
        )
        within = _overlap(a, b) + _overlap(c, d)
        return (_overlap(a, d) + _overlap(b, c)) / within if within else 1.0


def _overlap(a: Counter[Hashable], b: Counter[Hashable]) -> float:
    totals = a.total(), b.total()
    return sum(min(a[word] / totals[0], b[word] / totals[1]) for word in a.keys() & b.keys())


def read_pairs(evidence: Evidence) -> Pairs:
    distinct: dict[tuple[int, ...], Row] = {}
    for row in evidence.rows:
        if source := evidence.source(row):
            distinct.setdefault((*source, *row.text), row)
    rows = list(distinct.values())[:: len(distinct) // _MOST_PAIRS + 1]
    spelled = evidence.vocabulary.known and evidence.source_vocabulary.known

    def words(ids: list[int], spans: list[str], specials: frozenset[int]) -> list[Hashable]:
        if not spelled:
            return [id_ for id_ in ids if id_ not in specials]
        pairs = zip(ids, spans, strict=True)
        return [span.strip() or id_ for id_, span in pairs if id_ not in specials]

    own, other = evidence.roles.specials, evidence.source_roles.specials
    return Pairs(
        rows,
        [words(evidence.source(r), evidence.source_spans[r.number], other) for r in rows],
        [words(r.text, evidence.spans[r.number] if spelled else [], own) for r in rows],
    )


@check(
    "pairs-unrelated",
    tr("Sources and targets seem unrelated"),
    tr(
        "Compare the two files' line counts, and look for a stray line break (\\r, U+2028) or a "
        "filter or shuffle that touched one side only. `analyze suspects` lists the pairs."
    ),
    ("seq2seq",),
)
def pairs_unrelated(evidence: Evidence) -> Detection | None:
    """Targets fit their own source no better than another row's, by length, names, numbers and a
    lexicon learned from the other pairs. It shows in all rows, from some step on, or in a part of
    the rows; a tenth shows once several hundred pairs are recorded, or with a model that
    already translates. A slip by one line in a file that is sorted by length may go unseen.

    Silent on summaries and dialogue, whose sides are in one language.
    """
    evidence.require_inputs()
    pairs = read_pairs(evidence)
    if len(pairs.rows) < _LEAST_PAIRS:
        raise CannotRun(
            tr("fewer than {least_pairs} distinct pairs were recorded", least_pairs=_LEAST_PAIRS)
        )
    fit = fit_percentiles(pairs.sources, pairs.targets)
    steps = np.array([row.step for row in pairs.rows])
    nll = _row_nll(evidence, pairs.rows)
    translation = pairs.is_translation()
    spread = _stretch(steps, fit, translation)
    if spread is None and translation:
        spread = _part(steps, fit) or _beyond_the_model(steps, fit, nll)
    if spread is None:
        return None
    within = (steps >= spread.first_step) & (steps <= spread.last_step)
    row = pairs.rows[int(np.argmin(np.where(within, fit - np.nan_to_num(nll) / 100, 2)))]
    message = tr(
        "Targets match their own source no better than another row's in length, names, numbers "
        "and words, as when parallel files slip out of line. The count is an estimate."
    )
    return Detection(message, spread, "warning", False, row, {"text": range(row.start, row.end)})


def _row_nll(evidence: Evidence, rows: list[Row]) -> np.ndarray:
    try:
        targets = evidence.targets
    except CannotRun:
        return np.full(len(rows), np.nan)
    counts = np.bincount(targets.row, minlength=evidence.examples)
    sums = np.bincount(targets.row, targets.nll, evidence.examples)
    return (sums / np.where(counts, counts, np.nan))[[row.number for row in rows]]


def _estimate(steps: np.ndarray, fit: np.ndarray, below: float) -> Extent:
    count = min(round((fit < below).sum() / below), len(fit))
    return Extent(int(steps[0]), int(steps[-1]), count, len(fit))


def _stretch(steps: np.ndarray, fit: np.ndarray, translation: bool) -> Extent | None:
    """Steps in which about half of the targets fit another source better, as chance has it."""
    spread = find_extent(steps, fit < 0.5, 0.3, 3)
    if spread is None:
        return None
    inside = (steps >= spread.first_step) & (steps <= spread.last_step)
    sound = fit[~inside]
    # In one language, only a change shows that the pairs were meant to match.
    changed = len(sound) >= _LEAST_PAIRS and np.mean(sound < 0.5) < 0.12
    if not (translation or changed) or fit[inside].mean() > 0.66:
        return None
    return _estimate(steps[inside], fit[inside], 0.5)


def _part(steps: np.ndarray, fit: np.ndarray) -> Extent | None:
    """Unrelated pairs reach the very worst fits, where loose translations thin out."""
    worst, poor = (fit < 0.3).sum(), ((fit >= 0.3) & (fit < 0.7)).sum()
    flat = worst / 0.3 > 0.5 * poor / 0.4
    # The better the other pairs can be told, the smaller the part that shows.
    floor = (0.012 if np.median(fit) > 0.93 else 0.03) + 2 / len(fit)
    if np.median(fit) > 0.8 and flat and significance(worst, len(fit), floor) > 3:
        return _estimate(steps, fit, 0.3)
    return None


def _beyond_the_model(steps: np.ndarray, fit: np.ndarray, nll: np.ndarray) -> Extent | None:
    """A model that translates well fails badly on pairs that also fit poorly."""
    usual = np.array(
        [np.median(nll[abs(np.arange(len(nll)) - at) < 50]) for at in range(0, len(nll), 25)]
    )
    usual = np.repeat(usual, 25)[: len(nll)]
    able = usual < 2
    hits = (nll > 2.3 * usual + 1) & (fit < 0.8)
    return find_extent(steps[able], hits[able], 0.025, 2)
