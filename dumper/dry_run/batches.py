"""Read the first batches of a loader, so that training still gets them afterwards."""

import io
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from dumper.adapters.columns import take_names
from dumper.capture.batch import from_fairseq, is_fairseq, labels_of, read_batch
from dumper.probes.preserved import reachable

_BATCHES, _TOKENS = 512, 500_000
_SECONDS, _LEAST_BATCHES = 5.0, 8  # for a loader that is slow


@dataclass(frozen=True)
class LoadedBatch:
    """A batch from the loader, and the ids of its examples."""

    arguments: dict[str, Any]
    ids: list[str] | None = None

    @property
    def labels(self) -> Tensor:
        return labels_of(self.arguments)


def read_batches(loader: Any, rows: int, name: str) -> tuple[list[LoadedBatch], bool]:
    """Read about `rows` rows, and say whether those are all. Use it inside `preserved(loader)`."""
    _refuse_one_shot(loader, name)
    inner = getattr(loader, "base_dataloader", loader)
    if isinstance(inner, DataLoader):
        # Workers that stayed would be in the middle of an epoch when training starts.
        vars(inner)["persistent_workers"] = False
    found: list[LoadedBatch] = []
    tokens, started = 0, None
    for item in loader:
        started = started or time.monotonic()
        found.append(batch := _as_batch(item))
        rows -= len(batch.labels)
        # Images count too, as the batches are kept.
        tokens += max(v.numel() for v in batch.arguments.values() if isinstance(v, Tensor))
        late = len(found) >= _LEAST_BATCHES and time.monotonic() - started > _SECONDS
        if rows <= 0 or tokens >= _TOKENS or len(found) >= _BATCHES or late:
            return found, False
    return found, True


def _as_batch(item: Any) -> LoadedBatch:
    if isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Tensor):
        item = {"input_ids": item[0], "labels": item[1]}
    elif is_fairseq(item):
        item = from_fairseq(item)
    arguments = dict(item) if isinstance(item, Mapping) else item
    names = take_names(arguments).get("id_column")
    tensors = read_batch(arguments, "seq2seq")  # the task that asks least of the shapes
    # A loader may fill one buffer again and again.
    own = {key: tensors[key] for key in tensors if not isinstance(arguments[key], Tensor)}
    return LoadedBatch(
        {k: v.clone() if k in tensors else v for k, v in (arguments | own).items()},
        None if names is None else [str(name) for name in names.read()],
    )


def _refuse_one_shot(loader: Any, name: str) -> None:
    sources = [loader]
    if isinstance(loader, DataLoader):
        streams = isinstance(loader.dataset, IterableDataset)
        sources = [loader.dataset] if streams else [loader.sampler, loader.batch_sampler]
    elif isinstance(loader, list | tuple):
        return
    for part in reachable(sources):
        # An iterator of a class of the user's keeps its place in attributes, which are restored.
        hidden = not hasattr(part, "__dict__") or isinstance(part, io.IOBase)
        if isinstance(part, Iterator) and hidden and not getattr(part, "writable", bool)():
            raise ValueError(
                f"{name} reads from a {type(part).__name__}, which can be read only once, so "
                "training would miss the checked batches. Create a second one in the same way, "
                "and pass list(itertools.islice(second, 100))"
            )


def guess_task(batches: list[LoadedBatch], mask_id: int | None, ignore_index: int) -> str:
    """Infer the task from how the labels relate to the inputs, when there is no model."""
    pairs: list[tuple[Any, Tensor]] = [
        (batch.arguments.get("input_ids"), batch.labels) for batch in batches
    ]
    if any(inputs is None or inputs.shape != labels.shape for inputs, labels in pairs) or any(
        "decoder_input_ids" in batch.arguments for batch in batches
    ):
        return "seq2seq"
    fed, labels = (torch.cat([pair[side].flatten() for pair in pairs]) for side in (0, 1))
    wanted = labels != ignore_index
    if mask_id is not None and (fed == mask_id).any():
        return "masked"
    matches = [(fed.roll(-lag) == labels)[wanted].float().mean() for lag in (0, 1)]
    if not wanted.any() or max(matches) > 0.8:
        return "causal"
    raise ValueError(
        "cannot tell the task, because the labels are neither the inputs nor the inputs shifted "
        'by one. Pass model=, or task="seq2seq", "causal" or "masked"'
    )
