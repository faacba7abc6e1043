"""Probes run between the forward and the backward pass, and leave no trace."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from dumper import Dumper, DumperWarning, Probes
from tests.dumper.adapters import helpers as h


class Stateful(nn.Module):
    """Everything that a forward pass can disturb."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(h.SIZE, 8, max_norm=1.0)
        self.norm, self.frozen, self.drop = nn.BatchNorm1d(8), nn.BatchNorm1d(8), nn.Dropout(0.3)
        self.head = nn.Linear(8, h.SIZE)
        self.frozen.eval()
        self.calls = 0

    def forward(self, input_ids):
        self.calls += 1
        noise = random.random() + np.random.rand() + self.calls / 10
        states = self.frozen(self.norm(self.embed(input_ids).transpose(1, 2))).transpose(1, 2)
        return self.head(self.drop(states) + noise)


def one_step(dump, model, probes, task="causal", tokenizer=None):
    batch = h.batches(task)[0]
    with Dumper(dump, tokenizer or h.tokenizer(), model=model, probes=probes, strict=True) as out:
        out.record(1, batch, model.train()(**batch))
    return h.records(dump, "probe")


@pytest.mark.parametrize("precision", [nullcontext, lambda: torch.autocast("cpu")])
def test_weights_buffers_modes_and_random_state_are_restored(dump, precision):
    def train(probes):
        torch.manual_seed(0), random.seed(0), np.random.seed(0)
        model = Stateful()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        with Dumper(dump / str(bool(probes)), model=model, task="causal", probes=probes) as out:
            for step, batch in enumerate(h.batches("causal"), 1):
                with precision():
                    for _ in range(2):
                        logits = model(batch["input_ids"])
                        out.record(step, batch, logits)
                        loss = cross_entropy(logits[:, :-1].transpose(1, 2), batch["labels"][:, 1:])
                        loss.backward()
                optimizer.step()
                optimizer.zero_grad()
        return model

    probed = train(h.batches("causal", 2, seed=5))
    h.assert_same_weights(train(None), probed)
    assert [part.training for part in (probed, probed.norm, probed.frozen)] == [True, True, False]
    assert h.records(dump / "True", "probe")["step"].to_list() == [1] * 8 + [2] * 8 + [3] * 8


def test_eval_mode_is_exact_and_train_mode_has_dropout(dump):
    model, batch = h.seq2seq(), h.batches("seq2seq", seed=3)[0]
    clean = one_step(dump, model, batch, "seq2seq")
    noisy = h.records(dump, "probe-train-mode")
    assert clean["nll"][0] == pytest.approx(model.eval()(**batch).loss.item(), rel=1e-5)
    assert abs(noisy["nll"][0] - clean["nll"][0]) > 1e-3
    assert clean["example_id"].to_list() == noisy["example_id"].to_list()
    assert (clean["training"].any(), noisy["training"].all()) == (False, True)


@pytest.mark.parametrize("task", ["seq2seq", "causal"])
def test_generation_in_a_batch_is_what_each_example_gives_alone(dump, task):
    model, words = h.seq2seq() if task == "seq2seq" else h.causal(), h.tokenizer()
    pairs = [("w1 w2 w3 w4 w5", " w6"), ("w7", " w8 w9")]
    found = one_step(dump, model, Probes(pairs, generate=True, max_new_tokens=5), task)
    for (source, target), row in zip(pairs, found.iter_rows(named=True), strict=True):
        ids = words(source, add_special_tokens=task == "seq2seq", return_tensors="pt")["input_ids"]
        alone = model.eval().generate(ids, max_new_tokens=5)[0].tolist()
        assert row["generated_ids"] == alone[1 if task == "seq2seq" else ids.shape[1] :]
        assert words.decode(row["label_id"]) == f"{target.strip()} </s>"


def test_a_loop_that_shifts_its_own_labels_gets_the_same_probes(dump):
    model, found = h.causal(), []
    probes = Probes([("w1 w2 w3", " w4 w5")], generate=True)
    for shift in (True, False):
        batch, path = h.batches("causal")[0], dump / str(shift)
        with Dumper(path, h.tokenizer(), model=model, shift=shift, probes=probes) as out:
            out.record(1, batch, model(**batch).logits)
        found.append(h.records(path, "probe").select("label_id", "label_rank", "generated_ids"))
    assert found[0].equals(found[1])


