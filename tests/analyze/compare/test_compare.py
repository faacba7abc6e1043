import json
import math
import re
import shutil
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
import sacrebleu
import torch
from torch.nn.functional import cross_entropy

import analyze
from analyze.compare.differences import Bootstrap, Difference
from analyze.report.comparison import summary
from analyze.report.comparison.build import build_comparison
from dumper import Dumper
from reports.document import Chart, walk
from tests.analyze.suspects import helpers as toy
from tests.analyze.suspects.helpers import make_pairs, record, run

HELD_OUT = make_pairs(60, seed=1)


def train(path, rate, warm_up=0):
    """A word-for-word translator, really trained."""
    torch.manual_seed(0)
    width = len(toy.PIECES)
    model = torch.nn.Sequential(torch.nn.Embedding(width, 16), torch.nn.Linear(16, width))
    optimizer = torch.optim.Adam(model.parameters(), rate)
    if warm_up:
        torch.optim.lr_scheduler.LinearLR(optimizer, 1 / warm_up)
    pairs = make_pairs(40 * 16)
    with toy.open_dumper(path, every=5, optimizer=optimizer, settings={"data": "secret"}) as dump:
        for step in range(1, 41):
            groups = {"train": pairs[16 * step - 16 : 16 * step], "eval": HELD_OUT}
            for split in ("train", "eval")[: 1 + (step % 20 == 0)]:
                batch, _ = toy.forward(groups[split], "seq2seq", 0, 0)
                logits = model(batch["input_ids"])
                loss = cross_entropy(logits.transpose(1, 2), batch["labels"])
                ids = [f"{split}-{pair.id}" for pair in groups[split]]
                dump.record(step, batch, logits, loss=loss, split=split, example_ids=ids)
                if split == "train":
                    loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return path


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    slow, fast = train(folder / "slow", 0.01), train(folder / "fast", 0.02)
    return slow, fast, shutil.copytree(slow, folder / "copy")


def compared(*paths, **options):
    return build_comparison(paths, **options).data


def metrics(comparison):
    return {row["figure"]: row for row in comparison["differences"]}


def test_two_learning_rates_really_differ(runs):
    data = compared(*runs[:2])
    held_out, trained = data["comparisons"]
    assert [(c["split"], c["paired"]) for c in (held_out, trained)] == [("eval", 1), ("train", 1)]
    assert (held_out["examples"], held_out["steps"]) == ((60, 60), ((40, 40), (40, 40)))
    found = metrics(held_out)
    assert [found[name]["outcome"] for name in ("top1", "nll", "bleu")] == ["better"] * 3
    assert found["nll"]["low"] < found["nll"]["difference"] < found["nll"]["high"] < 0
    assert {band["outcome"] for band in held_out["bands"] if band["band"] == "11–100"} == {"better"}
    assert held_out["tokens"][0]["difference"] < 0 > held_out["changed_examples"][0]["difference"]
    assert data["settings"]["highest learning rate"] == [0.01, 0.02]
    assert "settings.data" not in data["settings"]
    assert metrics(compared(runs[1], runs[0])["comparisons"][0])["nll"]["outcome"] == "worse"


def test_the_verdict_says_what_is_better_and_that_one_run_trained_longer(runs):
    short = analyze.load(runs[0], steps=(None, 20))
    verdict = build_comparison([runs[2], short]).blocks[0]
    [worse], lengths = verdict.blocks[0].items, verdict.blocks[1].text.en
    assert re.fullmatch(r"Worse: Top-1 accuracy .*% → .*%, .* → .*, BLEU .* → .*\.", worse.en)
    assert lengths.startswith("copy trained for 40 steps, and slow for only 20.")
    assert "--steps :20" in lengths
    assert "trained for" not in run("compare", *runs[:2]).stdout


def test_noise_is_told_apart_from_a_loss():
    differences = [
        Difference("bits_per_byte", 1.0, 1.25, 0.25, 0.1, 0.3, "worse"),
        Difference("bleu", 50.0, 51.38, 1.38, -1, 3, "unclear"),
    ]
    said = summary._by_outcome(SimpleNamespace(differences=differences))
    assert [line.en for line in said] == [
        "Worse: Bits per byte 1 → 1.25.",
        "No significant difference: BLEU 50.0 → 51.4.",
    ]


