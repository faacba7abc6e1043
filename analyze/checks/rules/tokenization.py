"""Do the ids belong to this model, and does the text fit its vocabulary?"""

import math
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.extent import find_extent
from analyze.checks.findings import CannotRun, Side
from analyze.checks.rule import Detection, Marks, check, in_rows
from analyze.examples.rows import Row
from reports.locale import tr

_MOST_UNKNOWN = 0.015


@check(
    "tokenizer-mismatch",
    tr("The ids seem to come from another tokenizer"),
    tr(
        "Tokenize with the model's own tokenizer, and clear cached data that another one made. "
        "Encode targets with text_target=, so that the target's vocabulary is used."
    ),
)
def tokenizer_mismatch(evidence: Evidence) -> Detection | None:
    """Labels lie beyond the vocabulary, or are cut into pieces that this tokenizer would have
    joined, or a confident model does no better on them than a uniform guess.

    Silent on training from scratch, where predictions are flat or repeat the input.
    """
    known = evidence.vocabulary.known
    if known and (found := _beyond_vocabulary(evidence) or _oddly_cut(evidence)):
        return replace(found, rows=frozenset())  # only some of the affected rows show it
    found = (_shattered(evidence) if known else None) or _confidently_lost(evidence)
    return found and replace(found, yields_to=("text-garbled",))


def _beyond_vocabulary(evidence: Evidence) -> Detection | None:
    size, specials = evidence.vocabulary.size, evidence.roles.specials

    def beyond(row: Row) -> list[int]:
        ids = enumerate(row.text, row.start)
        return [at for at, id_ in ids if id_ >= size and id_ not in specials]

    # A few such ids are special tokens that the loop added itself.
    if len({row.tokens[at] for row in evidence.rows for at in beyond(row)}) < 10:
        return None
    message = tr("The text holds ids that this tokenizer does not have.")
    return in_rows(evidence.rows, lambda r: {"text": at} if (at := beyond(r)) else None, message)


def _oddly_cut(evidence: Evidence) -> Detection | None:
    """Subword tokenizers do not leave two pieces of a word apart that they have as one."""
    if evidence.vocabulary.scheme not in ("byte-level", "sentencepiece", "wordpiece"):
        return None
    table = evidence.vocabulary.table.filter(
        ~pl.col("special"), ~pl.col("added"), pl.col("piece").str.contains(r"^(##|[▁Ġ])?[a-zA-Z]+$")
    )
    spelled = dict(table.select("id", pl.struct("space_before", "bytes")).rows())
    pieces = {id_: b" " * item["space_before"] + item["bytes"] for id_, item in spelled.items()}
    known = set(pieces.values())

    def joins(row: Row) -> list[tuple[int, bool]]:
        return [
            (at, pieces[a] + pieces[b] in known)
            for at, (a, b) in enumerate(pairwise(row.text), row.start)
            if a in pieces and b in pieces and pieces[b][0] != ord(" ")
        ]

    def find(row: Row) -> Marks | None:
        places = [at for at, joinable in joins(row) if joinable]
        return {"text": [*places, *(at + 1 for at in places)]} if places else None

    message = tr(
        "Words are cut into pieces that this tokenizer would have joined, so another one seems to "
        "have made the ids. Subword dropout looks the same."
    )
    # Long texts have the odd such place by chance, so judge by the share of all joins.
    if not (found := in_rows(evidence.rows, find, message, severity="warning", confirmed=False)):
        return None
    flags = [(row.step, joinable) for row in evidence.rows for _, joinable in joins(row)]
    clear = find_extent([step for step, _ in flags], [flag for _, flag in flags], 0.008, 5)
    return found if clear else None


def _shattered(evidence: Evidence) -> Detection | None:
    """Labels spelled out byte by byte, beside a source that the same vocabulary covers well."""
    if evidence.task != "seq2seq" or evidence.source_vocabulary is not evidence.vocabulary:
        return None
    table = evidence.vocabulary.table
    sizes = dict(zip(table["id"], table["bytes"].bin.size() + table["space_before"], strict=True))
    specials = evidence.roles.specials

    def density(ids: list[int]) -> float:
        known = [sizes.get(id_, 0) for id_ in ids if id_ not in specials]
        return sum(known) / max(len(known), 1)

    def find(row: Row) -> Marks | None:
        target = density(row.text)
        if (
            row.length <= 6
            or not 0 < target < 1.75
            or target > 0.45 * density(evidence.source(row))
        ):
            return None
        text = "".join(evidence.spans[row.number])
        return {"text": []} if sum(map(str.isalpha, text)) > len(text) / 2 else None

    message = tr(
        "The labels are cut into single letters or bytes while the sources are not, as when "
        "targets are encoded with the source's tokenizer."
    )
    return in_rows(evidence.rows, find, message, severity="warning", confirmed=False, floor=0.4)


