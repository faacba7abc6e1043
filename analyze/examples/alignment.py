"""Align the labels of records with their inputs. Every decoded form of a record starts here."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import Array, Ragged, expand_ranges
from analyze.dump.vocabulary import Vocabulary
from dumper.format import CLASS_TASKS, TAGGING

# What `AlignedRecords` reads.
COLUMNS = (
    *("shift", "offset", "input_ids", "attention_mask"),
    *("labels", "loss_mask", "position", "label_id"),
)
IGNORED = -1  # in `labels`, no target; in `tokens`, nothing known


@dataclass(frozen=True)
class RecordDecoder:
    """The task and the vocabularies of a run, which are needed to read its records."""

    task: str
    ignore_index: int
    target: Vocabulary = field(repr=False)
    source: Vocabulary = field(repr=False)
    tags: bool = False  # whether each label is the class of the input in its place

    @classmethod
    def of(cls, dump: Dump) -> Self:
        # A classifier reads one text and labels in another vocabulary, as a translator does.
        task = "seq2seq" if dump.task in CLASS_TASKS else dump.task
        tags = dump.task == TAGGING
        return cls(task, dump.header.ignore_index, dump.vocabulary, dump.source_vocabulary, tags)

    def align(self, records: pl.DataFrame) -> AlignedRecords:
        """Align `records`, which have at least `COLUMNS`."""
        # With shift=False, the training loop has moved each label one position before its token.
        return AlignedRecords(self, records, (~records["shift"].fill_null(True)).to_numpy())


class AlignedRecords:
    """Records as flat arrays. Each array is computed when it is first used.

    `tokens` is the target side with its padding: the inputs, with the labels written in their
    positions, or only the labels for seq2seq. A mask has one item for each of `tokens`, unless its
    docstring says otherwise.

    Args:
        view: The decoder of the run.
        records: The records, with at least `COLUMNS`.
        lag: For each record, by how many positions its labels are ahead of its inputs.
    """

    def __init__(self, view: RecordDecoder, records: pl.DataFrame, lag: Array) -> None:
        self.view, self.records = view, records
        inputs = records["input_ids"].list.len().fill_null(0).to_numpy()
        self._has_inputs = (inputs > 0) & (view.task != "seq2seq")
        # Per row: labels[t] is tokens[t + lag], and tokens[t] has the position t + origin.
        self.lag = lag.astype(np.int64) * (self._has_inputs & (view.task == "causal"))
        self.origin = records["offset"].to_numpy() - self.lag

    @cached_property
    def inputs(self) -> Ragged:
        found = Ragged.of(self.records["input_ids"])
        return found.with_values(found.values.astype(np.int64))

    @cached_property
    def attended(self) -> Array:
        """For each of `inputs`: whether it is not padding, by the attention mask or the pad id."""
        inputs, vocabulary = self.inputs, self.view.source
        flags, masked = _mask(self.records["attention_mask"], inputs)
        if masked.all():
            return flags
        first, end = inputs.bounds(~np.isin(inputs.values, vocabulary.role_ids("pad")))
        # Where EOS doubles as padding, the first one ends the text.
        end = end[inputs.row] + np.isin(inputs.values, vocabulary.role_ids("eos"))
        inside = (inputs.index >= first[inputs.row]) & (inputs.index < end)
        return np.where(masked[inputs.row], flags, inside)

    @cached_property
    def positions(self) -> Ragged:
        """The positions of the scored targets, in the order of columns such as `label_rank`."""
        return Ragged.of(self.records["position"])

    @cached_property
    def _given(self) -> Ragged:
        found = Ragged.of(self.records["labels"])
        ids = found.values.astype(np.int64)
        return found.with_values(
            np.where((ids == self.view.ignore_index) | (ids < 0), IGNORED, ids)
        )

    @cached_property
    def labels(self) -> Ragged:
        """As the batch had them, but `IGNORED` wherever the loss leaves one out."""
        counted = _mask(self.records["loss_mask"], self._given)[0]
        return self._given.with_values(np.where(counted, self._given.values, IGNORED))

    @cached_property
    def _overlaid(self) -> tuple[Ragged, Array, Array]:
        """The tokens, and the indices in them of the labels and of the inputs."""
        labels, own = self.labels, self._has_inputs
        if not own.any():
            return self._given, np.flatnonzero(labels.values != IGNORED), np.empty(0, int)
        inputs, used = self.inputs, labels.values != IGNORED
        scored, first = self.positions, labels.starts - self.origin - self.lag
        used[first[scored.row] + scored.values] = True
        # The last label may never be fed.
        reach = labels.bounds(used)[1]
        lengths = np.where(own, np.maximum(inputs.lengths, reach + self.lag), labels.lengths)
        tokens = Ragged.sized(np.full(lengths.sum(), IGNORED), lengths)
        fed = tokens.starts[inputs.row] + inputs.index
        places = (tokens.starts + self.lag)[labels.row] + labels.index
        written = used | ~own[labels.row]
        tokens.values[fed] = inputs.values
        tokens.values[places[written]] = self._given.values[written]
        return tokens, places[used], fed

    @property
    def tokens(self) -> Ragged:
        return self._overlaid[0]

    def _flags(self, indices: Array) -> Array:
        flags = np.zeros(len(self.tokens.row), bool)
        flags[indices] = True
        return flags

    @cached_property
    def supervised(self) -> Array:
        return self._flags(self._overlaid[1])

    @cached_property
    def fed(self) -> Array:
        """A mask of the inputs that are not padding."""
        fed = self._overlaid[2]
        return self._flags(fed[self.attended] if len(fed) else fed)

    @cached_property
    def padding(self) -> Array:
        return self._flags(self._overlaid[2]) & ~self.fed

    @cached_property
    def present(self) -> Array:
        """A mask of the tokens that are an input or a label, and so are part of the example."""
        return self.fed | self.supervised

    @cached_property
    def text(self) -> Ragged:
        """The tokens, `IGNORED` unless they are present."""
        return self.tokens.with_values(np.where(self.present, self.tokens.values, IGNORED))

    @cached_property
    def targets(self) -> Array:
        """For each of `positions`: its index in `tokens.values`."""
        return (self.tokens.starts - self.origin)[self.positions.row] + self.positions.values

    @property
    def in_view(self) -> Array:
        """For each of `positions`: whether the input had the label there, and not a mask."""
        tokens, _, fed = self._overlaid
        same = tokens.values[fed] == self.inputs.values if len(fed) else fed
        return self._flags(fed[same])[self.targets]

    @cached_property
    def answer(self) -> Array:
        """A mask of the answer, by the loss mask. A row without a prompt is all answer."""
        if self.view.task != "causal":
            return self.present
        tokens, answer = self.tokens, self.supervised.copy()
        first, learned = tokens.bounds(self.present)[0], tokens.bounds(answer)[0]
        # Nothing predicts a row's first token, which does not make it a prompt.
        answer[(tokens.starts + first)[learned == first + 1]] = True
        return answer

    def sides(self, answer: Array) -> tuple[Ragged, Ragged, Array]:
        """The source or prompt, the text and the text's positions, without special tokens."""
        tokens, view = self.tokens, self.view
        if view.task == "seq2seq":
            source = self.inputs.where(self.attended)
        else:
            source = tokens.where(self.present & ~answer)
        text = answer & ~view.target.is_marker(tokens.values)
        positions = tokens.index[text] + self.origin[tokens.row[text]]
        return source.where(~view.source.is_marker(source.values)), tokens.where(text), positions

    def spans(self) -> list[list[str]]:
        """For each row, the piece of the decoded text that each token makes. Padding has none."""
        spans = np.full(len(self.present), "", object)
        found = self.view.target.spans_of_rows(self.tokens.where(self.present))
        spans[self.present] = np.fromiter(chain(*found), object)
        return self.tokens.split(spans.tolist())


