import shutil
import threading
from pathlib import Path

import polars as pl
import pytest

import analyze
from analyze import RanklensError
from analyze.dump.frames import KEY_COLUMNS
from tests.analyze.helpers import batch_and_logits, files, open_dumper, python, record, write


def test_tokens_are_what_was_recorded(original):
    tokens = analyze.load(original).tokens.filter(step=7, split="train").collect()
    batch, logits = batch_and_logits(7)
    assert tokens.height == 25
    for token in tokens.iter_rows(named=True):
        scores = logits[token["row"], token["position"]]
        label = batch["labels"][token["row"], token["position"]]
        assert token["example_id"] == f"0/7/{token['row']}"
        assert token["label_id"] == label
        assert token["label_rank"] == 1 + (scores > scores[label]).sum()
        assert token["topk_ids"] == scores.topk(5).indices.tolist()
        assert token["predicted_id"] == scores.argmax()


def test_lazy_queries_agree_with_eager_ones(original):
    dump = analyze.load(original)
    queries = [
        lambda frame: frame.select(pl.len()),
        lambda frame: frame.head(3),
        lambda frame: frame.filter(pl.col("step") > 8).head(3).select("split"),
        lambda frame: frame.head(20).filter(pl.col("step") > 2).select("split"),
        lambda frame: frame.tail(2),
        lambda frame: frame.filter(split="nothing"),
        lambda frame: frame.join(frame.select("step").unique(), on="step").select(pl.len()),
    ]
    for frame in (dump.tokens, dump.records, dump.steps, dump.scalars):
        for query in queries:
            assert query(frame).collect().equals(query(frame.collect()))
    assert dump.tokens.select(*KEY_COLUMNS, "position").collect().is_unique().all()


@pytest.mark.parametrize("steps", [(5, 6), range(5, 7)])
def test_selection_opens_only_the_files_it_needs(original, reads, steps):
    records = analyze.load(original, steps=steps, splits="train").records.collect()
    assert records.select("step", "split").unique().sort("step").rows() == [
        (5, "train"),
        (6, "train"),
    ]
    assert len(reads) == 2  # the last steps file says which files the run should have


def test_newer_attempt_wins_only_where_it_has_been(folder):
    write(folder, range(7, 10), seed=1)
    dump = analyze.load(folder)
    expected = [(step, 2 if 7 <= step <= 9 else 1) for step in range(1, 13)]
    for frame in (dump.records, dump.scalars.filter(name="loss")):
        seen = frame.filter(split="train").select("step", "attempt").unique().sort("step")
        assert seen.collect().rows() == expected
    assert analyze.statistics(dump).events.restarts == (7,)


def test_attempt_that_begins_by_evaluating_keeps_that_steps_training(folder):
    with open_dumper(folder) as dumper:
        dumper.record(6, *batch_and_logits(6), split="eval")
        record(dumper, [7])
    rows = analyze.load(folder, steps=6).records.select("split", "attempt").unique().sort("split")
    assert rows.collect().rows() == [("eval", 2), ("train", 1)]


def test_processes_are_merged(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in (0, 1):
        monkeypatch.setenv("RANK", str(rank))
        write(tmp_path / "d", range(1, 4), seed=rank)
    dump = analyze.load(tmp_path / "d")
    assert [attempt.processes for attempt in dump.attempts] == [2]
    found = analyze.statistics(dump)
    assert found.curves["targets"].to_list() == [50, 50, 50]
    assert found.scalars.filter(name="loss", step=1).select("value", "low", "high").row(0) == (
        1.5,
        1,
        2,
    )


def test_latest_run_is_read_unless_another_is_named(folder):
    write(folder, range(1, 3), run="a-later-one")
    assert analyze.load(folder).run == "a-later-one"
    assert analyze.load(folder, run="run-001").last_step == 12
    assert analyze.load(folder / "run-001").last_step == 12
    with pytest.raises(RanklensError, match="its runs are a-later-one, run-001"):
        analyze.load(folder, run="../dumps/run-001")


def test_brackets_and_strays_do_no_harm(folder, capsys):
    expected = analyze.load(folder).tokens.collect()
    path = folder.rename(folder.with_name("sweep [lr=1e-3] *"))
    first = files(path)[0]
    for stray in ("notes.txt", f"._{first.name}", f"{first.stem} (1).parquet", ".x.tmp"):
        first.with_name(stray).write_bytes(first.read_bytes())
    shutil.copytree(first.parent, first.parent.with_name(f"{first.parent.name} copy"))
    (path / "checkpoints").mkdir()
    (path / "report.html").write_text("")
    dump = analyze.load(path)
    assert dump.tokens.collect().equals(expected)
    assert dump.damaged == ()
    assert capsys.readouterr().err == ""


def test_wrong_paths_and_steps_say_why(folder, tmp_path):
    (tmp_path / "empty").mkdir()
    for path, reason in [
        (tmp_path / "nowhere", "no such folder"),
        (tmp_path / "empty", "no recorded run"),
        (files(folder)[0], "is a file"),
    ]:
        with pytest.raises(RanklensError, match=reason):
            analyze.load(path)
    with pytest.raises(RanklensError, match="it has 1 to 12"):
        analyze.load(folder, steps=(50, None))


def test_reading_during_training_sees_whole_steps(tmp_path):
    with open_dumper(tmp_path / "live") as dumper:
        record(dumper, [1], per_file=1)
        training = threading.Thread(target=record, args=(dumper, range(2, 41), 1))
        training.start()
        dump, running = analyze.load(tmp_path / "live"), True
        while running:
            running = training.is_alive()
            dump = dump.reload()
            counts = dump.tokens.group_by("step").len().sort("step").collect()
            assert counts.rows() == [(step, 25) for step in range(1, counts.height + 1)]
            assert dump.damaged == ()
    assert counts.height == 40


def test_imports_stay_light(original):
    code = f"""
import sys, analyze, analyze.cli
assert not {{"polars", "pyarrow", "numpy"}} & set(sys.modules)
analyze.statistics(analyze.load({str(original)!r}))
assert not {{"torch", "transformers", "pandas"}} & set(sys.modules)
"""
    result = python("-c", code)
    assert result.returncode == 0, result.stderr


def test_the_manual_names_every_column(folder):
    docs = Path(__file__).parents[3] / "docs"
    manual = "".join((docs / p).read_text("utf-8") for p in ("reference/files.md", "concepts.md"))
    dump = analyze.load(folder)
    found = analyze.statistics(dump)
    frames = [dump.tokens, dump.steps, dump.scalars]
    frames += [value for value in vars(found).values() if isinstance(value, pl.DataFrame)]
    names = {name for frame in frames for name in frame.collect_schema()}
    assert {name for name in names if f"`{name}`" not in manual} == set()
