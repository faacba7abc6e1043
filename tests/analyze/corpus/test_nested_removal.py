"""Removing a pair from inside a document leaves the document and its other pairs."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from analyze.corpus.reader import open_corpus
from analyze.corpus.removal import without
from tests.analyze.corpus.helpers import jsonl


def talks(gone=()):
    def lines(numbers):
        return [{"en": f"Line {n}.", "de": f"Zeile {n}."} for n in numbers if n not in gone]

    return [{"id": "a", "lines": lines([1, 2, 3])}, {"id": "b", "lines": lines([4, 5])}]


@pytest.mark.parametrize("gone", [{1}, {3, 4}, {2, 4, 5}])
def test_pairs_are_removed_from_their_documents(tmp_path, gone):
    for name, write in (("a.jsonl", jsonl), ("a.json", json.dumps)):
        (tmp_path / name).write_text(write(talks()))
        ((_, data),) = without(open_corpus(tmp_path / name), gone, {})
        assert data.decode() == write(talks(gone))
    pq.write_table(pa.Table.from_pylist(talks()), tmp_path / "a.parquet")
    ((_, data),) = without(open_corpus(tmp_path / "a.parquet"), gone, {})
    assert pq.read_table(pa.BufferReader(data)).to_pylist() == talks(gone)
