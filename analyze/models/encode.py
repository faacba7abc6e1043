"""Corpus rows to the inputs and labels that each kind of model is trained on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
import numpy.typing as npt

from analyze.corpus import Row
from analyze.errors import RanklensError
from analyze.models.chat import Spans, TemplatedChat
from analyze.models.options import ScoreOptions
from analyze.progress import warn
from analyze.text.words import common_prefix_length, split_words
from reports.locale import tr

IGNORE = -100
Ids = npt.NDArray[np.int32]
_MUCH_UNKNOWN = 0.05
_DROPPED = {
    "tools": tr("tool definitions"),
    "calls": tr("tool calls"),
    "tool": tr("tool results"),
    "parts": tr("images and other parts that are not text"),
}


@dataclass(frozen=True, slots=True)
class EncodedRow:
    """One input of the model. A masked LM gets several for each row."""

    row: int
    input_ids: Ids
    labels: Ids

    @property
    def length(self) -> int:
        return max(len(self.input_ids), len(self.labels))


def encode(
    rows: Sequence[Row], tokenizer: Any, task: str, options: ScoreOptions
) -> Iterator[EncodedRow]:
    """Tokenize `rows` for a model of this `task`, with the `options` of `analyze score`."""
    if task == "causal":
        yield from _causal(rows, tokenizer, options)
        return
    masked = _unmasked if options.mask == "none" else _masked
    encoder = {"seq2seq": _seq2seq, "masked": masked}[task]
    for start in range(0, len(rows), 2000):
        yield from encoder(rows[start : start + 2000], tokenizer, options)


def warn_of_unknowns(examples: Sequence[EncodedRow], tokenizer: Any, task: str) -> None:
    """Warn if the `tokenizer` turned much of the `examples` into the unknown token."""
    unknown = tokenizer.unk_token_id
    # A byte-level tokenizer often declares its EOS token as the unknown token.
    if unknown in (None, tokenizer.eos_token_id, tokenizer.bos_token_id):
        return
    inputs, labels = [e.input_ids for e in examples], [e.labels for e in examples]
    sides = [(tr("text"), inputs if task == "causal" else labels)]
    if task == "seq2seq":
        sides = [(tr("source"), inputs), (tr("target"), labels)]
    for side, rows in sides:
        ids = np.concatenate(rows)
        fraction = (ids == unknown).sum() / max((ids != IGNORE).sum(), 1)
        if fraction >= _MUCH_UNKNOWN:
            affected = {e.row for e, own in zip(examples, rows, strict=True) if unknown in own}
            warn(
                tr(
                    "{fraction:.0%} of the {side} tokens are the unknown token {token} (rows: "
                    "{count:,}, the first is row {first}). Choose a model that knows this language",
                    fraction=fraction,
                    side=side,
                    token=tokenizer.unk_token,
                    count=len(affected),
                    first=min(affected),
                )
            )


def _ids(values: Sequence[int]) -> Ids:
    return np.array(values, dtype=np.int32)


def _seq2seq(rows: Sequence[Row], tokenizer: Any, options: ScoreOptions) -> Iterator[EncodedRow]:
    sources = [f"{options.prefix or ''}{row.prompt}" for row in rows]
    batch = tokenizer(sources, text_target=[row.target for row in rows], verbose=False)
    for row, source, target in zip(rows, batch["input_ids"], batch["labels"], strict=True):
        yield EncodedRow(row.number, _ids(source), _ids(target))


def _causal(rows: Sequence[Row], tokenizer: Any, options: ScoreOptions) -> Iterator[EncodedRow]:
    has_template = bool(tokenizer.chat_template)
    if options.chat and not has_template:
        raise RanklensError(
            tr(
                "this tokenizer has no chat template: remove --chat, or give one with "
                "--chat-template"
            )
        )
    dropped: dict[str, list[int]] = {}
    templated = has_template and options.chat is not False
    for row in rows:
        if row.source is not None and templated:
            chat = TemplatedChat(row, tokenizer, options.prefix or "")
            ids, spans, lost = chat.ids, chat.targets, chat.dropped
        else:
            ids, spans = _plain(row, tokenizer, options.prefix or "")
            lost = {"tools"} if row.tools else set()
        for name in sorted(lost):
            dropped.setdefault(name, []).append(row.number)
        labels = np.full(len(ids), IGNORE, dtype=np.int32)
        for start, end in spans:
            labels[start:end] = ids[start:end]
        if spans:
            yield EncodedRow(row.number, _ids(ids), labels)
    cause = tr("the chat template ignores them") if templated else tr("no chat template is used")
    for name, numbers in dropped.items():
        warn(
            tr(
                "the model does not see the {what}, because {cause} (rows: {count:,}, the first "
                "is row {first})",
                what=_DROPPED.get(name) or tr("{role} turns", role=name),
                cause=cause,
                count=len(numbers),
                first=numbers[0],
            )
        )


def _plain(row: Row, tokenizer: Any, prefix: str) -> tuple[list[int], Spans]:
    """Text, or a prompt and its response on separate lines, ended as in training."""
    prompt = row.prompt
    if prompt is not None and not prompt[-1:].isspace():
        prompt += "\n"
    prompt = prefix + (prompt or "")
    ids = tokenizer.encode(prompt + row.target, verbose=False)
    if tokenizer.eos_token_id is not None and ids[-1:] != [tokenizer.eos_token_id]:
        ids.append(tokenizer.eos_token_id)
    return ids, [(common_prefix_length(tokenizer.encode(prompt, verbose=False), ids), len(ids))]


def _unmasked(rows: Sequence[Row], tokenizer: Any, options: ScoreOptions) -> Iterator[EncodedRow]:
    """Each row once, without masks. The other top-k tokens are then close in meaning."""
    batch = tokenizer([row.target for row in rows], return_special_tokens_mask=True, verbose=False)
    for row, ids, special in zip(rows, batch.input_ids, batch.special_tokens_mask, strict=True):
        if not all(special):
            yield EncodedRow(row.number, _ids(ids), np.where(special, np.int32(IGNORE), _ids(ids)))


def _masked(rows: Sequence[Row], tokenizer: Any, options: ScoreOptions) -> Iterator[EncodedRow]:
    """Copies of each row that between them mask every word once, and never two neighbours."""
    if tokenizer.mask_token_id is None:
        raise RanklensError(tr("this tokenizer has no mask token: try another --task"))
    by_word = options.mask == "word"
    if by_word and not tokenizer.is_fast:
        raise RanklensError(tr("--mask word needs a fast tokenizer: pass --mask token"))
    texts = [row.target for row in rows]
    batch = tokenizer(
        texts, return_offsets_mapping=by_word, return_special_tokens_mask=True, verbose=False
    )
    words: list[list[tuple[int, int]]] = [[] for _ in rows]
    if by_word:
        found = split_words(texts, options.terms).select("line", "start", "end")
        for line, start, end in found.iter_rows():
            words[line].append((start, end))
    for index, row in enumerate(rows):
        ids = _ids(batch["input_ids"][index])
        ordinary = np.array(batch["special_tokens_mask"][index]) == 0
        starts = ordinary.copy()
        if by_word:
            starts &= ~_continues(row.target, batch["offset_mapping"][index], words[index])
        # Each row starts elsewhere, so that the first copies alone are a random sample.
        turn = (np.cumsum(starts) + row.number) % options.mask_every
        for copy in range(min(options.copies or options.mask_every, options.mask_every)):
            if (hidden := ordinary & (turn == copy)).any():
                inputs = np.where(hidden, np.int32(tokenizer.mask_token_id), ids)
                yield EncodedRow(row.number, inputs, np.where(hidden, ids, np.int32(IGNORE)))


def _continues(
    text: str, offsets: list[tuple[int, int]], words: list[tuple[int, int]]
) -> npt.NDArray[np.bool_]:
    """Whether each token lies in the same word as the one before it."""
    byte_at = list(accumulate((len(character.encode()) for character in text), initial=0))
    word_at = np.full(byte_at[-1] + 1, -1)
    for number, (start, end) in enumerate(words):
        word_at[start:end] = number
    # By the last byte: a token may begin with the space before its word.
    word = np.array([word_at[byte_at[end] - 1] if end > start else -1 for start, end in offsets])
    return np.concatenate([[False], (word[1:] == word[:-1]) & (word[1:] >= 0)])
