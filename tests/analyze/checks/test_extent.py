import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from analyze.checks.extent import find_extent, significance


@given(st.integers(1, 60), st.integers(0, 60), st.floats(0.01, 0.9))
def test_surprise_never_overstates_the_binomial_tail(count, hits, rate):
    hits = min(hits, count)
    tail = sum(
        math.comb(count, k) * rate**k * (1 - rate) ** (count - k) for k in range(hits, count + 1)
    )
    assert tail <= math.exp(-significance(hits, count, rate)) * (1 + 1e-9)


@given(st.lists(st.tuples(st.integers(1, 12), st.booleans()), max_size=80))
def test_the_stretch_is_the_best_of_all(trials):
    spread = find_extent([step for step, _ in trials], [hit for _, hit in trials], 0.25)

    def gain(first, last):
        return sum(hit - 0.25 for step, hit in trials if first <= step <= last)

    best = max(gain(a, b) for a in range(1, 13) for b in range(a, 13))
    if spread is None:
        assert sum(hit for _, hit in trials) < max(2, 0.75 * len(trials))
    else:
        assert gain(spread.first_step, spread.last_step) == best
        assert spread.affected - 0.25 * spread.examined == best


def test_chance_clusters_in_a_long_run_raise_no_alarm():
    steps = np.repeat(np.arange(2000), 16)
    for seed in range(20):
        assert (
            find_extent(steps, np.random.default_rng(seed).random(len(steps)) < 0.005, 0.01) is None
        )