def test_settings_show_the_configured_rate_and_not_the_first_of_the_warm_up(tmp_path, runs):
    warmed = train(tmp_path / "warmed", 0.01, warm_up=3)
    assert not [name for name in compared(runs[0], warmed)["settings"] if name.endswith("lr")]
    assert compared(warmed, runs[1])["settings"]["optimizer.groups.0.lr"] == [0.01, 0.02]


def test_two_steps_are_compared_token_by_token(runs):
    dump = analyze.load(runs[1], splits="eval")
    document = build_comparison([dump.select(steps=(None, step)) for step in (20, 40)])
    assert len(document.examples) >= 8
    for before, after in zip(document.examples[::2], document.examples[1::2], strict=True):
        own = dump.tokens.filter(example_id=after.example_id).sort("position").collect()
        old, new = (own.filter(step=step)["label_logprob"] for step in (20, 40))
        truth = [
            "gained" if gain > math.log(1.5) else "lost" if gain < -math.log(1.5) else ""
            for gain in new - old
        ]
        assert (before.step, after.step, before.example_id) == (20, 40, after.example_id)
        assert [token.change for token in after.lines[1].tokens if token.score] == truth
    for chart in (block for block in walk(document.blocks) if isinstance(block, Chart)):
        assert (len(chart.series), [event.step for event in chart.events]) == (1, [20, 40])
    said = run("compare", runs[1], "--at", 20, "--at", 40, "--split", "eval").stdout
    assert "run-001@40 is better than run-001@20" in said
    assert "▲⟧" in said
    assert "trained for" not in said


def test_a_run_and_its_copy_do_not(runs):
    data = compared(runs[0], runs[2])
    for comparison in data["comparisons"]:
        rows = comparison["differences"] + comparison["bands"]
        assert {(r["difference"], r["low"], r["high"], r["outcome"]) for r in rows} == {
            (0, 0, 0, "same")
        }
        assert comparison["tokens"] == comparison["changed_examples"] == []
    assert data["settings"] == {}
    assert "No difference between copy and slow" in run("compare", runs[0], runs[2]).stdout


def test_metrics_equal_those_computed_from_the_dump(runs):
    found = metrics(compared(*runs[:2])["comparisons"][0])
    dump = analyze.load(runs[1], steps=40, splits="eval")
    tokens, records = dump.tokens.collect(), dump.records.collect()
    labels, predicted = (
        [dump.vocabulary.decode(ids) for ids in records[column].to_list()]
        for column in ("label_id", "predicted_id")
    )
    assert found["nll"]["value"] == pytest.approx(-tokens["label_logprob"].mean(), rel=1e-5)
    assert found["top1"]["value"] == pytest.approx((tokens["label_rank"] == 1).mean())
    assert found["bleu"]["value"] == pytest.approx(sacrebleu.corpus_bleu(predicted, [labels]).score)


def test_intervals_cover_no_difference_about_as_often_as_they_claim():
    rng = np.random.default_rng(0)

    def covers(paired):
        hardness = rng.normal(size=(2, 80))
        sides = hardness[[0, 0 if paired else 1]] + rng.normal(size=(2, 80)) / 10
        sums = (pl.DataFrame({"nll": side, "scored": np.ones(80)}) for side in sides)
        found = Bootstrap(*sums, paired).difference("nll")
        return found.low < 0 < found.high, found.high - found.low

    paired, unpaired = (np.mean([covers(p) for _ in range(60)], axis=0) for p in (True, False))
    assert 0.85 <= paired[0] < 1
    assert 0.85 <= unpaired[0] <= 1
    assert paired[1] == pytest.approx(2 * 1.96 * math.sqrt(0.02 / 80), rel=0.1)
    assert unpaired[1] == pytest.approx(2 * 1.96 * math.sqrt(2.02 / 80), rel=0.1)


def test_equal_ids_of_other_texts_are_not_paired(tmp_path):
    paths = [record(tmp_path / str(s), make_pairs(100, seed=s), split="corpus") for s in (1, 2)]
    (comparison,) = compared(*paths)["comparisons"]
    assert (comparison["paired"], comparison["changed_examples"]) == (False, [])
    assert metrics(comparison)["nll"]["outcome"] == "unclear"
    assert "Compared on different examples" in run("compare", *paths).stdout


def test_runs_on_different_examples_are_not_ranked(tmp_path):
    paths = [
        record(tmp_path / str(n), make_pairs(100, seed=n), skill=lambda step, n=n: 3 * n)
        for n in (0, 2)
    ]
    said = " ".join(run("compare", *paths).stdout.split())
    assert "cannot be ranked" in said and "Better: " in said and "is better than" not in said


