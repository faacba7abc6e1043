"""Decide which rows to remove, and for what reason."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path

import polars as pl

from analyze.clean.listed import find_rows, read_entries
from analyze.clean.recorded import recorded_examples
from analyze.corpus import Row
from analyze.corpus.reader import CorpusFile
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.originals import Originals
from analyze.progress import track
from analyze.suspects.ranking import Ranking
from analyze.suspects.reasons import REASONS
from analyze.text.defects import DEFECTS, answer_defect, is_refusal
from reports.locale import tr

LISTED = "listed"  # the reason of a row for which the user gave none
_DUPLICATE, _REFUSAL = _ON_REQUEST = "duplicate", "refusal"
_FOUND_IN_FILE = (*DEFECTS, *_ON_REQUEST)


@dataclass(frozen=True)
class Options:
    """The options of the command, under the same names."""

    suspects: Path | None = None
    share: float | None = None
    reasons: tuple[str, ...] = ()
    skip_mismatches: bool = False

    def __post_init__(self) -> None:
        known = dict.fromkeys((*REASONS, *_FOUND_IN_FILE, LISTED))
        if unknown := [reason for reason in self.reasons if reason not in known]:
            names = ", ".join(known)
            raise RanklensError(
                tr("there is no reason {name!r}: choose from {names}", name=unknown[0], names=names)
            )
        if self.suspects and self.share is not None:
            raise RanklensError(tr("--suspects names the rows itself: drop --share"))

    def allows(self, reason: str) -> bool:
        return not self.reasons or reason in self.reasons


@dataclass(frozen=True, slots=True)
class Removal:
    row: Row
    reason: str
    example_id: str | None = None
    score: float | None = None


@dataclass(frozen=True)
class Choice:
    """`removals` are in the order of the file. `unjudged` kept rows have no match in the dump."""

    removals: list[Removal]
    unjudged: int = 0


def choose(dump: Dump, file: CorpusFile, options: Options) -> Choice:
    """Choose the rows to remove.

    Args:
        dump: A dump that was made from the corpus.
        file: The corpus, as it is now.
        options: The options of the command.
    """
    rows = sorted(chain(file.corpus.rows, file.corpus.incomplete), key=attrgetter("number"))
    examples = recorded_examples(dump)
    originals = Originals(rows, dump, examples)
    if not options.skip_mismatches:
        originals.require_same_corpus()
    if options.suspects:
        return Choice(_listed(options.suspects, file, rows, originals, examples, options))
    firsts = originals.first_copies
    matches = [
        originals.find(*e)
        for e in track(examples.iter_rows(), tr("checking rows"), examples.height)
    ]
    numbers = pl.Series("number", [row.number if row else None for row in matches], pl.Int64)
    # The ranking merges the examples of one id, so an id with several texts judges none of them.
    judged = examples.select("example_id", numbers).unique()
    judged = judged.filter(pl.col("example_id").is_unique()).drop_nulls()
    del originals, examples, matches  # the ranking needs the memory
    known = set(judged["number"])
    seen = [row for row, first in zip(rows, firsts, strict=True) if first.number in known]
    # A row with a thumbs-down in the file is a bad answer on purpose.
    removals = {r.row.number: r for r in _found_in_file(file, rows, options) if not r.row.known_bad}
    if any(options.allows(reason) for reason in REASONS if reason not in _FOUND_IN_FILE):
        open_rows = [
            (row, first.number)
            for row, first in zip(rows, firsts, strict=True)
            if not row.known_bad and row.number not in removals
        ]
        most = None if options.share is None else round(options.share * len(seen)) - len(removals)
        verdicts = _ranked(dump, judged, Counter(first for _, first in open_rows), most)
        for row, first in open_rows:
            if first in verdicts and options.allows(verdicts[first][0]):
                removals[row.number] = Removal(row, *verdicts[first])
    unjudged = len(rows) - len({row.number for row in seen} | removals.keys())
    return Choice([removals[number] for number in sorted(removals)], unjudged)


def _found_in_file(file: CorpusFile, rows: Sequence[Row], options: Options) -> Iterator[Removal]:
    """The reasons that need no model. They also apply to rows that the dump does not have."""
    duplicates = _duplicates(file) if _DUPLICATE in options.reasons else set()
    for row in rows:
        prompt, answers = row.source or "", [row.target]
        if row.messages:
            prompt = "\n".join(turn.content for turn in row.messages if turn.role != "assistant")
            turns = (turn for turn in row.messages if turn.role == "assistant" and turn.trained)
            answers = [turn.content for turn in turns if not turn.calls]
        reasons = [answer_defect(prompt, answer) for answer in answers]
        if _REFUSAL in options.reasons and any(map(is_refusal, answers)):
            reasons.append(_REFUSAL)
        if row.number in duplicates:
            reasons.append(_DUPLICATE)
        yield from [
            Removal(row, reason) for reason in reasons if reason and options.allows(reason)
        ][:1]


def _duplicates(file: CorpusFile) -> set[int]:
    """The numbers of the rows that repeat an earlier row in every column but its id."""
    skipped = file.layout.id.index if file.layout.id else None
    first: dict[str, int] = {}
    return {
        number
        for number, (_, cells) in enumerate(file.table.records, 1)
        if first.setdefault(repr([c for i, c in enumerate(cells) if i != skipped]), number) < number
    }


def _ranked(
    dump: Dump, judged: pl.DataFrame, copies: Counter[int], most: int | None
) -> dict[int, tuple[str, str, float]]:
    """The reason, id and score of each suspect, by the number of its first row.

    With `most`, examples are taken from the top until they stand for that many rows.
    """
    ranking, verdicts = Ranking(dump), dict[int, tuple[str, str, float]]()
    ranking.standing.warn()
    columns = ["reason", "example_id", "score"]
    wanted = ~pl.col("reason").is_in(_FOUND_IN_FILE) & ((pl.col("score") > 0) | (most is not None))
    parts = [part.filter(wanted).select(columns) for part in ranking.parts()]
    ranked = pl.concat(parts).join(judged, on="example_id", maintain_order="left")
    taken = 0
    for reason, name, score, number in ranked.iter_rows():
        if most is not None and taken >= most:
            break
        if number not in verdicts:
            verdicts[number] = reason, name, round(score, 3)
            taken += copies[number]
    return verdicts


def _listed(
    path: Path,
    file: CorpusFile,
    rows: Sequence[Row],
    originals: Originals,
    examples: pl.DataFrame,
    options: Options,
) -> list[Removal]:
    requested = [reason for reason in options.reasons if reason in _ON_REQUEST]
    entries = [e for e in read_entries(path, requested) if options.allows(e.reason or LISTED)]
    alone: dict[int, Removal] = {}
    with_copies: dict[int, Removal] = {}
    for entry, row in find_rows(entries, rows, originals, examples):
        name = entry.name if entry.column == "example_id" else None
        removal = Removal(row, entry.reason or LISTED, name, entry.score)
        chosen = alone if entry.is_row_number else with_copies
        if row.number not in chosen or removal.reason != _DUPLICATE:
            chosen[row.number] = removal
    duplicates = _duplicates(file) if any(e.reason == _DUPLICATE for e in entries) else set()
    removals = []
    for row, first in zip(rows, originals.first_copies, strict=True):
        found = with_copies.get(first.number)
        if found and found.reason == _DUPLICATE and row.number not in duplicates:
            found = None  # the first copy stays
        if found := alone.get(row.number, found):
            removals.append(replace(found, row=row))
    return removals
