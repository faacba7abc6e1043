"""One batch through the model."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from analyze.models.encode import IGNORE, EncodedRow
from analyze.models.loading import LoadedModel
from dumper.capture.logits import LazyLogits


def collate(examples: Sequence[EncodedRow], loaded: LoadedModel) -> dict[str, torch.Tensor]:
    def padded(rows: list[np.ndarray], value: int) -> torch.Tensor:
        tensors = [torch.from_numpy(row) for row in rows]
        return pad_sequence(tensors, True, value).to(loaded.model.device, torch.int64)

    return {
        "input_ids": padded([e.input_ids for e in examples], loaded.pad_id),
        "attention_mask": padded([np.ones_like(e.input_ids) for e in examples], 0),
        "labels": padded([e.labels for e in examples], IGNORE),
    }


def forward(loaded: LoadedModel, batch: dict[str, torch.Tensor]) -> Any:
    """What `Dumper.record` takes as outputs."""
    model = loaded.model
    if loaded.task == "seq2seq":
        # It makes its decoder's inputs from the labels.
        return model(**batch)
    inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
    if loaded.task == "causal":
        return model(**inputs).logits
    masked = batch["labels"] != IGNORE
    logits, _ = logits_at(model, masked, **inputs)
    index = masked.flatten().cumsum(0).view_as(masked) - 1
    shape = (masked.shape[0], masked.shape[1], logits.shape[1])
    return LazyLogits(shape, lambda rows, positions: logits[index[rows, positions]])


def logits_at(model: Any, where: torch.Tensor, **inputs: Any) -> tuple[torch.Tensor, Any]:
    """The logits at these positions, a row for each, and all of the model's outputs."""

    # Few positions are wanted, and the head is up to half of the work: give it those alone.
    def select(_: torch.nn.Module, args: tuple[torch.Tensor, ...]) -> torch.Tensor | None:
        return args[0][where][None] if args[0].shape[:2] == where.shape else None

    head = model.get_output_embeddings()
    with nullcontext() if head is None else head.register_forward_pre_hook(select):
        outputs = model(**inputs)
    logits = outputs.logits
    return logits[where] if logits.shape[:2] == where.shape else logits[0], outputs