def test_different_vocabularies_compare_by_bytes_and_bleu(tmp_path):
    texts = [f"{a}{b} {b}{a}" for a in "abcd" for b in "abcd"]
    letters = ["</s>", "▁", *"abcd"]
    words = ["</s>", *("▁" + text[:2] for text in texts)]
    spellings = {
        "letters": (letters, [[letters.index(c) for c in t.replace(" ", "▁")] for t in texts]),
        "words": (words, [[words.index("▁" + w) for w in text.split()] for text in texts]),
    }
    for name, (pieces, rows) in spellings.items():
        labels = torch.tensor(rows)
        with Dumper(tmp_path / name, pieces, task="seq2seq", special_ids={"eos": 0}) as dump:
            for step in (1, 2):
                logits = torch.zeros(*labels.shape, len(pieces))
                dump.record(step, {"input_ids": labels, "labels": labels}, logits)
    paths = tmp_path / "letters", tmp_path / "words"
    (comparison,) = compared(*paths)["comparisons"]
    found = metrics(comparison)
    assert (list(found), comparison["paired"]) == (["bits_per_byte", "bleu"], True)
    assert found["bits_per_byte"]["baseline"] == pytest.approx(math.log2(6), rel=1e-3)
    assert found["bits_per_byte"]["value"] == pytest.approx(2 * math.log2(17) / 5, rel=1e-3)
    assert comparison["tokens"] == comparison["bands"] == []
    assert "different vocabularies" in run("compare", *paths).stdout


def test_masked_runs_have_no_bleu_and_do_not_compare_with_other_tasks(tmp_path, runs):
    weak, strong = (
        record(tmp_path / str(skill), HELD_OUT, "masked", lambda step, skill=skill: skill)
        for skill in (3, 9)
    )
    assert list(metrics(compared(weak, strong)["comparisons"][0])) == ["top1", "nll"]
    mixed = compared(weak, runs[0])
    assert (mixed["comparisons"], mixed["settings"]["task"]) == ([], ["masked", "seq2seq"])


def test_a_diverged_run_is_named_with_its_finding(tmp_path):
    good = record(tmp_path / "good", HELD_OUT)
    bad = record(tmp_path / "bad", HELD_OUT, skill=lambda step: math.nan)
    data = compared(good, bad)
    assert metrics(data["comparisons"][0])["top1"]["value"] == 0
    codes = [finding["code"] for finding in data["runs"][1]["findings"]]
    assert "non-finite" in codes
    assert codes == [f["code"] for f in json.loads(run("check", bad, "--json").stdout)["findings"]]
    assert "bad has NaN or infinite losses" in run("compare", good, bad).stdout


def test_every_format_holds_three_runs_and_the_caveat(runs, tmp_path):
    outputs = [tmp_path / f"out.{suffix}" for suffix in ("html", "md", "json")]
    result = run(
        "compare", *runs, *(part for path in outputs for part in ("-o", path)), "--split", "eval"
    )
    assert result.exit_code == 0
    for text in (" ".join(result.stdout.split()), *(p.read_text("utf-8") for p in outputs)):
        assert "fast is better than slow" in text
        assert "do not cover variance between seeds" in text
    assert [c["run"] for c in json.loads(outputs[2].read_bytes())["comparisons"]] == [
        "fast",
        "copy",
    ]


def test_no_text_in_chinese(runs, tmp_path):
    shown, hidden = tmp_path / "shown.json", tmp_path / "hidden.json"
    run("compare", *runs[:2], "-o", shown)
    run("compare", *runs[:2], "-o", hidden, "--no-text", "--lang", "zh")
    assert "#2 优于 #1" in hidden.read_text("utf-8")
    for secret in ("eval-row", "slow", toy.PIECES[toy.TARGET][1:]):
        assert secret in shown.read_text("utf-8")
        assert secret not in hidden.read_text("utf-8")


def test_wrong_calls_get_one_line(runs, tmp_path):
    for arguments, message in [
        ((*runs[:2], "--at", 20, "--at", 40), "needs one dump"),
        ((runs[0],), "two or more dumps"),
        ((runs[0], tmp_path / "nowhere"), "no such folder"),
        ((*runs[:2], "-o", tmp_path / "out.pdf"), ".html, .md"),
        ((*runs[:2], "--steps", "11:14"), "no recorded ranks"),
    ]:
        result = run("compare", *arguments)
        assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)
        assert message in result.stderr
