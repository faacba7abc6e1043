"""`analyze augment`: new training examples."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from click.core import ParameterSource

from analyze.augment.options import AugmentOptions
from analyze.cli.corpus_options import corpus_options
from analyze.cli.model_options import Model, model_options, open_data
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.errors import RanklensError
from analyze.output import check_output, output_format, write_atomic
from analyze.progress import tell, warn
from reports.locale import tr

if TYPE_CHECKING:
    from analyze.augment.examples import ExampleSet
    from analyze.dump import Dump

_TABLES = (".tsv", ".csv")
_FILE = click.Path(dir_okay=False, path_type=Path)
_LISTS = (".txt", ".tsv", ".csv", ".xlsx", ".json", ".jsonl")
_COUNT, _FRACTION = click.IntRange(1, 1000), click.FloatRange(0, 1)


@click.command(
    "augment",
    short_help="Write new training examples by replacing words with synonyms.",
    context_settings={"show_default": True},
)
@dump_options
@click.option(
    "-o",
    "--output",
    type=_FILE,
    required=True,
    help="Where to write the new examples: a .jsonl, .tsv, .csv or .parquet file.",
)
@overwrite_option
@model_options(
    help="Find replacements with this masked model or translation model. Many more rows change, "
    "and no dump is needed."
)
@click.option(
    "--rows",
    type=click.IntRange(1),
    metavar="N",
    help="Write only the N new rows with the highest scores.",
)
@click.option(
    "--side",
    type=click.Choice(["target", "source"]),
    default=AugmentOptions.side,
    help="Which side of a translation pair to edit. Editing the source needs --model.",
)
@click.option(
    "--copies",
    type=_COUNT,
    default=AugmentOptions.copies,
    help="The maximum number of new rows from one example. Unlimited by default with --rows.",
)
@click.option(
    "--replacements",
    type=_COUNT,
    default=AugmentOptions.replacements,
    help="The maximum number of words to replace in one row.",
)
@click.option(
    "--threshold",
    type=_FRACTION,
    help="The minimum score of a replacement.  [default: trusted pairs; with --model, 0.42]",
)
@click.option(
    "--min-probability",
    type=_FRACTION,
    default=AugmentOptions.min_probability,
    help="The minimum probability of the synonym in the recorded top-k list at that position.",
)
@click.option(
    "--protect",
    multiple=True,
    metavar="WORDS|FILE",
    help="Words to leave unchanged: a comma-separated list, or a file. Can be repeated.",
)
@click.option(
    "--synonyms",
    type=_FILE,
    help="Use only the pairs in this file, such as an edited output of analyze synonyms.",
)
@click.option(
    "--terms", type=_FILE, help="A file of domain terms, one per line. Each is treated as one word."
)
@click.option(
    "--language",
    metavar="CODE",
    help="The language of the text to edit, such as en or zh.  [default: detected]",
)
@click.option("--seed", default=AugmentOptions.seed, help="The random seed.")
@click.option(
    "--corpus",
    type=click.Path(path_type=Path),
    help="Edit the text of this data file instead of the decoded tokens. With --model and no DUMP, "
    "every row is used.",
)
@corpus_options
@click.option(
    "--skip-mismatches",
    is_flag=True,
    help="Continue even if most examples of the dump are not in --corpus.",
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
    """Write new training examples by replacing words with synonyms.

    With --model, the model finds substitutes for the words of each row. Without it, a word is
    replaced only by a trusted synonym that is in the top-k list of DUMP at that position. The
    output has only the new examples: add them to your training data.

    \b
    Examples:
      analyze augment --model distilbert/distilroberta-base --corpus reviews.csv -o more.csv
      analyze augment --model google-bert/bert-base-chinese --rows 5000 -o more.jsonl
      analyze augment -o more.jsonl
      analyze augment dumps --corpus pairs.tsv --copies 2 -o more.tsv
      analyze augment --synonyms edited.tsv --protect dose,tablet -o more.jsonl
    """
    from analyze.augment.from_dump import replacements_from_dump
    from analyze.augment.inputs import read_examples
    from analyze.augment.output import SUFFIXES, as_objects, count_changed, notes
    from analyze.augment.rewrite import new_examples
    from analyze.corpus.export import export
    from analyze.corpus.lists import read_terms
    from analyze.synonyms.files import read_pairs

    suffix = output_format(output, SUFFIXES)
    named = (source.path, synonyms, terms, corpus, reading["target_path"], model and model.name)
    inputs = [path for path in (*named, *protect) if path]
    check_output(output, inputs, overwrite)
    if given["side"] == "source" and not model:
        raise RanklensError(
            tr("--side source needs --model: a dump has no top-k lists for the source")
        )
    context = click.get_current_context()
    if given["rows"] and context.get_parameter_source("copies") == ParameterSource.DEFAULT:
        given["copies"] = given["rows"]
    options = AugmentOptions(
        protect=tuple(word for value in protect for word in _protected(value)),
        pairs=tuple(read_pairs(synonyms)) if synonyms else None,
        terms=read_terms(terms) if terms else (),
        **given,
    )
    dump, file = open_data(source, corpus, reading, model)
    if file:
        check_output(output, [path for path, _ in file.shards])
    chats = tr("chats cannot be written as TSV or CSV. Write a .jsonl file")
    if suffix in _TABLES and file and any(column.is_chat for column in file.layout.texts):
        raise RanklensError(chats)
    data = file.corpus if file else None
    if model:
        found = _from_model(model, read_examples(dump, data, options), options)
    else:
        found = replacements_from_dump(cast("Dump", dump), options, data)
    for warning in found.warnings:
        warn(warning)
    made = new_examples(found, options)
    rows = list(as_objects(made, file, options.side))
    if suffix in _TABLES and any(isinstance(row.get("messages"), list) for row in rows):
        raise RanklensError(chats)
    write_atomic(output, export(rows, output))
    if not rows and not model:
        warn(
            tr(
                "no replacement was safe enough. Record more of the corpus with analyze score, or "
                "review the output of analyze synonyms and pass it as --synonyms"
            )
        )
    if len(rows) < (wanted := options.rows or 0):
        warn(tr("only {count:,} of the {rows:,} rows could be made", count=len(rows), rows=wanted))
    for note in notes(found, made, options):
        tell(note)
    summary = tr(
        "{output}: {count:,} new examples from {changed:,} of the {seen:,} original examples",
        output=output,
        count=len(rows),
        changed=count_changed(made),
        seen=found.seen,
    )
    click.echo(summary)


def _from_model(model: Model, inputs: "ExampleSet", options: AugmentOptions) -> "ExampleSet":
    """The data is read before this, since a mistake in it should not wait for a model to load."""
    from analyze.augment.from_model import UNREADABLE, replacements_from_model

    found = replacements_from_model(model.open(), inputs, options)
    if not found.examples and found.unchanged[UNREADABLE] > len(inputs.examples) / 2:
        raise RanklensError(
            tr("this model cannot read the text. Use a model for its language, or the other --side")
        )
    return found


def _protected(value: str) -> tuple[str, ...]:
    from analyze.corpus.lists import read_terms

    # A mistyped file name must not pass for a word, and so protect nothing.
    if len(value) < 255 and (Path(value).exists() or "/" in value or value.endswith(_LISTS)):
        return read_terms(value)
    return tuple(filter(None, (word.strip() for word in value.replace("，", ",").split(","))))