def test_pairs_go_through_the_chat_template(dump):
    words = h.tokenizer()
    words.chat_template = h.CHAT
    row = one_step(dump, h.causal(), [("w1", "w2")], tokenizer=words).row(0, named=True)
    assert words.decode(row["input_ids"]) == "w40 w1 </s> w41 w2 </s>"
    assert words.decode(row["label_id"]) == "w2 </s>"


def test_a_text_is_masked_the_same_way_in_every_run(dump):
    text = " ".join(h.WORDS[:20])
    first, second = (one_step(dump / name, h.masked(), [text]).row(0, named=True) for name in "ab")
    assert first["position"] == second["position"]
    assert [first["input_ids"][at] for at in first["position"]] == [3, 3, 3]
    assert first["label_id"] == [5 + at for at in first["position"]]


def test_a_hand_written_model_brings_its_own_functions(dump):
    model, batch = Stateful(), {**h.batches("causal")[0], "example_ids": list("abcd")}
    probes = Probes(
        batch,
        generate=lambda given: given["input_ids"][:, :2],
        forward=lambda given: model(given["input_ids"]),
    )
    with Dumper(dump, model=model, task="causal", probes=probes, strict=True) as out:
        out.record(1, batch, model(batch["input_ids"]))
    found = h.records(dump, "probe")
    assert found["example_id"].to_list() == list("abcd")
    assert found["generated_ids"].to_list() == batch["input_ids"][:, :2].tolist()


def test_a_failing_probe_warns_and_restores_the_mode(dump):
    model, batch = h.causal().train(), h.batches("causal")[0]
    beyond = {"input_ids": torch.tensor([[999, 5]]), "labels": torch.tensor([[5, 5]])}
    with (
        Dumper(dump, model=model, probes=beyond) as out,
        pytest.warns(DumperWarning, match="probe"),
    ):
        out.record(1, batch, model(**batch))
    assert model.training
    assert torch.is_grad_enabled()
    assert len(h.records(dump)) == 4


@pytest.mark.parametrize(
    ("model", "probes", "message"),
    [
        (lambda: None, ["w1"], "model="),
        (h.causal, [], "empty"),
        (h.causal, {"input_ids": torch.ones(1, 2)}, "'labels'"),
        (h.causal, Probes(["w1 w2"], generate=True), "prompt, completion"),
        (h.causal, [3], "a text, a"),
        (Stateful, Probes(["w1 w2"], generate=True), "no generate method"),
        (Stateful, {"labels": torch.ones(1, 2)}, "forward=function"),
    ],
)
def test_a_wrong_call_raises_at_once(dump, model, probes, message):
    with pytest.raises(ValueError, match=message):
        Dumper(dump, h.tokenizer(), model=model(), task="causal", probes=probes)


def test_chats_are_scored_and_generated_through_the_template(dump):
    tokenizer, model = h.tokenizer(), h.causal()
    tokenizer.chat_template = h.CHAT
    roles = ["user", "assistant"] * 2
    chat = [{"role": role, "content": f"w{n} w{n}"} for n, role in enumerate(roles)]
    probes = Probes([chat, {"messages": chat[:3]}], generate=True, max_new_tokens=4)
    batch = h.batches("causal")[0]
    with Dumper(dump, tokenizer, model=model, probes=probes, strict=True) as recorder:
        recorder.record(1, batch, model(**batch))

    answered, unanswered = h.records(dump, "probe").to_dicts()
    assert tokenizer.decode(answered["label_id"]) == "w3 w3 </s>"
    assert unanswered["label_id"] == []
    prompt = tokenizer.apply_chat_template(
        chat[:3], add_generation_prompt=True, return_tensors="pt"
    )
    expected = model.eval().generate(**prompt, max_new_tokens=4, do_sample=False)
    new = expected[0, prompt["input_ids"].shape[1] :].tolist()
    assert answered["generated_ids"] == unanswered["generated_ids"] == new
    with pytest.raises(ValueError, match="no answer to score"):
        Dumper(dump, tokenizer, model=model, probes=chat[:3])
    with pytest.raises(ValueError, match="has a chat_template"):
        Dumper(dump, h.tokenizer(), model=model, probes=chat)
