"""Read and check the arguments of `record`, by their shapes, so that nothing waits for a device."""

import operator
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dumper import format as fmt
from dumper.capture.host_batch import IGNORE_INDEX, HostBatch, LabelSpec
from dumper.capture.logits import LazyLogits
from dumper.capture.model import takes_ids
from dumper.capture.snapshot import Snapshot
from dumper.errors import Reporter
from dumper.format import CLASS_TASKS, CLASSIFICATION, MAX_ROW_LENGTH, MAX_VOCABULARY

_ID_KEYS = ("labels", "shift_labels", "input_ids", "decoder_input_ids")
_KEYS = (*_ID_KEYS, "attention_mask", "position_ids", "loss_mask")
_FAIRSEQ_PAD = 1
_TIME_MAJOR = "If the tensors are time-major, make them batch-first with transpose(0, 1)"


def check_int(name: str, value: Any, low: int, high: int = 10**18 - 1) -> int:
    """Return the argument `name` as an int, or raise if it is not an integer in the range."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not low <= number <= high:
        limit = f"at least {low}" if number < low else f"at most {high:,}"
        raise ValueError(f"{name} must be {limit}, not {number}")
    return number


def is_pair(batch: Any) -> bool:
    """Whether the batch is `(x, y)`, which stands for `input_ids` and `labels`."""
    both = isinstance(batch, tuple | list) and len(batch) == 2
    return both and all(isinstance(part, Tensor | np.ndarray) for part in batch)


def is_fairseq(batch: Any) -> bool:
    """Whether the batch has fairseq's shape: the inputs under "net_input", and "target"."""
    return isinstance(batch, Mapping) and "net_input" in batch and "labels" not in batch


def from_fairseq(batch: Mapping[str, Any]) -> dict[str, Any]:
    """A fairseq batch under the names that transformers uses."""
    inputs = batch["net_input"]
    source = inputs.get("src_tokens")
    is_text = source is not None and not torch.as_tensor(source).is_floating_point()  # not speech
    named = {
        "input_ids": source if is_text else None,
        "decoder_input_ids": inputs.get("prev_output_tokens"),
        "labels": batch.get("target"),
    }
    return {key: value for key, value in named.items() if value is not None}


def fairseq_spec(spec: LabelSpec) -> LabelSpec:
    """What to expect of fairseq's targets: they need no shift, and their padding is ignored."""
    if spec.ignore_index == IGNORE_INDEX:
        spec = replace(spec, ignore_index=_FAIRSEQ_PAD if spec.pad is None else spec.pad)
    return replace(spec, shift=False)


def own_ids(batch: Any) -> Any:
    """The example ids that a batch carries itself, or None."""
    return batch.get("id") if is_fairseq(batch) else None


def read_batch(batch: Any, task: str) -> dict[str, Tensor]:
    """Check a batch of this task, and return the `[batch, length]` tensors that are recorded."""
    if is_pair(batch):
        inputs, labels = map(torch.as_tensor, batch)
        if inputs.ndim == 1 and task != CLASSIFICATION:  # a flat stream is one row
            inputs, labels = inputs[None], labels.reshape(1, -1)
        # A classifier may be fed features or images.
        is_text = task not in CLASS_TASKS or not inputs.is_floating_point()
        batch = {"input_ids": inputs if is_text else None, "labels": labels}
    elif is_fairseq(batch):
        batch = from_fairseq(batch)
    if not hasattr(batch, "keys"):
        raise TypeError(
            f"the batch is a {type(batch).__name__}, but must be a mapping such as "
            '{"input_ids": ..., "labels": ...}, or a pair of those two tensors'
        )
    found = {key: torch.as_tensor(batch[key]) for key in _KEYS if batch.get(key) is not None}
    if "shift_labels" in found:
        found.pop("labels", None)
    elif "labels" not in found:
        raise ValueError(
            f"the batch has no 'labels', only {list(batch.keys())}. Add the token ids that the "
            "loss is computed on, under that key"
        )
    if task in CLASS_TASKS and "labels" in found:
        found["labels"] = _classes(found["labels"], task)
    if "position_ids" in found and found["position_ids"].shape[:-2] == (4,):
        # Qwen-VL's first axis has the text's positions, which mark the packed examples.
        found["position_ids"] = found["position_ids"][0]
    for key in ("attention_mask", "position_ids"):
        # Attention biases, multi-axis positions and masks over audio say nothing about tokens.
        if key in found and (found[key].ndim != 2 or "input_ids" not in found):
            del found[key]
    for key, tensor in found.items():
        if tensor.ndim != 2:
            raise ValueError(f"{key} has shape {_shape(tensor)}, but must be [batch, length]")
        if key in _ID_KEYS and (tensor.is_floating_point() or tensor.dtype == torch.bool):
            raise TypeError(f"{key} has dtype {tensor.dtype}, but must hold integer token ids")
        if tensor.shape[1] >= MAX_ROW_LENGTH:
            raise ValueError(f"{key} has rows longer than the limit of {MAX_ROW_LENGTH:,} tokens")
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
            f"{task} needs one integer class for each {unit}, but the labels are {labels.dtype} of "
            f"shape {_shape(labels)}. Regression, soft labels and multi-label tasks are not "
            "supported"
        )
    return labels.reshape(-1, 1) if task == CLASSIFICATION else labels


