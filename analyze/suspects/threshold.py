"""How high an example's log odds must be to make it a suspect.

Sound data has unusual examples too, such as free translations and lists of names. So the
threshold is high, and falls only where a dump has far more high scores than sound data has. This
is the Benjamini-Hochberg procedure.
"""

import numpy as np

from analyze.dump.ragged import Array

# At most this fraction of sound examples has log odds above 0. It falls by a factor of e with
# each further 1.
_FALSE_ALARMS = 0.01
# Of the sound translations whose source has a number or a negation, at most this fraction seems to
# change it.
_FALSE_SLIPS = 0.015
_ALWAYS_ALLOWED = 0.001  # false alarms, as a fraction of all examples
_FALSE_DISCOVERIES = 0.3  # the most false alarms, as a fraction of the suspects


def fit_threshold(log_odds: Array) -> float:
    """The lowest threshold at which few of the suspects can be false alarms.

    Args:
        log_odds: For each example of a sample, the log odds that it is wrong.
    """
    ordered = -np.sort(-log_odds)
    allowed = _FALSE_DISCOVERIES * np.arange(len(ordered)) / max(len(ordered), 1)
    needed = _log_odds_at(allowed.clip(_ALWAYS_ALLOWED, _FALSE_ALARMS))
    highest = float(_log_odds_at(np.array(_ALWAYS_ALLOWED)))
    return float(needed[ordered > needed].min(initial=highest))


def slip_log_odds(fraction: float) -> float:
    """The most that a changed number, or a lost negation, can count.

    Args:
        fraction: The fraction of the sources that have a number, or a negation. The higher it is,
            the more sound pairs seem to have this fault.
    """
    false_alarms = np.clip(_FALSE_SLIPS * fraction, 1e-6, 0.8 * _FALSE_ALARMS)
    return float(_log_odds_at(false_alarms))


def _log_odds_at(false_alarms: Array) -> Array:
    return np.log(_FALSE_ALARMS / false_alarms)
