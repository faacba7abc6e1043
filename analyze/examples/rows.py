"""Recorded rows as the checks read them.

The label shift, the masks and the pad id can all be wrong in a faulty run, so they are worked out
from the rows instead of being taken from the run's settings.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS, empty_frame
from analyze.dump.ragged import Ragged
from analyze.examples.alignment import COLUMNS, IGNORED, AlignedRecords, RecordDecoder
from analyze.examples.chat import TRIED_ROWS, ChatTemplate, Turn
from analyze.examples.decoded import key_column
from analyze.examples.token_roles import find_roles

_PREVIEW_COLUMNS = (*KEY_COLUMNS, *COLUMNS, "example_id", "decoder_input_ids")
_PREVIEW_FILES = 4
_MIN_AGREEMENT = 0.8


@dataclass(slots=True, eq=False)
class Row:
    """One example of a batch. Positions are indices into `tokens` unless noted."""

    number: int  # in the sample
    key: str
    example_id: str
    step: int
    call: int  # the micro-batch's number in the sample
    offset: int  # where the example starts in a packed row
    shift: bool
    inputs: list[int]  # empty if the batch had none
    mask: list[bool] | None
    decoder: list[int] | None
    labels: list[int]
    lag: int | None  # labels[t] is the input at t + lag. None if the row does not show it
    label_offset: int  # labels[t] is tokens[t + label_offset]
    tokens: list[int]  # the side that has the labels, with its padding
    supervised: list[bool]  # which tokens have a label

    # `text` is tokens[start:end], the tokens without padding.
    start: int = 0
    end: int = 0
    length: int = 0
    text: Sequence[int] = ()
    first_target: int = 0  # where the prompt ends, according to the loss mask
    last_target: int = -1  # the last position in the text that has a label
    finished: bool = False  # ends in a stop token, or in a special token that can serve as one
    # Only for seq2seq: the inputs without padding, and their indices in `inputs`.
    source: Sequence[int] = ()
    source_range: range = range(0)

    # Set by `Rows.decode`. A span is the text of one token of `text` or `source`.
    spans: Sequence[str] = ()
    plain_spans: Sequence[str] = ()  # like `spans`, but empty for special tokens
    source_spans: Sequence[str] = ()
    decoded: str = ""
    decoded_source: str = ""
    plain_source: str = ""  # without special tokens
    turns: Sequence[Turn] = ()  # empty if no chat template is recognized

    @property
    def prompt(self) -> tuple[int, ...]:
        """The source, or the tokens before the first label."""
        return (*self.source, *self.tokens[self.start : self.first_target])

    @property
    def content(self) -> tuple[int, ...]:
        """Equal for two rows that are copies of each other."""
        return (*self.source, *self.text)

    @property
    def dialogue(self) -> list[Turn]:
        """The user and assistant turns."""
        return [turn for turn in self.turns if turn.role in ("user", "assistant")]

    def ends_with(self, *roles: str) -> bool:
        """Whether the last turns have these roles."""
        return [turn.role for turn in self.turns[-len(roles) :]] == list(roles)

    def find(self, ids: Set[int]) -> list[int]:
        """The positions in the text that have one of these ids."""
        if ids.isdisjoint(self.text):
            return []
        return [at for at, id_ in enumerate(self.text, self.start) if id_ in ids]


def tokens_covering(spans: Sequence[str], characters: tuple[int, int], start: int) -> range:
    """The positions of the tokens that contain some characters.

    Args:
        spans: The text of each token.
        characters: A start and an end in the joined spans.
        start: The position of the first token.
    """
    ends, (first, stop) = list(accumulate(map(len, spans))), characters
    return range(start + bisect_right(ends, first), start + bisect_left(ends, stop) + 1)


class Rows:
    """The rows of some records, with the roles of their special tokens.

    Args:
        decoder: The run's task and vocabularies.
        records: Records with two more columns: `key`, and `call` for the micro-batch's number.
    """

    def __init__(self, decoder: RecordDecoder, records: pl.DataFrame) -> None:
        self.task = decoder.task
        self.vocabulary, self.source_vocabulary = decoder.target, decoder.source
        self.aligned, self.all_rows = _read(decoder, records)
        self.template: ChatTemplate | None = None
        seq2seq, rows = self.task == "seq2seq", self.all_rows
        self.roles = self.source_roles = find_roles(
            self.vocabulary,
            [row.tokens for row in rows],
            [[r.supervised, r.mask] if r.mask and not seq2seq else [r.supervised] for r in rows],
        )
        self._remove_padding()
        if seq2seq:
            masks = [[row.mask] if row.mask else [] for row in rows]
            self.source_roles = find_roles(decoder.source, [row.inputs for row in rows], masks)
            for row in rows:
                start, end = self.source_roles.trim(row.inputs)
                row.source, row.source_range = row.inputs[start:end], range(start, end)

    def decode(self) -> None:
        """Decode all rows at once, and find their chat template and turns."""
        rows, hidden = self.all_rows, self.roles.specials - self.roles.unknowns
        texts = self.vocabulary.spans_of_rows(Ragged.of_ids([row.text for row in rows]))
        for row, spans in zip(rows, texts, strict=True):
            row.spans, row.decoded = spans, "".join(spans)
            row.plain_spans = _hide(hidden, row.text, spans)
        if self.task == "seq2seq":
            hidden = self.source_roles.specials - self.source_roles.unknowns
            texts = self.source_vocabulary.spans_of_rows(Ragged.of_ids([r.source for r in rows]))
            for row, spans in zip(rows, texts, strict=True):
                row.source_spans, row.decoded_source = spans, "".join(spans)
                row.plain_source = "".join(_hide(hidden, row.source, spans))
        if self.task == "causal" and self.vocabulary.known:
            decoded = [row.decoded for row in rows]
            self.template = ChatTemplate.find(self.vocabulary, self.roles, decoded)
        if self.template:
            for row in rows:
                row.turns = self.template.turns(row.tokens, row.spans, row.start)

    def _remove_padding(self) -> None:
        """Find each row's text. A BOS or EOS that has the pad id belongs to the text."""
        roles, least_padding = self.roles, dict[int, int]()
        for row in self.all_rows:
            row.start, row.end = roles.trim(row.tokens)
            padding = len(row.tokens) - row.end
            least_padding[row.call] = min(padding, least_padding.get(row.call, padding))
        # If even the longest row of a batch ends in the pad id, that token is not padding.
        always_one = len(least_padding) > 1 and set(least_padding.values()) == {1}
        usually = 2 * sum(count > 0 for count in least_padding.values()) > len(least_padding)
        pad_is_stop = not roles.pads.isdisjoint(roles.stops)
        for row in self.all_rows:
            mask = row.mask if self.task != "seq2seq" else None
            start, end, tokens = row.start, row.end, row.tokens
            if 0 < end < len(tokens) and not self._is_finished(row):
                attended = mask[end : end + 1] == [True] if mask else usually
                can_stop = tokens[end] in roles.stops or (pad_is_stop and tokens[end] == IGNORED)
                row.end += can_stop and (row.supervised[end] or always_one or attended)
            if start and tokens[start - 1] in roles.starts:
                count = sum(mask[:start]) if mask else start
                row.start -= count if mask and count < start else min(count, 1)
                if mask and count == start == 2 and not all(mask):
                    row.start = 0
            row.text, row.length = tokens[row.start : row.end], row.end - row.start
            row.first_target = row.supervised.index(True) if True in row.supervised else row.end
            backwards = row.supervised[row.start : row.end][::-1]
            row.last_target = row.end - 1 - backwards.index(True) if True in backwards else -1
            row.finished = self._is_finished(row)

    def _is_finished(self, row: Row) -> bool:
        roles = self.roles
        if not self.vocabulary.known:
            return not roles.stops.isdisjoint(row.tokens[: row.end][-2:])
        for id_ in reversed(row.tokens[max(row.start, row.end - 4) : row.end]):
            if id_ in roles.stops or id_ == IGNORED:
                return True
            if roles.is_word(id_) or id_ in roles.unknowns:
                return False
            if id_ in roles.specials and id_ not in roles.starts and id_ not in roles.tags:
                return True
        return False


