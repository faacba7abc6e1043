"""Dumps of each release. They never change, and must always open whole."""

import json
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import analyze
from analyze.cli import main
from analyze.dump.probes import read_probes

DUMP = Path(__file__).parent / "format-1"
AUDITED = DUMP.with_name("format-1-audited")
OBJECTIVES = DUMP.with_name("format-1-objectives")
PROBES = DUMP.with_name("format-1-probes")


def test_every_record_and_scalar_is_read():
    dump = analyze.load(DUMP)
    tokens = dump.tokens.collect()
    assert not dump.damaged
    assert [attempt.number for attempt in dump.attempts] == [1, 2]
    assert dict(tokens.group_by("split").len().iter_rows()) == {"train": 6 * 7, "eval": 7}
    assert tokens["label_rank"].sum() == 79
    assert tokens["label_logprob"].mean() == pytest.approx(-0.8497, abs=1e-4)
    losses = dump.scalars.filter(pl.col("name") == "loss", pl.col("split") == "train").collect()
    assert sorted(losses["step"]) == list(range(1, 13))


def test_its_text_is_decoded():
    dump = analyze.load(DUMP)
    row = dump.records.filter(example_id="cat").collect().row(0, named=True)
    assert dump.source_vocabulary.decode(row["input_ids"]) == "the cat sleeps"
    assert dump.vocabulary.decode(row["label_id"]) == "猫 在 睡觉"


def test_the_additions_of_the_second_release_are_read():
    """Its model sees one token ahead, and was resumed without its optimizer."""
    dump = analyze.load(AUDITED)
    sizes = {kind: sum(map(len, dump.read(kind))) for kind in ("tensors", "gradients", "audit")}
    assert sizes == {"tensors": 90, "gradients": 5, "audit": 10}
    assert dump.tokens.collect()["contrast_logprob"].to_list() == [-2.0] * 258
    assert dump.header.tokenizer["chat_samples"]
    assert not dump.damaged
    confirmed = {finding.code for finding in analyze.diagnose(dump).findings if finding.confirmed}
    assert confirmed == {"answer-visible", "resume-broken"}


def test_groups_preferences_rewards_and_classes_are_read():
    runs = {name: analyze.load(OBJECTIVES, name) for name in ("preference", "reward")}
    assert [dump.header.objective for dump in runs.values()] == list(runs)
    assert analyze.load(DUMP).header.objective == "supervised"
    pairs, samples = (pl.concat(dump.read("outcomes")) for dump in runs.values())
    assert pairs.filter(step=3, chosen=True).select("group", "margin", "answer_ids").rows() == [
        ("en", 1.0, None),
        ("中文", -0.5, [4, 1]),
    ]
    reasons = runs["preference"].records.collect()["reason"].to_list()
    assert reasons == ["scheduled", "scheduled", "rejected", "rejected"] * 2
    assert samples.select("advantage", "spread", "cut", "entropy").sum().row(0) == (0, 1, 1, 6)

    classes = analyze.load(OBJECTIVES, "classification")
    tokens = classes.tokens.collect()
    assert classes.vocabulary.decode(tokens["predicted_id"].to_list()) == "yes yes 不 yes"
    mix = classes.steps.collect()["groups"][0].to_list()
    assert mix == [{"name": name, "examples": 2, "targets": 2} for name in ("en", "中文")]


def test_default_probes_and_checkpoints_are_read():
    dump = analyze.load(PROBES, "chat")
    base, saved, final = read_probes(dump)
    assert not dump.damaged
    assert [(s.step, s.is_base, s.path) for s in (base, saved, final)] == [
        (0, True, None),
        (2, False, "s3://bucket/checkpoint-2"),
        (3, False, None),
    ]
    assert base.records["split"].to_list() == ["eval", "train", "train", "general"]
    assert base.records["accepted"][-1].to_list() == ["Rome", "罗马"]
    row = final.records.row(2, named=True)
    assert json.loads(row["messages"]) == {"conversation": [{"role": "user", "content": "w4"}]}
    assert row["generated_ids"] == row["label_id"] == [10, 11, 1]
    assert (row["moment"], row["precision"], row["stop_ids"]) == ("close", "float32", [1])
    assert row["nll"] == pytest.approx(0.925, abs=1e-3)
    [skipped] = analyze.load(PROBES, "off").read("skipped_probes")
    assert skipped["reason"].to_list() == ["off"]


@pytest.mark.parametrize("dump", [DUMP, AUDITED, OBJECTIVES, PROBES])
def test_it_gives_a_report(tmp_path, dump):
    result = CliRunner().invoke(main, ["report", str(dump), "-o", str(tmp_path / "report.json")])
    assert result.exit_code == 0
    assert json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))
