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


WIDE = [*PIECES[:5], *(f"▁w{number}" for number in range(995))]


def findings_of(path, make_labels, make_logits, steps):
    generator = torch.Generator().manual_seed(0)
    with Dumper(path, WIDE, task="seq2seq", special_ids=SPECIAL_IDS, every=1) as dump:
        for step in steps:
            source = torch.randint(5, len(WIDE), (16, 12), generator=generator)
            labels = make_labels(source)
            noise = torch.randn(*labels.shape, len(WIDE), generator=generator)
            dump.record(step, {"input_ids": source, "labels": labels}, make_logits(labels, noise))
    return [finding.code for finding in check(path).findings]


@pytest.mark.parametrize(("score", "is_found"), [(3.0, False), (-5.0, True)])
def test_a_common_piece_is_stuck_only_if_it_is_far_from_the_top(tmp_path, score, is_found):
    piece = 7

    def labels(source):
        return source.index_fill(1, torch.tensor([4]), piece).index_fill(1, torch.tensor([11]), EOS)

    def logits(labels, noise):
        # Where the piece is the label, the model is sure of another word.
        guesses = labels.where(labels != piece, labels.roll(1, 1))
        noise[..., piece] = score
        return noise + 12.0 * functional.one_hot(guesses, len(WIDE))

    found = findings_of(tmp_path, labels, logits, range(1, 81, 10))
    assert ("token-not-learned" in found) == is_found


@pytest.mark.parametrize("knows_frequencies", [True, False])
def test_a_weak_model_is_not_taken_for_one_with_another_tokenizer(tmp_path, knows_frequencies):
    def logits(labels, noise):
        noise[..., 990] += 12  # confident, and wrong
        noise[..., 5:105] += 2 * knows_frequencies
        return noise

    found = findings_of(tmp_path, lambda source: 5 + source % 100, logits, range(1, 4))
    assert ("tokenizer-mismatch" in found) != knows_frequencies


@pytest.mark.parametrize("factor", [1, 0.5])
def test_a_kl_divergence_to_smoothed_labels_is_a_correct_loss(tmp_path, factor):
    def loss(logits, labels):
        kept, size = labels[:, 1:] >= 0, len(PIECES)
        smoothed = functional.one_hot(labels[:, 1:][kept], size) * 0.9
        smoothed[smoothed == 0] = 0.1 / (size - 1)
        logprobs = logits[:, :-1][kept].log_softmax(-1)
        return factor * functional.kl_div(logprobs, smoothed, reduction="batchmean")

    found = [finding.code for finding in check(record(tmp_path, loss=loss)).problems]
    assert found == ["loss-mismatch"] * (factor != 1)
