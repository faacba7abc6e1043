"""Find the row of the user's file that a recorded example was made from, by its content.

An example is a row if the two are equal after `Normalizer`, apart from the text that a template
adds. Rows are looked up by a hash of that content. The few examples that no hash finds, such as
truncated ones, are compared with a fixed number of rows, so the time stays linear.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from os.path import commonprefix

import numpy as np
import polars as pl

from analyze.corpus import Row
from analyze.dump import Dump
from analyze.dump.ragged import Array
from analyze.dump.spelling import LOST
from analyze.errors import RanklensError
from analyze.examples.normalize import Normalizer
from analyze.examples.row_text import SEPARATOR, AddedText, Fields, Gap, layouts, parts_of
from reports.locale import tr

# `source` is the source or all prompts of an example, and `text` its target or all its answers.
EXAMPLES = pl.Schema({"example_id": pl.String, "source": pl.String, "text": pl.String})
_CHECKED_EXAMPLES, _TEMPLATE_EXAMPLES, _MOST_COMPARED = 2000, 30, 8
# Truncation keeps the start of an example, its end, or the start of its target.
_SORT_KEYS: tuple[Callable[[str], str], ...] = (
    lambda text: text,
    lambda text: text[::-1],
    lambda text: text.partition(SEPARATOR)[2] or text,
)


class Originals:
    """The rows of a corpus, in which examples are looked up.

    Args:
        rows: The rows of the corpus, in order.
        dump: The dump that the examples come from.
        examples: Its examples, with the schema `EXAMPLES`.
    """

    def __init__(self, rows: Sequence[Row], dump: Dump, examples: pl.DataFrame) -> None:
        self._task, self._all_rows = dump.task, rows
        self._sample = examples.sample(
            min(examples.height, _CHECKED_EXAMPLES), shuffle=True, seed=0
        )
        self._lacks_source = dump.task == "seq2seq" and not (examples["source"] != "").any()
        self._has_extras = any(row.tools or any(m.extra for m in row.messages) for row in rows)
        some = [f"{row.source or ''}{row.target}" for row in rows[:: len(rows) // 1000 + 1]]
        recorded = (
            " ".join(chain(part["source"], part["text"])) for part in examples.iter_slices()
        )
        self.normalize = Normalizer({dump.vocabulary, dump.source_vocabulary}, recorded, some)
        # For each of `rows`: the first row with the same text, which stands for all its copies.
        first: dict[int, Row] = {}
        self.first_copies = [first.setdefault(hash(self._content(row)), row) for row in rows]
        self._rows = list(first.values())
        del first
        self._added, self._ids_agree = AddedText(), False
        self._index_rows()
        self._measure_sample()

    def require_same_corpus(self) -> None:
        """Raise an error unless the corpus has rows for most examples, truncated ones included."""
        sample = self._sample.head(400).rows()
        missed = [text for name, source, text in sample if not self.find(name, source, text, True)]
        if (fraction := len(missed) / len(sample)) >= 0.5:
            raise RanklensError(
                tr(
                    "--corpus does not match the dump: it has no row for {fraction:.0%} of the "
                    "examples, such as {text!r}. Give the file that the dump was made from, with "
                    "the same --columns (2,1 if it was reversed). If the dump was made from "
                    "several files, pass --skip-mismatches",
                    fraction=fraction,
                    text=missed[0][:80],
                )
            )

    def find(self, example_id: str, source: str, text: str, truncated: bool = False) -> Row | None:
        """The first row with this text. None if there is none, or if several different rows fit.

        Args:
            example_id: Suggests a row. That row still has to have the text.
            source: The decoded source or prompts.
            text: The decoded target or answers.
            truncated: Also accept a row of which the example is only a part.
        """
        recorded = self._recorded(source, text)
        rows = self._equal_rows(recorded)
        if len(rows) == 1 and (rows[0].source or "", rows[0].target) == (source, text):
            return rows[0]
        if len(rows) != 1 and (rows or truncated or self._has_extras or LOST in recorded):
            near = chain(rows or self._neighbors(recorded), self._named(example_id))
            candidates = {row.number: row for row in near}.values()
            rows = [row for row in candidates if self._is_whole(recorded, row)]
            if truncated and not rows:
                rows = [row for row in candidates if self._is_part(recorded, row)]
        if not truncated and LOST not in recorded:
            rows = [row for row in rows if self._has_same_words(f"{source}\n{text}", row)]
        if len(rows) > 1:  # they differ only in what the tokenizer loses
            same = [row for row in rows if (row.source or "", row.target) == (source, text)]
            rows = same or [r for r in rows if self._ids_agree and r in self._named(example_id)]
        return rows[0] if len(rows) == 1 else None

    def _content(self, row: Row) -> object:
        if self._task == "masked":
            return row.target
        return row.source, row.target, repr((row.messages, row.tools)) if row.messages else None

    def _recorded(self, source: str, text: str) -> str:
        return self.normalize(source) + SEPARATOR * (self._task == "seq2seq") + self.normalize(text)

    def _layouts(self, row: Row) -> list[Fields]:
        row = replace(row, source="", messages=()) if self._lacks_source else row
        return layouts(row, self._task, self.normalize)

    def _keys(self, row: Row) -> list[str]:
        return [self._added.remove("".join([t for _, t in own])) for own in self._layouts(row)]

    # Comparing an example with one row

    def _is_whole(self, recorded: str, row: Row) -> bool:
        for fields in self._layouts(row):
            if "".join([text for _, text in fields]) == recorded:
                return True
            if self._added.explains(recorded, fields):
                return all(self._has_call(recorded, c) for m in row.messages for c in m.calls)
        if LOST not in recorded:
            return False
        # An unknown token can stand for a whole word, but only for one that the tokenizer lacks.
        known = f"\n{self._added.remove(recorded)}\n".split(LOST)
        unknown = sum(self.normalize.unknown_length(p.text) for p in parts_of(row, self._task))
        return any(
            0 < len(key) + 2 - sum(map(len, known)) <= unknown and _in_order(known, f"\n{key}\n")
            for key in self._keys(row)
        )

    def _has_same_words(self, recorded: str, row: Row) -> bool:
        """The hash ignores whitespace, but a row whose words were joined or split was edited."""
        texts = [turn.content for turn in row.messages] or [row.source or "", row.target]
        texts = [row.target] if self._lacks_source or self._task == "masked" else texts
        lines = "\n".join(texts).split("\n")
        return all(self.normalize.has_same_words(line, recorded) for line in lines)

    def _has_call(self, recorded: str, call: dict[str, object]) -> bool:
        """Whether the call's arguments were recorded, unless the template leaves calls out."""
        words = re.findall(r"(?<![\\\w])\w+", str(call["arguments"]))
        missing = [word for word in words if self.normalize(word) not in recorded]
        dropped = self.normalize(str(call["name"])) not in recorded
        return dropped or set(missing) <= {"True", "False", "None"}

    def _is_part(self, recorded: str, row: Row) -> bool:
        start, end = self._shared_ends
        recorded = self._added.remove(recorded.removeprefix(start).replace(end, LOST, 1), LOST)
        sides = [side.split(LOST) for side in recorded.split(SEPARATOR)]
        return any(chain(*sides)) and any(
            all(
                piece in own or piece in self._added.joined
                for pieces, own in zip(sides, key.split(SEPARATOR), strict=False)
                for piece in pieces
            )
            for key in self._keys(row)
        )

    @cached_property
    def _shared_ends(self) -> tuple[str, str]:
        """How all sources start and end. This shows a template even if every row was truncated."""
        texts = {self.normalize(source or text) for _, source, text in self._sample.iter_rows()}
        if len(texts) < _MOST_COMPARED:
            return "", LOST
        backward = commonprefix([text[::-1] for text in texts])  # noqa: RUF071 (not paths)
        return commonprefix([*texts]), backward[::-1] or LOST  # noqa: RUF071

    # Finding the rows to compare with

    def _index_rows(self) -> None:
        self._by_hash: dict[int, Row] = {}
        self._collisions: dict[int, list[Row]] = defaultdict(list)
        for row in self._rows:
            for key in map(hash, self._keys(row)):
                if self._by_hash.setdefault(key, row) is not row:
                    self._collisions[key].append(row)

    def _with_hash(self, recorded: str) -> list[Row]:
        key = hash(self._added.remove(recorded))
        first = self._by_hash.get(key)
        return [first, *self._collisions.get(key, [])[:_MOST_COMPARED]] if first else []

    def _equal_rows(self, recorded: str) -> list[Row]:
        rows = self._with_hash(recorded)
        # With a template, the hash does not say where the template's text stood.
        return [r for r in rows if self._is_whole(recorded, r)] if self._added.joined else rows

    def _named(self, example_id: str) -> Iterator[Row]:
        """The rows that an id can mean: the file's own id, or a number from 0 or from 1."""
        if example_id.isdecimal() and len(example_id) < 19:
            for number in (int(example_id), int(example_id) + 1):
                at = bisect_left(self._all_rows, number, key=lambda row: row.number)
                yield from self.first_copies[at : at + 1]
        if example_id in self._by_id:
            yield self._by_id[example_id]

    @cached_property
    def _by_id(self) -> dict[str, Row]:
        pairs = zip(self._all_rows, self.first_copies, strict=True)
        return {row.id: first for row, first in pairs if row.id}

    def _neighbors(self, recorded: str) -> Iterator[Row]:
        """The rows that share the longest start or end with an example."""
        key, (texts, orders) = self._added.remove(recorded), self._sorted
        for sort_key, order in zip(_SORT_KEYS, orders, strict=True):
            at = bisect_left(order, sort_key(key).split(LOST)[0], key=lambda i: sort_key(texts[i]))
            yield from (self._rows[index] for index in order[max(at - 2, 0) : at + 3])

    @cached_property
    def _sorted(self) -> tuple[list[str], list[Array]]:
        texts = [self._keys(row)[-1] for row in self._rows]
        keys = (pl.Series(map(sort_key, texts), dtype=pl.String) for sort_key in _SORT_KEYS)
        return texts, [np.asarray(own.arg_sort()) for own in keys]

    # Measuring the template

    def _measure_sample(self) -> None:
        examples = {
            self._recorded(source, text): name for name, source, text in self._sample.rows()
        }
        unmatched = list(examples)
        for _ in range(3):  # later rounds see the rarer forms, such as chats with a system prompt
            if self._added.learn(chain(*map(self._gaps, unmatched[:_TEMPLATE_EXAMPLES]))):
                self._index_rows()
            found = {text: self._equal_rows(text) for text in examples}
            unmatched = [text for text, rows in found.items() if not rows]
        single = ((examples[text], rows[0]) for text, rows in found.items() if len(rows) == 1)
        agree = [row in self._named(name) for name, row in single]
        self._ids_agree = bool(agree) and all(agree)

    def _gaps(self, recorded: str) -> list[Gap]:
        """What surrounds the row that covers the most of an example."""
        rows = self._with_hash(recorded) or [
            row for row, text in zip(self._rows, self._longest, strict=True) if text in recorded
        ]
        found = (self._added.gaps(recorded, own) for row in rows for own in self._layouts(row))
        return min(filter(None, found), key=lambda gaps: sum(len(t) for _, t in gaps), default=[])

    @cached_property
    def _longest(self) -> list[str]:
        """The longest field of each row, which rules out most rows at little cost."""
        return [max((text for _, text in self._layouts(row)[0]), key=len) for row in self._rows]


def _in_order(pieces: list[str], text: str) -> bool:
    at = 0
    for piece in pieces:
        if (at := text.find(piece, at)) < 0:
            return False
        at += len(piece)
    return True
