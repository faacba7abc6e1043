"""`Probes`, and how its texts, pairs and chats are encoded as batches."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dumper.capture.batch import is_pair, read_batch
from dumper.capture.host_batch import LabelSpec
from dumper.format import CLASS_TASKS, CLASSIFICATION

Batch = dict[str, Any]

# Probes run while the training batch's activations are alive, so their logits must stay small.
_TOKENS_PER_BATCH = 256
_MASKED_FRACTION = 0.15


@dataclass(frozen=True)
class Probes:
    """Fixed examples that are scored on every recorded step, to compare them through training.

    Pass this as `probes=` to `Dumper`, `DumperCallback` or `LightningDumper`. Each example is
    scored in eval mode and again with dropout. This does not affect training.

    Args:
        examples: A batch like those you train on, or a list of batches. With a transformers
            tokenizer you can also pass a list of texts, of (source, target) or (prompt, completion)
            pairs, or of chats (lists of messages).
        generate: True also generates from each example, greedily. For a model without `generate`,
            pass a function that maps a batch to each row's new token ids.
        forward: A function that maps a batch to logits, if `model(**batch)` does not work.
        max_new_tokens: The most tokens to generate. By default twice the longest target plus 8,
            and at least 64 for a chat without an answer.
        chat: Whether to apply the tokenizer's chat template, if it has one, to the pairs of a
            causal model. Otherwise the prompt and the completion are joined, and EOS is added.

    Example:
        ```python
        pairs = [("What is 2 + 2?", "4"), ("Say hello in French.", "Bonjour")]
        callback = DumperCallback("dumps", probes=Probes(pairs, generate=True))
        ```
    """

    examples: Mapping[str, Any] | Sequence[Any]
    generate: bool | Callable[[Batch], Any] = False
    _: KW_ONLY
    forward: Callable[[Batch], Any] | None = None
    max_new_tokens: int | None = None
    chat: bool = True


def as_batches(probes: Probes, tokenizer: Any, spec: LabelSpec) -> list[Batch]:
    """Check the probes, and encode those that are text."""
    given, task, ignore_index = probes.examples, spec.task, spec.ignore_index
    alone = isinstance(given, Mapping | str) or is_pair(given) or _messages(given) is not None
    examples: list[Any] = [given] if alone else list(given)
    examples = [read_batch(item, task) if is_pair(item) else item for item in examples]
    if not examples:
        raise ValueError("probes is empty. Pass at least one example, or leave the option out")
    if all(isinstance(item, Mapping) and _messages(item) is None for item in examples):
        return [_checked(example, task) for example in examples]
    if task in CLASS_TASKS:
        raise ValueError(f"probes for {task} must be batches. Make them with your collator")
    if not callable(tokenizer):
        raise ValueError(
            "probes given as text need a transformers tokenizer. Pass one, or pass batches of "
            "tensors like those that you train on"
        )
    rows = [_encode(example, tokenizer, task, ignore_index, probes) for example in examples]
    if task == "causal" and not spec.shift:  # as a loop that shifts its own labels would
        rows = [_shifted(row, ignore_index) for row in rows]
    return [_pad(group, tokenizer.pad_token_id or 0, ignore_index) for group in _groups(rows)]


def _checked(batch: Mapping[str, Any], task: str) -> Batch:
    if task == CLASSIFICATION and "labels" in batch:
        batch = {**batch, "labels": read_batch(batch, task)["labels"]}
    labels = batch.get("labels", batch.get("shift_labels"))
    if not isinstance(labels, Tensor) or labels.ndim != 2:
        raise ValueError(
            "a batch of probes needs 'labels' as a [batch, length] tensor. Make the batch "
            "with the collator that you train with"
        )
    return {
        key: value.detach().clone() if isinstance(value, Tensor) else value
        for key, value in batch.items()
    }


@dataclass(frozen=True)
class _Row:
    inputs: list[int]
    labels: list[int]


def _shifted(row: _Row, ignore_index: int) -> _Row:
    if row.labels[-1] == ignore_index:  # a prompt alone keeps its last token
        return _Row(row.inputs, [*row.labels[1:], ignore_index])
    return _Row(row.inputs[:-1], row.labels[1:])


def _encode(example: Any, tokenizer: Any, task: str, ignore_index: int, probes: Probes) -> _Row:
    is_text = isinstance(example, str)
    is_texts = (
        isinstance(example, tuple | list)
        and len(example) == 2
        and all(isinstance(side, str) for side in example)
    )
    if task == "seq2seq" and is_texts:
        encoded = tokenizer(example[0], text_target=example[1])
        return _Row(encoded["input_ids"], encoded["labels"])
    if task == "masked" and is_text:
        return _masked(example, tokenizer, ignore_index)
    if task == "causal" and (turns := _messages(example)):
        tools = example.get("tools") if isinstance(example, Mapping) else None
        return _chat(turns, tools, tokenizer, ignore_index, bool(probes.generate))
    if task == "causal" and is_texts:
        return _completion(example[0], example[1], tokenizer, ignore_index, probes.chat)
    if task == "causal" and is_text:
        if probes.generate:
            raise ValueError("generate=True needs probes that are (prompt, completion) pairs")
        ids = tokenizer(example)["input_ids"]
        if len(ids) < 2:
            raise ValueError(f"the probe {example!r} has no token to predict. Use a longer text")
        return _Row(ids, ids)
    wanted = {
        "seq2seq": "a (source, target) pair",
        "causal": "a text, a (prompt, completion) pair, a list of messages",
        "masked": "a text",
    }
    raise ValueError(
        f"a probe of a {task} model must be {wanted[task]} or a batch, not {example!r:.80}"
    )


def _messages(example: Any) -> list[Any] | None:
    """The messages, if the example is a chat."""
    turns = example.get("messages") if isinstance(example, Mapping) else example
    if not isinstance(turns, list | tuple) or not turns:
        return None
    return list(turns) if all(isinstance(t, Mapping) and "role" in t for t in turns) else None


def _chat(turns: list[Any], tools: Any, tokenizer: Any, ignore_index: int, generates: bool) -> _Row:
    """A final assistant message is the target. A chat without one is only used to generate."""
    if not getattr(tokenizer, "chat_template", None):
        raise ValueError("probes given as messages need a tokenizer that has a chat_template")
    answered = turns[-1]["role"] == "assistant"
    if len(turns) == answered:
        raise ValueError("a chat among the probes has an assistant message but no prompt")
    if not answered and not generates:
        raise ValueError(
            "a chat among the probes has no answer to score. End it with an assistant message, "
            "or pass Probes(chats, generate=True)"
        )
    render = partial(tokenizer.apply_chat_template, tools=tools, return_dict=True)
    start = render(turns[: len(turns) - answered], add_generation_prompt=True)["input_ids"]
    return _after(start, render(turns)["input_ids"] if answered else start, ignore_index)


def _completion(prompt: str, answer: str, tokenizer: Any, ignore_index: int, chat: bool) -> _Row:
    if chat and getattr(tokenizer, "chat_template", None):
        turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]
        return _chat(turns, None, tokenizer, ignore_index, False)
    ids = tokenizer(prompt + answer)["input_ids"]
    if tokenizer.eos_token_id is not None and ids[-1:] != [tokenizer.eos_token_id]:
        ids = [*ids, tokenizer.eos_token_id]
    return _after(tokenizer(prompt)["input_ids"], ids, ignore_index)


def _after(start: list[int], ids: list[int], ignore_index: int) -> _Row:
    # A token may span the boundary, so the prompt is as long as the two encodings agree.
    differ = (at for at, (a, b) in enumerate(zip(start, ids, strict=False)) if a != b)
    length = next(differ, min(len(start), len(ids)))
    return _Row(ids, [ignore_index] * length + ids[length:])


def _masked(text: str, tokenizer: Any, ignore_index: int) -> _Row:
    if tokenizer.mask_token_id is None:
        raise ValueError("the tokenizer has no mask token. Pass the probes as a masked batch")
    ids = tokenizer(text)["input_ids"]
    special = set(tokenizer.all_special_ids)
    places = [at for at, token in enumerate(ids) if token not in special]
    if not places:
        raise ValueError(f"the probe {text!r} has no token to mask. Use a longer text")
    # Seeded by the text, so that a resumed run and another run mask the same tokens.
    hidden = set(random.Random(text).sample(places, max(1, round(_MASKED_FRACTION * len(places)))))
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
