"""Carrying a dataset's id column through Trainer's data loader, unseen by collator and model."""

import json
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from typing import Any

import torch

_KEY = "ranklens_example_ids"
# Accelerate joins the batches of an iterable dataset, so their widths have to agree.
_WIDTH = 512


def loader_with_ids(
    trainer: Any,
    column: str,
    for_training: bool,
    build: Callable[..., Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call `build`, one of Trainer's data loader methods, so that its batches carry `column`."""
    if for_training:
        _check_column(trainer, column)
    trainer._set_signature_columns_if_needed()
    collator, columns = trainer.data_collator, trainer._signature_columns
    # A collator of the user's own may be reading the column; the libraries' would choke on it.
    is_stock = getattr(collator, "__module__", "").startswith(("transformers.", "trl."))
    hide = column not in columns and (trainer.args.remove_unused_columns or is_stock)
    trainer.data_collator = IdCollator(collator, column, hide)
    trainer._signature_columns = list(dict.fromkeys([*columns, column]))
    try:
        return build(*args, **kwargs)
    finally:
        trainer.data_collator, trainer._signature_columns = collator, columns


def _check_column(trainer: Any, column: str) -> None:
    names = getattr(trainer.train_dataset, "column_names", None)
    if names is None or column in names or getattr(trainer.args, "packing", False):
        return
    if getattr(trainer.train_dataset, "format", {}).get("type") != "custom":  # a transform's own
        raise ValueError(
            f"id_column={column!r} is not in the training set, whose columns are {names}: "
            "keep it out of remove_columns when you tokenize"
        )


@dataclass(frozen=True)
class IdCollator:
    """Adds the ids to a batch as bytes in a tensor: Accelerate can move nothing else."""

    collate: Callable[[list[Any]], Any]
    column: str
    hide: bool

    def __call__(self, features: list[Any]) -> Any:
        if not all(isinstance(row, Mapping) and self.column in row for row in features):
            return self.collate(features)
        ids = [_as_texts(row[self.column]) for row in features]
        if self.hide:
            features = [{key: row[key] for key in row if key != self.column} for row in features]
        batch = self.collate(features)
        if isinstance(batch, MutableMapping):
            first = next((item for item in batch.values() if isinstance(item, torch.Tensor)), None)
            if first is not None and first.shape[:1] != (len(ids),):  # flattened into one row
                ids = [[item for row in ids for item in row]]
            batch[_KEY] = _encode(ids)
        return batch


def _as_texts(value: Any) -> list[str]:
    """A packed row has a list of ids."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return [str(item) for item in value] if isinstance(value, list | tuple) else [str(value)]


def _encode(rows: list[list[str]]) -> torch.Tensor:
    texts = [json.dumps(row).encode() for row in rows]
    width = -(-max(map(len, texts)) // _WIDTH) * _WIDTH
    data = bytearray(b"".join(text.ljust(width) for text in texts))
    return torch.frombuffer(data, dtype=torch.uint8).view(len(rows), width).clone()


def take_ids(batch: Any) -> list[str] | None:
    """Remove the ids from a batch and return them."""
    if not isinstance(batch, MutableMapping) or _KEY not in batch:
        return None
    rows = batch.pop(_KEY).cpu().numpy()
    return [item for row in rows for item in json.loads(row.tobytes())]


def why_no_ids(trainer: Any, column: str) -> str:
    if getattr(trainer.args, "packing", False):
        return (
            f"packing drops the column {column!r}, so ids are hashes of each example's tokens: "
            "padding_free=True without packing keeps it"
        )
    return (
        f"the training batches came without {column!r}, so ids are hashes: every row of the "
        "dataset must be a mapping with that key, and the collator must return a mapping"
    )
