import csv
import json
from dataclasses import replace

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import analyze
from analyze.suspects import ranking
from analyze.suspects.ranking import Ranking
from tests.analyze.suspects import helpers as toy
from tests.analyze.suspects.helpers import KINDS, make_pairs, ranking_of, record, run

PAIRS = make_pairs(800, KINDS * 6)
KIND = {pair.id: pair.kind for pair in PAIRS}


def ranked(path, **options):
    found = ranking_of(analyze.load(path, **options))
    return found.with_columns(kind=pl.col("example_id").replace_strict(KIND, default="clean"))


def precision(found, by="score"):
    bad = (found["kind"] != "clean").sum()
    return (found.top_k(bad, by=by)["kind"] != "clean").mean()


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    return record(tmp_path_factory.mktemp("suspects"), PAIRS)


@pytest.mark.parametrize("task", ["seq2seq", "causal"])
def test_each_corruption_comes_first_with_its_reason(tmp_path, task):
    found = ranked(record(tmp_path, PAIRS, task, skill=lambda step: 5.0))
    assert sorted(found["example_id"]) == sorted(KIND)
    assert found["score"].is_sorted(descending=True)
    assert precision(found) == 1
    for kind in KINDS:
        assert found.filter(kind=kind)["reason"].mode().to_list() == [kind]
    assert found.filter(kind="clean")["suspect"].mean() < 0.01


def test_a_masked_model_is_judged_on_its_whole_rows(tmp_path):
    pairs = [pair for pair in PAIRS if pair.kind in ("clean", "junk", "wrong-language")]
    found = ranked(record(tmp_path, pairs, "masked"))
    assert precision(found) == 1
    first = next(pair for pair in pairs if pair.id == found["example_id"][0])
    text = "".join(toy.PIECES[token] for token in first.target).replace("▁", " ").strip()
    assert found.select("source", "text").row(0) == (None, text)


def test_early_examples_are_not_suspect_for_being_early(tmp_path):
    found = ranked(record(tmp_path, PAIRS, skill=lambda step: step / 4))
    assert precision(found) > 0.9
    assert precision(found, by="mean_loss") < 0.8
    early, late = (
        found.filter(steps, kind="clean")["score"].median()
        for steps in (pl.col("step") <= 10, pl.col("step") > 30)
    )
    assert abs(early - late) < 0.5


def test_a_corpus_sorted_by_length_is_one_stage(tmp_path):
    ordered = sorted(PAIRS, key=lambda pair: len(pair.target))
    assert precision(ranked(record(tmp_path, ordered, split="corpus"))) == 1


def test_the_tokens_at_fault_are_the_wrong_ones(tmp_path):
    clean = make_pairs(400)
    target = list(clean[7].target)
    target[2:5] = [toy.TARGET + 90, toy.TARGET + 100, toy.TARGET + 110]
    clean[7] = replace(clean[7], target=target)
    first = ranking_of(analyze.load(record(tmp_path, clean))).row(0, named=True)
    assert first["example_id"] == clean[7].id
    assert {(token["position"], token["token"]) for token in first["tokens"]} == {
        (place, toy.PIECES[target[place]].replace("▁", "␣")) for place in (2, 3, 4)
    }


def test_dynamics_equal_those_computed_from_the_tokens(tmp_path):
    dump = analyze.load(record(tmp_path, PAIRS[:60] * 4, skill=lambda step: 3.5))
    found = ranking_of(dump)
    tokens = dump.tokens.sort("step", "position").collect()
    for row in found.head(10).iter_rows(named=True):
        own = tokens.filter(example_id=row["example_id"]).partition_by("step")
        confidence = pl.Series([part["label_logprob"].exp().mean() for part in own])
        right = torch.tensor([(part["label_rank"] == 1).to_list() for part in own])
        lost, held = (right[:-1] & ~right[1:]).sum().item(), right[:-1].sum().item()
        assert row["sightings"] == 4
        assert row["confidence"] == pytest.approx(confidence.mean(), rel=1e-4)
        assert row["variability"] == pytest.approx(confidence.std(ddof=0), rel=1e-3)
        assert row["forgetting"] == (pytest.approx(lost / held) if held else None)


def test_spilling_to_disk_changes_nothing(tmp_path, monkeypatch):
    record(tmp_path, PAIRS[:300] * 2)
    whole = ranked(tmp_path)
    monkeypatch.setattr(ranking, "_PART_BYTES", 40_000)
    monkeypatch.setattr("analyze.dump.frames._BATCH_FILES", 1)
    assert len(list(Ranking(analyze.load(tmp_path)))) > 3
    assert_frame_equal(ranked(tmp_path, cache=False), whole)


