"""`analyze synonyms`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from analyze.cli.corpus_options import corpus_options
from analyze.cli.model_options import Model, model_options, open_data
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.errors import RanklensError
from analyze.progress import tell, warn
from reports.locale import Phrase, tr

if TYPE_CHECKING:
    import polars as pl

    from analyze.corpus.reader import CorpusFile
    from analyze.dump import Dump
    from analyze.synonyms.mine import Thesaurus
    from analyze.synonyms.terms import Text

_TERMINAL_PAIRS = 50


@click.command("synonyms")
@dump_options
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Where to write the pairs: a .tsv, .jsonl or .txt (Solr) file.",
)
@overwrite_option
@click.option(
    "--format",
    "kind",
    type=click.Choice(["tsv", "jsonl", "solr"]),
    help="The output format.  [default: from the extension of --output; TSV in a pipe]",
)
@click.option("--word", help="List only the synonyms of this word, given in any of its forms.")
@click.option(
    "--terms",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A file of domain terms, one per line. Each is treated as one word.",
)
@click.option(
    "--language",
    metavar="CODE",
    help="The language of the targets, such as en or zh.  [default: detected]",
)
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    help="The minimum score of a pair.  [default: all; for Solr, the trusted pairs]",
)
@click.option(
    "--trusted", is_flag=True, help="List only the trusted pairs, which analyze augment uses."
)
@model_options(
    help="Find synonyms with this masked model or translation model. It also finds phrases."
)
@click.option(
    "--pairs",
    "most",
    type=click.IntRange(1),
    default=300,
    show_default=True,
    metavar="N",
    help="With --model: how many pairs of similar terms to score.",
)
@click.option(
    "--corpus",
    type=click.Path(path_type=Path),
    help="With --model: read this data file instead of a dump.",
)
@corpus_options
def command(
    source: DumpArguments,
    output: Path | None,
    overwrite: bool,
    kind: str | None,
    word: str | None,
    terms: Path | None,
    language: str | None,
    min_score: float | None,
    trusted: bool,
    model: Model | None,
    most: int,
    corpus: Path | None,
    reading: dict[str, Any],
) -> None:
    """Find near-synonyms in the top-k lists of DUMP, or with a model. The best pairs come first.

    \b
    Examples:
      analyze synonyms dumps -o synonyms.tsv
      analyze synonyms dumps --word begin
      analyze synonyms dumps --terms medicine.txt -o solr/synonyms.txt
      analyze synonyms --model google-bert/bert-base-chinese --corpus notes.txt -o pairs.tsv
    """
    from analyze.corpus.lists import read_terms
    from analyze.output import check_output, write_atomic
    from analyze.synonyms import files
    from analyze.synonyms.mine import mine
    from analyze.synonyms.terms import TermIndex

    if corpus and not model:
        raise RanklensError(tr("{flag} needs --model", flag="--corpus"))
    if output:
        kind = files.format_of(output, kind)
        inputs = (source.path, terms, corpus, reading["target_path"], model.name if model else None)
        check_output(output, filter(None, inputs), overwrite)
    kept_whole = read_terms(terms) if terms else ()
    dump, file = open_data(source, corpus, reading, model)
    if model:
        focus = kept_whole if word is None else (word,)
        index = TermIndex(_texts(dump, file), kept_whole, language, known=focus)
        # Imported last, since a mistake in the data should not wait for torch to load.
        from analyze.synonyms.from_model import find_synonyms

        pairs, trust = find_synonyms(model.open(), index, focus, most)
    else:
        thesaurus = mine(cast("Dump", dump), kept_whole, language)
        pairs, trust = thesaurus.pairs if word is None else thesaurus.look_up(word), thesaurus.trust
    supported = pairs.height
    # Solr's format has no scores to tell the good pairs by, and goes straight into use.
    if trusted or (kind == "solr" and min_score is None):
        pairs = pairs.filter("trusted")
    pairs = pairs.filter(pairs["score"] >= (min_score or 0))
    if output:
        write_atomic(output, files.render(pairs, trust, kind or "tsv"))
    elif kind or not sys.stdout.isatty():
        click.echo(files.render(pairs, trust, kind or "tsv").encode(), nl=False)
    elif pairs.height:
        _show(pairs)
    tell(tr("{headline}. {basis}", headline=trust.headline, basis=trust.basis))
    for note in trust.notes:
        warn(note)
    if word is not None and not supported and not model:
        warn(_why_none(thesaurus, word))
    summary = tr(
        "{count:,} of the {supported:,} pairs found ({trusted:,} trusted)",
        count=pairs.height,
        supported=supported,
        trusted=pairs["trusted"].sum(),
    )
    tell(tr("Wrote {summary} to {output}", summary=summary, output=output) if output else summary)


def _texts(dump: "Dump | None", file: "CorpusFile | None") -> list["Text"]:
    from analyze.augment.inputs import read_examples
    from analyze.augment.options import AugmentOptions
    from analyze.examples.passages import EDITABLE
    from analyze.synonyms.terms import Text

    inputs = read_examples(dump, file.corpus if file else None, AugmentOptions())
    for warning in inputs.warnings:
        warn(warning)
    return [
        Text(example.id, part.text, example.text_of("source"))
        for example in inputs.examples
        for part in example.parts
        if part.role in EDITABLE
    ]


def _show(pairs: "pl.DataFrame") -> None:
    from analyze.report.sections.synonyms import pairs_table
    from reports.terminal import print_blocks

    print_blocks([pairs_table(pairs.head(_TERMINAL_PAIRS))])
    if pairs.height > _TERMINAL_PAIRS:
        tell(tr("These are the best {count}. Use -o FILE to write all.", count=_TERMINAL_PAIRS))


def _why_none(thesaurus: "Thesaurus", word: str) -> Phrase:
    number = thesaurus.lexicon.entry_of(word)
    if number is None:
        return tr(
            "{word!r} does not occur in the recorded text. List a phrase in --terms to find it",
            word=word,
        )
    entry = thesaurus.lexicon.entries.row(number, named=True)
    if not entry["usable"]:
        kind = tr("a name") if entry["name"] else tr("a number or a function word")
        return tr(
            "{word!r} was skipped as {kind}. List it in --terms to include it",
            word=word,
            kind=kind,
        )
    return tr(
        "{word!r} occurs {count:,} times, but no synonym is in its top-k lists in two examples",
        word=word,
        count=entry["count"],
    )
