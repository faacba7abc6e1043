"""`analyze augment`: new training examples."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from analyze.augment.options import ENTAILMENT_MODEL, AugmentOptions
from analyze.cli.corpus_options import corpus_options
from analyze.cli.model_options import Model, model_options, open_data, placement_options
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.errors import RanklensError
from analyze.output import check_output, output_format
from analyze.progress import tell, warn
from reports.locale import tr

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
    help="Find substitutes for everyday words with this masked model or translation model. Many "
    "more rows change."
)
@click.option(
    "--entailment-model",
    default=ENTAILMENT_MODEL,
    metavar="MODEL",
    help="The NLI model that checks the replacements of everyday words. If it cannot be loaded, "
    "only listed synonyms and trusted synonyms of terms are used.",
)
@click.option(
    "--rows",
    type=click.IntRange(1),
    metavar="N",
    help="Write only the N best new rows, those that replace a term first. If fewer pass every "
    "check, fewer are written.",
)
@click.option(
    "--side",
    type=click.Choice(["target", "source"]),
    default=AugmentOptions.side,
    help="Which side of a pair to edit: the target or answer, or the source or prompt.",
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
    help="The minimum score of a replacement.  [default: trusted pairs; with --model, "
    "0.42, or 0.55 in Chinese]",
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
    help="Use only the pairs in this file: an output of analyze synonyms, or your own list with "
    "two columns.",
)
@click.option(
    "--terms",
    type=_FILE,
    help="A file of the field's terms, one per line. Each changes only as a whole, and only to a "
    "trusted or listed synonym.",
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
    help="Edit the text of this data file instead of the decoded tokens. Without a DUMP, every "
    "row is used.",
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
    entailment_model: str,
    protect: tuple[str, ...],
    synonyms: Path | None,
    terms: Path | None,
    corpus: Path | None,
    reading: dict[str, Any],
    **given: Any,
) -> None:
    """Write new training examples by replacing words with synonyms.

    A term of the field, a name or an abbreviation changes only to a synonym that is trusted, or is
    in your --synonyms list. These replacements come first, and need no model. Without --synonyms,
    the trusted pairs are mined from the data, as by `analyze synonyms`.

    An everyday word changes to a substitute from --model, or to a synonym in the top-k list of
    DUMP. Unless you listed the pair, an entailment model must find that the meaning is the same.

    Words that the prompt contains or asks for never change. The output has only the new examples,
    each with its own id: add them to your training data. If the run is stopped, the output has the
    examples that were made until then.

    \b
    Examples:
      analyze augment --corpus notes.jsonl --synonyms thesaurus.tsv -o more.jsonl
      analyze augment --corpus pairs.tsv --synonyms my_list.csv --side source -o more.tsv
      analyze augment --corpus reviews.csv --model distilbert/distilroberta-base -o more.csv
      analyze augment dumps --corpus pairs.tsv --rows 5000 --protect dose,tablet -o more.tsv
    """
    from analyze.augment.inputs import read_inputs
    from analyze.augment.meaning import MeaningCheck
    from analyze.augment.output import SUFFIXES, Writer, count_changed, is_chat, notes
    from analyze.augment.pipeline import UNREADABLE, Pipeline
    from analyze.augment.rewrite import new_examples
    from analyze.corpus.lists import read_terms
    from analyze.synonyms.files import read_thesaurus

    suffix = output_format(output, SUFFIXES)
    named = (source.path, synonyms, terms, corpus, reading["target_path"], model and model.name)
    check_output(output, [path for path in (*named, entailment_model, *protect) if path], overwrite)
    context = click.get_current_context()
    if given["rows"] and context.get_parameter_source("copies") == ParameterSource.DEFAULT:
        given["copies"] = given["rows"]
    pairs = read_thesaurus(synonyms) if synonyms else None
    if pairs and not model and (least := given["threshold"]):
        pairs = [pair for pair in pairs if pair.score is None or pair.score >= least]
    options = AugmentOptions(
        protect=tuple(word for value in protect for word in _protected(value)),
        pairs=None if pairs is None else tuple(pairs),
        terms=read_terms(terms) if terms else (),
        **given,
    )
    dump, file = open_data(source, corpus, reading, bool(model or synonyms))
    if file:
        check_output(output, [path for path, _ in file.shards])
    # The data is read first, since a mistake in it should not wait for a model to load.
    inputs = read_inputs(dump, file, options, use_top_k=not model)
    if file:
        has_chats = any(column.is_chat for column in file.layout.texts)
    else:
        has_chats = any(is_chat(example.parts) for example in inputs.examples)
    if has_chats and suffix in _TABLES:
        raise RanklensError(tr("chats cannot be written as TSV or CSV. Write a .jsonl file"))
    finder = model.open() if model else None
    pipeline = Pipeline(
        inputs, options, MeaningCheck(entailment_model, placement_options()), finder
    )
    words = pipeline.corpus.lexicon
    unknown = finder.language_warnings(words.common_words, words.language) if finder else []
    for warning in (*inputs.warnings, *unknown):
        warn(warning)
    writer = Writer(output, file, options)
    with _terminate_as_interrupt():
        writer.run(pipeline)
    found = pipeline.result()
    if not found.examples and found.unchanged[UNREADABLE] > len(inputs.examples) / 2:
        raise RanklensError(
            tr("this model cannot read the text. Use a model for its language, or the other --side")
        )
    writer.write(made := new_examples(found, options))
    if len(made) < (wanted := options.rows or 0):
        warn(tr("only {count:,} of the {rows:,} rows could be made", count=len(made), rows=wanted))
    for note in notes(found, made, options):
        tell(note)
    summary = tr(
        "{output}: {count:,} new examples from {changed:,} of the {seen:,} original examples",
        output=output,
        count=len(made),
        changed=count_changed(made),
        seen=found.seen,
    )
    click.echo(summary)


@contextmanager
def _terminate_as_interrupt() -> Iterator[None]:
    """A job scheduler stops a run with SIGTERM. Handle that like Ctrl-C, which saves the rows."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _protected(value: str) -> tuple[str, ...]:
    from analyze.corpus.lists import read_terms

    # A mistyped file name must not pass for a word, and so protect nothing.
    if len(value) < 255 and (Path(value).exists() or "/" in value or value.endswith(_LISTS)):
        return read_terms(value)
    return tuple(filter(None, (word.strip() for word in value.replace("，", ",").split(","))))
