"""Scoring the probes in the middle of a training step."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import pad

from dumper.capture.line_up import line_up, logits_of
from dumper.capture.model import unwrap
from dumper.capture.rows import LabelSpec
from dumper.capture.wrappers import is_sharded, local_model, virtual_tokens
from dumper.errors import DumperWarning
from dumper.format import CLASS_TASKS, PROBE, PROBE_TRAIN_MODE
from dumper.probes.batches import Batch, Probes, as_batches
from dumper.probes.generation import generate
from dumper.probes.isolation import untouched


def prepare(
    probes: Any,
    *,
    model: nn.Module | None,
    tokenizer: Any,
    task: str,
    ignore_index: int,
    special_ids: Mapping[str, Any] | None = None,
    shift: bool | None = None,
) -> "ProbeRunner":
    """Check and encode what `Dumper` was given as `probes`."""
    if not isinstance(probes, Probes):
        probes = Probes(probes)
    if model is None:
        raise ValueError("probes are scored by the model: pass model= as well")
    model = local_model(model)
    if probes.generate and task in ("masked", *CLASS_TASKS):
        raise ValueError(f"a {task} model cannot generate: leave generate out of Probes")
    if probes.generate is True and not hasattr(model, "generate"):
        raise ValueError(
            f"{type(model).__name__} has no generate method: pass Probes(generate=function), "
            "where the function maps a batch to each row's new token ids"
        )
    tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
    pad_id = (special_ids or {}).get("pad", getattr(tokenizer, "pad_token_id", None))
    shift = task == "causal" if shift is None else shift
    batches = as_batches(probes, tokenizer, task, shift, ignore_index)
    return ProbeRunner(probes, batches, model, LabelSpec(task, shift, ignore_index, pad_id, pad_id))


class ProbeRunner:
    def __init__(
        self,
        probes: Probes,
        batches: list[Batch],
        model: nn.Module,
        layout: LabelSpec,
    ) -> None:
        self._probes = probes
        self._model = model
        self._task, self._shift, self._ignore_index = layout.task, layout.shift, layout.ignore_index
        self._pad_id = layout.pad or 0
        self._batches: list[tuple[Batch, list[Any]]] = []
        count = 0
        for batch in batches:
            rows = len(_labels(batch))
            ids = batch.pop("example_ids", [f"probe-{count + row + 1}" for row in range(rows)])
            self._batches.append((batch, ids))
            count += rows
        if probes.forward is None:
            self._check_call(batches[0])

    def run(self, record: Callable[..., None]) -> None:
        """Score every probe in eval mode, then with dropout."""
        if self._batches and is_sharded(self._model):
            # Running it takes collectives, and any process may have stopped recording.
            self._batches = []
            warnings.warn(
                "ranklens: probes are skipped, as the model is sharded. Follow them as an "
                "evaluation set, or run `analyze score` on checkpoints",
                DumperWarning,
                stacklevel=2,
            )
        if not self._batches:
            return
        device = next(self._model.parameters()).device
        for split, dropout in ((PROBE, False), (PROBE_TRAIN_MODE, True)):
            with untouched(self._model, dropout=dropout):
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
            raise ValueError("the model gave no logits for the probes: pass Probes(forward=...)")
        return line_up(
            batch,
            logits,
            shift=self._shift,
            ignore_index=self._ignore_index,
            virtual=virtual_tokens(self._model),
            pad_id=self._pad_id,
        )

    def _arguments(self, batch: Batch) -> Batch:
        inner = unwrap(self._model)
        parameters = inspect.signature(inner.forward).parameters
        if hasattr(inner, "can_generate"):
            # Without labels there is no loss to pay for, and fused losses leave the logits alone.
            needs_labels = self._task == "seq2seq" and "decoder_input_ids" not in batch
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
                f"{type(self._model).__name__} cannot be called with the probes' keys ({error}): "
                "pass Probes(batch, forward=function), where the function maps a batch to logits"
            ) from error

    def _generate(self, batch: Batch) -> list[list[int]] | None:
        method = self._probes.generate
        if callable(method):
            return [[int(token) for token in row] for row in method(batch)]
        if not method:
            return None
        targets = _labels(batch) != self._ignore_index
        if "labels" in batch and "loss_mask" in batch:
            targets &= batch["loss_mask"].bool()
        if self._task == "causal" and not ("labels" in batch and self._shift):
            targets = pad(targets, (1, 0))  # such labels stand one place before their tokens
        return generate(
            self._model,
            batch,
            task=self._task,
            targets=targets,
            pad_id=self._pad_id,
            limit=self._probes.max_new_tokens,
        )


def _labels(batch: Batch) -> Tensor:
    return batch["labels"] if "labels" in batch else batch["shift_labels"]
