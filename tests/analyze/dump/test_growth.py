"""Dumps of earlier and later releases: what they lack reads as nulls, what they add is unread."""

import json

import pyarrow as pa
import pytest

import analyze
from dumper import format as fmt
from dumper.writing.tables import encode
from tests.analyze.helpers import files, rewrite, with_column, write

NOVEL = pa.schema([*list(fmt.STEPS)[:5], ("moved", pa.float32())])


def add_novel(folder, sequence=0):
    call = {"attempt": 1, "process": 0, "step": 1, "split": "train", "micro_batch": 0}
    data = encode(pa.Table.from_pylist([call | {"moved": 0.5}], NOVEL), fmt.Footer("seq2seq", -100))
    name = fmt.FileName("novel", sequence, 1, 1, fmt.checksum(data))
    files(folder)[0].with_name(str(name)).write_bytes(data)


def findings(dump):
    return [(finding.code, finding.message.en) for finding in analyze.diagnose(dump).findings]


def test_an_unknown_table_column_and_header_key_change_nothing(folder, capsys):
    before = analyze.load(folder)
    records, found = before.records.collect(), findings(before)
    add_novel(folder)
    rewrite(
        files(folder, "header")[0],
        with_column("json", lambda texts: [json.dumps(json.loads(texts[0]) | {"novel": [1]})]),
    )
    for kind in ("header", "vocabulary", "records", "steps"):
        rewrite(files(folder, kind)[0], lambda t: t.add_column(1, "novel", [["x"] * len(t)]))
    dump = analyze.load(folder)
    assert dump.records.collect().equals(records)
    assert dump.header == before.header
    assert findings(dump) == found
    assert analyze.build_report(dump).data["summary"]["end"]
    assert not dump.damaged
    assert "left out" not in capsys.readouterr().err


@pytest.mark.parametrize("lacking", [slice(1), slice(None)], ids=["one file", "every file"])
def test_optional_columns_that_files_lack_are_null(folder, lacking):
    before = analyze.load(folder)
    tokens, found = before.tokens.collect(), findings(before)
    for kind in ("records", "steps"):
        names = [column.name for column in fmt.SCHEMAS[kind] if fmt.is_optional(column)]
        for path in files(folder, kind)[lacking]:
            rewrite(path, lambda table, names=names: table.drop_columns(names))
    dump = analyze.load(folder)
    records = dump.records.collect()
    assert records.filter(step=1)["nll"].is_null().all()
    assert records["nll"].is_null().all() == (lacking == slice(None))
    assert dump.tokens.collect().equals(tokens)
    assert set(findings(dump)) <= set(found)
    assert analyze.build_report(dump).data["summary"]["end"]
    assert not dump.damaged


def test_a_missing_essential_column_is_named(folder):
    rewrite(files(folder)[0], lambda table: table.drop_columns(["labels", "nll"]))
    dump = analyze.load(folder)
    assert dump.records.collect()["step"].min() > 1
    assert [damage.reason for damage in dump.damaged] == ["it lacks columns of the format: labels"]


def test_a_new_column_and_table_need_only_their_schemas(tmp_path, monkeypatch):
    folder = write(tmp_path)
    grown = fmt.RECORDS.append(fmt.optional("novel", pa.list_(pa.string())))
    monkeypatch.setitem(fmt.SCHEMAS, "records", grown)
    monkeypatch.setitem(fmt.SCHEMAS, "novel", NOVEL)
    old = analyze.load(folder)
    assert old.records.collect()["novel"].is_null().all()
    assert not list(old.read("novel"))
    add_novel(folder, sequence=1)
    new = analyze.load(folder)
    assert [frame["moved"].item() for frame in new.read("novel")] == [0.5]
    assert [damage.reason for damage in new.damaged] == ["it is missing, up to step 1"]
