"""Turns records into the examples that the page, Markdown and the terminal show."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import TARGET_COLUMNS
from analyze.dump.ragged import Ragged
from analyze.dump.vocabulary import Vocabulary, visible
from analyze.examples import decoded
from analyze.examples.alignment import RecordDecoder
from analyze.examples.decoded import key_column
from analyze.objectives import kind_of
from analyze.report.blocks.labels import UNITS
from analyze.stats.probes import PROBE_SPLITS
from dumper import format as fmt
from reports.document import Example, Line, Score, Text, Token
from reports.locale import Phrase, join_sentences, tr, trc

_SOURCE = ("input_ids", "attention_mask")
_TARGET = ("labels", "loss_mask", "decoder_input_ids", "position_ids")
# What an example shows besides its decoded record.
_EXTRA = ("key", "group", "offset", "decoder_input_ids", "predicted_id", "cut", "skipped", "length")
_MAX_LOSS = 30.0  # so that one infinite or NaN loss does not decide what is shown
_WINDOW = 64  # tokens over which the loss is summed
_LEAD = 0.25  # the fraction of the shown tokens that come before the place of interest


def has_long_rows(records: pl.DataFrame, limit: int) -> bool:
    """Whether any record has more than `limit` tokens."""
    return records.select(
        pl.any_horizontal(pl.col("input_ids", "labels").list.len() > limit).any()
    ).item()


def _cut_long_rows(
    records: pl.DataFrame, limit: int | None, focus: Mapping[str, int], task: str
) -> pl.DataFrame:
    """Cut rows to `limit` tokens. Add `key`, the full `length`, the tokens `skipped`, and `cut`.

    `offset` moves past the skipped tokens, so that positions keep their meaning.
    """
    records = records.with_columns(
        key_column(), length=pl.col("labels").list.len(), cut=0, skipped=0
    )
    if not limit or not has_long_rows(records, limit):
        return records
    return pl.concat(_cut(row, limit, focus, task) for row in records.iter_slices(1))


def _cut(row: pl.DataFrame, limit: int, focus: Mapping[str, int], task: str) -> pl.DataFrame:
    if not has_long_rows(row, limit):
        return row
    key, offset, length, positions = (row[n][0] for n in ("key", "offset", "length", "position"))
    places = np.zeros(0, int) if positions is None else positions.to_numpy() - offset
    place = focus[key] - offset if key in focus else _worst_place(places, row["label_logprob"][0])
    start = int(max(min(place - _LEAD * limit, (length or 0) - limit), 0))
    first, end = np.searchsorted(places, [start, start + limit]).tolist()
    return row.with_columns(
        pl.col(_SOURCE).list.slice(0 if task == "seq2seq" else start, limit),
        pl.col(_TARGET).list.slice(start, limit),
        pl.col(TARGET_COLUMNS).list.slice(first, end - first),
        offset=pl.col("offset") + start,
        skipped=start,
        cut=limit,
    )


def _worst_place(places: np.ndarray, logprobs: pl.Series) -> int:
    if not len(places):
        return 0
    losses = (-logprobs).fill_nan(None).fill_null(_MAX_LOSS).clip(0, _MAX_LOSS).to_numpy()
    sums = np.append(0, np.cumsum(losses, dtype=float))
    return int(places[(sums[np.searchsorted(places, places + _WINDOW)] - sums[:-1]).argmax()])


def display(
    dump: Dump,
    records: pl.DataFrame,
    *,
    segment: bool = False,
    limit: int | None = None,
    focus: Mapping[str, int] | None = None,
) -> list[Example]:
    """Decode records for display.

    Args:
        dump: The dump that the records are from.
        records: Rows of `dump.records`.
        segment: Whether BLEU counts Chinese in words, and not in characters.
        limit: The most tokens to show of a row.
        focus: For some keys, the position to show if the row is cut. By default, that is the
            part with the highest loss.
    """
    records = _cut_long_rows(records, limit, focus or {}, dump.task)
    examples = decoded.decode_examples(dump, records, segment=segment)
    # Decoding many rows costs little more than decoding one.
    predicted = _plain(dump.vocabulary, [_predicted_ids(e, dump.task) for e in examples])
    generated = _plain(dump.vocabulary, records["generated_ids"].fill_null([]).to_list())
    rows = records.select(_EXTRA).iter_rows(named=True)
    return [
        Example(
            key=row["key"],
            example_id=example.example_id or "",
            step=example.step,
            split=example.split,
            lines=_lines(dump, example, row, prediction, generation),
            bleu=example.bleu,
            bleu_unit=UNITS[example.bleu_unit],
            generated_bleu=example.generated_bleu,
            probe=example.split == fmt.PROBE,
            note=_note(example, row),
            group=row["group"] or "",
        )
        for example, row, prediction, generation in zip(
            examples, rows, predicted, generated, strict=True
        )
    ]


def _lines(
    dump: Dump,
    example: decoded.DecodedExample,
    row: dict[str, Any],
    prediction: list[Token],
    generation: list[Token],
) -> list[Line]:
    vocabulary, task, offset = dump.vocabulary, RecordDecoder.of(dump).task, row["offset"]
    ranked = row["predicted_id"] is not None
    fed_from = offset - row["skipped"] * (task == "seq2seq")
    fed = [_token(token, fed_from, "text") for token in example.inputs]
    context = "text" if task == "seq2seq" or not ranked else "prompt"
    target = "mask" if task == "masked" else "text"
    labels = [_token(t, offset, target if t.target else context) for t in example.tokens]
    lines = []
    if task == "seq2seq":
        lines.append(Line("source", fed))
        decoder = row["decoder_input_ids"] or []
        if _unexpected(decoder, example):
            reach = max((token.index for token in example.tokens), default=len(decoder)) + 1
            lines.append(Line("decoder_input", _plain(vocabulary, [decoder[:reach]], offset)[0]))
    elif [token.id for token in example.inputs] != [token.id for token in example.tokens]:
        lines.append(Line("input", fed))
    lines.append(Line("labels", labels, _labels_title(dump, example, labels)))
    if task == "masked" and prediction:
        # The filled-in text is styled like the labels, so that the blanks stand out.
        prediction = [
            replace(token, kind=label.kind) if label.score or token.kind == "text" else token
            for token, label in zip(prediction, labels, strict=True)
        ]
    lines += [Line("prediction", prediction), Line("generated", generation)]
    return [line for line in lines if line.tokens]


def _labels_title(dump: Dump, example: decoded.DecodedExample, tokens: Sequence[Token]) -> Text:
    """Name what the line holds: for a language model, that is the whole text and its prompt."""
    if dump.task == "seq2seq":
        return trc("translation", "Labels")
    if dump.task in fmt.CLASS_TASKS:
        return ""
    if example.reason == fmt.REJECTED:
        return tr("Prompt and rejected answer")
    is_scheduled = example.reason == fmt.SCHEDULED and example.split not in PROBE_SPLITS
    if is_scheduled and kind_of(dump) == fmt.PREFERENCE:
        return tr("Prompt and chosen answer")
    # The first token of any text is not a target, which does not make it a prompt.
    has_prompt = dump.task == "causal" and any(token.kind == "prompt" for token in tokens[1:])
    return tr("Prompt and answer") if has_prompt else tr("Text")


def _unexpected(decoder: Sequence[int], example: decoded.DecodedExample) -> bool:
    """Whether the decoder inputs differ from the labels shifted right."""
    later = (token for token in example.tokens[:-1] if token.index + 1 < len(decoder))
    return any(decoder[token.index + 1] != token.id for token in later)


def _token(token: decoded.Token, offset: int, kind: Any) -> Token:
    if kind != "mask":
        kind = "padding" if token.padding else "special" if token.special else kind
    score = None
    if target := token.target:
        own = float("nan") if target.probability is None else target.probability
        score = Score(
            target.rank,
            own,
            [candidate.shown for candidate in target.candidates],
            # The label's own probability is stored more finely than the top-k's.
            [own if other.id == token.id else other.probability for other in target.candidates],
            target.entropy,
        )
    piece = "" if token.shown == visible(token.text) else token.shown
    return Token(token.text, kind, score, token.index + offset, piece)


def _plain(
    vocabulary: Vocabulary, rows: Sequence[Sequence[int]], offset: int | None = None
) -> list[list[Token]]:
    """Turn rows of ids into tokens without scores. With an `offset`, they have positions."""
    special = vocabulary.special_ids
    return [
        [
            Token(
                text,
                "special" if token in special else "text",
                position=None if offset is None else offset + index,
            )
            for index, (token, text) in enumerate(zip(ids, texts, strict=True))
        ]
        for ids, texts in zip(rows, vocabulary.spans_of_rows(Ragged.of_ids(rows)), strict=True)
    ]


def _predicted_ids(example: decoded.DecodedExample, task: str) -> list[int]:
    """Return the model's first choices. Those of a masked model are filled into the whole row."""
    best = {
        token.index: token.target.candidates[0].id
        for token in example.tokens
        if token.target and token.target.candidates
    }
    if task == "masked" and best:
        return [best.get(token.index, token.id) for token in example.tokens]
    return list(best.values())


