import json
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy

import analyze
from analyze.report.sections import suspects
from analyze.suspects import summary
from reports.document import Chart, Document, Table, linked_keys, walk
from reports.jsontext import to_json
from tests.analyze.report.helpers import section, view
from tests.analyze.suspects import helpers as toy
from tests.analyze.suspects.helpers import KINDS, make_pairs, record

JUNK = [toy.FOREIGN + word for word in range(40)]


def part_of(path, **options):
    return suspects.section(view(analyze.load(path, **options)))


def said(part):
    return to_json(Document("", part.blocks, data=part.data))


def spiky(path, at, logits_kept=True, broken=None):
    """Thirty steps with one long row of junk, or with another fault, at step `at`."""
    pairs = make_pairs(240)
    with toy.open_dumper(path, every=4, spikes=5) as dumper:
        for step in range(1, 31):
            group = pairs[8 * step - 8 : 8 * step]
            if step == at and not broken:
                group[3] = replace(group[3], id="culprit", target=JUNK)
            batch, logits = toy.forward(group, "seq2seq", 8.0, step)
            if step == at and broken:
                broken(logits)
            loss = cross_entropy(logits.transpose(1, 2), batch["labels"])
            outputs = logits if logits_kept or dumper.is_due(step) else None
            dumper.record(step, batch, outputs, loss=loss, example_ids=[p.id for p in group])
    return path


@pytest.mark.parametrize("step", [24, 26], ids=["scheduled", "saved for its loss"])
def test_a_spike_names_its_example_and_tokens(tmp_path, step):
    part = part_of(spiky(tmp_path, step))
    (spike,) = part.data["spikes"]
    (carrier,) = spike["carriers"]
    assert (spike["step"], spike["basis"], spike["widespread"]) == (step, "ranks", False)
    assert spike["loss"] > 3 * spike["usual"]
    assert carrier["example_id"] == "culprit"
    assert carrier["share"] > 0.9
    assert carrier["tokens"] == tuple(JUNK[place] for place in carrier["positions"])
    assert carrier["key"] in linked_keys(part.blocks)


def test_a_spike_without_ranks_is_a_guess_from_the_text(tmp_path):
    part = part_of(spiky(tmp_path, 26, logits_kept=False))
    (spike,) = part.data["spikes"]
    assert (spike["basis"], spike["carriers"][0]["example_id"]) == ("text", "culprit")
    assert "a guess" in said(part)


def test_a_spike_in_every_row_blames_no_example(tmp_path):
    part = part_of(spiky(tmp_path, 26, broken=torch.Tensor.zero_))
    assert part.data["spikes"][0]["widespread"]
    assert part.next_step is None


def test_a_non_finite_loss_names_the_row_that_overflowed(tmp_path):
    part = part_of(spiky(tmp_path, 26, broken=lambda logits: logits[5, 2].fill_(torch.nan)))
    (spike,) = part.data["spikes"]
    assert spike["basis"] == "non-finite"
    found = [(carrier["example_id"], carrier["positions"]) for carrier in spike["carriers"]]
    assert found == [(make_pairs(240)[25 * 8 + 5].id, (2,))]


def test_a_steady_run_has_no_spike_no_map_and_no_pointer(tmp_path):
    part = part_of(spiky(tmp_path, at=None))
    assert (part.data["spikes"], part.next_step) == ([], None)
    assert not any(isinstance(block, Chart) for block in walk(part.blocks))


def test_the_data_map_puts_wrong_examples_at_the_bottom(tmp_path):
    pairs = make_pairs(300, ["misaligned"] * 15)
    part = part_of(record(tmp_path, pairs * 3, skill=lambda step: 5 + step / 8))
    (chart,) = (block for block in walk(part.blocks) if isinstance(block, Chart))
    others, suspect = chart.series
    assert set(suspect.labels) == {pair.id for pair in pairs if pair.kind != "clean"}
    assert max(suspect.y) < min(others.y)
    assert "5.0% of the training examples" in part.next_step.en
    assert all(others.texts) and len(others.texts) == len(others.x)
    (table,) = (block for block in part.blocks if isinstance(block, Table))
    marked = [list(row[0].positions) for row in table.rows]
    assert all(marked)
    assert list(map(sorted, marked)) == [
        sorted(token["position"] for token in row["tokens"]) for row in part.data["first"]
    ]


def test_a_large_dump_is_sampled_alike_however_it_is_read(tmp_path, monkeypatch):
    record(tmp_path, make_pairs(400, KINDS * 3) * 2)
    monkeypatch.setattr(summary, "_TOKENS", 9_000)
    part = part_of(tmp_path)
    assert 100 < part.data["judged"] < part.data["examples"] == 400
    assert "latest examples of “train”" in said(part)
    monkeypatch.setattr("analyze.dump.frames._BATCH_FILES", 1)
    assert part_of(tmp_path, cache=False).data == part.data


def test_no_text_leaves_out_text_tokens_and_ids(tmp_path):
    spiky(tmp_path, 26)
    shown, hidden = (
        json.dumps(
            json.loads(to_json(analyze.build_report(tmp_path, text=text)._document)),
            ensure_ascii=False,
        )
        for text in (True, False)
    )
    for secret in ("culprit", "row-", toy.PIECES[JUNK[20]][1:], '"tokens": [{"position"'):
        assert secret in shown
        assert secret not in hidden
    assert set(json.loads(hidden)["suspects"]["spikes"][0]["carriers"][0]) == {"key", "share"}
    assert "▪" not in json.dumps(json.loads(hidden)["document"]["blocks"], ensure_ascii=False)


def test_an_evaluation_dump_says_why_there_is_nothing(tmp_path):
    assert "no train or corpus split" in said(
        part_of(record(tmp_path, make_pairs(20), split="eval"))
    )


def test_a_full_page_keeps_the_examples_of_its_suspects(tmp_path, monkeypatch):
    monkeypatch.setattr("analyze.report.sections.examples._POOL_TARGETS", 600)
    report = analyze.build_report(record(tmp_path, make_pairs(200, ["misaligned"] * 8)))
    blocks, held = section(report, "suspects").blocks, report._document.examples
    linked = linked_keys([block for block in blocks if isinstance(block, Table)])
    assert linked and set(linked) <= {example.key for example in held} and len(held) < 100
    assert "mismatched pair: the text does not fit" in to_json(report._document)
