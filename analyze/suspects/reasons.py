"""How the signals add up to a reason."""

import numpy as np

from analyze.suspects.ragged import Array

# Each reason's log odds against a sound example is its bias plus a weighted sum of z-scores.
# `python -m benchmarks.suspects.calibrate` fits them.
WEIGHTS: dict[str, dict[str, float]] = {
    "misaligned": {
        "bias": -9.5,
        "surprise": 0.2,
        "doubt": 0.0,
        "unfinished": 0.3,
        "source_odds": 1.2,
        "source_shortfall": 0.6,
        "target_odds": 1.0,
        "target_shortfall": 0.6,
        "short": 0.0,
    },
    "cut-off": {
        "bias": -8.0,
        "abrupt": 0.3,
        "unfinished": 0.0,
        "ending": 0.4,
        "short": 1.4,
        "source_shortfall": 0.3,
        "source_odds": 0.0,
    },
    "extra-text": {
        "bias": -9.1,
        "long": 1.9,
        "target_shortfall": 1.0,
        "target_odds": 0.0,
        "surprise": 0.3,
        "doubt": 0.0,
    },
    "untranslated": {"bias": -11.2, "copied": 1.1, "source_like": 1.1},
    "wrong-language": {
        "bias": -9.9,
        "strange": 0.9,
        "source_like": 0.9,
        "strange_source": 0.3,
        "doubt": 0.4,
        "surprise": 0.4,
        "source_odds": 1.1,
        "target_odds": 0.2,
    },
    "junk": {
        "bias": -9.0,
        "surprise": 1.5,
        "doubt": 0.0,
        "abrupt": 0.0,
        "strange": 0.9,
        "symbols": 0.0,
        "repetition": 0.5,
        "long": 0.2,
        "ending": 1.2,
    },
}
REASONS = tuple(WEIGHTS)


def log_odds(evidence: dict[str, Array], rows: int) -> Array:
    """[row, reason]. A signal that a task lacks counts as typical."""
    evidence = evidence | {"bias": np.ones(rows)}
    return np.stack(
        [
            sum(weight * evidence[name] for name, weight in weights.items() if name in evidence)
            for weights in WEIGHTS.values()
        ],
        axis=1,
    )


def score(odds: Array) -> Array:
    """The log odds that any of the reasons holds."""
    return np.logaddexp.reduce(odds, axis=1)
