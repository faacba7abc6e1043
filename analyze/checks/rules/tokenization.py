"""Find token ids from another tokenizer, and text that the vocabulary does not cover."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np
import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import find_extent
from analyze.checks.findings import Side
from analyze.checks.rule import Detection, Marks, check, in_rows, marked
from analyze.dump.ragged import Ragged, look_up
from analyze.examples.rows import Row
from reports.locale import tr

_MAX_UNKNOWN = 0.015
_CAPABLE_PARAMETERS = 30_000_000
_QUANTILES, _FROM_CHANCE = np.array([0.25, 0.5, 0.75]), 0.15


@check(
    "tokenizer-mismatch",
    tr("The token ids seem to come from another tokenizer"),
    tr(
        "Tokenize with the model's own tokenizer, and delete cached datasets that another "
        "tokenizer made. Tokenize translations with text_target=."
    ),
)
def tokenizer_mismatch(evidence: Evidence) -> Detection | None:
    """Ids are outside the vocabulary, or words are split into tokens that this tokenizer would have
    merged, or a confident model predicts the labels no better than a random guess.

    The last sign is not used when training from scratch, where predictions are flat or repeat the
    input. A weak base model is often confident and wrong, so in a model with fewer than 30 million
    parameters most examples must show it, with labels that are ranked as randomly as by chance.
    """
    known = evidence.vocabulary.known
    if known and (found := _outside_vocabulary(evidence) or _unmerged_tokens(evidence)):
        return replace(found, rows=frozenset())  # only some of the affected rows show it
    found = (_split_into_bytes(evidence) if known else None) or _confidently_wrong(evidence)
    return found and replace(found, yields_to=("text-garbled",))


def _outside_vocabulary(evidence: Evidence) -> Detection | None:
    used = set().union(*(row.text for row in evidence.rows)) - evidence.roles.specials
    outside = {id_ for id_ in used if id_ >= evidence.vocabulary.size}
    # A few such ids are special tokens that the training code added itself.
    if len(outside) < 10:
        return None
    message = tr("The examples contain ids that this tokenizer does not have.")
    return in_rows(evidence.rows, lambda row: marked(row.find(outside)), message)


def _unmerged_tokens(evidence: Evidence) -> Detection | None:
    """A subword tokenizer does not leave two tokens apart if it has them as one token."""
    if evidence.vocabulary.scheme not in ("byte-level", "sentencepiece", "wordpiece"):
        return None
    rows, piece = evidence.rows, pl.col("piece")
    pieces = evidence.vocabulary.table.filter(
        ~pl.col("special"), ~pl.col("added"), piece.str.contains(r"^(##|[▁Ġ])?[a-zA-Z]+$")
    ).select(
        pl.col("id").cast(pl.Int64),
        text=pl.when("space_before").then(pl.lit(" ")).otherwise(pl.lit(""))
        + pl.col("bytes").cast(pl.String),
    )
    ids, text = Ragged.of_ids([row.text for row in rows]), pl.col("text")
    inside_words = (
        pl.DataFrame({"row": ids.row, "index": ids.index, "id": ids.values})
        .join(pieces, on="id", how="left", maintain_order="left")
        .with_columns(merged=text.shift() + text)
        .filter(pl.col("index") > 0, pl.col("merged").is_not_null(), ~text.str.starts_with(" "))
        .with_columns(mergeable=pl.col("merged").is_in(pieces["text"].implode()))
    )
    # Long texts have such a place by chance, so judge by the fraction of all places.
    steps = np.array([row.step for row in rows])[inside_words["row"].to_numpy()]
    if not find_extent(steps, inside_words["mergeable"].to_numpy(), 0.008, 5):
        return None
    places = defaultdict[Row, list[int]](list)
    for number, index in inside_words.filter("mergeable").select("row", "index").rows():
        places[rows[number]] += [rows[number].start + index - 1, rows[number].start + index]
    return in_rows(
        rows,
        lambda row: marked(places[row]),
        tr(
            "Words are split into tokens that this tokenizer would have merged, so another "
            "tokenizer seems to have made the ids. BPE dropout has the same effect."
        ),
        confirmed=False,
    )


def _split_into_bytes(evidence: Evidence) -> Detection | None:
    """Labels that are spelled byte by byte, although the same vocabulary covers the source well."""
    if evidence.task != "seq2seq" or evidence.source_vocabulary is not evidence.vocabulary:
        return None
    rows, table = evidence.rows, evidence.vocabulary.table
    sizes = (table["bytes"].bin.size() + table["space_before"]).to_numpy()

    def bytes_per_token(texts: list[Sequence[int]]) -> np.ndarray:
        ids = Ragged.of_ids(texts)
        ids = ids.where(~np.isin(ids.values, list(evidence.roles.specials)))
        return ids.mean(look_up(table["id"].to_numpy(), sizes, ids.values))

    target, source = (
        bytes_per_token([r.text for r in rows]),
        bytes_per_token([r.source for r in rows]),
    )
    short = (target > 0) & (target < 1.75) & (target <= 0.45 * source)
    affected = {
        row
        for row in compress(rows, short)
        if row.length > 6 and 2 * sum(map(str.isalpha, row.decoded)) > len(row.decoded)
    }
    return in_rows(
        rows,
        lambda row: {"text": []} if row in affected else None,
        tr(
            "The labels are split into single letters or bytes, but the sources are not. The "
            "targets may have been tokenized with the source language's tokenizer."
        ),
        confirmed=False,
        floor=0.4,
    )


def _confidently_wrong(evidence: Evidence) -> Detection | None:
    targets = evidence.targets
    uniform = math.log(max(evidence.header.logit_width or evidence.vocabulary.size, 2))
    first = targets[targets.step == targets.step[0]]
    # Random weights can be confident too: tied weights repeat the input, others favor no token.
    favorites = Counter(first.top_ids.ravel().tolist()).most_common(3)
    untrained = np.mean(first.top_ids[:, 0] == first.fed) > 0.3 or (
        np.median(first.nll) > uniform and sum(n for _, n in favorites) < 0.4 * len(first)
    )
    if untrained and evidence.task != "masked":
        return None
    if np.median(first.nll) > 3 * uniform:
        return None
    wrong = (targets.nll > 0.85 * uniform) & (targets.nll > targets.entropy + 2)
    wrong &= targets.entropy < uniform - 2
    size = evidence.examples
    counts = np.bincount(targets.row, minlength=size).tolist()
    places = Ragged(targets.index, targets.row, size).where(wrong).to_list()
    rows = [row for row in evidence.rows if counts[row.number] >= 5]
    message = tr(
        "The model is confident, but on these examples it does no better than a random guess. The "
        "ids may stand for other tokens than those it was pretrained with."
    )

    def find(row: Row) -> Marks | None:
        if len(places[row.number]) < 0.55 * counts[row.number]:
            return None
        return {"text": [at + row.label_offset for at in places[row.number]]}

    found = in_rows(rows, find, message, confirmed=False, floor=0.04, strength=3)
    if found and evidence.header.model.get("parameters", 0) < _CAPABLE_PARAMETERS:
        ranks = targets.rank[targets.step == found.spread.first_step] / math.exp(uniform)
        # Even a weak model ranks frequent tokens high, and tokens that it never saw low.
        distance = np.abs(np.quantile(ranks, _QUANTILES) - _QUANTILES).max()
        if distance > _FROM_CHANCE or found.spread.fraction < 0.6:
            return None
    return found


@check(
    "unknown-tokens",
    tr("Much of the text becomes the unknown token"),
    tr(
        "Use a tokenizer that covers this text: train one on this corpus, turn on byte fallback, "
        "or remove text in other scripts. Check lowercasing and Unicode normalization."
    ),
)
def unknown_tokens(evidence: Evidence) -> Detection | None:
    """The unknown token makes up more than 1.5% of the text or of the sources, or a quarter of more
    than 3% of the examples.

    Not reported if the unknown token has the same id as padding or EOS.
    """
    rows, roles = evidence.rows, evidence.roles
    if not evidence.vocabulary.known and not roles.unknowns:
        raise CannotRun(tr("the id of the unknown token was not recorded"), "tokenizer=")
    if evidence.task != "seq2seq":
        return _unknown_in("text", {row: _attended(row, row.find(roles.unknowns)) for row in rows})
    unknowns = evidence.source_roles.unknowns
    in_source = {
        row: _attended(row, [at for at in row.source_range if row.inputs[at] in unknowns])
        for row in rows
    }
    found = _unknown_in("text", {row: row.find(roles.unknowns) for row in rows})
    return found or _unknown_in("source", in_source)


def _attended(row: Row, places: list[int]) -> list[int]:
    mask = row.mask or []
    return places and [at for at in places if mask[at : at + 1] != [False]]


def _unknown_in(side: Side, places: dict[Row, list[int]]) -> Detection | None:
    sizes = {row: row.length if side == "text" else len(row.source) for row in places}
    message = tr("Text is replaced by the unknown token, so the model cannot read or write it.")
    hits, steps = list(map(len, places.values())), [row.step for row in places]
    if extent := find_extent(steps, hits, _MAX_UNKNOWN, 3, "tokens", list(sizes.values())):
        row = next(row for row, found in places.items() if row.step >= extent.first_step and found)
        numbers = frozenset(row.number for row, found in places.items() if found)
        return Detection(message, extent, "warning", True, row, {side: places[row]}, numbers)

    # A run of unknown characters is often a single token, so a few can stand for much of a row.
    def mostly_unknown(row: Row) -> Marks | None:
        return {side: places[row]} if 4 * len(places[row]) >= max(sizes[row], 1) else None

    return in_rows(list(places), mostly_unknown, message, severity="warning", floor=0.03)
