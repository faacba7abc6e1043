import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from analyze.dump.ragged import Ragged


@given(st.lists(st.lists(st.integers(0, 9), max_size=6), min_size=1, max_size=8))
def test_ragged_rows_agree_with_plain_lists(rows):
    found = Ragged.of(pl.Series(rows, dtype=pl.List(pl.Int64)))
    assert found.lists().to_list() == found.to_list() == rows
    assert found.distinct().to_list() == [sorted(set(row)) for row in rows]
    assert found.sum(found.values).tolist() == [sum(row) for row in rows]
    assert found.where(found.values > 4).to_list() == [[v for v in row if v > 4] for row in rows]
    assert found.rolled(1).to_list() == [rows[-1], *rows[:-1]]
