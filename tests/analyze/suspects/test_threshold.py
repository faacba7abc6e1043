import numpy as np
import pytest

from analyze.suspects.reasons import fit_threshold


def sound(count):
    """Log odds of which 0.8% are above 0, as on the noisiest sound corpus that was measured."""
    return np.random.default_rng(0).exponential(size=count) + np.log(0.008)


@pytest.mark.parametrize("count", [0, 1, 1_000, 100_000])
def test_sound_data_keeps_all_but_two_rows_in_a_thousand(count):
    odds = sound(count)
    assert (odds > fit_threshold(odds)).sum() <= 0.002 * count


def test_the_threshold_falls_where_faults_are_common():
    assert fit_threshold(np.append(sound(10_000), np.full(500, 1.0))) == 0
