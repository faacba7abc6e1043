import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analyze.dump.ragged import Ragged
from analyze.text.aligner import (
    WordAligner,
    distinct_words,
    fit_percentiles,
    link_probabilities,
    translation_counts,
)

TEXTS = st.lists(st.integers(0, 8), max_size=6)


def sides(pairs):
    return tuple(distinct_words(Ragged.of_ids([pair[n] for pair in pairs])) for n in (0, 1))


def translations(count):
    """Word n translates to word 100 + n, in another order."""
    rng = random.Random(0)
    sources = [rng.sample(range(60), rng.randint(3, 9)) for _ in range(count)]
    return sources, [[100 + word for word in rng.sample(text, len(text))] for text in sources]


@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=2, max_size=8))
def test_leaving_an_example_out_gives_the_dice_of_an_aligner_that_never_saw_it(pairs):
    every, first = sides(pairs), sides(pairs[:1])
    left_out = WordAligner.fit(*every).match(*first, first)
    unseen = WordAligner.fit(*sides(pairs[1:])).match(*first)
    for ours, expected in zip(left_out, unseen, strict=True):
        assert ours.dice == pytest.approx(expected.dice)


def test_translations_rank_above_wrong_pairs_and_unrelated_pairs_rank_in_the_middle():
    sources, targets = translations(1000)
    assert fit_percentiles(sources, targets).mean() > 0.97
    assert fit_percentiles(sources, targets[1:] + targets[:1]).mean() == pytest.approx(
        0.5, abs=0.05
    )


def test_identical_and_empty_pairs_rank_in_the_middle():
    assert fit_percentiles([["a"]] * 8, [["b"]] * 8) == pytest.approx(0.5)
    assert fit_percentiles([[]] * 8, [[]] * 8) == pytest.approx(0.5)


def test_each_target_word_is_aligned_with_its_own_source_word():
    source, target, counts = translation_counts(*map(Ragged.of_ids, translations(300)))
    for word in range(100, 160):
        assert source[np.argmax(counts * (target == word))] == word - 100


def test_a_few_unrelated_pairs_among_translations_rank_in_the_middle():
    sources, targets = translations(1000)
    targets[:200] = targets[1:200] + targets[:1]
    assert fit_percentiles(sources, targets)[:200].mean() == pytest.approx(0.5, abs=0.1)


@given(st.lists(st.tuples(TEXTS, TEXTS), max_size=6))
def test_link_probabilities_of_a_word_add_up_to_at_most_one(pairs):
    source, target = (Ragged.of_ids([pair[n] for pair in pairs]) for n in (0, 1))
    links = list(link_probabilities(source, target))
    assert [forward.shape for forward, _ in links] == [(len(a), len(b)) for a, b in pairs]
    assert all((f.sum(0) <= 1).all() and (b.sum(1) <= 1).all() for f, b in links)


def test_links_find_translations_in_any_order():
    sources, targets = translations(300)
    links = link_probabilities(Ragged.of_ids(sources), Ragged.of_ids(targets))
    for source, target, (forward, _) in zip(sources, targets, links, strict=True):
        assert [source[at] + 100 for at in forward.argmax(0)] == target