def unflattened(logits: Any, labels: Tensor) -> Any:
    """Reshape `[labels, vocabulary]` logits to `[batch, length, vocabulary]`."""
    flat = isinstance(logits, Tensor) and logits.ndim == 2 and len(logits) == labels.numel()
    return logits.unflatten(0, labels.shape) if flat else logits


def labels_of(tensors: Mapping[str, Tensor]) -> Tensor:
    """A batch's `shift_labels` if it has them, or else its `labels`."""
    return tensors["shift_labels" if "shift_labels" in tensors else "labels"]


def _check_shapes(found: dict[str, Tensor], labels: Tensor, task: str) -> None:
    inputs = found.get("input_ids", labels)
    if len(inputs) != len(labels):
        raise ValueError(
            f"input_ids has shape {_shape(inputs)} and labels has shape {_shape(labels)}, but "
            f"their batch sizes must be equal. {_TIME_MAJOR}"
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
                f"{key} has shape {_shape(found[key])} and {name} has shape {_shape(other)}, but "
                f"in a {task} batch they must be equal. If one is sliced, slice the other too"
            )


def check_logits(logits: Tensor | LazyLogits | None, labels: Tensor) -> None:
    """Raise unless there is a vector of logits for each label."""
    if logits is None:
        raise ValueError(
            "outputs has no logits. Pass the model's output or its logits. For a Trainer whose "
            "loss does not compute logits, use DumperCallback instead"
        )
    shape = _shape(logits)
    if len(shape) != 3 or shape[:2] != _shape(labels):
        if len(shape) != 3:
            fix = "The logits must be [batch, length, vocabulary]"
        elif shape[1::-1] == _shape(labels):
            fix = _TIME_MAJOR
        else:
            fix = "They must have the same length: if one is sliced, slice the other too"
        raise ValueError(f"the logits have shape {shape} and the labels {_shape(labels)}. {fix}")
    if isinstance(logits, Tensor) and not logits.is_floating_point():
        raise TypeError(f"the logits have dtype {logits.dtype}, but must be floats, not token ids")
    if not 0 < shape[2] <= MAX_VOCABULARY:
        raise ValueError(
            f"the logits have a vocabulary size of {shape[2]:,}, which must be from 1 to "
            f"{MAX_VOCABULARY:,}"
        )


def take_contrast(logprobs: Tensor | None, labels: Tensor, due: bool) -> Snapshot | None:
    """Check `contrast_logprobs`, and copy them if the step is recorded."""
    if logprobs is None:
        return None
    if not isinstance(logprobs, Tensor) or logprobs.shape != labels.shape:
        raise ValueError(
            f"contrast_logprobs must be a tensor of the labels' shape, {_shape(labels)}, with "
            "each label's log-probability at that label's position"
        )
    return Snapshot({"logprobs": logprobs}) if due else None


def take_row_ids(given: Any, rows: int) -> list[str | None] | None:
    """Check `row_ids`, and return them as strings."""
    if given is not None and len(given) != rows:
        raise ValueError(f"row_ids must have one id for each of the {rows} rows")
    return None if given is None else [None if name is None else str(name) for name in given]


def _shape(tensor: Tensor | LazyLogits) -> list[int]:
    return list(tensor.shape)


class Names:
    """The ids or the groups of a batch. Those in a tensor wait for the device only in `read`."""

    def __init__(
        self, given: Any, decode: Callable[[np.ndarray], Iterable[Any]] = np.ndarray.tolist
    ) -> None:
        if not isinstance(given, Tensor) and isinstance(next(iter(given), None), Tensor):
            given = torch.stack(list(given)).flatten()
        self._decode, self._times = decode, 1
        self._held = Snapshot({"names": given}) if isinstance(given, Tensor) else list(given)

    def repeated(self, times: int) -> "Names":
        """The same names for a batch that repeats all of its examples."""
        twin = copy(self)
        twin._times = times
        return twin

    def read(self) -> list[str | None]:
        """The names as strings."""
        held = self._held
        values = self._decode(held.read()["names"]) if isinstance(held, Snapshot) else held
        # A file name may hold lone surrogates, which Arrow refuses.
        return [
            None if value is None else str(value).encode("utf-8", "backslashreplace").decode()
            for value in values
        ] * self._times


