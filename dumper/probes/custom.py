"""Score the user's own probes, and generate from them."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence

from dumper.capture.batch import labels_of
from dumper.capture.host_batch import LabelSpec
from dumper.capture.logits import logits_of, match_positions
from dumper.capture.model import unwrap, virtual_tokens
from dumper.format import CLASS_TASKS, PROBE, PROBE_TRAIN_MODE
from dumper.probes.batches import Batch, Probes, as_batches
from dumper.probes.isolation import isolated
from dumper.probes.passes import greedy, stop_ids

_UNANSWERED_TOKENS = 64
_NOT_INPUTS = (
    "labels",
    "shift_labels",
    "loss_mask",
    "decoder_input_ids",
    "decoder_attention_mask",
)


def _greedy_decode(
    model: Any, batch: Batch, *, task: str, targets: Tensor, pad_id: int, limit: int | None
) -> list[list[int]]:
    """Generate each row's tokens up to its first stop token. `targets` marks the scored labels."""
    if task == "seq2seq":
        inputs = {key: value for key, value in batch.items() if key not in _NOT_INPUTS}
    else:
        inputs = _prompts(batch, targets, pad_id)
    lengths = targets.sum(1)
    usual = max(2 * int(lengths.max()) + 8, 0 if lengths.all() else _UNANSWERED_TOKENS)
    return greedy(model, inputs, limit or usual, pad_id, stop_ids(model, None))


def _prompts(batch: Batch, targets: Tensor, pad_id: int) -> Batch:
    """What comes before each row's first target, padded on the left."""
    ids = batch["input_ids"]
    attended = batch.get("attention_mask", torch.ones_like(ids)).bool()
    prompts = []
    firsts = targets.int().argmax(1).where(targets.any(1), ids.shape[1])
    for row, mask, first in zip(ids, attended, firsts.tolist(), strict=True):
        prompts.append(row[mask][: max(1, int(mask[:first].sum()))])
    masks = [torch.ones_like(prompt) for prompt in prompts]
    return {
        "input_ids": pad_sequence(prompts, True, pad_id, padding_side="left"),
        "attention_mask": pad_sequence(masks, True, 0, padding_side="left"),
    }


class CustomProbes:
    """Checks and encodes the examples of `Dumper(probes=...)`, and runs them on request."""

    def __init__(
        self,
        probes: Any,
        model: nn.Module,
        tokenizer: Any,
        special_ids: Mapping[str, Any] | None,
        spec: LabelSpec,
    ) -> None:
        self._probes = probes = probes if isinstance(probes, Probes) else Probes(probes)
        self._model = model
        self._modes: dict[nn.Module, bool] = {}
        if probes.generate and spec.task in ("masked", *CLASS_TASKS):
            raise ValueError(f"a {spec.task} model cannot generate. Use Probes(generate=False)")
        if probes.generate is True and not hasattr(self._model, "generate"):
            raise ValueError(
                f"{type(self._model).__name__} has no generate method. Pass "
                "Probes(generate=function), where the function maps a batch to each row's new "
                "token ids"
            )
        self._tokenizer = tokenizer
        own_pad_id = getattr(self._tokenizer, "pad_token_id", None)
        self._pad_id = (special_ids or {}).get("pad", own_pad_id) or 0
        self._encode(spec)

    def use(self, spec: LabelSpec) -> None:
        """Encode the probes again if the loss reads labels differently than expected."""
        if spec != self._spec:
            self._encode(spec)

    def _encode(self, spec: LabelSpec) -> None:
        self._spec = spec
        self._batches: list[tuple[Batch, list[Any]]] = []
        count = 0
        for batch in as_batches(self._probes, self._tokenizer, spec):
            rows = len(labels_of(batch))
            ids = batch.pop("example_ids", [f"probe-{count + row + 1}" for row in range(rows)])
            self._batches.append((batch, ids))
            count += rows
        if self._probes.forward is None:
            self._check_call(self._batches[0][0])

    def note_modes(self) -> None:
        """Call this during a training step. At a checkpoint the model may be in eval mode."""
        self._modes = {module: module.training for module in self._model.modules()}

    def run(self, record: Callable[..., None], device: torch.device) -> None:
        """Score every probe in eval mode, then with dropout, and pass each batch to `record`."""
        for split, dropout in ((PROBE, False), (PROBE_TRAIN_MODE, True)):
            with isolated(self._model, dropout=dropout, modes=self._modes):
                for stored, ids in self._batches:
                    batch = {
                        key: value.to(device, copy=True) if isinstance(value, Tensor) else value
                        for key, value in stored.items()
                    }
                    generated = None if dropout else self._generate(batch)
                    record(
                        *self._score(batch), split=split, example_ids=ids, generated_ids=generated
                    )

    def _score(self, batch: Batch) -> tuple[Batch, Any]:
        forward = self._probes.forward
        output = forward(batch) if forward else self._model(**self._arguments(batch))
        logits = logits_of(output)
        if logits is None:
            raise ValueError("the model returned no logits. Pass Probes(forward=function)")
        return match_positions(batch, logits, self._spec, virtual_tokens(self._model), self._pad_id)

    def _arguments(self, batch: Batch) -> Batch:
        inner = unwrap(self._model)
        parameters = inspect.signature(inner.forward).parameters
        if hasattr(inner, "can_generate"):
            # Without labels there is no loss to pay for, and fused losses leave the logits alone.
            needs_labels = self._spec.task == "seq2seq" and "decoder_input_ids" not in batch
            unused = {"loss_mask", "shift_labels", *(() if needs_labels else ("labels",))}
            cache = {"use_cache": False} if "use_cache" in parameters else {}
            return {**{key: batch[key] for key in batch if key not in unused}, **cache}
        if any(item.kind is item.VAR_KEYWORD for item in parameters.values()):
            return batch
        if "input_ids" not in parameters and batch.keys() == {"input_ids", "labels"}:
            # A pair goes to model(x, y), or model(x). nanoGPT needs y to give all the logits.
            takes_y = [*parameters][1:2] in (["targets"], ["labels"], ["y"])
            values = [batch["input_ids"], batch["labels"]][: 1 + takes_y]
            if sum(item.default is item.empty for item in parameters.values()) <= len(values):
                return dict(zip(parameters, values, strict=False))
        return {key: batch[key] for key in batch if key in parameters}

    def _check_call(self, batch: Batch) -> None:
        try:
            inspect.signature(self._model.forward).bind(**self._arguments(batch))
        except TypeError as error:
            raise ValueError(
                f"{type(self._model).__name__} cannot be called with the probes' keys ({error}). "
                "Pass Probes(batch, forward=function), where the function maps a batch to logits"
            ) from error

    def _generate(self, batch: Batch) -> list[list[int]] | None:
        method = self._probes.generate
        if callable(method):
            return [[int(token) for token in row] for row in method(batch)]
        if not method:
            return None
        targets = labels_of(batch) != self._spec.ignore_index
        if "labels" in batch and "loss_mask" in batch:
            targets &= batch["loss_mask"].bool()
        if self._spec.task == "causal" and not ("labels" in batch and self._spec.shift):
            targets = pad(targets, (1, 0))  # such labels stand one place before their tokens
        return _greedy_decode(
            self._model,
            batch,
            task=self._spec.task,
            targets=targets,
            pad_id=self._pad_id,
            limit=self._probes.max_new_tokens,
        )
