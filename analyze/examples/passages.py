"""Split a record into the texts that it was made from: source, prompt, answer or chat turns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import Array, Ragged
from analyze.dump.spelling import LOST
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import IGNORED, AlignedRecords, RecordDecoder
from analyze.examples.chat import ChatTemplate, prompts_in_loss
from analyze.examples.rows import preview_rows
from dumper.format import ROLES

EDITABLE = ("target", "completion", "text", "assistant")
_UNSPELLED = re.compile(r"⟨(?:id -?\d+|[0-9A-F]{2}(?: [0-9A-F]{2})*)⟩")

Bounds = list[tuple[str, int, int]]


@dataclass(frozen=True, slots=True)
class Part:
    """One field of an example, or one turn of a chat."""

    role: str
    text: str


@dataclass(frozen=True)
class Passage:
    """A record's parts. All but a source are slices of `text`, at `bounds`."""

    parts: tuple[Part, ...]
    text: str
    bounds: Bounds
    starts: list[int]  # of each token, and the end of the last
    origin: int  # the first token's position

    def locate(self, word: str, position: int, tokens: int) -> tuple[int, int] | None:
        """The part and offset of a word that lies in these tokens, if it may be edited."""
        first = position - self.origin
        if first + tokens >= len(self.starts):
            return None
        at = self.text.find(word, self.starts[first], self.starts[first + tokens])
        for index, (role, start, end) in enumerate(self.bounds, len(self.parts) - len(self.bounds)):
            if role in EDITABLE and start <= at <= end - len(word):
                return index, at - start
        return None


@dataclass(frozen=True)
class PassageDecoder:
    """Turns one run's records into passages."""

    view: RecordDecoder
    prefix: str  # of every source
    chat: ChatTemplate | None  # the tokenizer's
    template: ChatTemplate | None  # the one that the rows use

    @classmethod
    def of(cls, dump: Dump) -> Self:
        prefix, some = str(dump.header.settings.get("prefix") or "").strip(), preview_rows(dump)
        chat = ChatTemplate.declared(dump.vocabulary, some.roles) if some else None
        return cls(RecordDecoder.of(dump), prefix, chat, some.template if some else None)

    def __call__(self, records: pl.DataFrame) -> Iterator[Passage]:
        aligned, vocabulary = self.view.align(records), self.view.target
        tokens, answers = aligned.text, aligned.text.split(aligned.answer.tolist())
        edges = np.stack([*_inner(vocabulary, tokens), aligned.origin], 1).tolist()
        spelled = _with_losses(vocabulary, tokens, aligned.spans())
        rows = zip(tokens.to_list(), spelled, answers, edges, self._sources(aligned), strict=True)
        for ids, spans, answer, (first, last, origin), source in rows:
            text, starts = "".join(spans), list(accumulate(map(len, spans), initial=0))
            bounds = self._turns(ids, spans, answer, starts[first]) or [
                (role, starts[start], starts[end])
                for role, start, end in self._fields(answer, first, last)
            ]
            bounds = [(role, *_stripped(text, start, end)) for role, start, end in bounds]
            parts = (*source, *(Part(role, text[start:end]) for role, start, end in bounds))
            yield Passage(parts, text, bounds, starts, origin)

    def _sources(self, aligned: AlignedRecords) -> list[list[Part]]:
        if self.view.task != "seq2seq":
            return [[]] * aligned.records.height
        vocabulary, ids = self.view.source, aligned.inputs.where(aligned.attended)
        spelled = _with_losses(vocabulary, ids, vocabulary.spans_of_rows(ids))
        rows = zip(spelled, *_inner(vocabulary, ids), strict=True)
        texts = ("".join(spans[first:last]).strip() for spans, first, last in rows)
        return [[Part("source", text.removeprefix(self.prefix).strip())] for text in texts]

    def _fields(self, answer: list[bool], first: int, last: int) -> Bounds:
        """In tokens, by the loss mask."""
        if self.view.task != "causal":
            return [("target" if self.view.task == "seq2seq" else "text", first, last)]
        start = min([*answer, True].index(True), last)
        if start <= first:
            return [("text", first, last)]
        return [("prompt", first, start), ("completion", start, last)]

    def _turns(self, ids: list[int], spans: list[str], answer: list[bool], start: int) -> Bounds:
        """In characters, by the markers: of a chat, or of a prompt that is in the loss."""
        turns = self.chat.turns(ids, spans) if self.chat else []
        if any(turn.role != "system" for turn in turns):
            return [(turn.role, *turn.characters) for turn in turns]
        turns = self.template.turns(ids, spans) if self.template else []
        if not prompts_in_loss(turns, answer):
            return []
        answers = [turn.characters for turn in turns if turn.role == "assistant"]
        if not answers:
            return [("prompt", start, turns[-1].characters[1])]
        return [("prompt", start, answers[-1][0]), ("completion", *answers[-1])]


def _inner(vocabulary: Vocabulary, ids: Ragged) -> tuple[Array, Array]:
    """Per row, the tokens between the padding and the marks of beginning and end."""
    framing = {i for role in ROLES if role != "unk" for i in vocabulary.role_ids(role)}
    return ids.bounds(~np.isin(ids.values, [*(framing or vocabulary.special_ids), IGNORED]))


def _with_losses(vocabulary: Vocabulary, ids: Ragged, rows: list[list[str]]) -> list[list[str]]:
    """The spans, with `LOST` for each unknown token and for whatever has no spelling."""
    spelling = vocabulary.spelling("all")
    unknown = spelling.unknown[spelling.entries(ids.values)]
    for row, index in zip(ids.row[unknown], ids.index[unknown], strict=True):
        rows[row][index] = " " * rows[row][index].startswith(" ") + LOST
    return [[_UNSPELLED.sub(LOST, s) if "⟨" in s else s for s in spans] for spans in rows]


def _stripped(text: str, start: int, end: int) -> tuple[int, int]:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
