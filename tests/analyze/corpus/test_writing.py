"""Removing rows gives what the file's own writer would have written without them."""

import bz2
import codecs
import csv
import json
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analyze.corpus.editing import Editor
from analyze.corpus.reader import open_corpus
from analyze.corpus.removal import without
from tests.analyze.corpus.helpers import jsonl, table


def objects(pairs):
    return [{"source": source, "n": 1.50, "target": target} for source, target in pairs]


def memory(pairs):
    side = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'
    units = (side.format("en", escape(s)) + side.format("zh", escape(t)) for s, t in pairs)
    body = "".join(f'\n  <tu a=">">{unit}</tu>' for unit in units)
    return f"<tmx><!-- <tu></tu> --><body>{body}\n</body></tmx>"


WRITERS = {
    "a.csv": lambda pairs: table([("source", "target"), *pairs]),
    "a.tsv": lambda pairs: table(pairs, delimiter="\t", quoting=csv.QUOTE_ALL, lineterminator="\r"),
    "a.jsonl": lambda pairs: jsonl(objects(pairs)),
    "a.json": lambda pairs: json.dumps(objects(pairs), indent=1, ensure_ascii=False),
    "b.json": lambda pairs: json.dumps({"about": "[]", "data": objects(pairs), "end": 1}),
    "a.tmx": memory,
}
MARKS = {"utf-8": b"", "gb18030": b"", "utf-16-be": codecs.BOM_UTF16_BE, "utf-8-sig": b""}
CELL = st.text('a ,"\n<]好😀', max_size=6).map(lambda text: f"It {text} is so.")


@settings(max_examples=200, derandomize=True, deadline=None)
@given(
    st.sampled_from(sorted(WRITERS)),
    st.sampled_from(sorted(MARKS)),
    st.lists(st.tuples(CELL, CELL, st.booleans()), min_size=1, max_size=5),
)
def test_text_formats_keep_their_bytes(tmp_path_factory, name, encoding, rows):
    def content(rows):
        return MARKS[encoding] + WRITERS[name]([row[:2] for row in rows]).encode(encoding)

    rows.insert(len(rows) // 2, ("It stays here.", "It does, too.", False))
    path = tmp_path_factory.getbasetemp() / name
    path.write_bytes(content(rows))
    file = open_corpus(path, encoding=encoding if encoding == "gb18030" else None)
    gone = {number for number, row in enumerate(rows, 1) if row[2]}
    assert list(without(file, gone, {})) == [(path, content([row for row in rows if not row[2]]))]


def test_what_is_no_row_stays_and_so_does_the_compression(tmp_path):
    path = tmp_path / "a.tsv.bz2"
    path.write_bytes(bz2.compress(b"src\ttgt\na\tb\n\nsrc\ttgt\nempty\t\nc\td\r\ne\t f"))
    file = open_corpus(path)
    left = b"src\ttgt\n\nsrc\ttgt\nempty\t\ne\t f"
    assert bz2.decompress(next(without(file, {1, 3}, {}))[1]) == left
    assert next(without(file, {1, 3}, {path: tmp_path / "b.tsv"}))[1] == left


def test_parquet_keeps_its_schema(tmp_path):
    rows = pa.table({"text": ["a", "b"], "n": pa.array([1, 2], pa.int8())}, metadata={"by": "me"})
    pq.write_table(rows, tmp_path / "a.parquet", compression="zstd")
    ((_, data),) = without(open_corpus(tmp_path / "a.parquet"), {1}, {})
    file = pq.ParquetFile(pa.BufferReader(data))
    assert file.read().equals(rows.slice(1), check_metadata=True)
    assert file.metadata.row_group(0).column(0).compression == "ZSTD"


def turns(*texts):
    return [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


@pytest.mark.parametrize(
    "row",
    [
        lambda word: {"id": 7, "translation": {"de": "Ein big Haus.", "en": f"A {word} house."}},
        lambda word: {"instruction": "Say.", "output": f"So {word}.", "text": f"Say. So {word}."},
        lambda word: {"conversations": turns("So big.", "So big.", "Again.", f"So {word}.")},
        lambda word: {"conversations": turns("Say.", parts("It is.", f"So {word}."))},
        lambda word: {"n": 1, "conversations": json.dumps(turns("Say.", f"So {word}."))},
    ],
)
def test_an_edit_changes_the_answer_wherever_it_lies_and_nothing_else(tmp_path, row):
    (tmp_path / "a.jsonl").write_text(jsonl([row("big")]))
    file = open_corpus(tmp_path / "a.jsonl")
    (found,) = file.corpus.rows
    before = [turn.content for turn in found.messages] or [found.source, found.target]
    after = [*before[:-1], before[-1].replace("big", "huge")]
    assert file.columns(Editor(file).edited(found, before, after)) == row("huge")
