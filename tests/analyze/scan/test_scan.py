import shutil

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import analyze
from analyze import stats
from analyze.dump import frames
from analyze.scan import passes, sampling
from analyze.scan.sampling import batch_index, lowest_keys, sample, sampling_key, thin
from analyze.stats import jobs, sums
from tests.analyze.helpers import assert_same_statistics, files, open_dumper, record, write


def fresh(path, **options):
    return analyze.statistics(analyze.load(path, cache=False, **options))


@pytest.fixture
def tiny_batches(monkeypatch):
    monkeypatch.setattr(frames, "_BATCH_FILES", 1)
    monkeypatch.setattr(passes, "_MERGE_PARTS", 1)
    monkeypatch.setattr(passes, "_SEGMENT_BYTES", 10_000)


def test_results_do_not_depend_on_how_files_are_grouped(tmp_path, monkeypatch, request):
    for module in (sums, stats):
        monkeypatch.setattr(module, "BLEU_TARGETS", 500)
    path = write(tmp_path / "d", range(1, 61), per_file=7, evaluate=(10, 50))
    whole, chosen = fresh(path), sample(analyze.load(path, cache=False), 400)
    assert whole.bleu_sampled
    request.getfixturevalue("tiny_batches")
    assert_same_statistics(fresh(path), whole)
    assert sample(analyze.load(path), 400).equals(chosen)


def test_files_that_unpack_to_a_lot_are_read_apart(original, monkeypatch):
    whole = fresh(original)
    monkeypatch.setattr(frames, "_FRAME_BYTES", 1)
    assert len(list(analyze.load(original).read())) == 3
    assert_same_statistics(fresh(original), whole)


def cached_sums(path):
    dump = analyze.load(path)
    return passes.scan_many(dump, [job for job in jobs(dump) if job.on_disk])


def test_the_sums_of_a_grown_run_read_only_its_new_files(tmp_path, reads):
    path = tmp_path / "d"
    with open_dumper(path) as dumper:
        record(dumper, range(1, 9))
        cached_sums(path)
        old = set(reads)
        record(dumper, range(9, 41))
    reads.clear()
    cached_sums(path)
    new = {file.name for file in files(path) + files(path, "steps")} - old
    assert set(reads) == new
    reads.clear()
    cached_sums(path)
    assert reads == [files(path, "steps")[-1].name]  # which lists the files that should exist
    assert_same_statistics(analyze.statistics(analyze.load(path)), fresh(path))


def test_a_second_report_is_the_same(original, tiny_batches):
    assert analyze.build_report(original).data == analyze.build_report(original).data


def test_a_restart_voids_only_the_segments_that_it_touches(tmp_path, reads, tiny_batches):
    path = write(tmp_path / "d", range(1, 25))
    cached_sums(path)
    write(path, range(22, 26), seed=1)
    reads.clear()
    cached_sums(path)
    assert files(path)[0].name not in reads
    assert_same_statistics(analyze.statistics(analyze.load(path)), fresh(path))


def test_the_cache_is_never_needed(folder, cache):
    before = sorted(folder.rglob("*"))
    expected = fresh(folder)
    assert not cache.exists()
    analyze.statistics(analyze.load(folder))
    entries = list(cache.rglob("*.zip"))
    assert entries
    for entry in entries:
        data = bytearray(entry.read_bytes())
        data[len(data) // 2] ^= 1
        entry.write_bytes(data)
    assert_same_statistics(analyze.statistics(analyze.load(folder)), expected)
    shutil.rmtree(cache)
    cache.write_text("a file where the folder should be")
    assert_same_statistics(analyze.statistics(analyze.load(folder)), expected)
    assert sorted(folder.rglob("*")) == before


def test_selections_do_not_share_cached_results(original):
    analyze.statistics(analyze.load(original))
    narrow = analyze.statistics(analyze.load(original, steps=(1, 10), splits="eval"))
    assert narrow.curves.select("split", "step").rows() == [("eval", 6)]


def test_jobs_share_one_reading(original, reads):
    dump = analyze.load(original, cache=False)
    reads.clear()
    passes.scan_many(dump, [*jobs(dump), batch_index(dump)])
    analyze.statistics(dump)
    assert len(reads) == len(set(reads))
    assert sample(dump).height == 56


def test_the_sample_reads_few_files_and_equals_that_of_all_files(tmp_path, reads, monkeypatch):
    path = write(tmp_path / "d", range(1, 161), per_file=2, evaluate=(10, 50))
    dump = analyze.load(path)
    passes.scan(dump, batch_index(dump, 600))
    reads.clear()
    chosen = sample(dump, 600)
    assert len(reads) < len(files(path)) / 2
    monkeypatch.setattr(sampling._Sample, "files", passes.Job.files)
    assert sample(analyze.load(path), 600).equals(chosen)


def test_the_sample_is_bounded_seeded_and_spread(tmp_path):
    dump = analyze.load(write(tmp_path / "d", range(1, 101), per_file=50))
    chosen = sample(dump, 600)
    assert 500 < chosen["position"].list.len().sum() < 750
    assert chosen["step"].min() == 1
    assert chosen["step"].max() > 90


@given(
    rows=st.lists(st.tuples(st.integers(0, 3), st.integers(1, 9)), min_size=2, max_size=40),
    budget=st.integers(1, 120),
    data=st.data(),
)
def test_thinning_parts_equals_thinning_the_whole(rows, budget, data):
    tickets = data.draw(st.permutations(range(len(rows))))
    cut = data.draw(st.integers(1, len(rows) - 1))
    frame = pl.DataFrame(rows, ["stratum", "weight"], orient="row").with_columns(
        sampling_key=pl.Series(tickets), quota=pl.lit(budget, pl.Int64)
    )
    parts = [thin(part, ["stratum"], budget) for part in (frame[:cut], frame[cut:])]
    assert thin(pl.concat(parts), ["stratum"], budget).equals(thin(frame, ["stratum"], budget))


@given(
    st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9), st.integers(0, 5)), max_size=30),
    st.integers(1, 20),
)
def test_a_row_is_kept_if_the_lower_tickets_of_its_group_leave_room(rows, budget):
    frame = pl.DataFrame(rows, {"group": int, "sampling_key": int, "size": int}, orient="row")
    expected = [
        sum(size for g, t, size in rows if g == group and t < ticket) < budget
        for group, ticket, _ in rows
    ]
    assert lowest_keys(frame, budget, pl.col("size"), within=["group"]).to_list() == expected


def test_tickets_are_the_same_in_every_release():
    keys = pl.DataFrame({"name": ["a", "猫"], "step": [1, None]})
    assert sampling_key(keys, keys.columns).to_list() == [4819817348029642211, 3990191422987760091]
