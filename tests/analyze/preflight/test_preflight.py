"""What `preflight` finds and shows."""

import random

import pytest
import torch
from torch.nn.functional import cross_entropy

import analyze
from analyze import RanklensError
from dumper import DumperCallback
from dumper.capture.host_batch import LabelSpec
from dumper.dry_run import model_batches
from dumper.dry_run.batches import LoadedBatch
from tests.analyze.checks.rules import chats
from tests.dumper.adapters import helpers as h
from tests.dumper.adapters.test_stopping import broken_trainer, without_eos


def codes(diagnosis):
    return [finding.code for finding in diagnosis.findings]


def skipped(diagnosis):
    return {item.code: item.reason.en for item in diagnosis.skipped}


@pytest.mark.parametrize("task", ["causal", "seq2seq", "masked"])
def test_a_healthy_trainer_passes_but_not_what_needs_training(tmp_path, task):
    diagnosis = analyze.preflight(h.trainer(tmp_path, [], task))
    assert isinstance(diagnosis, analyze.Diagnosis)
    assert (codes(diagnosis), diagnosis.remarks, diagnosis.fails(strict=True)) == ([], (), False)
    assert "non-finite" in diagnosis.passed
    assert "only training" in skipped(diagnosis)["weights-frozen"]
    assert "all 24 training rows" in str(diagnosis) and "12 evaluation rows" in str(diagnosis)


def test_a_fault_is_shown_with_a_row_and_the_trainers_ids(tmp_path):
    callback = DumperCallback(tmp_path / "dump", id_column="uid")
    diagnosis = analyze.preflight(broken_trainer(tmp_path, [callback]))
    assert codes(diagnosis) == ["eos-masked"] and diagnosis.fails()
    assert diagnosis.findings[0].example.example_id.startswith("行-")
    assert str(diagnosis) == repr(diagnosis) and "⟧</s>" in str(diagnosis)
    assert "</mark>&lt;/s&gt;" in diagnosis._repr_html_()
    assert not (tmp_path / "dump").exists()


def test_the_trainers_own_loss_is_the_one_that_is_tried(tmp_path):
    def unshifted(outputs, labels, num_items_in_batch):
        return cross_entropy(outputs.logits.transpose(1, 2), labels)

    trainer = h.trainer(tmp_path, [], given={"compute_loss_func": unshifted})
    assert "labels-not-shifted" in codes(analyze.preflight(trainer))


def test_without_a_model_the_data_is_checked_and_the_rest_is_not_passed():
    batches = [without_eos(batch) for batch in h.batches("causal", 6)]
    diagnosis = analyze.preflight(batches, h.tokenizer())
    assert codes(diagnosis) == ["eos-masked"]
    for code in ("non-finite", "answer-visible", "loss-mismatch"):
        assert "model=" in skipped(diagnosis)[code]
    assert not any(promise.state == "proven" for promise in diagnosis.promises)


@pytest.mark.parametrize("task", ["causal", "seq2seq", "masked"])
def test_the_task_is_read_from_the_batches(tmp_path, task):
    loader = h.trainer(tmp_path, [], task).get_train_dataloader()
    guessed, told = (analyze.preflight(loader, h.tokenizer(), task=t) for t in (None, task))
    assert guessed == told and codes(told) == []


def test_a_model_that_fails_is_named_and_the_data_is_still_checked():
    model = h.causal(vocab_size=10)
    diagnosis = analyze.preflight(h.batches("causal"), h.tokenizer(), model)
    assert "the model failed on a real batch (IndexError" in diagnosis.remarks[0]
    assert "eos-masked" in diagnosis.passed and "non-finite" in skipped(diagnosis)


def test_a_network_of_ones_own_with_its_loss():
    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Embedding(h.SIZE, 8), torch.nn.Linear(8, h.SIZE))
    stream = torch.randint(5, h.SIZE, (6, 4, 17))
    diagnosis = analyze.preflight(
        [(ids[:, :-1], ids[:, 1:]) for ids in stream],
        h.tokenizer(),
        net,
        "causal",
        shift=False,
        loss=lambda batch: cross_entropy(net(batch["input_ids"]).mT, batch["labels"]),
    )
    assert codes(diagnosis) == ["source-ignored"]  # it sees one token, and no context
    assert not diagnosis.remarks and "gradients-missing" in diagnosis.passed


