import math

import numpy as np
import polars as pl
import pytest
import torch
from sacrebleu import BLEU

import analyze
from analyze.examples.decoded import decode_examples
from analyze.examples.ranks import BUCKETS
from analyze.stats.axis import point
from tests.analyze.helpers import batch_and_logits, files, open_dumper, rewrite, with_column, write


def ranked(dump):
    rank = pl.col("label_rank") + pl.col("label_ties")
    return dump.tokens.with_columns(rank=rank).collect()


def assert_figures(row, tokens, frequent):
    rank = tokens["rank"].to_numpy()
    expected = {
        "targets": len(rank),
        "top1": np.mean(rank == 1),
        "topk": np.mean(rank <= 5),
        "median_rank": np.quantile(rank, 0.5, method="inverted_cdf"),
        "p90_rank": np.quantile(rank, 0.9, method="inverted_cdf"),
        "mrr": np.mean(1 / rank),
        "nll": -tokens["label_logprob"].mean(),
        "entropy": tokens["entropy"].mean(),
        "frequent_share": tokens["predicted_id"].is_in(frequent).mean(),
    }
    shares = np.histogram(rank, [1, 2, 4, 11, 101, 1001, 1e9])[0] / len(rank)
    expected |= dict(zip(BUCKETS, shares, strict=True))
    assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_figures_match_brute_force(original):
    dump = analyze.load(original)
    found, tokens = analyze.statistics(dump), ranked(dump)
    assert found.curves.height == 14
    pooled = found.pooled("train", 3, 5)
    assert pooled["targets"].item() == 75
    for row in pl.concat([found.curves, found.totals, found.late, pooled]).iter_rows(named=True):
        split = tokens.filter(split=row["split"])
        counts = (
            split["label_id"].value_counts().sort("count", "label_id", descending=[True, False])
        )
        chosen = split.filter(pl.col("step").is_between(row["first_step"], row["step"]))
        assert_figures(row, chosen, counts["label_id"].head(10).to_list())


def test_bleu_matches_sacrebleu(original):
    dump = analyze.load(original, splits="train")
    examples = decode_examples(dump, dump.records.collect())
    oracle = BLEU().corpus_score(
        [example.prediction_text for example in examples],
        [[example.label_text for example in examples]],
    )
    found = analyze.statistics(dump)
    assert 1 < found.totals["bleu"].item() == pytest.approx(oracle.score)
    assert (found.bleu_unit, found.bleu_sampled) == ("words", False)


def test_late_tables_match_brute_force(original):
    dump = analyze.load(original, splits="train")
    found, tokens = analyze.statistics(dump), ranked(dump)
    start = found.late["first_step"].item()
    assert 5 <= start <= 7
    late = tokens.filter(pl.col("step") >= start)
    wrong = late.filter(pl.col("label_id") != pl.col("predicted_id"))
    assert set(found.confusions.select("label_id", "predicted_id", "count").rows()) == set(
        wrong.group_by("label_id", "predicted_id").len().rows()
    )
    top1 = late.group_by("position").agg((pl.col("rank") == 1).mean()).sort("position")
    assert found.positions["top1"].to_list() == pytest.approx(top1["rank"].to_list())
    common = late.group_by("label_id").agg(pl.col("rank").log().mean().exp(), pl.len())
    worst = common.filter(pl.col("len") >= 5).sort("rank").row(-1)
    assert found.hardest.select("label_id", "mean_rank", "late_count").row(0) == pytest.approx(
        worst
    )
    assert found.late_bands["band"].to_list() == ["1–10", "11–100"]
    assert found.late_bands["targets"].sum() == late.height
    assert found.bands["targets"].sum() == found.tokens["count"].sum() == tokens.height


