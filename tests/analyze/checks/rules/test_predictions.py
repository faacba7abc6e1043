"""Checks that judge a model by its predictions alone, on logits that are written by hand."""

import random
from collections import Counter, defaultdict

import pytest
import torch
from torch.nn import functional

import analyze
from analyze.checks.evidence import Evidence
from dumper import Dumper
from tests.analyze.checks.helpers import BOS, EOS, PIECES, SPECIAL_IDS, check, record


@pytest.mark.parametrize("seed", range(3))
def test_targets_are_paired_as_often_as_their_prefixes_allow(tmp_path, seed):
    rng = random.Random(seed)

    def pad_left(tensors, step):
        for row, mask in enumerate(tensors["attention_mask"].clone()):
            for tensor in tensors.values():
                tensor[row] = tensor[row].roll(int((mask == 0).sum()))

    def two_words(ids, step, _):
        return [BOS, *rng.choices([5, 6], k=rng.randrange(1, 5)), EOS]

    record(tmp_path, two_words, pad_left, steps=3)
    evidence = Evidence(analyze.load(tmp_path, cache=False), 10_000)
    targets, contexts, labels = evidence.targets, [], defaultdict(Counter)
    for number, index, label in zip(targets.row, targets.index, targets.label, strict=True):
        row = evidence.all_rows[number]
        contexts.append((row.step, *row.inputs[row.start : index]))
        labels[contexts[-1]][label] += 1
    pairs = targets.same_prefix_pairs()
    assert len(set(pairs.flat)) == pairs.size
    assert all(
        contexts[a] == contexts[b] and targets.label[a] != targets.label[b] for a, b in pairs
    )
    assert {contexts[a] for a, _ in pairs} == {key for key in labels if len(labels[key]) > 1}


@pytest.mark.parametrize("translates", [False, True])
def test_perfect_predictions_are_suspected_only_if_the_source_does_not_explain_them(
    tmp_path, translates
):
    generator = torch.Generator().manual_seed(0)
    with Dumper(tmp_path, PIECES, task="seq2seq", special_ids=SPECIAL_IDS, every=1) as dump:
        for step in range(1, 13):
            source, other = torch.randint(5, len(PIECES), (2, 32, 5), generator=generator)
            target = len(PIECES) + 4 - source if translates else other
            labels = functional.pad(target, (0, 1), value=EOS)
            logits = 9.0 * functional.one_hot(labels, len(PIECES))
            dump.record(step, {"input_ids": source, "labels": labels}, logits)
    found = [item for item in check(tmp_path).findings if item.code == "answer-visible"]
    assert [(item.confirmed, bool(item.example)) for item in found] == [(False, True)] * (
        not translates
    )
