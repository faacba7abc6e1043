"""How the signals add up to a reason."""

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
# Each reason's log odds against a sound example is its bias plus a weighted sum of z-scores.
Weights = dict[str, dict[str, float]]
WEIGHTS_FILE = Path(__file__).with_name("weights.json")  # written by `make fit-suspects`
# An answer does not mirror its prompt, so "answers" have weights of their own beside "texts".
WEIGHTS: dict[str, Weights] = json.loads(WEIGHTS_FILE.read_bytes())
_NEVER = {"bias": -50.0}
# A text with one of these faults shows signs of others too: a copy looks foreign, and like junk.
_PLAINEST_LAST = ("loop", "echo", "untranslated", *DEFECTS)


def log_odds(evidence: dict[str, Array], rows: int, weights: Weights) -> Array:
    """[row, reason]. A signal that a task lacks counts as typical."""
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
    for plain in map(FAULTS.index, _PLAINEST_LAST):
        found = np.where(odds[:, plain] > 0, plain, found)
    return found


def score(odds: Array) -> Array:
    """The log odds that any of the reasons holds."""
    return np.logaddexp.reduce(odds, axis=1)
