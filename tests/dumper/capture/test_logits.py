import math
import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from dumper.capture import ranking as capture
from dumper.capture.logits import LazyLogits, logits_of, loss_of
from dumper.capture.ranking import score
from dumper.writing.tables import rounded

DEVICE = os.environ.get("RANKLENS_TEST_DEVICE", "cpu")
VIEWS = {
    "plain": lambda x: x,
    "sliced": lambda x: torch.cat([x, x], 1)[:, 1 : 1 + x.shape[1]],
    "time-major": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "classes-first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "narrowed": lambda x: torch.cat([x, x], 2)[:, :, : x.shape[2]],
    "expanded": lambda x: x[:1].expand_as(x),
}


def score_all(logits, labels, k):
    rows, positions = np.ones(labels.shape, bool).nonzero()
    return score(logits, rows, positions, labels.numpy().reshape(-1, 1).repeat(2, 1), k)


@settings(max_examples=200)
@given(
    seed=st.integers(0, 10_000),
    width=st.sampled_from([1, 2, 7, 50, 1500, 5003]),
    k=st.sampled_from([1, 3, 10, 60]),
    dtype=st.sampled_from([torch.float32, torch.bfloat16, torch.float16, torch.float64]),
    tied=st.booleans(),
    odd=st.sampled_from([None, -math.inf, math.inf, math.nan]),
    view=st.sampled_from(list(VIEWS)),
    chunk=st.sampled_from([1, 1 << 20]),
)
def test_scores_equal_a_sort(seed, width, k, dtype, tied, odd, view, chunk):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(2, 3, width, generator=generator) * 4
    logits = logits.round() if tied else logits
    if odd is not None:
        share = 0.5 if odd == -math.inf else 0.5 / width
        logits[torch.rand(logits.shape, generator=generator) < share] = odd
    logits = VIEWS[view](logits.to(DEVICE, dtype))
    labels = torch.randint(width, (2, 3), generator=generator)
    labels[0] = logits[0].topk(min(width, k + 1)).indices[:, -1].cpu()
    before = logits.clone()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(capture, "CPU_CHUNK", chunk)
        got = score_all(logits, labels, k)

    torch.testing.assert_close(logits, before, rtol=0, atol=0, equal_nan=True)
    lines = logits.double().cpu().flatten(0, 1)
    for at, (line, label) in enumerate(zip(lines, labels.flatten(), strict=True)):
        if not (line < math.inf).all():
            assert got.rank[at] == 0
            continue
        ordered = sorted(line.tolist(), reverse=True)
        assert got.rank[at] == ordered.index(line[label]) + 1
        assert got.ties[at] == ordered.count(line[label].item()) - 1
        assert line[got.topk_ids[at].tolist()].tolist() == ordered[:k]
        assert len(set(got.topk_ids[at])) == min(k, width)
        if ordered[0] > -math.inf:
            logprobs = line.log_softmax(0)
            entropy = torch.special.entr(logprobs.exp()).sum().item()
            assert got.logprob[at] == pytest.approx(logprobs[label].item(), abs=1e-4)
            assert got.uniform_logprob[at] == pytest.approx(logprobs.mean().item(), abs=1e-3)
            assert got.entropy[at] == pytest.approx(entropy, abs=1e-4)
            best = logprobs.sort(descending=True).values[:k].tolist()
            assert got.topk_logprobs[at].tolist() == pytest.approx(best, abs=1e-4)


def test_lazy_logits_score_like_whole_ones(monkeypatch):
    monkeypatch.setattr(capture, "HEAD_CHUNK", 1)
    torch.manual_seed(0)
    logits, labels = torch.randn(5, 20, 30, device=DEVICE), torch.randint(30, (5, 20))
    lazy = score_all(LazyLogits((5, 20, 30), lambda b, t: logits[b, t]), labels, 5)
    whole = score_all(logits, labels, 5)
    assert lazy.rank.tolist() == whole.rank.tolist()
    assert lazy.topk_ids.tolist() == whole.topk_ids.tolist()


@pytest.mark.parametrize("view", ["plain", "sliced", "time-major"])
def test_no_temporary_is_as_large_as_the_logits(view, monkeypatch):
    monkeypatch.setattr(capture, "CPU_CHUNK", 1 << 14)
    logits = VIEWS[view](torch.randn(8, 16, 4096).bfloat16())
    sizes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            out = function(*args, **(kwargs or {}))
            own = logits.untyped_storage().data_ptr()
            if isinstance(out, torch.Tensor) and out.untyped_storage().data_ptr() != own:
                sizes.append(out.numel())
            return out

    with Watch():
        score_all(logits, torch.zeros(8, 16, dtype=torch.long), 10)
    assert max(sizes) <= logits.numel() // 16


@given(st.lists(st.floats(width=32), min_size=1))
def test_rounding_keeps_its_promise(values):
    stored = rounded(np.array(values, np.float32), 7, 7)
    assert stored.tolist() == pytest.approx(values, abs=0.005, rel=0.005, nan_ok=True)


def test_the_logits_and_the_loss_are_found_in_any_output():
    logits, loss = torch.zeros(2, 3, 5), torch.tensor(1.0)
    outputs = [
        {"logits": logits, "loss": loss},
        SimpleNamespace(logits=logits, loss=loss),
        (logits, loss),
        (loss, logits, torch.ones(2, 3, 8)),
        (loss, torch.tensor(0.1), logits),
    ]
    for output in outputs:
        assert logits_of(output) is logits
        assert loss_of(output) is loss
    assert logits_of({"logits": torch.empty(0), "loss": loss}) is None


def test_the_logits_of_a_tuple_are_not_a_loss_for_each_token():
    logits, losses = torch.zeros(2, 3, 5), torch.zeros(2, 3)
    assert logits_of((losses, logits)) is logits
    classes = torch.zeros(2, 4)
    assert logits_of((losses.mean(), classes, torch.zeros(2, 3, 8))) is classes
