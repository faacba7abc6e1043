"""Loops in the style of nanoGPT, and a loop's own classes and outcomes."""

import numpy as np
import pytest
import tiktoken
import torch
from torch import nn
from torch.nn.functional import cross_entropy

import analyze
from dumper import Dumper, DumperWarning
from examples.translator.synthetic import generate
from tests.dumper.helpers import random_batch, table

TEXTS = [f"{pair.target} 猫" for pair in generate(150)]
PIECES = [bytes([byte]) for byte in range(256)] + [b"th", b"the", b" the", "猫".encode()[:2]]
ENCODING = tiktoken.Encoding(
    "tiny",
    pat_str=r" ?\S+|\s",
    mergeable_ranks={piece: rank for rank, piece in enumerate(PIECES)},
    special_tokens={"<|endoftext|>": 262},
)
STREAM = np.array([id_ for text in TEXTS for id_ in [*ENCODING.encode(text), 262]], np.uint16)


class Bigrams(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Sequential(nn.Embedding(264, 16), nn.Linear(16, 264))

    def forward(self, idx, targets=None):
        logits = self.table(idx)
        if targets is None:
            return logits[:, [-1]], None
        return logits, cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=-1)


def windows():
    starts = torch.randint(len(STREAM) - 33, (8,))
    rows = torch.stack([torch.from_numpy(STREAM[i : i + 33].astype(np.int64)) for i in starts])
    return rows[:, :-1], rows[:, 1:]


def train(folder=None):
    torch.manual_seed(0)
    model, probes = Bigrams(), windows()
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    options = {"model": model, "optimizer": optimizer, "probes": probes, "every": 10}
    dump = folder and Dumper(folder, ENCODING, task="causal", strict=True, **options)
    for step in range(1, 41):
        x, y = windows()
        output = model(x, y)
        if dump:
            dump.record(step, (x, y), output)
        output[1].backward()
        optimizer.step()
        optimizer.zero_grad()
    if dump:
        dump.close()
    return model


@pytest.mark.filterwarnings("error::dumper.errors.DumperWarning")
def test_a_nanogpt_loop_is_recorded_as_it_is_and_raises_no_alarm(tmp_path):
    assert all(map(torch.equal, train().parameters(), train(tmp_path).parameters()))
    dump = analyze.load(tmp_path)
    records = dump.records.collect()
    assert set(records["split"]) == {"train", "probe", "probe-train-mode"}
    assert not records["shift"].any()
    trained = records.filter(split="train")
    assert trained["loss"].to_list() == pytest.approx(trained["nll"].to_list(), rel=1e-5)
    assert dump.vocabulary.decode(ENCODING.encode(TEXTS[0])) == TEXTS[0]
    assert dump.vocabulary.role_ids("eos") == (262,)
    assert analyze.diagnose(dump).findings == ()


def test_a_stream_and_its_logits_may_be_flat(tmp_path):
    batch, logits = random_batch()
    x, y = batch["input_ids"], batch["labels"].roll(-1)
    with Dumper(tmp_path, task="causal", every=1) as dump:
        dump.record(1, (x, y), logits)
        dump.record(2, [x, y], logits.flatten(0, 1))
        dump.record(3, (x.flatten(), y.flatten()), logits.flatten(0, 1))
    ranks = table(tmp_path).explode("label_rank").partition_by("step")
    assert ranks[0]["label_rank"].equals(ranks[1]["label_rank"])
    assert ranks[0]["label_rank"].equals(ranks[2]["label_rank"])


def test_a_pair_whose_loss_shifts_is_ranked_so(tmp_path):
    batch, logits = random_batch()
    x = batch["input_ids"]
    loss = cross_entropy(logits[:, :-1].flatten(0, 1), x[:, 1:].flatten())
    with Dumper(tmp_path, task="causal") as dump:
        dump.record(1, (x, x), logits, loss=loss)
    assert table(tmp_path)["nll"][0] == pytest.approx(loss.item())


def test_a_classifier_of_features_has_named_classes(tmp_path):
    logits = torch.tensor([[2.0, 1.0, 0.0], [0.0, 1.0, 2.0]])
    with Dumper(tmp_path, task="classification", classes=["cat", "dog", "guinea pig"]) as dump:
        with pytest.warns(DumperWarning, match="no 'input_ids'"):
            dump.record(1, (torch.zeros(2, 5), torch.tensor([2, 1])), logits)
        with pytest.raises(ValueError, match="one integer class for each row"):
            dump.record(2, {"labels": logits.softmax(1)}, logits)
    loaded = analyze.load(tmp_path)
    tokens = loaded.tokens.collect()
    assert tokens["label_rank"].to_list() == [3, 2]
    assert loaded.vocabulary.decode(tokens["label_id"].to_list()) == "guinea pig dog"


@pytest.mark.parametrize(
    ("outcomes", "cause"),
    [
        ({"rewards": [1, 2, 3]}, "unknown key 'rewards'. Use chosen"),
        ({"reward": [1, 2]}, "one value for each of the 3 rows"),
        ({"pair": [0, 0, 1], "reward": [1, 2, 3]}, 'without "chosen"'),
        ({"cut": [True] * 3}, 'needs "chosen", "reward" or "advantage"'),
    ],
)
def test_wrong_outcomes_are_refused(tmp_path, outcomes, cause):
    with pytest.raises(ValueError, match=cause):
        Dumper(tmp_path, task="causal").record(1, *random_batch(), outcomes=outcomes)