def _hide(hidden: Set[int], ids: Sequence[int], spans: list[str]) -> list[str]:
    return ["" if id_ in hidden else span for id_, span in zip(ids, spans, strict=True)]


def preview_rows(dump: Dump) -> Rows | None:
    """Decode a few rows from across a run, enough to recognize its chat template.

    Args:
        dump: The run.

    Returns:
        None unless the run is a causal language model that was recorded with its tokenizer.
    """
    if dump.task != "causal" or not dump.vocabulary.known:
        return None
    files, columns = dump.files(), [*dict.fromkeys(_PREVIEW_COLUMNS)]
    frames = dump.read(columns=columns, files=files[:: len(files) // _PREVIEW_FILES + 1])
    records = pl.concat([empty_frame("records", columns), *frames])
    records = records.gather_every(records.height // TRIED_ROWS + 1)
    records = records.with_columns(key_column(), call=pl.col("step").rle_id())
    rows = Rows(RecordDecoder.of(dump), records)
    rows.decode()
    return rows


def _read(decoder: RecordDecoder, records: pl.DataFrame) -> tuple[AlignedRecords, list[Row]]:
    declared, task = decoder.align(records), decoder.task
    inputs, labels = declared.inputs.to_list(), declared.labels.to_list()
    decoders = records["decoder_input_ids"].to_list()
    expected = [1 - bool(shift) for shift in records["shift"]]
    lines = decoders if task == "seq2seq" else inputs
    lags = [
        _measure_lag(own, fed, lag) if fed and task != "masked" else None
        for own, fed, lag in zip(labels, lines, expected, strict=True)
    ]
    used = [usual if lag is None else lag for lag, usual in zip(lags, expected, strict=True)]
    aligned = declared if used == expected else AlignedRecords(decoder, records, np.array(used))
    tokens, supervised = aligned.tokens.to_list(), aligned.tokens.split(aligned.supervised.tolist())
    names = ("key", "example_id", "step", "call", "offset", "attention_mask")
    offsets, rows = aligned.lag.tolist(), []
    for n, (key, name, step, call, offset, mask) in enumerate(records.select(names).iter_rows()):
        if task == "seq2seq" and decoders[n] and IGNORED in tokens[n]:
            # The decoder's inputs show the padding that is -100 in the labels.
            for index, id_ in enumerate(decoders[n][used[n] :][: len(tokens[n])]):
                if tokens[n][index] == IGNORED:
                    tokens[n][index] = id_
        mask = mask if mask and len(mask) == len(inputs[n]) else None
        rows.append(
            Row(
                n, key, name or "", step, call, offset, not expected[n], inputs[n], mask,
                decoders[n], labels[n], lags[n], offsets[n], tokens[n], supervised[n],
            )
        )  # fmt: skip
    return aligned, rows


def _measure_lag(labels: list[int], inputs: list[int], expected: int) -> int | None:
    """How many positions the labels are ahead of the inputs."""
    # The last label is often not an input, and runs of padding agree under any lag.
    places = [i for i, id_ in enumerate(labels) if id_ >= 0 and (not i or id_ != labels[i - 1])]
    places = places[:-1][:32] or places

    def agreement(lag: int) -> float:
        shifted = inputs[lag:]
        size = len(shifted)
        return len([i for i in places if i < size and labels[i] == shifted[i]]) / len(places)

    if not places:
        return None
    if agreement(expected) >= _MIN_AGREEMENT:
        return expected
    best = max(range(3), key=agreement)
    return best if len(places) > 1 and agreement(best) >= _MIN_AGREEMENT else None
