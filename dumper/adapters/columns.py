"""Carry `id_column` and `group_column` through Trainer's data loader, hidden from the model."""

import json
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from dumper.capture.batch import Names

# The callbacks' options, and what happens if their column cannot be used.
COLUMNS = {
    "id_column": "examples are identified by a hash of their tokens",
    "group_column": "examples have no group",
}
_KEYS = {option: f"ranklens_{option}" for option in COLUMNS}
# Accelerate joins the batches of an iterable dataset, so their widths have to agree.
_WIDTH = 512


def loader_with_names(
    trainer: Any,
    columns: dict[str, str],
    for_training: bool,
    build: Callable[..., Any],
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call `build`, one of Trainer's data loader methods, so that its batches carry `columns`."""
    for option, column in columns.items() if for_training else ():
        _check_column(trainer, option, column)
    trainer._set_signature_columns_if_needed()
    collator, fed = trainer.data_collator, trainer._signature_columns
    # A collator of the user's own may be reading the column; the libraries' would fail on it.
    is_stock = getattr(collator, "__module__", "").startswith(("transformers.", "trl."))
    hides = trainer.args.remove_unused_columns or is_stock
    hidden = frozenset(columns.values()).difference(fed) if hides else frozenset()
    trainer.data_collator = NameCollator(collator, columns, hidden, group_names(trainer, columns))
    trainer._signature_columns = list(dict.fromkeys([*fed, *columns.values()]))
    try:
        return build(*args, **kwargs)
    finally:
        trainer.data_collator, trainer._signature_columns = collator, fed


def class_names(trainer: Any, column: str | None) -> list[str] | None:
    """The names of a `ClassLabel` column of the training set, or of a column of lists of them."""
    feature = (getattr(trainer.train_dataset, "features", None) or {}).get(column)
    return getattr(getattr(feature, "feature", feature), "names", None)


def group_names(trainer: Any, columns: Mapping[str, str]) -> dict[int, str]:
    """The name of each group's number, if the groups are a `ClassLabel` column."""
    return dict(enumerate(class_names(trainer, columns.get("group_column")) or ()))


def read_columns(
    rows: list[Any], columns: Mapping[str, str], groups: dict[int, str]
) -> dict[str, list[Any]]:
    """Each row's id and group, by option. A packed row has a list of them."""

    def read(value: Any, names: dict[int, str]) -> Any:
        value = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(value, list | tuple):
            return [read(item, names) for item in value]
        return None if value is None else str(names.get(value, value) if names else value)

    return {
        option: [read(row[column], groups if option == "group_column" else {}) for row in rows]
        for option, column in columns.items()
        if all(column in row for row in rows)
    }


def _check_column(trainer: Any, option: str, column: str) -> None:
    names = getattr(trainer.train_dataset, "column_names", None)
    if names is None or column in names or getattr(trainer.args, "packing", False):
        return
    if getattr(trainer.train_dataset, "format", {}).get("type") != "custom":  # a transform's own
        raise ValueError(
            f"{option}={column!r} is not in the training set, whose columns are {names}. "
            "Do not list it in remove_columns when you tokenize"
        )


@dataclass(frozen=True)
class NameCollator:
    """Adds the names to a batch as bytes in a tensor: Accelerate can move nothing else."""

    collate: Callable[[list[Any]], Any]
    columns: dict[str, str]
    hidden: frozenset[str]
    classes: dict[int, str]  # the groups' names, where their column holds numbers

    def __call__(self, features: list[Any]) -> Any:
        if not all(isinstance(row, Mapping) for row in features):
            return self.collate(features)
        found = read_columns(features, self.columns, self.classes)
        if self.hidden:
            features = [{k: row[k] for k in row if k not in self.hidden} for row in features]
        batch = self.collate(features)
        if not isinstance(batch, MutableMapping):
            return batch
        first = next((item for item in batch.values() if isinstance(item, torch.Tensor)), None)
        flattened = first is not None and first.shape[:1] != (len(features),)
        for option, values in found.items():
            rows = [value if isinstance(value, list) else [value] for value in values]
            batch[_KEYS[option]] = _encode([[*chain(*rows)]] if flattened else rows)
        return batch


def _encode(rows: list[list[str | None]]) -> torch.Tensor:
    texts = [json.dumps(row).encode() for row in rows]
    width = -(-max(map(len, texts)) // _WIDTH) * _WIDTH
    data = bytearray(b"".join(text.ljust(width) for text in texts))
    return torch.frombuffer(data, dtype=torch.uint8).view(len(rows), width).clone()


def _decode(rows: np.ndarray) -> list[str | None]:
    return [item for row in rows for item in json.loads(row.tobytes())]


def take_names(batch: Any) -> dict[str, Names]:
    """Remove the names from a batch, and return them by option. It waits for no device."""
    if not isinstance(batch, MutableMapping):
        return {}
    return {option: Names(batch.pop(key), _decode) for option, key in _KEYS.items() if key in batch}


def why_missing(trainer: Any, option: str, column: str) -> str:
    """The warning for training batches that lack this option's column."""
    if getattr(trainer.args, "packing", False):
        return (
            f"packing drops the column {column!r}, so {COLUMNS[option]}. To keep the column, use "
            "padding_free=True without packing"
        )
    return (
        f"the training batches have no column {column!r}, so {COLUMNS[option]}. Every row of the "
        "dataset must be a dict with that key, and the collator must return a dict"
    )
