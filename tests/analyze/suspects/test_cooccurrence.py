import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from analyze.dump.ragged import Ragged
from analyze.suspects.cooccurrence import Lexicon
from analyze.suspects.trigrams import CELLS

SIDE = st.lists(st.integers(0, 9), max_size=6)


def ragged(rows):
    return Ragged.of(pl.Series(rows, dtype=pl.List(pl.Int64)))


@given(st.lists(SIDE, min_size=1, max_size=8))
def test_ragged_rows_agree_with_plain_lists(rows):
    found = ragged(rows)
    assert found.lists().to_list() == rows
    assert found.distinct().lists().to_list() == [sorted(set(row)) for row in rows]
    assert found.sum(found.values).tolist() == [sum(row) for row in rows]


@given(st.lists(st.tuples(SIDE, SIDE), min_size=1, max_size=12))
def test_the_lexicon_counts_each_pair_of_tokens_once_an_example(pairs):
    source, target = map(ragged, zip(*pairs, strict=True))
    lexicon = Lexicon.fit(source, target, np.ones(len(pairs), bool), shared_ids=False)
    expected = {
        a * CELLS + b: count
        for a in range(10)
        for b in range(10)
        if (count := sum(a in left and b in right for left, right in pairs))
    }
    assert dict(zip(lexicon.pairs.tolist(), lexicon.pair_counts.tolist(), strict=True)) == expected


def test_a_pair_does_not_vouch_for_itself():
    sources, targets = [[1], [2]] * 20 + [[1], [7]], [[11], [12]] * 20 + [[12], [17]]
    source, target, learned = ragged(sources), ragged(targets), np.ones(42, bool)
    gaps, _ = Lexicon.fit(source, target, learned, shared_ids=False).gaps(source, target, learned)
    usual, mismatched, unique = gaps.odds[[0, 40, 41]]
    assert usual < 0 < mismatched
    assert unique == 0
