"""Check the arguments of `record`, by their shapes alone so that nothing waits for a device."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dumper.capture.logits import LazyLogits
from dumper.format import CLASS_TASKS, CLASSIFICATION, MAX_ROW_LENGTH, MAX_VOCABULARY

_ID_KEYS = ("labels", "shift_labels", "input_ids", "decoder_input_ids")
_KEYS = (*_ID_KEYS, "attention_mask", "position_ids", "loss_mask")
_TIME_MAJOR = "if the tensors are time-major, pass each as tensor.transpose(0, 1)"


def is_pair(batch: Any) -> bool:
    """Whether it is `(x, y)`, which stands for `input_ids` and `labels`."""
    both = isinstance(batch, tuple | list) and len(batch) == 2
    return both and all(isinstance(part, Tensor | np.ndarray) for part in batch)


def read_batch(batch: Any, task: str) -> dict[str, Tensor]:
    """The `[B, T]` tensors that are kept."""
    if is_pair(batch):
        inputs, labels = map(torch.as_tensor, batch)
        if inputs.ndim == 1 and task != CLASSIFICATION:  # a flat stream is one row
            inputs, labels = inputs[None], labels.reshape(1, -1)
        # A classifier may be fed features or images.
        is_text = task not in CLASS_TASKS or not inputs.is_floating_point()
        batch = {"input_ids": inputs if is_text else None, "labels": labels}
    if not hasattr(batch, "keys"):
        raise TypeError(
            f"batch must be a mapping, not {type(batch).__name__}: "
            'pass {"input_ids": ..., "labels": ...}, or those two tensors as a pair'
        )
    found = {key: torch.as_tensor(batch[key]) for key in _KEYS if batch.get(key) is not None}
    if "shift_labels" in found:
        found.pop("labels", None)
    elif "labels" not in found:
        raise ValueError(
            f"batch has no 'labels' (its keys are {list(batch.keys())}): "
            'pass {**batch, "labels": the ids that the loss is computed on}'
        )
    if task in CLASS_TASKS and "labels" in found:
        found["labels"] = _classes(found["labels"], task)
    for key in ("attention_mask", "position_ids"):
        # Attention biases, multi-axis positions and masks over audio say nothing about tokens.
        if key in found and (found[key].ndim != 2 or "input_ids" not in found):
            del found[key]
    for key, tensor in found.items():
        if tensor.ndim != 2:
            raise ValueError(f"{key} has shape {_shape(tensor)}: pass it as [batch, length]")
        if key in _ID_KEYS and (tensor.is_floating_point() or tensor.dtype == torch.bool):
            raise TypeError(f"{key} has dtype {tensor.dtype}: pass integer token ids")
        if tensor.shape[1] >= MAX_ROW_LENGTH:
            raise ValueError(f"{key} has rows over the limit of {MAX_ROW_LENGTH:,} tokens")
    labels = labels_of(found)
    if "position_ids" in found and len(found["position_ids"]) == 1:
        found["position_ids"] = found["position_ids"].expand(len(labels), -1)
    _check_shapes(found, labels, task)
    return found


def _classes(labels: Tensor, task: str) -> Tensor:
    several = task == CLASSIFICATION and labels.shape[1:] not in ((), (1,))
    if labels.is_floating_point() or several:
        unit = "row" if task == CLASSIFICATION else "token"
        raise ValueError(
            f"labels are {labels.dtype} of shape {_shape(labels)}: {task} takes one class's number "
            f"for each {unit}. Regression, soft labels and several labels a {unit} are not recorded"
        )
    return labels.reshape(-1, 1) if task == CLASSIFICATION else labels


def unflattened(logits: Any, labels: Tensor) -> Any:
    """Logits that come a row for each label, as `[B, T, V]`."""
    flat = isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == labels.numel()
    return logits.unflatten(0, labels.shape) if flat else logits


def labels_of(tensors: Mapping[str, Tensor]) -> Tensor:
    return tensors["shift_labels" if "shift_labels" in tensors else "labels"]


def _check_shapes(found: dict[str, Tensor], labels: Tensor, task: str) -> None:
    inputs = found.get("input_ids", labels)
    if len(inputs) != len(labels):
        raise ValueError(
            f"input_ids has shape {_shape(inputs)} and labels {_shape(labels)}: "
            f"both need a row per example; {_TIME_MAJOR}"
        )
    pairs = [
        ("attention_mask", "input_ids", inputs),
        ("position_ids", "input_ids", inputs),
        ("loss_mask", "labels", labels),
        ("decoder_input_ids", "labels", labels),
    ]
    if task not in ("seq2seq", CLASSIFICATION):
        pairs.append(("input_ids", "labels", labels))
    for key, name, other in pairs:
        if key in found and found[key].shape != other.shape:
            raise ValueError(
                f"{key} has shape {_shape(found[key])} but {name} has {_shape(other)}: "
                f"in a {task} batch they line up, so slice both as the model and the loss do"
            )


def read_outputs(outputs: Any) -> tuple[Tensor | LazyLogits | None, Any]:
    """The logits and the loss, where there are any."""
    if isinstance(outputs, Tensor | LazyLogits):
        return outputs, None
    if isinstance(outputs, Mapping):
        logits, loss = outputs.get("logits"), outputs.get("loss")
    elif isinstance(outputs, tuple | list) and not hasattr(outputs, "logits"):
        tensors = [item for item in outputs if isinstance(item, Tensor)]
        logits = next((item for ndim in (3, 2) for item in tensors if item.ndim == ndim), None)
        # transformers puts the loss first, and nanoGPT second.
        loss = next((item for item in tensors[: 1 + (len(outputs) == 2)] if item.ndim == 0), None)
    else:
        logits, loss = getattr(outputs, "logits", None), getattr(outputs, "loss", None)
    return logits if isinstance(logits, Tensor | LazyLogits) else None, loss


def check_logits(logits: Tensor | LazyLogits, labels: Tensor) -> None:
    shape = _shape(logits)
    if len(shape) != 3 or shape[:2] != _shape(labels):
        if len(shape) != 3:
            fix = "pass logits as [batch, length, vocabulary]"
        elif shape[1::-1] == _shape(labels):
            fix = _TIME_MAJOR
        else:
            fix = "pass both unsliced, or slice both alike"
        raise ValueError(f"logits have shape {shape} but labels have {_shape(labels)}: {fix}")
    if isinstance(logits, Tensor) and not logits.is_floating_point():
        raise TypeError(f"logits have dtype {logits.dtype}: pass scores, not predicted ids")
    if not 0 < shape[2] <= MAX_VOCABULARY:
        raise ValueError(f"logits are {shape[2]:,} wide: the limit is 1 to {MAX_VOCABULARY:,}")


def check_contrast(logprobs: Tensor, labels: Tensor) -> None:
    if not isinstance(logprobs, Tensor) or logprobs.shape != labels.shape:
        raise ValueError(
            f"contrast_logprobs must be a tensor of the labels' shape, {_shape(labels)}, with "
            "each label's log-probability in that label's place"
        )


def _shape(tensor: Tensor | LazyLogits) -> list[int]:
    return list(tensor.shape)
