"""Take single examples out of batches, and choose and shorten those that become default probes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from torch import Tensor

from dumper.capture.host_batch import IGNORE_INDEX, HostBatch
from dumper.format import CLASSIFICATION

# These limits bound the work of scoring, and the logits that exist at one time.
MAX_TARGETS = 128
_MAX_PROMPT = 1024
_MAX_SOURCE = 512

_OTHER_INPUTS = ("pixel_values", "input_features", "input_values", "inputs_embeds", "images")


@dataclass(frozen=True)
class Example:
    """One default probe, without padding. Its fields are columns of the probes table.

    A causal example's labels are in the places of their own tokens, as transformers expects them.
    """

    split: str
    example_id: str
    input_ids: list[int]
    labels: list[int]
    rejected: bool = False
    decoder_input_ids: list[int] | None = None
    token_type_ids: list[int] | None = None
    prompt_ids: list[int] | None = None
    messages: str | None = None
    text: str | None = None
    accepted: list[str] | None = None

    @property
    def size(self) -> int:
        """How many tokens the model reads."""
        return len(self.input_ids) + len(self.decoder_input_ids or ())

    @property
    def targets(self) -> list[int]:
        """The positions of the labels that are scored."""
        return [at for at, label in enumerate(self.labels) if label >= 0]


def has_other_inputs(batch: Mapping[str, Any]) -> bool:
    """Whether the model reads more than token ids: images, audio or a mask of its own design."""
    return batch.get("input_ids") is None or any(
        (value is not None and str(key).startswith(_OTHER_INPUTS))
        or (isinstance(value, Tensor) and value.ndim > 2 and key != "position_ids")
        for key, value in batch.items()
    )


def examples_of(batch: HostBatch, split: str, chosen: np.ndarray | None) -> Iterator[Example]:
    """Yield each example that has a target. `chosen` is False for the rows of rejected answers."""
    arrays, task = batch.arrays, batch.spec.task
    ids = arrays["input_ids"]
    attended = arrays.get("attention_mask", np.ones(ids.shape, bool))
    # A decoder that is not given its inputs makes them from the labels as they are.
    shift = batch.shift and (task == "causal" or "decoder_input_ids" in arrays)
    labels, counts = batch.aligned(shift, (ids if task == "causal" else batch.labels).shape[1])
    labels = np.where(counts, labels, IGNORE_INDEX)
    rows, offsets = batch.examples()
    ends = np.where(np.append(rows[1:], -1) == rows, np.roll(offsets, -1), ids.shape[1])
    for row, start, end, key in zip(rows, offsets, ends, batch.hashes(rows, offsets), strict=True):
        places = start + np.flatnonzero(attended[row, start:end])
        inputs, decoder = ids[row, places].tolist(), None
        if task == "causal":
            inputs, own = _causal(inputs, labels[row, places].tolist(), shift and not batch.moved)
        elif task == "seq2seq":
            real = np.flatnonzero((labels[row] >= 0) & (labels[row] != batch.spec.pad))
            own = labels[row, : real.max(initial=-1) + 1].tolist()
            if "decoder_input_ids" in arrays:
                decoder = arrays["decoder_input_ids"][row, : len(own)].tolist()
        else:
            own = labels[row, [0] if task == CLASSIFICATION else places].tolist()
        has_types = "token_type_ids" in arrays and task != "causal"
        types = arrays["token_type_ids"][row, places].tolist() if has_types else None
        if inputs and max(own, default=-1) >= 0:
            rejected = chosen is not None and not chosen[row]
            yield Example(split, f"{key:016x}", inputs, own, rejected, decoder, types)


def _causal(inputs: list[int], following: list[int], is_whole: bool) -> tuple[list[int], list[int]]:
    """The tokens up to the last target, and their labels. `following` is what each one predicts."""
    if is_whole:  # the last token would predict padding, or the next example of a packed row
        following = following[:-1]
    length = max((at + 1 for at, label in enumerate(following) if label >= 0), default=0)
    return [*inputs, *following[-1:]][: length + 1], [IGNORE_INDEX, *following[:length]]


def shortened(example: Example, task: str) -> Example:
    """Cut a long example. A causal one must have its `prompt_ids`."""
    inputs, labels = example.input_ids, example.labels
    if task == "causal":
        prompt = len(example.prompt_ids or ())
        start, end = max(prompt - _MAX_PROMPT, 0), prompt + MAX_TARGETS
        first = max(prompt - MAX_TARGETS // 2, start + 1)  # where the prompt is trained on too
        labels = [IGNORE_INDEX] * (first - start) + labels[first:end]
        cut = replace(example, input_ids=inputs[start:end], labels=labels)
        if start:
            cut = replace(cut, prompt_ids=inputs[start:prompt], messages=None, text=None)
        return cut
    has_label_for_each_input = task not in ("seq2seq", CLASSIFICATION)
    limit = MAX_TARGETS if has_label_for_each_input else _MAX_SOURCE

    def with_last(ids: list[int]) -> list[int]:  # which is [SEP] or the end token
        return ids if len(ids) <= limit else [*ids[: limit - 1], ids[-1]]

    return replace(
        example,
        input_ids=with_last(inputs),
        labels=with_last(labels) if has_label_for_each_input else labels[:MAX_TARGETS],
        decoder_input_ids=example.decoder_input_ids and example.decoder_input_ids[:MAX_TARGETS],
        token_type_ids=example.token_type_ids and with_last(example.token_type_ids),
    )


def within_budget(examples: Sequence[Example], tokens: int, at_least: int) -> list[Example]:
    """Leave out the longest examples until the rest have at most so many tokens."""
    order = sorted(range(len(examples)), key=lambda at: examples[at].size)
    fitting = int((np.cumsum([examples[at].size for at in order]) <= tokens).sum())
    return [examples[at] for at in sorted(order[: max(fitting, at_least)])]