def test_it_says_what_share_it_saw(tmp_path):
    reliability = Ranking(analyze.load(record(tmp_path, PAIRS, every=10))).reliability
    # Steps 1, 2, 4, 8, 10, 20, 30 and 40 of 40.
    assert (reliability.examples, reliability.share_seen) == (160, pytest.approx(0.2))
    assert "20% of the rows" in reliability.coverage().en
    assert "too small" in reliability.warnings()[0][1].en


def test_a_weak_model_marks_rows_only_for_reasons_that_need_no_model(tmp_path, dump):
    weak = record(tmp_path, PAIRS, skill=lambda step: 0.0)
    assert "too weak to judge" in run("suspects", weak).stderr
    assert "warning" not in run("suspects", dump).stderr
    found = ranked(weak)
    assert precision(found) > 0.85
    assert set(found.filter("suspect")["reason"]) == {"untranslated", "wrong-language"}
    assert found["suspect"].equals(found["score"] > 0)


@pytest.mark.parametrize("task", ["seq2seq", "causal"])
@pytest.mark.parametrize("side", ["source", "target"])
def test_a_row_that_max_length_truncated_is_not_accused(tmp_path, task, side):
    sound = make_pairs(400, ["cut-off"] * 3)
    long = []
    for a, b, c in zip(*(make_pairs(6, seed=seed) for seed in (1, 2, 3)), strict=True):
        both = {n: [t for p in (a, b, c) for t in getattr(p, n)] for n in ("source", "target")}
        both[side] = both[side][:13]
        long.append(toy.Pair(f"long-{a.id}", **both))
    found = ranking_of(analyze.load(record(tmp_path, sound + long, task)))
    assert set(found.filter("suspect")["example_id"]) == {"row-0", "row-1", "row-2"}


def test_it_works_without_a_vocabulary(tmp_path):
    found = ranked(record(tmp_path, PAIRS, pieces=None))
    assert precision(found) > 0.9
    assert "⟨id " in found["text"][0]


def test_the_command_writes_every_example(dump, tmp_path):
    result = run("suspects", dump, "-o", tmp_path / "out.jsonl", "--top", 3)
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert result.exit_code == 0
    assert [row["example_id"] for row in rows] == ranked(dump)["example_id"].to_list()
    assert {"score", "reason", "source", "text", "tokens"} <= set(rows[0])
    assert rows[0]["example_id"] in result.stdout
    assert f"Read all {len(PAIRS)} examples" in result.stdout


def test_the_command_speaks_chinese(dump):
    said = run("suspects", dump, "--top", 1, "--lang", "zh").stdout
    assert "可疑样本" in said and "training examples" not in said


def test_text_stays_text_in_tables_and_terminals(tmp_path):
    pairs = [replace(pair, id=f"=HYPERLINK(\x1b[31m{pair.id})") for pair in PAIRS[:60]]
    result = run("suspects", record(tmp_path / "dump", pairs), "-o", tmp_path / "out.csv")
    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["example_id"] for row in rows} == {f"'{pair.id}" for pair in pairs}
    assert "\x1b" not in result.stdout


def test_evaluation_examples_are_never_ranked(tmp_path):
    result = run("suspects", record(tmp_path, PAIRS[:40], split="eval"), "-o", tmp_path / "o.jsonl")
    assert result.exit_code == 2
    assert "no recorded examples in the train or corpus split" in result.stderr
    assert not (tmp_path / "o.jsonl").exists()


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*has no 'input_ids'")
@pytest.mark.parametrize("task", ["seq2seq", "causal", "masked"])
@pytest.mark.parametrize("oddity", ["one row", "no targets", "no inputs", "nan", "all special"])
def test_odd_batches_are_still_listed(tmp_path, task, oddity):
    batch, logits = toy.forward(PAIRS[: 1 if oddity == "one row" else 4], task, 5.0, 0)
    if oddity == "no targets":
        batch["labels"][:] = -100
    elif oddity == "no inputs":
        batch = {"labels": batch["labels"]}
    elif oddity == "nan":
        logits[:] = torch.nan
    elif oddity == "all special":
        batch["labels"][:] = batch["input_ids"][:] = toy.EOS
    with toy.open_dumper(tmp_path, task, strict=False) as dumper:
        dumper.record(1, batch, logits, example_ids=range(len(logits)))
    found = ranking_of(analyze.load(tmp_path))
    assert found.height == len(logits)
    assert found["score"].is_finite().all()
