"""Decide which rows to remove, and for what reason."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import attrgetter
from pathlib import Path

import polars as pl

from analyze.clean.review_list import find_rows, read_entries
from analyze.corpus import Row
from analyze.corpus.reader import CorpusFile
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.originals import Originals
from analyze.progress import track, working
from analyze.suspects.ranking import Ranking
from analyze.suspects.reasons import NOTES, REASONS
from analyze.text.defects import DEFECTS, answer_defect, is_refusal
from reports.locale import tr

LISTED = "listed"  # the reason of a row for which the user gave none
_DUPLICATE, _REFUSAL = "duplicate", "refusal"
_FOUND_IN_FILE = (*DEFECTS, *NOTES)
_RANKED = pl.Schema({"example_id": pl.String, "reason": pl.String, "score": pl.Float64})


@dataclass(frozen=True)
class CleanOptions:
    """The options of the command, under the same names."""

    suspects: Path | None = None
    share: float | None = None
    reasons: tuple[str, ...] = ()
    skip_mismatches: bool = False

    def __post_init__(self) -> None:
        known = (*REASONS, LISTED)
        if unknown := [reason for reason in self.reasons if reason not in known]:
            names = ", ".join(known)
            raise RanklensError(
                tr("unknown --reason {name!r}: choose from {names}", name=unknown[0], names=names)
            )
        if self.suspects and self.share is not None:
            raise RanklensError(tr("--suspects and --share cannot be used together"))

    def allows(self, reason: str) -> bool:
        return not self.reasons or reason in self.reasons


@dataclass(frozen=True, slots=True)
class Removal:
    row: Row
    reason: str
    example_id: str | None = None
    score: float | None = None


@dataclass(frozen=True)
class Selection:
    """What was decided about the rows of a corpus."""

    removals: list[Removal]  # in the order of the file
    unscored: int = 0  # how many kept rows have no match in the dump
    noted: dict[str, list[int]] = field(default_factory=dict)  # kept refusals and duplicates


def rank(dump: Dump, options: CleanOptions) -> pl.DataFrame:
    """The examples that the model's ranking can remove, most suspect first.

    Args:
        dump: A dump that was made from the corpus.
        options: The options of the command. Some need no ranking, and get no examples.
    """
    parts = [_RANKED.to_frame()]
    if not options.suspects and any(options.allows(r) for r in REASONS if r not in _FOUND_IN_FILE):
        ranking = Ranking(dump)
        ranking.reliability.warn()
        chosen = pl.col("suspect") | (options.share is not None)
        chosen &= ~pl.col("reason").is_in(_FOUND_IN_FILE)
        parts += [part.filter(chosen).select(_RANKED.names()) for part in ranking]
    return pl.concat(parts, how="vertical_relaxed")


def select_rows(
    dump: Dump,
    examples: pl.DataFrame,
    ranked: pl.DataFrame,
    file: CorpusFile,
    options: CleanOptions,
) -> Selection:
    """Choose the rows to remove.

    Args:
        dump: A dump that was made from the corpus.
        examples: The result of `recorded_examples`.
        ranked: The result of `rank`.
        file: The corpus, as it is now.
        options: The options of the command.
    """
    rows = sorted(chain(file.corpus.rows, file.corpus.incomplete), key=attrgetter("number"))
    with working(tr("indexing the rows")):
        originals = Originals(rows, dump, examples)
    if not options.skip_mismatches:
        originals.require_same_corpus()
    if options.suspects:
        return Selection(_listed(options.suspects, file, rows, originals, examples, options))
    matched = _match_examples(originals, examples)
    firsts = pl.Series("first", [row.number for row in originals.first_copies])
    del originals
    seen = firsts.is_in(matched["first"].implode())
    removals: dict[int, Removal] = {}
    noted: dict[str, list[int]] = {reason: [] for reason in NOTES}
    for row, reason in _found_in_file(file, rows):
        if reason in (options.reasons or DEFECTS):
            removals.setdefault(row.number, Removal(row, reason))
        elif reason in NOTES:
            noted[reason].append(row.number)
    if dump.task == "seq2seq":
        del noted[_REFUSAL]  # a translation may well say "I cannot help you."
    remaining = pl.Series([not row.known_bad and row.number not in removals for row in rows])
    copies = firsts.to_frame().with_row_index().filter(remaining)
    ranked = ranked.join(
        matched, left_on=pl.col("example_id").hash(), right_on="id", maintain_order="left"
    )
    ranked = ranked.filter(pl.col("first").is_first_distinct())
    if options.share is not None:
        most = round(options.share * int(seen.sum())) - len(removals)
        rows_of = pl.col("first").replace_strict(*copies["first"].value_counts(), default=0)
        ranked = ranked.filter(rows_of.cum_sum() - rows_of < most)  # copies go together
    ranked = ranked.join(copies, on="first")
    for name, reason, score, index in ranked.select(*_RANKED, "index").iter_rows():
        if options.allows(reason):
            removals[rows[index].number] = Removal(rows[index], reason, name, round(score, 3))
    unscored = sum(rows[index].number not in removals for index in (~seen).arg_true())
    kept = {reason: [n for n in numbers if n not in removals] for reason, numbers in noted.items()}
    return Selection([removals[number] for number in sorted(removals)], unscored, kept)


def _match_examples(originals: Originals, examples: pl.DataFrame) -> pl.DataFrame:
    """For each example that has a row: the hash of its `id`, and the number of its `first` row."""
    tracked = track(examples.iter_rows(), tr("matching examples with rows"), examples.height)
    found = (originals.find(*example) for example in tracked)
    firsts = pl.Series("first", [row.number if row else None for row in found], pl.Int64)
    # The ranking merges the examples of one id, so an id with several texts matches no row.
    matched = pl.DataFrame([examples["example_id"].hash().alias("id"), firsts])
    return matched.filter(pl.col("id").is_unique()).drop_nulls()


def _found_in_file(file: CorpusFile, rows: Sequence[Row]) -> Iterator[tuple[Row, str]]:
    """The reasons that need no model. They also apply to rows that the dump does not have."""
    duplicates = _duplicates(file)
    for row in track(rows, tr("checking the answers")):
        if row.known_bad:
            continue  # a row with a thumbs-down in the file is a bad answer on purpose
        prompt, answers = row.source or "", [row.target]
        if row.messages:
            prompt = "\n".join(turn.content for turn in row.messages if turn.role != "assistant")
            turns = (turn for turn in row.messages if turn.role == "assistant" and turn.trained)
            answers = [turn.content for turn in turns if not turn.calls]
        reasons = [answer_defect(prompt, answer) for answer in answers]
        if any(map(is_refusal, answers)):
            reasons.append(_REFUSAL)
        if row.number in duplicates:
            reasons.append(_DUPLICATE)
        yield from [(row, reason) for reason in reasons if reason]


def _duplicates(file: CorpusFile) -> set[int]:
    """The numbers of the rows that repeat an earlier row in every column but its id."""
    skipped = file.layout.id.index if file.layout.id else None
    first: dict[str, int] = {}
    return {
        number
        for number, (_, cells) in enumerate(file.table.records, 1)
        if first.setdefault(repr([c for i, c in enumerate(cells) if i != skipped]), number) < number
    }


def _listed(
    path: Path,
    file: CorpusFile,
    rows: Sequence[Row],
    originals: Originals,
    examples: pl.DataFrame,
    options: CleanOptions,
) -> list[Removal]:
    requested = [reason for reason in options.reasons if reason in NOTES]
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