def _note(example: decoded.DecodedExample, row: dict[str, Any]) -> Phrase | str:
    notes = []
    if example.reason == fmt.SPIKE:
        notes.append(tr("This batch was saved because of a loss spike."))
    elif example.reason == fmt.INTERRUPTED:
        notes.append(tr("This batch was saved because the run was interrupted."))
    if cut := row["cut"]:
        first, length = row["skipped"] + 1, row["length"]
        part = tr(
            "Showing tokens {first:,}–{last:,} of {length:,}.",
            first=first,
            last=first + cut - 1,
            length=length,
        )
        notes.append(part if length > cut else tr("Showing the first {cut:,} tokens.", cut=cut))
    elif row["predicted_id"] is None:
        notes.append(tr("The ranks of this example were not recorded."))
    elif not any(token.target for token in example.tokens):
        notes.append(tr("This example has no target token, so it adds nothing to the loss."))
    elif _echoes(example):
        notes.append(tr("The model mostly repeats its input token, which inflates BLEU."))
    return join_sentences(notes) if notes else ""


def _echoes(example: decoded.DecodedExample) -> bool:
    repeats = [
        token.target.candidates[0].id == before.id != token.id
        for before, token in pairwise(example.tokens)
        if token.target and token.target.candidates
    ]
    return bool(example.bleu) and 2 * sum(repeats) > len(repeats) > 2
