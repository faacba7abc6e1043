"""What the user may give as probes, and how it becomes batches."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

Batch = dict[str, Any]

# Probes run while the training batch's activations are alive, so their logits must stay small.
_TOKENS_PER_BATCH = 256
_MASKED_SHARE = 0.15


@dataclass(frozen=True)
class Probes:
    """Examples to follow through training.

    Attributes:
        examples: A batch, or a list of batches. With a transformers tokenizer, also a list of
            texts or of (source, target) pairs.
        generate: Also decode each example freely: greedily with the model's `generate`, or with
            this function, which maps a batch to the new token ids of each row.
        forward: Maps a batch to logits, for a model that cannot be called as `model(**batch)`.
        max_new_tokens: The limit on generation. By default twice the longest target, plus 8.
        chat: Whether a causal model's pairs go through the tokenizer's chat template, if it has
            one. Otherwise source and target are joined as they are.
    """

    examples: Mapping[str, Any] | Sequence[Any]
    generate: bool | Callable[[Batch], Any] = False
    _: KW_ONLY
    forward: Callable[[Batch], Any] | None = None
    max_new_tokens: int | None = None
    chat: bool = True


def as_batches(
    probes: Probes, tokenizer: Any, task: str, shift: bool, ignore_index: int
) -> list[Batch]:
    given = probes.examples
    examples: list[Any] = [given] if isinstance(given, Mapping | str) else list(given)
    if not examples:
        raise ValueError("probes is empty: give at least one example, or leave it out")
    if all(isinstance(example, Mapping) for example in examples):
        return [_checked(example) for example in examples]
    if not callable(tokenizer):
        raise ValueError(
            "probes given as text need a transformers tokenizer: pass one, or pass batches of "
            "tensors like those that you train on"
        )
    rows = [_encode(example, tokenizer, task, ignore_index, probes) for example in examples]
    if task == "causal" and not shift:  # as a loop that shifts its own labels would
        rows = [_Row(row.inputs[:-1], row.labels[1:]) for row in rows]
    return [_pad(group, tokenizer.pad_token_id or 0, ignore_index) for group in _groups(rows)]


def _checked(batch: Mapping[str, Any]) -> Batch:
    labels = batch.get("labels", batch.get("shift_labels"))
    if not isinstance(labels, Tensor) or labels.ndim != 2:
        raise ValueError(
            "a batch of probes needs 'labels' as a [batch, length] tensor: pass your examples "
            "through the collator that you train with"
        )
    return {
        key: value.detach().clone() if isinstance(value, Tensor) else value
        for key, value in batch.items()
    }


@dataclass(frozen=True)
class _Row:
    inputs: list[int]
    labels: list[int]


def _encode(example: Any, tokenizer: Any, task: str, ignore_index: int, probes: Probes) -> _Row:
    is_text = isinstance(example, str)
    is_pair = (
        isinstance(example, tuple | list)
        and len(example) == 2
        and all(isinstance(side, str) for side in example)
    )
    if task == "seq2seq" and is_pair:
        encoded = tokenizer(example[0], text_target=example[1])
        return _Row(encoded["input_ids"], encoded["labels"])
    if task == "masked" and is_text:
        return _masked(example, tokenizer, ignore_index)
    if task == "causal" and is_pair:
        return _completion(example[0], example[1], tokenizer, ignore_index, probes.chat)
    if task == "causal" and is_text:
        if probes.generate:
            raise ValueError("generating needs a prompt: give probes as (prompt, completion) pairs")
        ids = tokenizer(example)["input_ids"]
        if len(ids) < 2:
            raise ValueError(f"the probe {example!r} has no token to predict: give a longer text")
        return _Row(ids, ids)
    wanted = {
        "seq2seq": "a (source, target) pair",
        "causal": "a text or a (prompt, completion) pair",
        "masked": "a text",
    }
    raise ValueError(
        f"a probe of a {task} model is {wanted[task]}, or a batch; got {example!r:.80}"
    )


def _completion(prompt: str, answer: str, tokenizer: Any, ignore_index: int, chat: bool) -> _Row:
    if chat and getattr(tokenizer, "chat_template", None):
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        start = tokenizer.apply_chat_template(
            turns[:1], add_generation_prompt=True, return_dict=True
        )["input_ids"]
        ids = tokenizer.apply_chat_template(turns, return_dict=True)["input_ids"]
    else:
        start = tokenizer(prompt)["input_ids"]
        ids = tokenizer(prompt + answer)["input_ids"]
        if tokenizer.eos_token_id is not None and ids[-1:] != [tokenizer.eos_token_id]:
            ids = [*ids, tokenizer.eos_token_id]
    # A token may span the seam, so the prompt is as long as the two encodings agree.
    differ = (at for at, (a, b) in enumerate(zip(start, ids, strict=False)) if a != b)
    length = next(differ, min(len(start), len(ids)))
    return _Row(ids, [ignore_index] * length + ids[length:])


def _masked(text: str, tokenizer: Any, ignore_index: int) -> _Row:
    if tokenizer.mask_token_id is None:
        raise ValueError("the tokenizer has no mask token: give probes as a masked batch")
    ids = tokenizer(text)["input_ids"]
    special = set(tokenizer.all_special_ids)
    places = [at for at, token in enumerate(ids) if token not in special]
    if not places:
        raise ValueError(f"the probe {text!r} has no token to mask: give a longer text")
    # Seeded by the text, so that a resumed run and another run mask the same tokens.
    hidden = set(random.Random(text).sample(places, max(1, round(_MASKED_SHARE * len(places)))))
    return _Row(
        [tokenizer.mask_token_id if at in hidden else token for at, token in enumerate(ids)],
        [token if at in hidden else ignore_index for at, token in enumerate(ids)],
    )


def _groups(rows: list[_Row]) -> list[list[_Row]]:
    groups = [[rows[0]]]
    for row in rows[1:]:
        grown = [*groups[-1], row]
        if len(grown) * max(len(item.labels) for item in grown) <= _TOKENS_PER_BATCH:
            groups[-1] = grown
        else:
            groups.append([row])
    return groups


def _pad(rows: list[_Row], pad_id: int, ignore_index: int) -> Batch:
    def stack(sequences: list[list[int]], fill: int) -> Tensor:
        tensors = [torch.tensor(ids, dtype=torch.long) for ids in sequences]
        return pad_sequence(tensors, batch_first=True, padding_value=fill)

    return {
        "input_ids": stack([row.inputs for row in rows], pad_id),
        "attention_mask": stack([[1] * len(row.inputs) for row in rows], 0),
        "labels": stack([row.labels for row in rows], ignore_index),
    }