def test_wide_ranks_are_close_and_their_buckets_exact(tmp_path):
    ranks = torch.tensor([[1000, 1001, 100, 101, 3082, 3082, 3083, 4000, 4999]])
    with open_dumper(tmp_path, None) as dumper:
        logits = -torch.arange(5000.0).expand(1, 9, -1)
        dumper.record(1, {"input_ids": ranks, "labels": ranks - 1}, logits)
    row = analyze.statistics(analyze.load(tmp_path)).curves.row(0, named=True)
    assert row["median_rank"] == pytest.approx(3082, rel=0.02)
    assert [round(9 * row[name]) for name in BUCKETS] == [0, 0, 0, 1, 2, 6]


def test_ties_and_nan_do_not_read_as_accurate(tmp_path):
    batch, logits = batch_and_logits(1)
    with open_dumper(tmp_path) as dumper:
        dumper.record(1, batch, torch.zeros_like(logits))
        dumper.record(2, batch, torch.full_like(logits, math.nan), loss=math.nan)
    found = analyze.statistics(analyze.load(tmp_path))
    rows = found.curves.select("top1", "median_rank", "invalid", "bleu").rows()
    assert [row[:3] for row in rows] == [(0, 40, 0), (None, None, 25)]
    assert rows[1][3] is None
    assert found.scalars.select("value", "non_finite").row(0) == (None, 1)


def test_echoing_the_previous_label_earns_no_bleu(tmp_path):
    labels = torch.arange(2, 22)[None]
    with open_dumper(tmp_path) as dumper:
        for step, best in ((1, labels.roll(1)), (2, labels)):
            logits = torch.nn.functional.one_hot(best, 40).float()
            dumper.record(step, {"input_ids": labels, "labels": labels}, logits)
    assert analyze.statistics(analyze.load(tmp_path)).curves["bleu"].to_list() == [None, 100]


def test_spikes_stay_out_of_curves(folder):
    rewrite(files(folder)[0], with_column("reason", lambda v: ["spike"] * 4 + v[4:]))
    found = analyze.statistics(analyze.load(folder))
    assert found.curves["step"].min() == 2
    assert found.events.spikes == (1,)


def test_learned_and_forgotten_tokens(tmp_path):
    labels = torch.tensor([[2, 3, 4] * 10])
    with open_dumper(tmp_path) as dumper:
        for step in range(1, 21):
            best = torch.tensor([[2 if step >= 9 else 9, 3 if step < 12 else 7, 9] * 10])
            logits = torch.nn.functional.one_hot(best, 40).float()
            dumper.record(step, {"input_ids": labels, "labels": labels}, logits)
    table = analyze.statistics(analyze.load(tmp_path)).tokens
    assert table["learned_step"].to_list() == [9, 1, None]
    assert table["forgotten"].to_list() == [False, True, False]
    assert table["confused_with"].to_list() == [[], [7], [9]]


def test_events(tmp_path):
    with open_dumper(tmp_path, every=100) as dumper:
        for step in range(1, 31):
            dumper.record(step, *batch_and_logits(step))
            dumper.log(step, learning_rate=min(step, 40 - step * 3 if step > 10 else 10))
            dumper.log(step, skipped=float(step in (3, 17)), dropped_batches=2.0 * (step == 5))
    events = analyze.statistics(analyze.load(tmp_path)).events
    assert (events.skipped, events.skipped_steps) == (2, (3, 17))
    assert (events.warmup_end, events.dropped_batches) == (10, 2)


def test_a_pass_over_a_corpus_is_one_stage(tmp_path):
    with open_dumper(tmp_path) as dumper:
        for step in range(1, 9):
            dumper.record(step, *batch_and_logits(step), split="corpus")
    found = analyze.statistics(analyze.load(tmp_path))
    assert found.late["targets"].item() == found.totals["targets"].item() == 200


def test_points_barely_grow_with_the_run():
    points = pl.DataFrame({"step": range(1, 1_000_001)}).select(point(1)).to_series()
    assert points.head(1024).n_unique() == 1024
    assert points.n_unique() < 6_200


def test_a_split_with_no_records_gives_empty_tables(tmp_path):
    found = analyze.statistics(analyze.load(write(tmp_path, [1]), splits="eval"))
    assert found.curves.is_empty()
    assert found.tokens.is_empty()
