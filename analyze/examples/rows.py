"""The view of a sample, row by row. It takes nothing on trust: not the shift, masks or pad ids."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS, empty_frame
from analyze.dump.ragged import Ragged
from analyze.examples.alignment import COLUMNS, IGNORED, AlignedRecords, RecordDecoder
from analyze.examples.chat import TRIED_ROWS, ChatTemplate, Turn
from analyze.examples.decoded import key_column
from analyze.examples.token_roles import TokenRoles, find_roles

_OWN_COLUMNS = ("example_id", "decoder_input_ids")
_GLANCED_FILES = 4
_AGREEMENT = 0.8


@dataclass(slots=True, eq=False)
class Row:
    number: int  # in the sample
    key: str
    example_id: str
    step: int
    call: int  # the micro-batch's number in the sample
    offset: int  # in a packed row
    shift: bool
    inputs: list[int]  # empty where the batch had none
    mask: list[bool] | None
    decoder: list[int] | None
    labels: list[int]
    # labels[t] is fed at t + lag. None where the row cannot tell.
    lag: int | None
    # The text that is learned, padding included, and which of its tokens are targets.
    tokens: list[int]
    supervised: list[bool]
    # Set once the special ids are known: the text without its padding.
    start: int = 0
    end: int = 0

    @property
    def text(self) -> list[int]:
        return self.tokens[self.start : self.end]

    @property
    def first_target(self) -> int:
        """Where the prompt ends, by the loss mask."""
        return self.supervised.index(True) if any(self.supervised) else self.end

    @property
    def length(self) -> int:
        return self.end - self.start


class Rows:
    """Records that have a `key` and a `call`. Lists are indexed by `Row.number`."""

    def __init__(self, view: RecordDecoder, records: pl.DataFrame) -> None:
        self.task, self.vocabulary, self.source_vocabulary = view.task, view.target, view.source
        self.aligned, self.all_rows = _read(view, records)
        own_mask, rows = self.task != "seq2seq", self.all_rows
        self.roles = find_roles(
            self.vocabulary,
            [row.tokens for row in rows],
            [[r.supervised, r.mask] if own_mask and r.mask else [r.supervised] for r in rows],
        )
        self._trim_rows()

    def _trim_rows(self) -> None:
        """Cut the padding, but not a BOS or an EOS that has the pad's id."""
        roles, spare = self.roles, dict[int, int]()
        for row in self.all_rows:
            row.start, row.end = roles.trim(row.tokens)
            spare[row.call] = min(len(row.tokens) - row.end, spare.get(row.call, len(row.tokens)))
        # Where even a batch's longest row ends in the pad's id, that token is no padding.
        always_one = len(spare) > 1 and set(spare.values()) == {1}
        some = 2 * sum(count > 0 for count in spare.values()) > len(spare)
        for row in self.all_rows:
            mask = row.mask if self.task != "seq2seq" else None
            start, end = row.start, row.end
            if 0 < end < len(row.tokens) and not self.is_finished(row):
                used = row.supervised[end] or always_one
                used = used or (mask[end : end + 1] == [True] if mask else some)
                shared = not roles.pads.isdisjoint(roles.stops)
                row.end += used and (
                    row.tokens[end] in roles.stops or (shared and row.tokens[end] == IGNORED)
                )
            if start and row.tokens[start - 1] in roles.starts:
                attended = sum(mask[:start]) if mask else start
                row.start -= attended if mask and attended < start else min(attended, 1)
                if mask and attended == start == 2 and not all(mask):
                    row.start = 0

    def is_finished(self, row: Row) -> bool:
        """Whether the row ends in a stop token, or in a marker that may serve as one."""
        roles = self.roles
        if not self.vocabulary.known:
            return any(id_ in roles.stops for id_ in row.tokens[: row.end][-2:])
        for id_ in reversed(row.tokens[max(row.start, row.end - 4) : row.end]):
            if id_ in roles.stops or id_ == IGNORED:
                return True
            if roles.is_word(id_) or id_ in roles.unknowns:
                return False
            if id_ in roles.specials and id_ not in roles.starts and id_ not in roles.tags:
                return True
        return False

    @cached_property
    def source_roles(self) -> TokenRoles:
        if self.task != "seq2seq":
            return self.roles
        live = [[row.mask] if row.mask else [] for row in self.all_rows]
        return find_roles(self.source_vocabulary, [row.inputs for row in self.all_rows], live)

    @cached_property
    def sources(self) -> list[range]:
        """Where each seq2seq row's inputs are text, by `Row.number`."""
        if self.task != "seq2seq":
            return [range(0)] * len(self.all_rows)
        return [range(*self.source_roles.trim(row.inputs)) for row in self.all_rows]

    def source(self, row: Row) -> list[int]:
        span = self.sources[row.number]
        return row.inputs[span.start : span.stop]

    def prompt(self, row: Row) -> list[int]:
        return self.source(row) + row.tokens[row.start : row.first_target]

    def lag(self, row: Row) -> int:
        """What turns an index into `labels` into one into `tokens`."""
        return int(self.aligned.lag[row.number])

    @cached_property
    def spans(self) -> list[list[str]]:
        """Each token's text, without the padding."""
        return self.vocabulary.spans_of_rows(Ragged.of_ids([row.text for row in self.all_rows]))

    @cached_property
    def source_spans(self) -> list[list[str]]:
        known = self.source_vocabulary.known
        sources = [self.source(row) if known else [] for row in self.all_rows]
        return self.source_vocabulary.spans_of_rows(Ragged.of_ids(sources))

    @cached_property
    def template(self) -> ChatTemplate | None:
        if self.task != "causal" or not self.vocabulary.known:
            return None
        return ChatTemplate.find(self.vocabulary, self.roles, ["".join(row) for row in self.spans])

    @cached_property
    def all_turns(self) -> list[list[Turn]]:
        """Empty where no template is recognised."""
        if (template := self.template) is None:
            return [[] for _ in self.all_rows]
        return [template.turns(r.tokens, self.spans[r.number], r.start) for r in self.all_rows]

    @cached_property
    def turns(self) -> list[list[Turn]]:
        """The user's and the assistant's."""
        return [[t for t in turns if t.role in ("user", "assistant")] for turns in self.all_turns]


