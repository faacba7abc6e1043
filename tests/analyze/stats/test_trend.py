"""The test of a trend on simulated losses, where the truth is known."""

import numpy as np
import polars as pl
import pytest

from analyze.stats.learning import beats_unigram, unigram_loss
from analyze.stats.trend import LossSums, loss_trend


def trend_of(losses, split="train", same_examples=False):
    """`losses` has a row for each step and a column for each example, which has one target."""
    steps, examples = losses.shape
    ids = np.arange(losses.size) % (examples if same_examples else losses.size)
    records = pl.DataFrame(
        {
            "step": np.repeat(np.arange(1, steps + 1), examples),
            "example_id": ids.astype(str),
            "label_logprob": (-losses).reshape(-1, 1).tolist(),
            "label_rank": [[2]] * losses.size,
            "label_ties": [[0]] * losses.size,
        }
    ).with_columns(split=pl.lit(split), reason=pl.lit("scheduled"), group=pl.lit(None, pl.String))
    return loss_trend(LossSums(1).map(records)["splits"])


@pytest.mark.parametrize("between_batches", [0.0, 0.3])
def test_a_steady_loss_seldom_seems_to_change(between_batches):
    rng = np.random.default_rng(0)
    trends = [
        trend_of(rng.gamma(4, 0.5, (40, 16)) + 1 + rng.normal(0, between_batches, (40, 1)))
        for _ in range(100)
    ]
    assert sum(trend.best is not None for trend in trends) <= 3
    assert sum(trend.improved for trend in trends) <= 3


@pytest.mark.parametrize("lowest", [0, 1, 3])
def test_a_small_rise_on_the_same_examples_is_seen_from_its_lowest_point(lowest):
    rng = np.random.default_rng(lowest)
    curve = 0.1 * np.abs(np.arange(6) - lowest)[:, None]
    losses = rng.gamma(4, 0.5, 12) + curve + rng.normal(0, 0.02, (6, 12))
    assert trend_of(losses, "eval", same_examples=True).best.step == lowest + 1
    assert trend_of(losses, "eval").best is None  # between other examples, that is noise


def test_a_loss_near_zero_may_double():
    losses = np.array([[0.002] * 12, [0.001] * 12, [0.004] * 12])
    assert trend_of(losses, "eval", same_examples=True).best is None


def test_a_model_must_do_better_than_token_frequencies():
    counts = np.array([10] * 8)
    assert unigram_loss(counts) == pytest.approx(np.log(8))
    assert not beats_unigram(counts, 2.1, 0.125)
    assert beats_unigram(counts, 1.9, 0.125) and beats_unigram(counts, 5.0, 0.6)
