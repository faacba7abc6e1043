"""Train on the top-k predictions that `analyze soft-labels` exports from a dump."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from dumper.vocabulary.tokenizer import read_sides


class SoftLabels(Dataset[dict[str, Any]]):
    """A torch dataset of the file that `analyze soft-labels` writes.

    Each item is a dict with "input_ids" and "labels", and with the recorded model's "topk_ids" and
    "topk_logprobs" for each target.

    Args:
        path: The Parquet file.
        tokenizer: The tokenizer of the model that you train. If it is given, a file that was made
            with another vocabulary raises ValueError.

    Attributes:
        task: The task of the recorded model.
        shift: The value to pass as `shift` to `soft_label_loss`.

    Example:
        ```python
        rows = SoftLabels("soft.parquet", tokenizer)
        loader = DataLoader(rows, 8, collate_fn=SoftLabelCollator(tokenizer.pad_token_id))
        ```
    """

    def __init__(self, path: str | os.PathLike[str], tokenizer: Any = None) -> None:
        with pq.ParquetFile(path) as file:
            footer = (file.schema_arrow.metadata or {}).get(b"soft_labels")
            if footer is None:
                raise ValueError(f"{path} was not written by `analyze soft-labels`")
            about = json.loads(footer)
            if tokenizer is not None:
                _check_vocabulary(about["pieces"], tokenizer, path)
            self._table = file.read()
        self.task: str = about["task"]
        self.shift: bool = about["shift"]

    def __len__(self) -> int:
        return self._table.num_rows

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._table.slice(range(len(self))[index], 1).to_pylist()[0]


def _check_vocabulary(sample: list[tuple[int, str]], tokenizer: Any, path: object) -> None:
    own = read_sides(tokenizer, None)[0].pieces
    for index, piece in sample:
        if own.get(index) != piece:
            raise ValueError(
                f"id {index} is {piece!r} in {path} and {own.get(index)!r} in this tokenizer. "
                "Soft labels must come from a model with the same vocabulary"
            )


@dataclass(frozen=True)
class SoftLabelCollator:
    """Makes a batch from rows of `SoftLabels`, padded on the right.

    The batch has "input_ids", "attention_mask" and "labels", and "topk_ids" and "topk_logprobs" of
    shape `[batch, length, k]`. Rows without top-k lists may be mixed in, and are trained on their
    labels alone. With `Trainer`, set `remove_unused_columns=False`.

    Args:
        pad_token_id: The id that pads "input_ids".
        ignore_index: The label that pads "labels".

    Example:
        ```python
        collate = SoftLabelCollator(tokenizer.pad_token_id)
        batch = collate([rows[0], rows[1]])
        ```
    """

    pad_token_id: int
    ignore_index: int = -100

    def __post_init__(self) -> None:
        if not isinstance(self.pad_token_id, int):
            raise TypeError(
                f"pad_token_id must be an int, not {self.pad_token_id!r}. If the tokenizer has no "
                "pad token, pass tokenizer.eos_token_id"
            )

    def __call__(self, rows: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        """Return the padded batch of these rows."""
        if not any("topk_ids" in row for row in rows):
            raise ValueError(
                "the rows have no topk_ids. With Trainer, set remove_unused_columns=False"
            )
        padded = partial(pad_sequence, batch_first=True)
        inputs, labels = (
            [torch.as_tensor(row[name], dtype=torch.long) for row in rows]
            for name in ("input_ids", "labels")
        )
        batch = {
            "input_ids": padded(inputs, padding_value=self.pad_token_id),
            "attention_mask": padded([torch.ones_like(ids) for ids in inputs]),
            "labels": padded(labels, padding_value=self.ignore_index),
        }
        return batch | self._lists(rows, batch["labels"].numpy() != self.ignore_index)

    @staticmethod
    def _lists(rows: Sequence[Mapping[str, Any]], is_target: np.ndarray) -> dict[str, Tensor]:
        listed = {i: row for i, row in enumerate(rows) if row.get("topk_ids") is not None}
        width = max((len(ids) for row in listed.values() for ids in row["topk_ids"]), default=1)
        ids = np.zeros((*is_target.shape, width), np.int64)
        logprobs = np.full(ids.shape, -np.inf, np.float32)
        for index, row in listed.items():
            places = np.flatnonzero(is_target[index])
            if len(places) != len(row["topk_ids"]):
                raise ValueError(
                    f"example {row.get('example_id', index)} has {len(row['topk_ids'])} top-k "
                    f"lists for {len(places)} labels. If you truncate or mask labels, remove their "
                    "lists too"
                )
            for place, own, values in zip(
                places, row["topk_ids"], row["topk_logprobs"], strict=True
            ):
                ids[index, place, : len(own)] = own
                logprobs[index, place, : len(own)] = values
        return {"topk_ids": torch.from_numpy(ids), "topk_logprobs": torch.from_numpy(logprobs)}


def soft_label_loss(
    logits: Tensor,
    labels: Tensor,
    topk_ids: Tensor,
    topk_logprobs: Tensor,
    *,
    shift: bool,
    weight: float = 0.5,
    temperature: float = 1.0,
    label_smoothing: float = 0.0,
    ignore_index: int = -100,
    num_items_in_batch: int | Tensor | None = None,
) -> Tensor:
    """Return the mean cross-entropy against a mix of each label and its top-k list.

    The target distribution is `(1 - weight) * one_hot(label) + weight * softmax(topk_logprobs)`.

    Args:
        logits: The model's logits, `[batch, length, vocabulary]`.
        labels: The labels, `[batch, length]`.
        topk_ids: The listed token ids: `[batch, length, k]`, as `SoftLabelCollator` gives them, or
            `[targets, k]`.
        topk_logprobs: Their log-probabilities, in the same shape. Entries of -inf are left out,
            and a target without any entry is trained on its label alone.
        shift: True if `logits[t]` predicts `labels[t + 1]`, as in a causal model. Pass the `shift`
            attribute of your `SoftLabels`.
        weight: The weight of the top-k list, from 0 to 1. 0 gives the usual cross-entropy.
        temperature: Divides `topk_logprobs`. Above 1 it makes the list more uniform.
        label_smoothing: As in `torch.nn.functional.cross_entropy`.
        ignore_index: The label of positions that have no loss.
        num_items_in_batch: Divide the summed loss by this number, which `Trainer` provides, instead
            of by the number of targets.

    Example:
        ```python
        ids, logprobs = batch.pop("topk_ids"), batch.pop("topk_logprobs")
        logits = model(**batch).logits
        loss = soft_label_loss(logits, batch["labels"], ids, logprobs, shift=rows.shift)
        ```
    """
    if shift not in (True, False):
        raise TypeError(f"shift must be True or False, not {shift!r}. Pass SoftLabels.shift")
    _check(logits, labels, topk_ids, topk_logprobs, weight, temperature, label_smoothing)
    labels, topk_ids, topk_logprobs = (
        t.to(logits.device) for t in (labels, topk_ids, topk_logprobs)
    )
    # Shift the targets, not the logits, which would be copied.
    if shift:
        labels = pad(labels[:, 1:], (0, 1), value=ignore_index)
    is_target = labels != ignore_index
    ids = _at_positions(topk_ids, is_target, shift)
    listed = _at_positions(topk_logprobs, is_target, shift).float()

    present = listed.isfinite() & (ids >= 0) & is_target[..., None]
    probabilities = (listed / temperature).masked_fill(~present, -torch.inf).softmax(-1)
    probabilities = weight * probabilities.masked_fill(~present, 0)
    # The label gets the remaining probability: (rows, positions, 1 + k).
    probabilities = torch.cat([1 - probabilities.sum(-1, keepdim=True), probabilities], -1)
    labels = labels.masked_fill(~is_target, 0)[..., None]
    chosen = torch.cat([labels, ids.where(present, labels)], -1).long()

    logprobs = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    losses = -(probabilities * logprobs.gather(-1, chosen)).sum(-1)
    if label_smoothing:
        losses = (1 - label_smoothing) * losses - label_smoothing * logprobs.mean(-1)
    count = is_target.sum().clamp(min=1) if num_items_in_batch is None else num_items_in_batch
    return losses.masked_fill(~is_target, 0).sum() / count


def _at_positions(lists: Tensor, is_target: Tensor, shift: bool) -> Tensor:
    """Each list at the position of the logits that predict its label."""
    if lists.ndim == 3:
        return lists.roll(-1, 1) if shift else lists
    if len(lists) != (targets := int(is_target.sum())):
        raise ValueError(f"there are {len(lists):,} top-k lists for {targets:,} targets")
    placed = lists.new_zeros(*is_target.shape, lists.shape[1])
    return placed.index_put((is_target,), lists)


def _check(
    logits: Any,
    labels: Any,
    ids: Any,
    logprobs: Any,
    weight: float,
    temperature: float,
    smoothing: float,
) -> None:
    given = {"logits": logits, "labels": labels, "topk_ids": ids, "topk_logprobs": logprobs}
    for name, value in given.items():
        if not isinstance(value, Tensor):
            hint = "outputs.logits" if name == "logits" else "a batch of SoftLabelCollator"
            raise TypeError(
                f"{name} is a {type(value).__name__}, not a tensor. Take it from {hint}"
            )
    shapes = ", ".join(f"{name} {tuple(value.shape)}" for name, value in given.items())
    if logits.ndim != 3 or logits.shape[:2] != labels.shape:
        raise ValueError(f"the logits must have a position for each label. Shapes: {shapes}")
    if ids.shape != logprobs.shape or (ids.ndim != 2 and ids.shape[:-1] != labels.shape):
        raise ValueError(
            f"the top-k lists do not match the labels. Shapes: {shapes}. Make the batch with "
            "SoftLabelCollator"
        )
    if not (0 <= weight <= 1 and 0 <= smoothing <= 1 and temperature > 0):
        raise ValueError("weight and label_smoothing must be from 0 to 1, and temperature above 0")
    # Reading ids on an accelerator would stall every step.
    if ids.is_cpu and ids.numel() and (highest := int(ids.max())) >= logits.shape[2]:
        raise ValueError(
            f"topk_ids has the id {highest:,}, but the model has only {logits.shape[2]:,} logits. "
            "Soft labels must come from a model with the same vocabulary"
        )
