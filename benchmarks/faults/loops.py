"""Broken and healthy loops for the checks of context, loss, updates and resuming.

    python -m benchmarks.faults.loops

Each is recorded with and without the audit, and checked.
"""

import argparse
import random
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional

import analyze
from analyze.checks.findings import Finding
from benchmarks.faults import toy
from benchmarks.faults.toy import BOS, EOS, PAD, PIECES, WIDTH, Loop, Network, adam, entropy

_IDS = {"vocab_size": len(PIECES), "pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
_SHAPE = {"hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}


def llama(family: str = "Llama", **settings: Any) -> nn.Module:
    given = _IDS | _SHAPE | {"intermediate_size": 64, "num_key_value_heads": 2, "use_cache": False}
    config = getattr(transformers, f"{family}Config")(**given | settings)
    return getattr(transformers, f"{family}ForCausalLM")(config)


def bart(hook: Any = None) -> nn.Module:
    """`hook` rewrites the decoder's arguments."""
    side = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    sides = {f"{name}_{key}": side[key] for name in ("encoder", "decoder") for key in side}
    settings: dict[str, Any] = _IDS | sides | {"d_model": WIDTH, "init_std": 0.1}
    config = transformers.BartConfig(decoder_start_token_id=BOS, **settings)
    model = transformers.BartForConditionalGeneration(config)
    if hook:
        model.model.decoder.register_forward_pre_hook(
            lambda _, args, given: (args, given | hook(given)), with_kwargs=True
        )
    return model


class _Adapter(nn.Module):
    def __init__(self, base: nn.Linear, scale: float) -> None:
        super().__init__()
        self.base = base
        self.lora_a = nn.Parameter(scale * torch.randn(base.in_features, 4))
        self.lora_b = nn.Parameter(torch.zeros(4, base.out_features))

    def forward(self, states: Tensor) -> Tensor:
        return self.base(states) + states @ self.lora_a @ self.lora_b


def adapted(scale: float = 0.2) -> nn.Module:
    model: Any = Network().requires_grad_(False)
    model.mix[0], model.head = _Adapter(model.mix[0], scale), _Adapter(model.head, scale)
    return model


def _with_unlisted_layer() -> nn.Module:
    layers = [nn.Linear(WIDTH, WIDTH)]
    return Network(middle=lambda states: states + layers[0](states))


def _with_batch_norm() -> nn.Module:
    model = Network(sees=None)
    model.norm = norm = nn.BatchNorm1d(WIDTH)
    model.middle = lambda states: norm(states.transpose(1, 2)).transpose(1, 2)
    return model


def _with_shut_gate() -> nn.Module:
    model = Network()
    nn.init.zeros_(model.attend.out_proj.weight)
    return model


def _with_ones(rng: random.Random) -> toy.Batch:
    batch = toy.packed(rng)
    return batch | {"attention_mask": torch.ones_like(batch["labels"])}


def _uneven(rng: random.Random) -> toy.Batch:
    return toy.lines(rng, longest=rng.choice([5, 40]))


def _all_but_head(model: Any) -> torch.optim.Optimizer:
    return torch.optim.AdamW(
        [p for name, p in model.named_parameters() if "head" not in name], 3e-3
    )


def _two_groups(model: Any, rate: float) -> torch.optim.Optimizer:
    optimizer = _all_but_head(model)
    optimizer.add_param_group({"params": list(model.head.parameters()), "lr": rate})
    return optimizer


def _step_the_head_too(model: Any, optimizer: torch.optim.Optimizer, clear: bool = True) -> None:
    toy.update(model, optimizer)
    other = torch.optim.SGD(model.head.parameters(), 0.05)
    other.step()
    if clear:
        other.zero_grad()


def _mean_of_rows(logits: Tensor, labels: Tensor) -> Tensor:
    losses = entropy(logits, labels, reduction="none").view_as(labels)
    return (losses.sum(1) / (labels != -100).sum(1)).mean()


def _distilled(logits: Tensor, labels: Tensor) -> Tensor:
    teacher = (2 * torch.randn(logits.shape)).softmax(-1)
    return entropy(logits, labels) + 0.5 * functional.cross_entropy(logits.mT, teacher.mT)


def _nll(scores: Tensor, labels: Tensor) -> Tensor:
    return functional.nll_loss(scores.flatten(0, 1), labels.flatten())


def _detach_at_six(step: int, model: Any) -> None:
    if step == 6:
        model.middle = Tensor.detach


def _clear_and_step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    optimizer.step()


def _step_twice(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    optimizer.step()
    toy.update(model, optimizer)


def _clear_and_backward(loss: Tensor, share: float, model: nn.Module) -> None:
    model.zero_grad(set_to_none=False)
    (loss * share).backward()


def _with_a_copy(model: Any) -> torch.optim.Optimizer:
    return torch.optim.AdamW([*model.parameters(), model.head.bias], 3e-3)


def _context() -> list[Loop]:
    visible, ignored = partial(Loop, "answer-visible"), partial(Loop, "source-ignored")
    interfere = partial(Loop, "examples-interfere", watched=False)
    padding = partial(Loop, "padding-changes-output", says="amount of padding", watched=False)
    left = partial(toy.lines, side="left")
    mlm: dict[str, Any] = {"task": "masked", "data": toy.cloze}
    translator: dict[str, Any] = {"task": "seq2seq", "data": toy.pairs}
    states = "encoder_hidden_states"
    return [
        visible("no causal mask", "later tokens", False, model=partial(Network, sees=None)),
        visible("a mask that is off by one", "later tokens", False, model=partial(Network, sees=1)),
        visible("off by one, bfloat16", "later", False, model=lambda: Network(sees=1).bfloat16()),
        ignored(
            "the encoder is cut off",
            "Replacing the source",
            False,
            **translator,
            model=partial(bart, lambda given: {states: torch.zeros_like(given[states])}),
        ),
        ignored("a causal masked model", "causal mask", False, **mlm),
        interfere(
            "no block mask", "packed", data=toy.packed, model=partial(Network, separates=False)
        ),
        interfere("a mask of ones beside position_ids", watched=True, data=_with_ones, model=llama),
        interfere(
            "attention over the batch", "other rows", model=partial(Network, batch_first=False)
        ),
        interfere("positions by row", "place", model=partial(Network, positions="of the row")),
        interfere("documents of a stream", "pretraining", data=toy.stream),
        padding(
            "left padding, absolute positions",
            data=left,
            model=partial(Network, positions="absolute"),
        ),
        padding("no padding mask", model=partial(Network, sees=None, masks_padding=False), **mlm),
        padding(
            "no mask for cross-attention",
            **translator,
            model=partial(bart, lambda given: {"encoder_attention_mask": None}),
        ),
        Loop(None, "plain"),
        Loop(
            None, "bfloat16", model=lambda: Network().bfloat16(), optimizer=partial(adam, rate=0.01)
        ),
        Loop(None, "left padding", data=left),
        Loop(None, "packed", data=toy.packed),
        Loop(None, "padding-free Llama", data=toy.packed, model=llama),
        Loop(None, "experts", model=partial(llama, "Mixtral", num_local_experts=16)),
        Loop(None, "a gate that starts shut", model=_with_shut_gate),
        Loop(None, "masked", model=partial(Network, sees=None), **mlm),
        Loop(None, "batch norm", model=_with_batch_norm, **mlm),
        Loop(None, "translator", model=bart, **translator),
    ]


def _loss() -> list[Loop]:
    mismatch, uneven = partial(Loop, "loss-mismatch"), partial(Loop, "loss-weights-uneven")
    raw = partial(Loop, "not-logits")
    return [
        mismatch(
            "labels flattened time-major", "other positions", loss=lambda x, y: entropy(x, y.T)
        ),
        mismatch(
            "view() for transpose()",
            "never makes the label",
            loss=lambda x, y: functional.cross_entropy(x.reshape(len(x), x.shape[2], -1), y),
        ),
        mismatch(
            "the stop token is ignored",
            "stop token",
            loss=lambda x, y: entropy(x, y.masked_fill(y == EOS, -100)),
        ),
        mismatch("padding is trained on", "no label", loss=lambda x, y: entropy(x, y.clamp(min=0))),
        mismatch(
            "accumulation divides twice",
            "add up to 0.25",
            micro_batches=4,
            backward=lambda loss, share, _: (loss * share / 4).backward(),
        ),
        uneven(
            "a mean of micro-batches' means",
            "micro-batch",
            data=_uneven,
            micro_batches=4,
            backward=lambda loss, share, _: (loss / 4).backward(),
        ),
        uneven("a mean of rows' means", "row", loss=_mean_of_rows),
        uneven("a mean of processes' means", "process", data=_uneven, processes=3),
        raw("softmax in the model", "second softmax", model=partial(Network, last=nn.Softmax(-1))),
        raw("softmax in the loss", "twice", loss=lambda x, y: entropy(x.softmax(-1), y)),
        raw("a sigmoid after the head", "stay between", model=partial(Network, last=torch.sigmoid)),
        raw("a ReLU after the head", "stay between", model=partial(Network, last=torch.relu)),
        raw("nll_loss of logits", "raw logit", loss=_nll),
        Loop(None, "nanoGPT", shifts_labels=True),
        Loop(None, "accumulation by targets", data=_uneven, micro_batches=4),
        Loop(None, "label smoothing", loss=partial(entropy, label_smoothing=0.1)),
        Loop(None, "distillation", loss=_distilled),
        Loop(
            None,
            "a z-loss",
            loss=lambda x, y: entropy(x, y) + 1e-3 * x.logsumexp(-1).square().mean(),
        ),
        Loop(None, "log-probabilities", model=partial(Network, last=nn.LogSoftmax(-1)), loss=_nll),
        Loop(None, "capped logits", model=partial(Network, last=lambda x: 30 * (x / 30).tanh())),
    ]


def _updates() -> list[Loop]:
    missing, piled = partial(Loop, "gradients-missing"), partial(Loop, "gradients-not-cleared")
    lost, diverge = partial(Loop, "updates-lost"), partial(Loop, "replicas-diverge", processes=2)
    alone = {"optimizer": None}
    return [
        missing(
            "detach() before the head", "never change", model=partial(Network, middle=Tensor.detach)
        ),
        missing(
            "detach(), no optimizer given",
            "never change",
            options=alone,
            model=partial(Network, middle=Tensor.detach),
        ),
        missing("detach() from mid-run", "stopped", steps=34, at_step=_detach_at_six),
        missing("both LoRA matrices start at zero", "exactly zero", model=partial(adapted, 0)),
        missing("zero_grad() before step()", "cleared before", update=_clear_and_step),
        piled("no zero_grad()", "not cleared", update=lambda _, optimizer: optimizer.step()),
        piled(
            "no zero_grad(), no optimizer given",
            "not cleared",
            options=alone,
            update=lambda _, optimizer: optimizer.step(),
        ),
        piled(
            "a second optimizer is not cleared",
            "2 of ",
            optimizer=_all_but_head,
            update=partial(_step_the_head_too, clear=False),
        ),
        piled("step() twice", "called 2 times", update=_step_twice),
        piled("a tensor is listed twice", "more than once", optimizer=_with_a_copy),
        lost("the head came after the optimizer", "not in the optimizer", optimizer=_all_but_head),
        lost("a plain list of layers", "neither trained nor saved", model=_with_unlisted_layer),
        lost("a group's rate is 0", "rate is 0", optimizer=partial(_two_groups, rate=0.0)),
        lost(
            "bfloat16 weights at a low rate",
            "rounded away",
            model=lambda: Network().bfloat16(),
            optimizer=partial(adam, rate=2e-5),
        ),
        lost(
            "zero_grad() for each micro-batch",
            "only the last of 3",
            micro_batches=3,
            backward=_clear_and_backward,
        ),
        diverge("gradients are not shared", "started with the same", shares_gradients=False),
        diverge("each process has its own seed", "from the first step", seeds_differ=True),
        Loop(
            "dropout-off",
            "eval() and no train()",
            "trained in eval",
            at_step=lambda step, model: step == 5 and model.eval(),
        ),
        Loop(None, "LoRA", model=adapted),
        Loop(None, "no optimizer given", options=alone, micro_batches=2),
        Loop(None, "no model given", options={"model": None, "audit": False}),
        Loop(None, "two optimizers", optimizer=_all_but_head, update=_step_the_head_too),
        Loop(
            None,
            "cleared before backward()",
            update=lambda _, optimizer: optimizer.step(),
            backward=_clear_and_backward,
        ),
        Loop(None, "two replicas", processes=2),
        Loop(None, "eval mode without dropout", model=lambda: llama().eval()),
    ]


def _resumes() -> list[Loop]:
    resumed = partial(Loop, checkpoint=12, steps=20)
    broken = partial(resumed, "resume-broken")
    return [
        broken("the weights", "initial values", forgets=("model",)),
        broken("the weights, with another seed", "more than training", forgets=("model", "seed")),
        broken(
            "the adapters, after a crash", "back at", model=adapted, forgets=("model",), crash=15
        ),
        broken("the optimizer", "optimizer state", forgets=("optimizer",)),
        broken("the optimizer, after a crash", "optimizer state", forgets=("optimizer",), crash=15),
        broken("the schedule", "schedule was reset", forgets=("schedule",)),
        broken("the loss scale", "loss scale", forgets=("scaler",), scaled=True),
        broken("the order of the data", "other batches", forgets=("order",), crash=15),
        resumed(None, "resumed", scaled=True),
        resumed(None, "resumed after a crash", crash=15, forgets=("seed",)),
    ]


def loops() -> list[Loop]:
    return [*_context(), *_loss(), *_updates(), *_resumes()]


def findings(loop: Loop, path: Path, audit: bool) -> tuple[Finding, ...]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loop.run(path, **({"audit": audit} | loop.options))
    return analyze.diagnose(analyze.load(path, cache=False)).findings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="only loops whose code or name holds this")
    only = parser.parse_args().only
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    print("| fault | loop | with the audit | without |\n|---|---|---|---|")
    for loop in (loop for loop in loops() if only in f"{loop.code} {loop.name}"):
        cells = []
        for audit in (True, False):
            with tempfile.TemporaryDirectory() as folder:
                found = findings(loop, Path(folder), audit)
            cells.append(", ".join(f"{item.code} ({item.severity})" for item in found) or "clean")
        print(f"| {loop.code or 'none'} | {loop.name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
