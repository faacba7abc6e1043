"""`analyze synonyms`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from analyze.cli.corpus_options import corpus_options, open_for
from analyze.cli.model_options import device_option, dtype_option
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.errors import RanklensError
from analyze.models.memory import memory_advice
from analyze.progress import tell, warn
from reports.locale import Phrase, join_list, tr, trc

if TYPE_CHECKING:
    import polars as pl

    from analyze.corpus import Corpus
    from analyze.dump import Dump
    from analyze.models.embeddings import Encoder
    from analyze.synonyms.build import Text
    from analyze.synonyms.mine import Thesaurus

_TERMINAL_PAIRS, _NAMED_TERMS = 50, 10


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
    help="A file of the field's terms, one per line. Each is treated as one word. With --corpus or "
    "--model, only their synonyms are listed.",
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
@click.option(
    "--corpus",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="A file of texts, chats or translations. Translations give pairs in both languages.",
)
@click.option(
    "--model",
    metavar="MODEL",
    help="The sentence encoder whose vectors compare terms: a hub name or a folder.  [default: "
    "with --corpus, sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2 (470 MB)]",
)
@click.option("--no-model", is_flag=True, help="Use no sentence encoder, and download nothing.")
@device_option
@dtype_option
@click.option("--prefix", help="The text to put before each term, for an encoder that needs one.")
@click.option(
    "--pairs",
    "most",
    type=click.IntRange(1),
    metavar="N",
    help="The maximum number of pairs whose only evidence is close vectors.  [default: all]",
)
@corpus_options
@memory_advice()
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
    corpus: Path | None,
    model: str | None,
    no_model: bool,
    most: int | None,
    reading: dict[str, Any],
    **encoder_settings: str | None,
) -> None:
    """Build a thesaurus from DUMP, a corpus, a model, or any mix. The best pairs come first.

    DUMP gives its top-k lists. A corpus gives its definitions and translations. A sentence encoder
    adds terms with close vectors. Each pair says why it is listed, and whether it is trusted: safe
    to swap. With --corpus, a dump is read only if you name it.

    \b
    Examples:
      analyze synonyms --corpus pairs.tsv -o synonyms.tsv
      analyze synonyms --corpus notes.txt --terms medicine.txt -o solr/synonyms.txt
      analyze synonyms dumps --corpus pairs.tsv --trusted
      analyze synonyms dumps --word begin
    """
    from analyze.corpus.lists import read_terms
    from analyze.output import check_output, write_atomic
    from analyze.synonyms import files
    from analyze.synonyms.build import Text, find_synonyms
    from analyze.synonyms.mine import mine
    from analyze.text.language import named_language

    if model and no_model:
        raise RanklensError(tr("pass either --model or --no-model"))
    if output:
        kind = files.format_of(output, kind)
        inputs = (source.path, terms, corpus, reading["target_path"], model)
        check_output(output, filter(None, inputs), overwrite)
    language = named_language(language).code if language else None
    listed = read_terms(terms) if terms else ()
    named = click.get_current_context().get_parameter_source("dump") != ParameterSource.DEFAULT
    only_a_list = model and listed and not Path(source.path).exists()
    dump = source.load() if named or not (corpus or only_a_list) else None
    if corpus:
        texts = _corpus_texts(open_for("", corpus, reading).corpus)
    elif dump:
        texts = _dump_texts(dump) if model else []
    else:
        texts = [Text(str(number), term) for number, term in enumerate(listed, 1)]
    encoder = _encoder(model, encoder_settings) if texts and not no_model else None
    mined = mine(dump, listed, language) if dump else None
    focus = _forms(word, mined) if word is not None else listed if listed and texts else None
    found = find_synonyms(texts, mined, encoder, terms=listed, focus=focus, language=language)

    pairs, trust = found.pairs, found.trust
    if most:
        only_vectors = pairs["evidence"] == "vectors"
        pairs = pairs.filter(~only_vectors | (only_vectors.cum_sum() <= most))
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
    if word is not None and mined and not texts and found.pairs.is_empty():
        warn(_why_none(mined, word))
    elif texts and found.absent and (word is None or found.pairs.is_empty()):
        first = [*found.absent[:_NAMED_TERMS], "…" if found.absent[_NAMED_TERMS:] else None]
        warn(tr("These terms do not occur in the corpus: {terms}", terms=join_list(first)))
    summary = tr(
        "{count:,} of the {supported:,} pairs found ({trusted:,} trusted)",
        count=pairs.height,
        supported=found.pairs.height,
        trusted=pairs["trusted"].sum(),
    )
    tell(tr("Wrote {summary} to {output}", summary=summary, output=output) if output else summary)


def _encoder(model: str | None, settings: dict[str, str | None]) -> "Encoder | None":
    """Load the encoder. The command goes on without the default one, but not without --model."""
    from analyze.models.embeddings import DEFAULT_ENCODER, EncoderUnavailableError, load_encoder

    try:
        return load_encoder(model or DEFAULT_ENCODER, **settings)
    except EncoderUnavailableError as error:
        if model:
            raise
        warn(
            tr(
                "Working from the corpus alone, without a sentence encoder, so fewer pairs are "
                "found. The cause: {cause}",
                cause=error.args[0],
            )
        )
        return None


def _corpus_texts(corpus: "Corpus") -> list["Text"]:
    from analyze.synonyms.build import Text

    return [
        Text(str(row.number), text, None if row.messages else row.source)
        for row in corpus.rows
        for text in [turn.content for turn in row.messages] or [row.target]
    ]


def _dump_texts(dump: "Dump") -> list["Text"]:
    from analyze.augment.inputs import recorded_examples, texts_of
    from analyze.augment.options import AugmentOptions

    inputs = recorded_examples(dump, None, AugmentOptions())
    for warning in inputs.warnings:
        warn(warning)
    return texts_of(inputs, AugmentOptions())


def _forms(word: str, mined: "Thesaurus | None") -> tuple[str, ...]:
    """`word`, and the dictionary form under which a dump's pairs list it."""
    entry = mined.lexicon.entry_of(word) if mined else None
    return (word, mined.lexicon.entries["shown"][entry]) if mined and entry is not None else (word,)


def _show(pairs: "pl.DataFrame") -> None:
    from reports.document import Column, Table
    from reports.terminal import print_blocks

    columns = [
        Column(tr("Word")),
        Column(tr("Near-synonym")),
        Column(trc("synonyms", "Score"), "number"),
        Column(tr("Trusted")),
        Column(tr("Why")),
        Column(tr("Example id")),
    ]
    shown = pairs.head(_TERMINAL_PAIRS)["word", "synonym", "score", "trusted", "why", "examples"]
    rows = [
        [*pair, tr("yes") if trusted else "", why, examples[0]["example_id"] if examples else ""]
        for *pair, trusted, why, examples in shown.iter_rows()
    ]
    print_blocks([Table(columns, rows)])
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
