"""One batch through the model."""

from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from analyze.models.encode import IGNORE, EncodedRow
from analyze.models.loading import LoadedModel
from dumper.capture.head import before_head
from dumper.capture.logits import LazyLogits

# For each model that has been run: whether its logits are just the output of its head.
_IS_PLAIN: WeakKeyDictionary[torch.nn.Module, bool] = WeakKeyDictionary()


def collate(examples: Sequence[EncodedRow], loaded: LoadedModel) -> dict[str, torch.Tensor]:
    def padded(rows: list[np.ndarray], value: int) -> torch.Tensor:
        tensors = [torch.from_numpy(row) for row in rows]
        return pad_sequence(tensors, True, value).to(loaded.model.device, torch.int64)

    return {
        "input_ids": padded([e.input_ids for e in examples], loaded.pad_id),
        "attention_mask": padded([np.ones_like(e.input_ids) for e in examples], 0),
        "labels": padded([e.labels for e in examples], IGNORE),
    }


class _HeadReached(Exception):
    """Ends a forward pass before the output head. Its argument is the head's input."""


def forward(loaded: LoadedModel, batch: dict[str, torch.Tensor]) -> LazyLogits:
    """Run a language model up to its output head, which later runs on a few positions at a time.

    Args:
        loaded: The model.
        batch: "input_ids", "attention_mask" and "labels", as from `collate`.
    """
    model, labels = loaded.model, batch["labels"]
    inputs: dict[str, Any] = {name: batch[name] for name in ("input_ids", "attention_mask")}
    inputs |= {} if loaded.task == "masked" else {"use_cache": False}
    # A seq2seq model makes its decoder's inputs from the labels.
    inputs |= {"labels": labels} if loaded.task == "seq2seq" else {}

    def stop(states: torch.Tensor) -> None:
        if states.shape[:2] == labels.shape:
            raise _HeadReached(states)

    finish: Callable[[torch.Tensor], torch.Tensor]
    try:
        with before_head(model, stop):
            # A few models, such as MobileBERT, never call their head as a module.
            states, finish = model(**inputs).logits, torch.as_tensor
    except _HeadReached as reached:
        states = reached.args[0]
        finish = _head_of(loaded, inputs, states[0, -1:])
    shape = (labels.shape[0], labels.shape[1], finish(states[0, :1]).shape[1])
    return LazyLogits(shape, lambda *where: finish(states[where]), device=states.device)


def _head_of(
    loaded: LoadedModel, inputs: dict[str, Any], sample: torch.Tensor
) -> Callable[[torch.Tensor], torch.Tensor]:
    """The function from the head's input to the logits, which some models cap, scale or bias."""
    head = loaded.model.get_output_embeddings()
    tiny = {k: v[:1, :1] if isinstance(v, torch.Tensor) else v for k, v in inputs.items()}
    if "labels" in tiny:
        tiny["decoder_input_ids"] = tiny.pop("labels").clamp(min=0)

    def through_model(states: torch.Tensor) -> torch.Tensor:
        with before_head(loaded.model, lambda _: states[None]):
            return loaded.model(**tiny).logits[0]

    if loaded.model not in _IS_PLAIN:
        own, plain = through_model(sample).float().cpu(), head(sample[None])[0].float().cpu()
        _IS_PLAIN[loaded.model] = torch.equal(own, plain)
    return head if _IS_PLAIN[loaded.model] else through_model


def logits_at(model: Any, where: torch.Tensor, **inputs: Any) -> tuple[torch.Tensor, Any]:
    """The logits at these positions, a row for each, and all of the model's outputs."""

    # Few positions are wanted, and the head is up to half of the work: give it those alone.
    def select(states: torch.Tensor) -> torch.Tensor | None:
        return states[where][None] if states.shape[:2] == where.shape else None

    with before_head(model, select):
        outputs = model(**inputs)
    logits = outputs.logits
    return logits[where] if logits.shape[:2] == where.shape else logits[0], outputs
