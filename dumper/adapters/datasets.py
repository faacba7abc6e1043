"""Read a few rows of a trainer's dataset for the default probes, without affecting training."""

import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import IterableDataset

from dumper.probes.defaults import ROWS
from dumper.probes.examples import has_other_inputs
from dumper.probes.isolation import isolated
from dumper.probes.preserved import preserved
from dumper.vocabulary.tokenizer import keeping_settings


def sample_batches(
    datasets: Iterable[Any],
    collate: Callable[[list[Any]], Mapping[str, Any]],
    tokenizer: Any,
    apart: Iterable[Any],
) -> list[Mapping[str, Any]]:
    """Batches of one row each, which are the same in every run, with the same random masks.

    Args:
        datasets: They give equal numbers of rows. A stream gives none, as that would use it up.
        collate: Makes a batch from a list of rows.
        tokenizer: The tokenizer that `collate` may call.
        apart: Large objects that `collate` may refer to and does not change, such as the model.
    """
    datasets = [
        dataset
        for dataset in datasets
        if hasattr(dataset, "__len__") and not isinstance(dataset, IterableDataset)
    ]
    batches: list[Mapping[str, Any]] = []
    with (
        preserved(datasets, collate, apart=apart),
        isolated(nn.Module(), dropout=False),
        keeping_settings(tokenizer),
    ):
        random.seed(0)
        np.random.seed(0)
        torch.default_generator.manual_seed(0)
        for dataset in datasets:
            count = min(len(dataset), max(ROWS // len(datasets), 1))
            for index in random.Random(0).sample(range(len(dataset)), count):
                batches.append(collate([_copied(dataset[index])]))
                if has_other_inputs(batches[-1]):
                    return batches  # images are slow to load
    return batches


def _copied(row: Any) -> Any:
    """A collator may change its rows in place. `deepcopy` would copy all that a tensor views."""
    if isinstance(row, Mapping):
        return {key: _copied(value) for key, value in row.items()}
    if type(row) in (list, tuple):
        return type(row)(map(_copied, row))
    if isinstance(row, torch.Tensor):
        return row.clone()
    return row.copy() if isinstance(row, np.ndarray) else row
