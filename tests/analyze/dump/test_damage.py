import json
import os
import random
import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import analyze
from analyze import RanklensError
from analyze.examples.decoded import decode_examples
from dumper import format as fmt
from tests.analyze.helpers import files, forge, rewrite, with_column


def steps_of(dump):
    return sorted(set(dump.tokens.collect()["step"]))


def flip(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 4
    path.write_bytes(data)


def link_outside(path):
    outside = shutil.move(path, path.parents[3])
    path.symlink_to(outside)


def pipe(path):
    path.unlink()
    os.mkfifo(path)


SPOILERS = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:900]),
    "empty": lambda path: path.write_bytes(b""),
    "checksum": flip,
    "missing": lambda path: path.unlink(),
    "leads outside": link_outside,
    "not a regular file": pipe,
    "not Parquet": lambda path: forge(path, b"PAR1 not really PAR1"),
    "lacks columns": lambda path: rewrite(path, lambda table: table.drop_columns("label_rank")),
    "other steps": lambda path: rewrite(path, with_column("step", lambda v: [99] * len(v))),
    "disagree": lambda path: rewrite(path, with_column("entropy", lambda v: [x[1:] for x in v])),
    "outside their rows": lambda path: rewrite(
        path, with_column("labels", lambda v: [[2]] * len(v))
    ),
    "top-k is over the limit": lambda path: rewrite(
        path, with_column("topk_ids", lambda v: [[[0] * 1001] * len(x) for x in v])
    ),
}


@pytest.mark.parametrize("reason", SPOILERS)
def test_a_bad_file_is_named_once_and_the_rest_is_read(folder, capsys, reason):
    SPOILERS[reason](files(folder)[1])
    dump = analyze.load(folder)
    rest = [1, 2, 3, 4, 9, 10, 11, 12]
    assert analyze.statistics(dump).curves.filter(split="train")["step"].to_list() == rest
    assert steps_of(dump) == rest
    (damage,) = dump.damaged
    assert "records-000001-" in damage.path
    assert reason in damage.reason
    (line,) = capsys.readouterr().err.splitlines()
    assert damage.path in line


def test_no_flipped_bit_is_read_as_data_even_after_loading(folder):
    path, choose = files(folder)[0], random.Random(0)
    good = path.read_bytes()
    for _ in range(20):
        path.write_bytes(good)
        dump = analyze.load(folder)
        assert dump.damaged == ()
        data = bytearray(good)
        data[choose.randrange(len(data))] ^= 1 << choose.randrange(8)
        path.write_bytes(data)
        assert steps_of(dump) == list(range(5, 13))


def test_damage_is_found_behind_the_cache(folder):
    analyze.statistics(analyze.load(folder))
    flip(files(folder)[0])
    assert analyze.statistics(analyze.load(folder)).curves["step"].min() == 5


@pytest.mark.parametrize("reason", ["checksum", "missing"])
def test_a_lost_header_loses_no_record(folder, reason):
    SPOILERS[reason](files(folder, "header")[0])
    dump = analyze.load(folder)
    assert dump.task == "seq2seq"
    assert analyze.statistics(dump).totals["targets"].to_list() == [50, 300]
    assert ["header-" in damage.path for damage in dump.damaged] == [True]


@pytest.mark.parametrize("reason", ["checksum", "missing"])
def test_a_lost_vocabulary_leaves_ids(folder, reason):
    SPOILERS[reason](files(folder, "vocabulary")[0])
    dump = analyze.load(folder)
    assert dump.vocabulary.decode([5, 6]) == "⟨id 5⟩ ⟨id 6⟩"
    assert analyze.statistics(dump).bleu_unit == "tokens"
    assert ["vocabulary-" in damage.path for damage in dump.damaged] == [True]


def test_a_run_that_is_a_link_to_elsewhere_is_not_followed(original, tmp_path):
    (tmp_path / "run-001").symlink_to(original / "run-001")
    with pytest.raises(RanklensError, match="link that leads outside"):
        analyze.load(tmp_path)
    (tmp_path / "whole").symlink_to(original)
    assert analyze.load(tmp_path / "whole").last_step == 12


def test_nothing_readable_is_an_error(folder):
    for path in folder.rglob("*.parquet"):
        path.write_bytes(b"")
    with pytest.raises(RanklensError, match="no file of run run-001 can be read"):
        analyze.load(folder)


