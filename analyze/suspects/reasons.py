"""The reasons why an example can be wrong, their log odds, and the threshold for a suspect."""

import json
from pathlib import Path

import numpy as np

from analyze.dump.ragged import Array
from analyze.text.defects import DEFECTS

# Their log odds are fitted.
_FITTED = (
    *("misaligned", "cut-off", "extra-text", "untranslated", "wrong-language", "junk"),
    *("echo", "loop", "changed-number", "lost-negation"),
)
FAULTS = (*_FITTED, *DEFECTS)
# These can be intended, so an example that has one is listed, but is not a suspect.
NOTES = ("refusal", "duplicate")
REASONS = (*FAULTS, *NOTES)
NEED_MODEL = ("misaligned", "cut-off", "extra-text", "junk")
# Each reason's log odds against a correct example is its bias plus a weighted sum of z-scores.
Weights = dict[str, dict[str, float]]
WEIGHTS_FILE = Path(__file__).with_name("weights.json")  # written by `make fit-suspects`
# An answer does not mirror its prompt, so "answers" have weights of their own beside "texts".
WEIGHTS: dict[str, Weights] = json.loads(WEIGHTS_FILE.read_bytes())
_NEVER = {"bias": -50.0}
# A text with one of these faults shows signs of others too: a copy looks foreign, and like junk.
_CLEAREST_LAST = ("loop", "echo", "untranslated", *DEFECTS)


def log_odds(evidence: dict[str, Array], rows: int, weights: Weights) -> Array:
    """The log odds of each fault, as [row, fault]. A signal that is missing counts as 0."""
    evidence = evidence | {"bias": np.ones(rows)}
    return np.stack(
        [
            sum(weight * evidence[name] for name, weight in own.items() if name in evidence)
            for own in (weights.get(reason, _NEVER) for reason in FAULTS)
        ],
        axis=1,
    )


def likeliest(odds: Array) -> Array:
    """Each row's reason, as an index."""
    found = odds.argmax(axis=1)
    # Junk fits no source either, while a misaligned text is fluent.
    misaligned, junk = FAULTS.index("misaligned"), FAULTS.index("junk")
    found = np.where((found == misaligned) & (odds[:, junk] > 0), junk, found)
    for plain in map(FAULTS.index, _CLEAREST_LAST):
        found = np.where(odds[:, plain] > 0, plain, found)
    return found


def score(odds: Array) -> Array:
    """The log odds that any of the reasons holds."""
    return np.logaddexp.reduce(odds, axis=1)


# At most this fraction of correct examples has log odds above 0. It falls by a factor of e with
# each further 1.
_FALSE_ALARMS = 0.01
# At most this fraction of correct translations seems to change a number or a negation that the
# source has.
_FALSE_CHANGES = 0.015
_ALWAYS_ALLOWED = 0.001  # false alarms, as a fraction of all examples
_FALSE_DISCOVERIES = 0.3  # the most false alarms, as a fraction of the suspects


def fit_threshold(log_odds: Array) -> float:
    """The lowest threshold at which few of the suspects can be false alarms.

    Correct data has unusual examples too, such as free translations. So the threshold is high, and
    falls only where a dump has far more high scores than correct data has (Benjamini-Hochberg).

    Args:
        log_odds: For each example of a sample, the log odds that it is wrong.
    """
    ordered = -np.sort(-log_odds)
    allowed = _FALSE_DISCOVERIES * np.arange(len(ordered)) / max(len(ordered), 1)
    needed = _log_odds_at(allowed.clip(_ALWAYS_ALLOWED, _FALSE_ALARMS))
    highest = float(_log_odds_at(np.array(_ALWAYS_ALLOWED)))
    return float(needed[ordered > needed].min(initial=highest))


def max_log_odds(fraction: float) -> float:
    """The highest log odds that a changed number, or a lost negation, can get.

    Args:
        fraction: The fraction of the sources that have a number, or a negation. The higher it is,
            the more correct pairs seem to have this fault.
    """
    false_alarms = np.clip(_FALSE_CHANGES * fraction, 1e-6, 0.8 * _FALSE_ALARMS)
    return float(_log_odds_at(false_alarms))


def _log_odds_at(false_alarms: Array) -> Array:
    return np.log(_FALSE_ALARMS / false_alarms)
