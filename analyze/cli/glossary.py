"""`analyze glossary`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from analyze.cli.corpus_options import corpus_options, open_for
from analyze.cli.options import overwrite_option
from analyze.progress import tell, warn
from reports.locale import Phrase, join_list, join_sentences, tr

if TYPE_CHECKING:
    import polars as pl

_TERMINAL_ROWS, _NAMED_TERMS, _SHOWN_NUMBERS = 50, 10, 8


@click.command("glossary")
@click.option(
    "--corpus",
    type=click.Path(path_type=Path),
    required=True,
    metavar="PAIRS",
    help="The parallel corpus: sources and their translations.",
)
@click.option(
    "--terms",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A bilingual glossary to check the corpus against, or a list of the source terms to show.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Where to write the table: a .tsv, .csv or .jsonl file.",
)
@overwrite_option
@corpus_options
def command(
    corpus: Path, terms: Path | None, output: Path | None, overwrite: bool, reading: dict[str, Any]
) -> None:
    """List how a parallel corpus translates each source term. The least consistent come first.

    The columns are term, translation, count (the rows with that translation), term_count (the rows
    with the term), consistency and rows. Consistency is the term's largest count divided by the sum
    of its counts. That sum leaves out the rows where no translation was found, so it can be less
    than term_count.

    With a bilingual glossary, list instead the rows that depart from it. The columns are then row,
    term, expected, found, source and target. Rows count from 1, without the header.

    \b
    Examples:
      analyze glossary --corpus pairs.tsv -o terms.tsv
      analyze glossary --corpus pairs.tsv --terms glossary.csv -o departures.csv
    """
    from analyze.glossary import files
    from analyze.glossary.reading import read_glossary
    from analyze.glossary.translations import AlignedCorpus
    from analyze.output import check_output, output_format, write_atomic
    from analyze.text.term_alignment import too_long_note

    extension = output_format(output, files.EXTENSIONS) if output else ".tsv"
    if output:
        check_output(output, filter(None, (corpus, terms, reading["target_path"])), overwrite)
    read = open_for("seq2seq", corpus, reading).corpus.rows
    rows = [(row.number, row.source or "", row.target) for row in read]
    _, sources, targets = zip(*rows, strict=True)
    glossary = read_glossary(terms, sources, targets) if terms else {}
    aligned = AlignedCorpus.of(rows, glossary)
    if any(glossary.values()):
        table, checked = aligned.departures()
        summary = tr(
            "Checked {checked:,} uses of the glossary's terms. Departures: {count:,}.",
            checked=checked,
            count=table.height,
        )
        untranslated = [term for term, allowed in glossary.items() if not allowed]
        _warn_about(tr("These terms have no translation in the glossary"), untranslated)
    else:
        table = aligned.translations()
        summary = tr(
            "Found translations for {count:,} terms. Translated in several ways: {varied:,}.",
            count=table["term"].n_unique(),
            varied=table.filter(table["term"].is_duplicated())["term"].n_unique(),
        )
        if table.height and (output or not sys.stdout.isatty()):  # a terminal has no such column
            meaning = tr(
                "Consistency is a term's largest count divided by the sum of its counts. "
                "term_count also includes the rows where no translation was found."
            )
            summary = join_sentences([summary, meaning])
        unmatched = set(aligned.source.terms.filter("listed")["text"]) - set(table["term"])
        _warn_about(tr("No translation could be aligned with these terms"), sorted(unmatched))
    if output:
        write_atomic(output, files.render(table, extension))
        summary = join_sentences([summary, tr("Wrote {output}.", output=output)])
    elif not sys.stdout.isatty():
        click.echo(files.render(table, extension).encode(), nl=False)
    elif table.height:
        _show(table)
    _warn_about(tr("These terms do not occur in the sources"), aligned.absent)
    if aligned.unaligned:
        warn(too_long_note(aligned.unaligned))
    tell(summary)


def _warn_about(problem: Phrase, terms: list[str]) -> None:
    if terms:
        named = join_list([*terms[:_NAMED_TERMS], "…" if terms[_NAMED_TERMS:] else None])
        warn(tr("{problem} ({count:,}): {terms}", problem=problem, count=len(terms), terms=named))


def _show(table: "pl.DataFrame") -> None:
    from reports.document import Column, Table
    from reports.terminal import print_blocks

    if "rows" in table.columns:
        columns = [
            Column(tr("Term")),
            Column(tr("Translation")),
            Column(tr("Rows"), "integer"),
            Column(tr("Row numbers")),
        ]
        numbers = (
            ", ".join(map(str, own[:_SHOWN_NUMBERS])) + (", …" if own[_SHOWN_NUMBERS:] else "")
            for own in table["rows"].head(_TERMINAL_ROWS).to_list()
        )
        shown = table["term", "translation", "count"].rows()
        rows = [[*row, own] for row, own in zip(shown, numbers, strict=False)]
    else:
        names = (tr("Term"), tr("Expected"), tr("Found"), tr("Target"))
        columns = [Column(tr("Row"), "integer"), *map(Column, names)]
        rows = [list(row) for row in table.drop("source").head(_TERMINAL_ROWS).rows()]
    print_blocks([Table(columns, rows)])
    if table.height > _TERMINAL_ROWS:
        tell(tr("These are the first {count}. Use -o FILE to write all.", count=_TERMINAL_ROWS))
