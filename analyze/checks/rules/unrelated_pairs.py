"""Find sources and targets that do not belong together."""

import numpy as np

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import Extent, find_extent, significance
from analyze.checks.rule import Detection, check
from reports.locale import tr

_MIN_PAIRS = 40
_MIN_PAIRS_FOR_FRACTION = 100  # with fewer, right pairs with rare words also fit badly


@check(
    "pairs-unrelated",
    tr("Sources and targets seem to be misaligned"),
    tr(
        "Compare the line counts of the two files. Look for a stray line break (\\r, U+2028), or a "
        "filter or shuffle that was applied to one side only. `analyze suspects` lists the pairs."
    ),
    ("seq2seq",),
)
def pairs_unrelated(evidence: Evidence) -> Detection | None:
    """Targets match their own source no better than another example's source, by length, names,
    numbers and word alignments learned from the other pairs. This can affect all examples, those
    after some step, or a fraction. Finding a tenth needs several hundred pairs, or a model that
    already translates. A shift by one line in a file that is sorted by length can be missed.

    Not reported for summaries or dialogue, where both sides are in one language.
    """
    evidence.require_inputs()
    pairs = evidence.pairs
    if len(pairs.rows) < _MIN_PAIRS:
        raise CannotRun(tr("fewer than {count} distinct pairs were recorded", count=_MIN_PAIRS))
    steps, fit = np.array([row.step for row in pairs.rows]), pairs.fit
    nll = evidence.row_nll[[row.number for row in pairs.rows]]
    extent = _range_of_steps(steps, fit, pairs.is_translation)
    if extent is None and pairs.is_translation:
        extent = _scattered(steps, fit) or _high_loss(steps, fit, nll)
    if extent is None:
        return None
    within = (steps >= extent.first_step) & (steps <= extent.last_step)
    row = pairs.rows[int(np.argmin(np.where(within, fit - np.nan_to_num(nll) / 100, 2)))]
    message = tr(
        "Targets match their own source no better than another example's source, in length, names, "
        "numbers and words. The lines of the two files may have shifted. The count is an estimate."
    )
    return Detection(message, extent, "warning", False, row, {"text": range(row.start, row.end)})


def _estimate(steps: np.ndarray, fit: np.ndarray, below: float) -> Extent:
    count = min(round((fit < below).sum() / below), len(fit))
    return Extent(int(steps[0]), int(steps[-1]), count, len(fit))


def _range_of_steps(steps: np.ndarray, fit: np.ndarray, translation: bool) -> Extent | None:
    """Steps in which about half of the targets match another source better, as by chance."""
    extent = find_extent(steps, fit < 0.5, 0.3, 3)
    if extent is None:
        return None
    inside = (steps >= extent.first_step) & (steps <= extent.last_step)
    others = fit[~inside]
    # In one language, only a change shows that the pairs were meant to match.
    changed = len(others) >= _MIN_PAIRS and np.mean(others < 0.5) < 0.12
    if not (translation or changed) or fit[inside].mean() > 0.66:
        return None
    return _estimate(steps[inside], fit[inside], 0.5)


def _scattered(steps: np.ndarray, fit: np.ndarray) -> Extent | None:
    """Unrelated pairs are spread evenly down to the worst fit, where free translations are rare."""
    if len(fit) < _MIN_PAIRS_FOR_FRACTION:
        return None
    worst, poor = (fit < 0.3).sum(), ((fit >= 0.3) & (fit < 0.7)).sum()
    flat = worst / 0.3 > 0.5 * poor / 0.4
    # The better the other pairs fit, the smaller the fraction that can be found.
    floor = (0.012 if np.median(fit) > 0.93 else 0.03) + 2 / len(fit)
    if np.median(fit) > 0.8 and flat and significance(worst, len(fit), floor) > 3:
        return _estimate(steps, fit, 0.3)
    return None


def _high_loss(steps: np.ndarray, fit: np.ndarray, nll: np.ndarray) -> Extent | None:
    """A model that translates well has a very high loss on pairs that also fit poorly."""
    usual = np.array(
        [np.median(nll[abs(np.arange(len(nll)) - at) < 50]) for at in range(0, len(nll), 25)]
    )
    usual = np.repeat(usual, 25)[: len(nll)]
    able = usual < 2
    hits = (nll > 2.3 * usual + 1) & (fit < 0.8)
    return find_extent(steps[able], hits[able], 0.025, 2)
