"""Find examples in a dump, and decode them token by token for display."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain, repeat
from typing import NamedTuple

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS, empty_frame
from analyze.dump.ragged import Array, Ragged, flat
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import AlignedRecords, RecordDecoder
from analyze.examples.ranks import ranks_of
from analyze.progress import track
from analyze.text.bleu import Unit, choose_unit, sentence_bleu
from reports.locale import tr

_KEY_ORDER = ("step", "attempt", "process", "micro_batch", "row", "offset", "split")


class TopToken(NamedTuple):  # a page makes 100,000, and a frozen dataclass is slow to build
    id: int
    shown: str
    probability: float


@dataclass(frozen=True, slots=True)
class Target:
    position: int
    rank: int | None  # with ties; None where the logits held NaN or +inf
    probability: float | None
    entropy: float | None
    candidates: tuple[TopToken, ...]


@dataclass(frozen=True, slots=True)
class Token:
    id: int
    index: int  # in the record's own lists
    text: str  # its piece of the decoded text
    shown: str  # on its own, with visible whitespace
    special: bool
    padding: bool  # kept only where it lies inside the text or is trained on
    target: Target | None = None


@dataclass(frozen=True)
class DecodedExample:
    key: str
    step: int
    split: str
    example_id: str
    reason: str
    inputs: tuple[Token, ...]  # without padding
    # The labels. For causal and masked models, with their context, whose `target` is None.
    tokens: tuple[Token, ...]
    label_text: str
    prediction_text: str  # teacher-forced
    bleu: float | None
    generated_bleu: float | None
    bleu_unit: Unit


def key_column() -> pl.Expr:
    """A key that identifies a record in its run, and does not change as the run grows."""
    return pl.concat_str(_KEY_ORDER, separator="-").alias("key")


def fetch_keys(dump: Dump, keys: Iterable[str]) -> pl.DataFrame:
    """The records with these keys. Opens only the files that hold their steps."""
    wanted = list(keys)
    places = [key.split("-")[:3] for key in wanted]
    steps: dict[tuple[int, ...], set[int]] = {}
    for step, *writer in (p for p in places if len(p) == 3 and all(map(str.isdecimal, p))):
        steps.setdefault(tuple(map(int, writer)), set()).add(int(step))
    files = [
        file
        for file in dump.files()
        if any(
            file.name.first_step <= step <= file.name.last_step
            for step in steps.get((file.writer.attempt, file.writer.process), ())
        )
    ]
    found = [frame.filter(key_column().is_in(wanted)) for frame in dump.read(files=files)]
    return pl.concat([empty_frame("records"), *found])


def fetch_ids(dump: Dump, example_ids: Iterable[str | int]) -> pl.DataFrame:
    """Every record of these examples, in order of step."""
    wanted = pl.col("example_id").is_in([str(example_id) for example_id in example_ids])
    frames = track(
        dump.read(columns=(*KEY_COLUMNS, "example_id")), tr("searching for the examples")
    )
    keys = [key for frame in frames for key in frame.filter(wanted).select(key_column())["key"]]
    return fetch_keys(dump, keys).sort(_KEY_ORDER)


def decode_examples(
    dump: Dump, records: pl.DataFrame, *, segment: bool = False
) -> list[DecodedExample]:
    """Decode some records.

    Args:
        dump: The dump that they are from.
        records: Rows of `dump.records`, with all columns.
        segment: Count Chinese BLEU in words, not characters.
    """
    aligned = RecordDecoder.of(dump).align(records)
    view, tokens, inputs = aligned.view, aligned.tokens, aligned.inputs
    targets = np.full(len(tokens.row), None, object)
    targets[aligned.targets] = _targets(aligned)
    # A spike that was saved without its logits has labels, but no scores.
    trained = aligned.supervised & records["position"].is_null().to_numpy()[tokens.row]
    trained[aligned.targets] = True
    shown, best = aligned.fed | trained, tokens.values.copy()
    predicted = np.zeros(len(best), bool)
    for at in aligned.targets.tolist():
        if candidates := targets[at].candidates:
            best[at], predicted[at] = candidates[0].id, True
    if view.task == "masked":
        trained, predicted = shown, shown & (aligned.positions.lengths > 0)[tokens.row]
    index, unscored = tokens.index - aligned.lag[tokens.row], np.full(len(inputs.row), None)
    labels = view.target.decode_rows(tokens.where(trained))
    predictions = view.target.decode_rows(tokens.with_values(best).where(predicted))
    generated = view.target.decode_rows(Ragged.of(records["generated_ids"]))
    has_bleu = dump.task == "seq2seq"  # a chat's free answers have no single reference
    unit = choose_unit(labels, segment) if dump.vocabulary.known else "tokens"

    def bleu(texts: list[str], wanted: Array) -> Array:
        found, rows = np.full(len(texts), None), np.flatnonzero(wanted & has_bleu)
        if len(rows):
            found[rows] = sentence_bleu([labels[r] for r in rows], [texts[r] for r in rows], unit)
        return found

    columns = zip(
        records.select(key_column(), "step", "split", "example_id", "reason").rows(),
        _tokens(view.source, inputs, aligned.attended, inputs.index, unscored, ~aligned.attended),
        _tokens(view.target, tokens, shown, index, targets, aligned.padding),
        labels,
        predictions,
        bleu(predictions, tokens.sum(predicted) > 0),
        bleu(generated, records["generated_ids"].is_not_null().to_numpy()),
        repeat(unit, records.height),
        strict=True,
    )
    examples = [DecodedExample(*names, *rest) for names, *rest in columns]
    return [*map(_with_words, examples)] if view.tags else examples


def _with_words(example: DecodedExample) -> DecodedExample:
    """Each tag after its word, as in John/B-PER."""
    tags, words = {token.index: token for token in example.tokens}, {}
    index = None
    for token in example.inputs:
        if token.index in tags:
            index, words[token.index] = token.index, token.text.strip()
        elif index is not None and not token.special and not token.text[:1].isspace():
            words[index] += token.text  # only a word's first piece has a label
        else:
            index = None
    tokens = [
        replace(tag, text=f"{' ' * bool(n)}{words.get(tag.index, '')}/{tag.text.strip()}")
        for n, tag in enumerate(example.tokens)
    ]
    return replace(example, tokens=tuple(tokens))


def _targets(aligned: AlignedRecords) -> list[Target]:
    records, show = aligned.records, cache(aligned.view.target.token)
    names = ("position", "label_logprob", "entropy", "topk_ids", "topk_logprobs")
    table = pl.DataFrame([ranks_of(records), *(flat(records[name]) for name in names)])
    table = table.with_columns(
        pl.col("label_logprob").cast(pl.Float64).fill_nan(None).clip(upper_bound=0).exp(),
        pl.col("entropy").fill_nan(None),
    )
    targets = []
    for rank, position, probability, entropy, ids, logprobs in table.iter_rows():
        probabilities = [math.exp(p) if p is not None and p <= 0 else 0.0 for p in logprobs or ()]
        candidates = tuple(map(TopToken, ids or (), map(show, ids or ()), probabilities))
        targets.append(Target(position, rank, probability, entropy, candidates if rank else ()))
    return targets


def _tokens(
    vocabulary: Vocabulary, ids: Ragged, kept: Array, index: Array, targets: Array, padding: Array
) -> list[tuple[Token, ...]]:
    """Each row's kept tokens. The arrays have one item for each of `ids`."""
    pads = set(vocabulary.role_ids("pad")) - set(vocabulary.role_ids("eos"))
    ids = ids.where(kept)
    tokens = map(
        Token,
        ids.values.tolist(),
        index[kept].tolist(),
        chain(*vocabulary.spans_of_rows(ids)),
        chain(*vocabulary.tokens_of_rows(ids)),
        np.isin(ids.values, [*vocabulary.special_ids]).tolist(),
        (np.isin(ids.values, [*pads]) | padding[kept]).tolist(),
        targets[kept],
    )
    return [*map(tuple, ids.split([*tokens]))]
