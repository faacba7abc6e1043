"""The BLEU benchmark's stages, on a toy language."""

import json

import pytest
import sacrebleu
import torch

from benchmarks.bleu import derive, score, train
from benchmarks.bleu.arms import ARMS, BASELINE
from benchmarks.bleu.folder import Folder, Size
from benchmarks.bleu.learner import logits_of
from benchmarks.bleu.resident import Resident
from benchmarks.bleu.run import Bench
from examples.translator.model import new_model, train_tokenizer

WORDS = ["one", "two", "six", "ten"]
PAIRS = [(f"{a} {b}", f"{b} {a} {b} {a}" + " !" * (a == b)) for a in WORDS for b in WORDS]
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def tokenizer():
    return train_tokenizer((text for pair in PAIRS for text in pair), 300)


def test_the_masks_that_are_given_whole_are_the_models_own(tokenizer):
    batch = Resident(PAIRS, tokenizer, CPU).take(torch.arange(4), 8)
    model = new_model(tokenizer, 16).eval()
    expected = model(**{name: batch[name] for name in ("input_ids", "attention_mask", "labels")})
    torch.testing.assert_close(logits_of(model, batch), expected.logits)


def test_a_runs_dump_becomes_the_next_runs_lists(tmp_path, tokenizer, monkeypatch):
    # The run is too short to learn anything.
    monkeypatch.setattr("analyze.soft_labels.export._refuse_unlearned", lambda labels: None)
    monkeypatch.setattr("analyze.soft_labels.export._USEFUL_ACCURACY", 0)
    work = Folder(tmp_path)
    work.start(Size(width=16, layers=1, batch=16, look_every=2, patience=1, record_every=1))
    for name in ("small", "dev", "test"):
        work.write(name, PAIRS)
    bench = Bench(work, work, tokenizer, CPU, False, float("inf"))
    own = next(arm for arm in ARMS if arm.name == "own-lists")
    assert not train.train(bench, [(BASELINE, 1)], 1)
    assert not train.is_ready(work, own, 1)
    derive.analyze("soft-labels", work.dump(BASELINE.name, 1), output=work.lists("own-1"))
    assert not train.train(bench, [(own, 1)], 1)

    names = (BASELINE.name, BASELINE.twice, own.name)
    once, twice, listed = (json.loads(work.result(name, 1).read_text()) for name in names)
    assert twice["steps"] == 2 * once["steps"]
    assert not any(result["cut"] for result in (once, twice, listed))

    outputs = [" ".join(target.split()[:4]) for _, target in PAIRS]
    work.write_result(own.name, 1, listed | {"test": outputs})
    expected = sacrebleu.corpus_bleu(outputs, [[target for _, target in PAIRS]]).score
    assert score.bleu(score.scored(work, own.name)[0].counts) == pytest.approx(expected)