def preview_rows(dump: Dump) -> Rows | None:
    """A few rows from across a run, enough to find its template by. None if it can have none."""
    if dump.task != "causal" or not dump.vocabulary.known:
        return None
    files, columns = dump.files(), [*dict.fromkeys((*KEY_COLUMNS, *COLUMNS, *_OWN_COLUMNS))]
    frames = dump.read(columns=columns, files=files[:: len(files) // _GLANCED_FILES + 1])
    records = pl.concat([empty_frame("records", columns), *frames])
    records = records.gather_every(records.height // TRIED_ROWS + 1)
    return Rows(
        RecordDecoder.of(dump), records.with_columns(key_column(), call=pl.col("step").rle_id())
    )


def _read(view: RecordDecoder, records: pl.DataFrame) -> tuple[AlignedRecords, list[Row]]:
    declared, task = view.align(records), view.task
    inputs, labels = declared.inputs.to_list(), declared.labels.to_list()
    decoders = records["decoder_input_ids"].to_list()
    expected = [1 - bool(shift) for shift in records["shift"]]
    lines = decoders if task == "seq2seq" else inputs
    lags = [
        _lag(own, fed, lag) if fed and task != "masked" else None
        for own, fed, lag in zip(labels, lines, expected, strict=True)
    ]
    taken = [usual if lag is None else lag for lag, usual in zip(lags, expected, strict=True)]
    aligned = AlignedRecords(view, records, np.array(taken))
    tokens, supervised = aligned.tokens.to_list(), aligned.tokens.split(aligned.supervised.tolist())
    names = ("key", "example_id", "step", "call", "offset", "attention_mask")
    rows = []
    for n, (key, name, step, call, offset, mask) in enumerate(records.select(names).iter_rows()):
        if task == "seq2seq" and decoders[n] and IGNORED in tokens[n]:
            # What the decoder was fed shows the padding that the labels hide.
            for index, id_ in enumerate(decoders[n][taken[n] :][: len(tokens[n])]):
                if tokens[n][index] == IGNORED:
                    tokens[n][index] = id_
        mask = mask if mask and len(mask) == len(inputs[n]) else None
        rows.append(
            Row(
                n, key, name or "", step, call, offset, not expected[n], inputs[n], mask,
                decoders[n], labels[n], lags[n], tokens[n], supervised[n],
            )
        )  # fmt: skip
    return aligned, rows


def _lag(labels: list[int], fed: list[int], expected: int) -> int | None:
    """How far ahead of the fed tokens the labels run."""
    # The last target is often never fed, and runs of padding agree under any lag.
    places = [i for i, id_ in enumerate(labels) if id_ >= 0 and (not i or id_ != labels[i - 1])]
    places = places[:-1][:32] or places

    def agreement(lag: int) -> float:
        return sum(i + lag < len(fed) and labels[i] == fed[i + lag] for i in places) / len(places)

    if not places:
        return None
    if agreement(expected) >= _AGREEMENT:
        return expected
    best = max(range(3), key=agreement)
    return best if len(places) > 1 and agreement(best) >= _AGREEMENT else None