def test_a_newer_format_is_refused(folder):
    rewrite(files(folder, "header")[0], stamp=fmt.Footer("seq2seq", -100, fmt.VERSION + 1))
    with pytest.raises(RanklensError, match="upgrade ranklens"):
        analyze.load(folder)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("vocabulary", with_column("id", lambda ids: [2**31 - 1, *ids[1:]])),
        ("vocabulary", with_column("bytes", lambda v: [b"x" * 70_000, *v[1:]])),
        ("header", with_column("json", lambda v: [" " * fmt.MAX_METADATA_BYTES + v[0]])),
        ("header", with_column("json", lambda v: [v[0].replace('"top_k":5', '"top_k":9999')])),
    ],
)
def test_limits_are_named(folder, kind, change):
    rewrite(files(folder, kind)[0], change)
    (damage,) = analyze.load(folder).damaged
    assert "limit" in damage.reason


def test_a_small_file_that_unpacks_hugely_is_refused_unread(folder, monkeypatch):
    path = rewrite(files(folder)[1], with_column("input_ids", lambda v: [[0] * 50_000] * len(v)))
    monkeypatch.setattr(fmt, "MAX_FILE_BYTES", 1_000_000)
    assert path.stat().st_size < 20_000
    (damage,) = analyze.load(folder).damaged
    assert "unpacks to more" in damage.reason


def test_a_footer_whose_schema_and_statistics_disagree_is_refused(folder):
    # Making a column required once aborted the whole process, inside pyarrow.
    path = files(folder, "steps")[0]
    optional, required = b"\x25\x02\x18\x04step", b"\x25\x00\x18\x04step"
    forge(path, path.read_bytes().replace(optional, required))
    (damage,) = analyze.load(folder).damaged
    assert "steps-000000" in damage.path


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["scheme", "class", "x"]), inner)
    ),
    max_leaves=4,
)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_fuzzed_headers_give_a_result_or_a_clear_error(original, folder, data):
    header = json.loads(analyze.load(original).header.to_json())
    header |= data.draw(st.dictionaries(st.sampled_from(sorted(header)), JSON, max_size=2))
    text = json.dumps(header)[: data.draw(st.sampled_from([None, None, None, 40]))]
    rewrite(files(folder, "header")[0], with_column("json", lambda _: [text]))
    try:
        dump = analyze.load(folder, cache=False)
    except RanklensError as error:
        assert "upgrade ranklens" in str(error)
        return
    records = dump.records.collect()
    assert records.height == 56
    assert decode_examples(dump, records.head(1))[0].step == 1


@pytest.mark.parametrize("kind", ["header", "vocabulary", "records", "steps"])
def test_fuzzed_footers_with_a_right_checksum_never_crash(folder, kind):
    path, choose = files(folder, kind)[0], random.Random(1)
    good = path.read_bytes()
    footer = int.from_bytes(good[-8:-4], "little") + 8
    refused = 0
    for _ in range(25):
        data = bytearray(good)
        data[-choose.randrange(1, footer)] = choose.randrange(256)
        path = forge(path, bytes(data))
        dump = analyze.load(folder, cache=False)
        assert dump.records.collect()["step"].max() == dump.steps.collect()["step"].max() == 12
        refused += bool(dump.damaged)
    assert refused > 5


def test_a_run_whose_folder_was_renamed_is_read(folder):
    (folder / "run-001").rename(folder / "lr 3e-4 (best) [中文]")
    dump = analyze.load(folder)
    assert (dump.run, dump.damaged, dump.last_step) == ("lr 3e-4 (best) [中文]", (), 12)


def test_missing_files_are_named_with_their_steps(folder):
    files(folder)[1].unlink()
    (damage,) = analyze.load(folder).damaged
    assert (damage.step, damage.reason) == (5, "it is missing, up to step 9")


def test_lost_folders_count_against_what_was_read(folder, tmp_path):
    run = folder / "run-001"
    (run / "attempt001-process000").rename(run / "attempt002-process000")
    dump = analyze.load(folder)
    assert [damage.path for damage in dump.damaged] == ["run-001/attempt001-*"]
    assert (dump.lost_files, dump.mostly_lost) == (1, False)
    (run / "attempt002-process001").symlink_to(tmp_path)
    assert analyze.load(folder).mostly_lost