def _confidently_lost(evidence: Evidence) -> Detection | None:
    targets = evidence.targets
    uniform = math.log(max(evidence.header.logit_width or evidence.vocabulary.size, 2))
    first = targets[targets.step == targets.step[0]]
    # Random weights can be confident too: tied ones repeat their input, and others favour no token.
    favourites = Counter(first.top_ids.ravel().tolist()).most_common(3)
    untrained = np.mean(first.top_ids[:, 0] == first.fed) > 0.3 or (
        np.median(first.nll) > uniform and sum(n for _, n in favourites) < 0.4 * len(first)
    )
    if untrained and evidence.task != "masked":
        return None
    if np.median(first.nll) > 3 * uniform:
        return None
    lost = (targets.nll > 0.85 * uniform) & (targets.nll > targets.entropy + 2)
    lost &= targets.entropy < uniform - 2
    size = evidence.examples
    counts, misses = np.bincount(targets.row, minlength=size), np.bincount(targets.row, lost, size)
    rows = [row for row in evidence.rows if counts[row.number] >= 5]
    message = tr(
        "The model is confident, yet on these examples it does no better than a uniform guess, as "
        "when the ids mean other tokens to it."
    )

    def find(row: Row) -> Marks | None:
        if misses[row.number] < 0.55 * counts[row.number]:
            return None
        return {"text": (targets.index[lost & (targets.row == row.number)] + evidence.lag(row))}

    return in_rows(rows, find, message, severity="warning", confirmed=False, floor=0.04, strength=3)


@check(
    "unknown-tokens",
    tr("Much of the text is unknown to the vocabulary"),
    tr(
        "Use a vocabulary that covers this text: train it on this corpus, turn on byte fallback, "
        "or filter out other scripts. Check casing and normalisation."
    ),
)
def unknown_tokens(evidence: Evidence) -> Detection | None:
    """The unknown id makes up more than 1.5% of the text or of the sources, or much of one row
    in twenty.

    Silent where it shares its id with the pad or with EOS.
    """
    rows = evidence.rows
    if not evidence.vocabulary.known and not evidence.roles.unknowns:
        raise CannotRun(
            tr('the unknown id is not known: pass a tokenizer or special_ids={"unk": ...}')
        )
    return _unknown_in(evidence, rows, "text") or _unknown_in(evidence, rows, "source")


def _unknown_in(evidence: Evidence, rows: list[Row], side: Side) -> Detection | None:
    roles = evidence.roles if side == "text" else evidence.source_roles
    places, counts = {}, {}
    for row in rows:
        span = range(row.start, row.end) if side == "text" else evidence.sources[row.number]
        ids = row.tokens if side == "text" else row.inputs
        mask = row.mask if side == "source" or evidence.task != "seq2seq" else None
        places[row.number] = [
            at
            for at in span
            if ids[at] in roles.unknowns and not (mask and mask[at : at + 1] == [False])
        ]
        counts[row.number] = len(span)
    message = tr(
        "Text is replaced by the unknown token, so the model can neither read nor write it."
    )
    hits, steps = [len(found) for found in places.values()], [row.step for row in rows]
    if spread := find_extent(steps, hits, _MOST_UNKNOWN, 3, "tokens", list(counts.values())):
        row = next(row for row in rows if row.step >= spread.first_step and places[row.number])
        numbers = frozenset(number for number, found in places.items() if found)
        return Detection(message, spread, "warning", True, row, {side: places[row.number]}, numbers)
    # A run of unknown characters is often a single token.
    return in_rows(
        rows,
        lambda r: (
            {side: at} if 4 * len(at := places[r.number]) >= counts[r.number] and at else None
        ),
        message,
        severity="warning",
        floor=0.03,
    )
