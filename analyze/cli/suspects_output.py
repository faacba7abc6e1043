"""Write the list of suspects to a file, and summarize it for the terminal."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

import polars as pl

from analyze.clean.recorded import text_hash
from analyze.dump import Dump
from analyze.objectives import learns_text
from analyze.output import safe_cell
from analyze.report.blocks import suspects as suspect_blocks
from analyze.report.sections import objective_suspects as objective_blocks
from analyze.suspects.objectives import find_objective_suspects
from analyze.suspects.ranking import Ranking, with_text
from analyze.suspects.reasons import NOTES
from reports.document import Block, Paragraph
from reports.locale import Phrase, join_list, join_sentences, tr

EXTENSIONS = (".jsonl", ".ndjson", ".tsv", ".csv", ".json", ".parquet")
_SEPARATORS = {".tsv": "\t", ".csv": ","}


def write_suspects(dump: Dump, file: IO[bytes] | None, extension: str, top: int) -> list[Block]:
    """Rank the examples of a dump, and return a summary.

    Args:
        dump: The dump.
        file: Where to write every example, if anywhere.
        extension: The format of `file`: one of `EXTENSIONS`.
        top: How many examples the summary shows.
    """
    if learns_text(dump):
        return _write_ranking(dump, file, extension, top)
    found = find_objective_suspects(dump)
    if file:
        _write([objective_blocks.without_keys(found.first())], file, extension)
    return objective_blocks.blocks(found, found.first(min(top, found.flagged)))


def _write_ranking(dump: Dump, file: IO[bytes] | None, extension: str, top: int) -> list[Block]:
    ranking = Ranking(dump)
    ranking.reliability.warn()
    first: list[pl.DataFrame] = []
    noted: list[pl.DataFrame] = []
    counts = Counter[tuple[str, bool]]()  # by reason, and by whether the example is a suspect

    def counted() -> Iterator[pl.DataFrame]:
        for part in ranking:
            if counts.total() < top:
                first.append(part.head(top - counts.total()))
            counts.update(part.select("reason", "suspect").rows())
            notes = part.filter(pl.col("reason").is_in(NOTES))
            noted.append(
                notes.group_by("reason", maintain_order=True).head(suspect_blocks.SHOWN_NOTES)
            )
            yield part

    if file:
        _write((_with_hash(with_text(dump, part)) for part in counted()), file, extension)
    else:
        deque(counted(), maxlen=0)
    reasons = Counter({reason: count for (reason, suspect), count in counts.items() if suspect})
    note_counts = {reason: counts[reason, False] for reason in NOTES}
    # Before the examples were listed, their number was only an estimate.
    coverage = [replace(ranking.reliability, examples=counts.total()).coverage()]
    if ranking.reliability.partial:
        coverage.append(tr("To check the whole dataset, run analyze score on it."))
    table: list[Block] = []
    if first:
        shown = pl.concat(first)
        table = [suspect_blocks.suspects_table(dump, shown), *suspect_blocks.legend(shown)]
        note = tr("A score above 0 marks a suspect. Any other rows are only the most unusual.")
        table.append(Paragraph(note, muted=True))
    return [
        Paragraph(join_sentences(coverage)),
        Paragraph(_tally(reasons, counts.total())),
        *suspect_blocks.scope(ranking.reliability),
        *table,
        *suspect_blocks.notes(dump, note_counts, pl.concat(noted)),
    ]


def _tally(reasons: Counter[str], total: int) -> Phrase:
    if not reasons:
        return tr("No suspects found.")
    counts = (
        tr("{reason} ({count:,})", reason=suspect_blocks.REASONS[reason], count=count)
        for reason, count in reasons.most_common()
    )
    return tr(
        "Suspects: {count:,} ({fraction:.1%}). Reasons: {reasons}.",
        count=reasons.total(),
        fraction=reasons.total() / total,
        reasons=join_list(counts),
    )


def _with_hash(examples: pl.DataFrame) -> pl.DataFrame:
    """`clean` finds a listed example by this hash, whatever a spreadsheet does to its text."""
    hashes = map(text_hash, examples["source"], examples["text"])
    return examples.with_columns(text_hash=pl.Series(hashes, dtype=pl.String))


def _write(parts: Iterable[pl.DataFrame], file: IO[bytes], extension: str) -> None:
    if extension == ".parquet":
        pl.concat(parts).write_parquet(file)
    elif extension == ".json":
        file.write(pl.concat(parts).write_json().encode())
    else:  # these formats are written part by part, in constant memory
        for index, part in enumerate(parts):
            if separator := _SEPARATORS.get(extension):
                _for_spreadsheets(part).write_csv(
                    file, separator=separator, include_header=not index
                )
            else:
                part.write_ndjson(file)


def _for_spreadsheets(examples: pl.DataFrame) -> pl.DataFrame:
    if "tokens" in examples.columns:
        tokens = pl.col("tokens").list.eval(pl.element().struct.field("token")).list.join(" ")
        examples = examples.with_columns(tokens)
    return examples.with_columns(pl.col(pl.String).map_elements(safe_cell, pl.String))