@pytest.mark.parametrize("packing", [False, True])
def test_a_large_model_gets_short_rows_and_raises_no_alarm(tmp_path, monkeypatch, packing):
    monkeypatch.setattr(model_batches, "token_budget", lambda model: 16)
    trainer = h.sft(tmp_path, [], h.causal(), packing=packing, max_length=32)
    trainer.eval_dataset = None
    diagnosis = analyze.preflight(trainer)
    assert (codes(diagnosis), diagnosis.remarks) == ([], ())
    assert "non-finite" in diagnosis.passed


def test_a_shortened_pack_keeps_its_ends_and_counts_its_positions_anew():
    ids = torch.arange(5, 125)[None]
    positions = torch.cat([torch.arange(length) for length in (50, 30, 40)])[None]
    batch = LoadedBatch({"input_ids": ids, "labels": ids, "position_ids": positions})
    chosen = model_batches.shortened([batch], LabelSpec("causal", True, -100, None, None), 10)
    assert chosen.arguments["position_ids"].tolist() == [[*range(5)] * 2]
    assert chosen.labels.tolist() == [[55, 56, 57, 58, 84, 85, 86, 87, 88, 124]]


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ([], {}, "no batch"),
        (5, {}, "cannot read batches from a int"),
        ([{"input_ids": torch.ones(2, 3).long()}], {}, "no 'labels'"),
        (h.batches("causal"), {"evry": 1}, "no option 'evry'"),
        ([(torch.ones(2, 3).long(), torch.zeros(2, 3).long())], {}, "cannot tell the task"),
    ],
)
def test_a_wrong_call_names_its_cause(source, options, cause):
    with pytest.raises(RanklensError, match=cause):
        analyze.preflight(source, h.tokenizer(), **options)


def test_the_name_stays_a_function_once_its_package_is_loaded():
    analyze.preflight(h.batches("causal"), h.tokenizer())
    from analyze import preflight

    assert callable(preflight)


def test_the_audit_proves_a_leak_and_its_absence():
    def context(model):
        diagnosis = analyze.preflight(h.batches("causal"), h.tokenizer(), model)
        return codes(diagnosis), diagnosis.promises[0]

    found, promise = context(h.causal())
    assert found == [] and "answer-visible" in promise.proven
    found, promise = context(h.causal(is_causal=False))
    assert (found, promise.state) == (["answer-visible"], "broken")


@pytest.mark.parametrize("room", [16, 4096])
def test_the_backward_pass_shows_tensors_without_a_gradient(monkeypatch, room):
    monkeypatch.setattr(model_batches, "token_budget", lambda model: room)
    model = h.causal()
    model.model.register_forward_hook(
        lambda module, args, output: type(output)(output.last_hidden_state.detach())
    )
    diagnosis = analyze.preflight(h.batches("causal"), h.tokenizer(), model)
    assert codes(diagnosis) == ["gradients-missing"]


def test_single_bad_rows_are_reported_as_clean_finds_them():
    rng, tok = random.Random(0), chats.tokenizer()
    answers = [chats.words(rng) for _ in range(60)]
    answers += ["", "<p></p>", "Dear {{name}}.", "I cannot help with that."]
    rows = [
        [chats.SYSTEM, *chats.turn("user", chats.words(rng)), *chats.turn("assistant", text, True)]
        for text in answers
    ]
    batches = []
    for row in [*rows, rows[0]]:
        parts = [(tok.encode(text, add_special_tokens=False), on) for text, on in row]
        ids = [id_ for part, _ in parts for id_ in part]
        labels = [id_ if on else -100 for part, on in parts for id_ in part]
        batches.append({"input_ids": torch.tensor([ids]), "labels": torch.tensor([labels])})
    found = {item.code: item for item in analyze.preflight(batches, tok, task="causal").findings}
    assert {code: (item.severity, item.affected) for code, item in found.items()} == {
        "template-debris": ("warning", 3),
        "canned-refusals": ("note", 1),
        "rows-duplicated": ("note", 1),
    }
