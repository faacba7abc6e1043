import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot

from dumper import SoftLabelCollator, soft_label_loss

WIDTH, K = 11, 3


def batch():
    rng = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 5, WIDTH, generator=rng, dtype=torch.float64).requires_grad_()
    labels = torch.tensor([[-100, -100, 3, 4, 5], [-100, 7, -100, 2, -100]])
    logprobs, ids = torch.randn(2, 5, WIDTH, generator=rng).log_softmax(-1).topk(K)
    return logits, labels, ids, logprobs


def oracle(logits, labels, ids, logprobs, shift, weight=0.5, temperature=1, label_smoothing=0):
    """Torch's own loss on dense targets, one label at a time."""
    losses = []
    for row, place in (labels != -100).nonzero().tolist():
        target = (1 - weight) * one_hot(labels[row, place], WIDTH).double()
        target[ids[row, place]] += weight * (logprobs[row, place] / temperature).softmax(0)
        own = logits[row, place - shift]
        losses.append(cross_entropy(own, target, label_smoothing=label_smoothing))
    return torch.stack(losses).mean()


@pytest.mark.parametrize("shift", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"weight": 0}, {"weight": 1, "temperature": 2}, {"label_smoothing": 0.1}],
    ids=str,
)
def test_the_loss_and_its_gradient_are_those_of_dense_targets(shift, options):
    logits, labels, *lists = batch()
    expected = oracle(logits, labels, *lists, shift, **options)
    for layout in (lists, [part[labels != -100] for part in lists]):
        loss = soft_label_loss(logits, labels, *layout, shift=shift, **options)
        assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
        ours, theirs = (torch.autograd.grad(x, logits, retain_graph=True) for x in (loss, expected))
        torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=0)


def test_a_target_without_a_list_learns_from_its_label_beside_banned_tokens():
    logits, labels, ids, logprobs = batch()
    logits = logits.detach().index_fill(2, torch.tensor([0]), -torch.inf).requires_grad_()
    loss = soft_label_loss(logits, labels, 0 * ids, logprobs - torch.inf, shift=False)
    assert loss.item() == pytest.approx(cross_entropy(logits.transpose(1, 2), labels).item())
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_a_batch_without_targets_has_no_loss_and_half_precision_is_widened():
    logits, labels, *lists = batch()
    loss = soft_label_loss(logits.bfloat16(), labels.clamp(max=-100), *lists, shift=True)
    assert (loss.item(), loss.dtype) == (0, torch.float32)


def test_micro_batches_add_up_to_their_step():
    tensors = batch()
    halves = [[t[row : row + 1] for t in tensors] for row in (0, 1)]
    parts = [soft_label_loss(*half, shift=True, num_items_in_batch=5) for half in halves]
    assert sum(parts).item() == pytest.approx(soft_label_loss(*tensors, shift=True).item())


@pytest.mark.parametrize("options", [{}, {"shift": None}])
def test_the_shift_is_never_guessed(options):
    with pytest.raises(TypeError, match="shift"):
        soft_label_loss(*batch(), **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, b, c, d: (a[:, 1:], b, c, d), "a position for each label"),
        (lambda a, b, c, d: (a, b, c[:, 1:], d[:, 1:]), "do not match"),
        (lambda a, b, c, d: (a, b, c[0, :4], d[0, :4]), "4 top-k lists for 5 targets"),
        (lambda a, b, c, d: (a, b, c + WIDTH, d), "same vocabulary"),
        (lambda a, b, c, d: (a, b, c.tolist(), d), "topk_ids is a list"),
    ],
    ids=["logits", "lists", "count", "vocabulary", "type"],
)
def test_what_does_not_fit_is_refused(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        soft_label_loss(*change(*batch()), shift=False)


def test_the_collator_puts_each_list_beside_its_label():
    listed = {"topk_ids": [[6, 9], []], "topk_logprobs": [[-1.0, -2.0], []]}
    rows = [
        {"input_ids": [5, 6, 7], "labels": [-100, 6, 7], **listed},
        {"input_ids": [8, 9], "labels": [-100, 9]},
    ]
    found = {name: value.tolist() for name, value in SoftLabelCollator(1)(rows).items()}
    none = [-torch.inf] * 2
    assert found == {
        "input_ids": [[5, 6, 7], [8, 9, 1]],
        "attention_mask": [[1, 1, 1], [1, 1, 0]],
        "labels": [[-100, 6, 7], [-100, 9, -100]],
        "topk_ids": [[[0, 0], [6, 9], [0, 0]], [[0, 0]] * 3],
        "topk_logprobs": [[none, [-1, -2], none], [none] * 3],
    }
    with pytest.raises(ValueError, match="2 top-k lists for 1 labels"):
        SoftLabelCollator(1)([rows[1] | listed])
    with pytest.raises(ValueError, match="remove_unused_columns"):
        SoftLabelCollator(1)(rows[1:])
