"""`analyze augment`: new training examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from click.core import ParameterSource

from analyze.augment.options import Options
from analyze.cli.corpus_options import corpus_options, open_for
from analyze.cli.model_options import Model, corpus_alone, model_options
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.errors import RanklensError
from analyze.models.substitutes import SAFE
from analyze.output import check_output, output_format, write_atomic
from analyze.progress import tell, warn
from reports.locale import tr

if TYPE_CHECKING:
    from analyze.augment.plan import Plan
    from analyze.corpus import Corpus
    from analyze.dump import Dump

_TABLES = (".tsv", ".csv")
_FILE = click.Path(dir_okay=False, path_type=Path)
_LISTS = (".txt", ".tsv", ".csv", ".xlsx", ".json", ".jsonl")
_COUNT, _SHARE = click.IntRange(1, 1000), click.FloatRange(0, 1)


@click.command(
    "augment",
    short_help="Write new training examples, with synonyms in place.",
    context_settings={"show_default": True},
)
@dump_options
@click.option(
    "-o", "--output", type=_FILE, required=True, help="A .jsonl, .tsv, .csv or .parquet file."
)
@overwrite_option
@model_options("Ask this masked model or translator: far more rows change, and no dump is needed.")
@click.option("--rows", type=click.IntRange(1), metavar="N", help="Write the safest N new rows.")
@click.option(
    "--side",
    type=click.Choice(["target", "source"]),
    default=Options.side,
    help="The side of a pair to vary. The source needs --model.",
)
@click.option(
    "--copies",
    type=_COUNT,
    default=Options.copies,
    help="At most, per example. With --rows, as many as it takes.",
)
@click.option(
    "--replacements", type=_COUNT, default=Options.replacements, help="At most, per copy."
)
@click.option(
    "--threshold",
    type=_SHARE,
    help=f"The least score.  [default: trusted pairs; with --model, {SAFE}]",
)
@click.option(
    "--min-probability",
    type=_SHARE,
    default=Options.min_probability,
    help="What the dump must have given the synonym in that place.",
)
@click.option(
    "--protect",
    multiple=True,
    metavar="WORDS|FILE",
    help="Never replace these: words with commas between, or a file of them. Repeatable.",
)
@click.option("--synonyms", type=_FILE, help="Use only the pairs in this edited list.")
@click.option("--terms", type=_FILE, help="A field's terms, one a line, to keep whole.")
@click.option("--language", metavar="CODE", help="The targets' language.  [default: detected]")
@click.option("--seed", default=Options.seed, help="The same seed gives the same bytes.")
@click.option(
    "--corpus",
    type=click.Path(path_type=Path),
    help="Edit this file's text, not the decoded tokens. With --model and no DUMP, all of it.",
)
@corpus_options
@click.option(
    "--skip-mismatches",
    is_flag=True,
    help="Go on even if most examples of the dump are not in --corpus.",
)
def command(
    source: DumpArguments,
    output: Path,
    overwrite: bool,
    model: Model | None,
    protect: tuple[str, ...],
    synonyms: Path | None,
    terms: Path | None,
    corpus: Path | None,
    reading: dict[str, Any],
    **given: Any,
) -> None:
    """Write new training examples: those in DUMP, with words replaced by their synonyms.

    With --model, the model is asked for substitutes in each row. Without it, a word is replaced
    only where the pair is trusted and the dump backs the synonym in that very place. The output
    holds the new examples alone, to add to the old.

    \b
    Examples:
      analyze augment --model distilbert/distilroberta-base --corpus reviews.csv -o more.csv
      analyze augment --model google-bert/bert-base-chinese --rows 5000 -o more.jsonl
      analyze augment -o more.jsonl
      analyze augment dumps --corpus pairs.tsv --copies 2 -o more.tsv
      analyze augment --synonyms edited.tsv --protect dose,tablet -o more.jsonl
    """
    from analyze.augment.files import SUFFIXES, as_objects
    from analyze.augment.outcome import outcome
    from analyze.corpus.export import export
    from analyze.corpus.lists import read_terms
    from analyze.synonyms.files import read_pairs

    suffix = output_format(output, SUFFIXES)
    named = (source.path, synonyms, terms, corpus, reading["target_path"], model and model.name)
    inputs = [path for path in (*named, *protect) if path]
    check_output(output, inputs, overwrite)
    if given["side"] == "source" and not model:
        raise RanklensError(tr("a dump holds no candidates for the source: give --model"))
    context = click.get_current_context()
    if given["rows"] and context.get_parameter_source("copies") == ParameterSource.DEFAULT:
        given["copies"] = given["rows"]
    options = Options(
        protect=tuple(word for value in protect for word in _protected(value)),
        pairs=tuple(read_pairs(synonyms)) if synonyms else None,
        terms=read_terms(terms) if terms else (),
        **given,
    )
    dump = None if model and corpus_alone(corpus) else source.load()
    file = open_for(dump.task if dump else "", corpus, reading) if corpus else None
    if file:
        check_output(output, [path for path, _ in file.shards])
    chats = tr("chats do not fit in a table: write a .jsonl file")
    if suffix in _TABLES and file and any(column.is_chat for column in file.layout.texts):
        raise RanklensError(chats)
    planned = _plan(dump, file.corpus if file else None, model, options)
    for warning in planned.warnings:
        warn(warning)
    made = list(planned.rows(options))
    rows = list(as_objects(made, file, options.side))
    if suffix in _TABLES and any(isinstance(row.get("messages"), list) for row in rows):
        raise RanklensError(chats)
    write_atomic(output, export(rows, output))
    result = outcome(planned, made, options, asked=model is not None)
    for warning in result.warnings:
        warn(warning)
    for note in result.notes:
        tell(note)
    wording = (
        tr(
            "{output}: {count:,} new examples from {other_count:,} of the {seen:,} recorded",
            output=output,
            count=len(rows),
            other_count=result.changed,
            seen=planned.seen,
        )
        if dump
        else tr(
            "{output}: {count:,} new examples from {changed:,} of the {seen:,} rows",
            output=output,
            count=len(rows),
            changed=result.changed,
            seen=planned.seen,
        )
    )
    click.echo(wording)


def _plan(
    dump: "Dump | None", corpus: "Corpus | None", model: Model | None, options: Options
) -> "Plan":
    from analyze.augment.plan import plan
    from analyze.augment.stock import from_corpus, from_dump

    if dump and not model:
        return plan(dump, options, corpus)
    assert model
    # First, since a mistake in the data should not wait for a model to load.
    stock = from_dump(dump, options, corpus) if dump else from_corpus(cast("Corpus", corpus))
    finder = model.open()
    from analyze.augment.asking import UNREADABLE
    from analyze.augment.with_model import plan_with

    planned = plan_with(finder, stock, options)
    if not planned.examples and planned.unchanged[UNREADABLE] > len(stock.examples) / 2:
        raise RanklensError(
            tr("this model cannot read the text: choose one that knows its language, or --side")
        )
    return planned


def _protected(value: str) -> tuple[str, ...]:
    from analyze.corpus.lists import read_terms

    # A mistyped file name must not pass for a word, and so protect nothing.
    if len(value) < 255 and (Path(value).exists() or "/" in value or value.endswith(_LISTS)):
        return read_terms(value)
    return tuple(filter(None, (word.strip() for word in value.replace("，", ",").split(","))))
