import json

import pytest
import torch

import analyze
from reports.jsontext import to_json
from tests.analyze.report.helpers import batch, cli, logits, record, recorder

pytestmark = pytest.mark.filterwarnings("ignore::dumper.errors.DumperWarning")


def one_step(dump):
    record(dump, 1, 2)


def two_steps(dump, skills=(0, 5), **options):
    for step, skill in enumerate(skills, 1):
        record(dump, step, skill, **options)


def no_inputs(dump):
    for step in (1, 2):
        labels = batch(step)["labels"]
        dump.record(step, {"labels": labels}, logits(labels, 5 * (step - 1)))


def no_targets(dump):
    for step in (1, 2):
        fed = batch(step)
        dump.record(step, {**fed, "labels": torch.full((12, 8), -100)}, logits(fed["labels"], 1))


def tied_logits(dump):
    for step in (1, 2):
        dump.record(step, batch(step), torch.zeros(12, 8, 43))


def banned_labels(dump):
    for step in (1, 2):
        scores = logits(batch(step)["labels"], 1)
        scores[..., 1] = -torch.inf
        dump.record(step, batch(step), scores)


def spike_without_ranks(dump):
    for step in range(1, 80):
        fed = batch(step)
        scores = logits(fed["labels"], 3) if dump.is_due(step) else None
        dump.record(step, fed, scores, loss=50.0 if step == 70 else 1.0 + step % 3 / 100)


NAN = float("nan")
CASES = {
    "one step": (one_step, {}, "snapshot"),
    "no tokenizer": (two_steps, {"pieces": None, "special_ids": None}, "learning"),
    "no inputs": (no_inputs, {}, "learning"),
    "no targets": (no_targets, {"task": "causal"}, "no-targets"),
    "all NaN": (lambda dump: two_steps(dump, (NAN, NAN), loss=NAN), {}, "non-finite"),
    "tied logits": (tied_logits, {"task": "masked"}, "unclear"),
    "banned labels": (banned_labels, {}, "unclear"),
    "eval only": (lambda dump: two_steps(dump, split="eval"), {}, "learning"),
    "probes only": (lambda dump: two_steps(dump, split="probe", seed=1), {}, "learning"),
    "corpus only": (lambda dump: two_steps(dump, split="corpus"), {}, "scored"),
    "spike": (spike_without_ranks, {"every": 1000, "spikes": 5}, "unclear"),
}


@pytest.mark.parametrize("case", CASES)
def test_an_odd_dump_has_a_report_and_can_be_shown(tmp_path, case):
    write, options, status = CASES[case]
    with recorder(tmp_path / "dump", **options) as dump:
        write(dump)
    report = analyze.build_report(tmp_path / "dump", terms=["zqakitis"])
    report.save(tmp_path / "report.html")
    report.save(tmp_path / "report.json")
    assert json.loads((tmp_path / "report.json").read_text())["summary"]["learning"] == status
    assert report._document.examples
    private = analyze.build_report(tmp_path / "dump", terms=["zqakitis"], text=False)._document
    assert "zq" not in to_json(private) and "▪" not in repr((private.overview, private.blocks))
    shown = cli("show", tmp_path / "dump")
    assert shown.exit_code == 0
    assert ("ranks of this example" in shown.stdout) == (case == "spike")


def test_steps_with_scalars_alone(tmp_path):
    with recorder(tmp_path, every=1000) as dump:
        spike_without_ranks(dump)
    report = analyze.build_report(analyze.load(tmp_path, steps=(40, 50)))
    assert report.data["summary"]["learning"] == "no-targets"
    assert report.data["optimizer"]["scalars"][0]["step"] == list(range(40, 51))