def as_names(argument: str, given: Any, rows: int, packed: bool) -> Names | None:
    """Check the length of `example_ids` or `groups`. A callback checks its own `Names`."""
    if given is None or isinstance(given, Names):
        return given
    check_names(argument, given, rows, packed)
    return Names(given)


def check_names(argument: str, names: Any, rows: int, packed: bool) -> None:
    """Raise unless there is a name for each row, or for each example of a packed batch."""
    flat = hasattr(names, "__len__") and not isinstance(names, str)
    rule = f"{argument} must give one int or string for each of the {rows} rows"
    if not flat or getattr(names, "ndim", 1) != 1:
        shape = f" of shape {list(names.shape)}" if hasattr(names, "shape") else ""
        raise ValueError(f"{rule}, in a flat list, but it gives a {type(names).__name__}{shape}")
    if len(names) == rows or (len(names) > rows and packed):
        return
    if len(names) > rows:
        cause = "Either rows were dropped, or the batch is packed and has no position_ids"
    elif len(names) and rows % len(names) == 0:
        cause = (
            f"If each example became {rows // len(names)} rows, such as a chosen and a rejected "
            "answer, repeat its value for each row"
        )
    else:
        cause = "Either the values are from another batch, or rows were added later"
    raise ValueError(f"{rule}, but it gives {len(names)}. {cause}")


def take_outcomes(given: Mapping[str, Any] | None, rows: int) -> Snapshot | None:
    """Check and copy `outcomes`: what preference or reward training knows about each row."""
    if given is None:
        return None
    if not isinstance(given, Mapping):
        kind = type(given).__name__
        raise TypeError(f'outcomes must be a mapping such as {{"reward": ...}}, not a {kind}')
    if unknown := sorted(set(given) - set(fmt.GIVEN_OUTCOMES)):
        known = ", ".join(fmt.GIVEN_OUTCOMES)
        raise ValueError(f"outcomes has the unknown key {unknown[0]!r}. Use {known}")
    tensors = {name: torch.as_tensor(value) for name, value in given.items() if value is not None}
    for name, tensor in tensors.items():
        if tensor.shape != (rows,):
            raise ValueError(
                f"outcomes[{name!r}] has shape {list(tensor.shape)}, but must have one value for "
                f"each of the {rows} rows"
            )
    if "pair" in tensors and "chosen" not in tensors:
        raise ValueError('outcomes has "pair" without "chosen", which marks the preferred answer')
    if tensors.keys().isdisjoint(("chosen", "reward", "advantage")):
        raise ValueError('outcomes needs "chosen", "reward" or "advantage"')
    return Snapshot(tensors)


def objective_of(given: Mapping[str, Any] | None) -> str:
    """The training objective that these `outcomes` belong to."""
    if given is None:
        return fmt.SUPERVISED
    return fmt.REWARD if given.get("chosen") is None else fmt.PREFERENCE


def warn_about(
    batch: HostBatch,
    model: Any,
    names: Mapping[str, Names | None],
    has_outcomes: bool,
    reporter: Reporter,
) -> None:
    """Warn about a batch that can be recorded, but probably not as the user intends.

    Args:
        batch: The batch.
        model: The model, or None.
        names: The ids and the groups, by the option that the user passed them with.
        has_outcomes: Whether the rows are answers to prompts. Those may be padded on both sides.
        reporter: Issues the warnings.
    """
    if "input_ids" not in batch.arrays and takes_ids(model):
        message = "the batch has no 'input_ids', so reports cannot show the model's input"
        reporter.warn("inputs", message)
    is_text = batch.spec.task not in CLASS_TASKS
    if is_text and not has_outcomes and _looks_time_major(*batch.sides()[-1]):
        reporter.warn("time-major", f"the batch looks like [length, batch]. {_TIME_MAJOR}")
    for option, given in names.items():
        if given is not None and "position_ids" in batch.arrays:
            count, examples = len(given.read()), len(batch.examples()[0])
            if count not in (len(batch.labels), examples):
                reporter.warn(
                    option,
                    f"{option} is not used, because it gives {count} values and position_ids mark "
                    f"{examples} packed examples. It must give one value for each example",
                )


def _looks_time_major(ids: np.ndarray, real: np.ndarray) -> bool:
    """Whether padding runs down the columns, or one start token fills the first row."""
    if min(ids.shape) < 3:
        return False

    def broken(mask: np.ndarray) -> bool:
        return bool((np.diff(mask.astype(np.int8), axis=1, prepend=0) == 1).sum(1).max() > 1)

    if real[0].all() and broken(real) and not broken(real.T):
        return True
    return bool(real[0].all() and (ids[0] == ids[0, 0]).all() and (ids[1:] != ids[0, 0]).all())
