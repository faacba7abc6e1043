"""`analyze synonyms`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click

from analyze.cli.corpus_options import corpus_options, open_for
from analyze.cli.model_options import Model, corpus_alone, model_options
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.errors import RanklensError
from analyze.progress import tell, warn
from reports.locale import Phrase, current_language, tr

if TYPE_CHECKING:
    import polars as pl

    from analyze.corpus import Corpus
    from analyze.synonyms.field import Text
    from analyze.synonyms.mine import Thesaurus
    from analyze.synonyms.trust import Trust

_TERMINAL_PAIRS = 50


@click.command("synonyms")
@dump_options
@click.option("-o", "--output", type=click.Path(path_type=Path), help="A .tsv, .jsonl or .txt.")
@overwrite_option
@click.option(
    "--format",
    "kind",
    type=click.Choice(["tsv", "jsonl", "solr"]),
    help="[default: by the output's name, where .txt is Solr; TSV in a pipe]",
)
@click.option("--word", help="Only this word's synonyms. Any of its forms will do.")
@click.option(
    "--terms",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A field's terms, one a line, to keep whole.",
)
@click.option("--language", metavar="CODE", help="Such as en, de or zh.  [default: detected]")
@click.option(
    "--min-score",
    type=click.FloatRange(0, 1),
    help="Only pairs that score this or more.  [default: all; for Solr, the trusted pairs]",
)
@click.option("--trusted", is_flag=True, help="Only the pairs that augment would use.")
@model_options("Ask this masked model or translator. It finds terms of several words too.")
@click.option(
    "--pairs",
    "most",
    type=click.IntRange(1),
    default=300,
    show_default=True,
    metavar="N",
    help="With --model: how many close pairs to try, among six times as many terms.",
)
@click.option(
    "--corpus",
    type=click.Path(path_type=Path),
    help="With --model: read this file instead of a dump.",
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
    """Mine near-synonyms from the top-k lists, or ask a model for them. The best come first.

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

    if corpus and not model:
        raise RanklensError(tr("{flag} needs --model", flag="--corpus"))
    if output:
        kind = files.format_of(output, kind)
        inputs = (source.path, terms, corpus, reading["target_path"], model.name if model else None)
        check_output(output, filter(None, inputs), overwrite)
    kept_whole = read_terms(terms) if terms else ()
    if model:
        texts = _texts(source, corpus, reading)
        pairs, trust = _asked(model, texts, kept_whole, word, language, most)
    else:
        thesaurus = mine(source.load(), kept_whole, language)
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
        "{count:,} of {supported:,} supported pairs, {trusted:,} trusted",
        count=pairs.height,
        supported=supported,
        trusted=pairs["trusted"].sum(),
    )
    tell(tr("Wrote {summary}, to {output}", summary=summary, output=output) if output else summary)


def _texts(source: DumpArguments, corpus: Path | None, reading: dict[str, Any]) -> list["Text"]:
    from analyze.augment.options import Options
    from analyze.augment.stock import from_corpus, from_dump
    from analyze.examples.passages import EDITABLE
    from analyze.synonyms.field import Text

    dump = None if corpus_alone(corpus) else source.load()
    rows = open_for(dump.task if dump else "", corpus, reading).corpus if corpus else None
    stock = from_dump(dump, Options(), rows) if dump else from_corpus(cast("Corpus", rows))
    for warning in stock.warnings:
        warn(warning)
    return [
        Text(example.id, part.text, example.text_of("source"))
        for example in stock.examples
        for part in example.parts
        if part.role in EDITABLE
    ]


def _asked(
    model: Model,
    texts: list["Text"],
    terms: tuple[str, ...],
    word: str | None,
    language: str | None,
    most: int,
) -> tuple["pl.DataFrame", "Trust"]:
    from analyze.synonyms.field import Field

    focus = terms if word is None else (word,)
    field = Field(texts, terms, language, known=focus)
    finder = model.open()
    from analyze.synonyms.asked import ask

    asked = ask(finder, field, focus, most)
    return asked.pairs, asked.trust


def _show(pairs: "pl.DataFrame") -> None:
    from analyze.report.sections.synonyms import pairs_table
    from reports.terminal import print_blocks

    print_blocks([pairs_table(pairs.head(_TERMINAL_PAIRS))], language=current_language())
    if pairs.height > _TERMINAL_PAIRS:
        tell(
            tr(
                "These are the best {terminal_pairs}: -o FILE writes all.",
                terminal_pairs=_TERMINAL_PAIRS,
            )
        )


def _why_none(thesaurus: "Thesaurus", word: str) -> Phrase:
    number = thesaurus.entry_of(word)
    if number is None:
        return tr(
            "{word!r} is not a word of the mined text; a term of several words needs --terms",
            word=word,
        )
    entry = thesaurus.evidence.lexicon.entries.row(number, named=True)
    if not entry["usable"]:
        kind = tr("a name") if entry["name"] else tr("a number or a function word")
        return tr(
            "{word!r} was taken for {kind}: list it in --terms to mine it all the same",
            word=word,
            kind=kind,
        )
    return tr(
        "{word!r} occurs {count:,} times, and no synonym was backed in two examples",
        word=word,
        count=entry["count"],
    )