def _mask(lists: pl.Series, beside: Ragged) -> tuple[Array, Array]:
    """A mask's value at each item of `beside`, true without one; and the rows that have one."""
    mask = Ragged.of(lists, True)
    fits = mask.lengths == beside.lengths
    if fits.all():
        return mask.values, fits
    flags = np.ones(len(beside.row), bool)
    flags[fits[beside.row]] = mask.values[fits[mask.row]]
    return flags, fits


@dataclass(frozen=True)
class TextOffsets:
    """`texts` has the target side of each record: prompts kept, special tokens left out.

    `tokens` has a row per token: `line` (its record), `id`, `start` and `end` (bytes of the text,
    without the space before it), and `target`: its index among all the records' targets, or null.
    """

    texts: list[str]
    tokens: pl.DataFrame
    bare_spaces: np.ndarray  # per token: whether it is a space and nothing else

    def word_parts(self, words: pl.DataFrame) -> pl.DataFrame:
        """A row per token of each of `words`: `word` (its row there) and the token's own columns.

        A bare space token belongs to the word that follows. A token that spans several words, as
        Chinese ones do, belongs to each.
        """
        (starts, ends), (word_starts, word_ends) = _offsets(self.tokens), _offsets(words)
        first = np.searchsorted(ends, word_starts, side="right")
        before = np.maximum(first - 1, 0)
        first -= (first > 0) & self.bare_spaces[before] & (ends[before] == word_starts)
        index, word = expand_ranges(first, np.searchsorted(starts, word_ends) - first)
        return self.tokens[index].with_columns(word=word)


def _offsets(spans: pl.DataFrame) -> list[np.ndarray]:
    """Starts and ends, each as one sorted number for line and offset."""
    return [spans["line"].to_numpy() * 2**36 + spans[edge].to_numpy() for edge in ("start", "end")]


def text_offsets(aligned: AlignedRecords) -> TextOffsets:
    """Decode `aligned`, and find where each token is in its text."""
    ids, spelling = aligned.text, aligned.view.target.spelling("words")
    entry, spaces = spelling.entries(ids.values), spelling.spaces(ids)
    sizes = spelling.sizes[entry]
    ends = np.cumsum(sizes + spaces)
    ends -= np.append(0, ends)[ids.starts][ids.row]
    target = np.full(len(entry), -1)
    target[aligned.targets] = np.arange(len(aligned.targets))
    table = {"line": ids.row, "id": ids.values, "start": ends - sizes, "end": ends}
    return TextOffsets(
        _texts(ids.split(spelling.write(ids.values, spaces))),
        pl.DataFrame(table | {"target": pl.Series(target).replace(-1, None)}),
        (sizes == 0) & spelling.before[entry] & ~spelling.hidden[entry],
    )


def texts_of(ids: pl.Series, vocabulary: Vocabulary) -> list[str]:
    """The text of each list of ids."""
    return _texts(vocabulary.spelling("words").spell(Ragged.of(ids)))


def _texts(rows: list[list[bytes]]) -> list[str]:
    # A stray byte becomes "?", which is one byte too, so that offsets hold.
    texts = (b"".join(chunks).decode(errors="surrogateescape") for chunks in rows)
    return [text.encode(errors="replace").decode() for text in texts]
