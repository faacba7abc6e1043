"""`analyze score`: a dump of an existing model over a corpus."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from analyze.cli.corpus_options import corpus_options, show_corpus
from analyze.cli.model_options import device_option, dtype_option
from analyze.errors import RanklensError
from analyze.models.options import ScoreOptions, require_transformers
from analyze.progress import printable, tell, working
from reports.locale import tr, trn

if TYPE_CHECKING:
    from analyze.corpus.reader import CorpusFile

_FILE = click.Path(dir_okay=False, path_type=Path)


def _count(name: str, default: int | None, *, help: str, most: int | None = None) -> Any:
    kind = click.IntRange(1, most)
    return click.option(name, type=kind, default=default, show_default=True, metavar="N", help=help)


def _groups(file: "CorpusFile", column: str) -> dict[int, str]:
    """The group of each row number. A row with an empty cell has none."""
    from analyze.corpus.columns import columns_of, find_column

    cells = find_column(columns_of(file.table), column).cells()
    return {n: str(cell) for n, cell in enumerate(cells, 1) if cell not in (None, "")}


@click.command("score", short_help="Run a trained model on a dataset, and record its predictions.")
@click.argument("model")
@click.argument("data", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    metavar="DUMP",
    help="The folder to write to.  [default: dumps, or scored if dumps holds a training run]",
)
@corpus_options
@click.option(
    "--group-column",
    metavar="NAME",
    help="The column that names each row's group, such as its data source or task.",
)
@click.option(
    "--task",
    type=click.Choice(["seq2seq", "causal", "masked"]),
    help="The type of model.  [default: from its config]",
)
@click.option(
    "--prefix", help="Text to put before each source.  [default: for T5, its best task prefix]"
)
@click.option(
    "--source-lang", metavar="CODE", help="The source language, for mBART, M2M100 and NLLB."
)
@click.option(
    "--target-lang", metavar="CODE", help="The target language, for mBART, M2M100 and NLLB."
)
@click.option(
    "--chat/--no-chat",
    default=None,
    help="Apply the chat template to prompts and answers.  [default: if there is one]",
)
@click.option(
    "--chat-template",
    metavar="FILE",
    help="Use this chat template: a Jinja file, or the name of a model that has one.",
)
@click.option(
    "--contrast",
    is_flag=True,
    help="Also score each target without its prompt or source, so that analyze suspects can find "
    "answers that belong to another row. Takes twice as long.",
)
@click.option(
    "--mask",
    type=click.Choice(["word", "token", "none"]),
    default=ScoreOptions.mask,
    show_default=True,
    help="For masked LMs: mask whole words, single tokens, or nothing. none is best for analyze "
    "synonyms.",
)
@_count(
    "--mask-every",
    ScoreOptions.mask_every,
    help="For masked LMs: mask every Nth word in each of N copies of a row.",
)
@_count("--copies", None, help="For masked LMs: run only the first N copies.  [default: all]")
@click.option("--terms", type=_FILE, help="For masked LMs: a file of terms to mask as one word.")
@_count("--rows", None, help="Score a random sample of N rows.  [default: all rows]")
@click.option(
    "--seed",
    default=0,
    show_default=True,
    help="The seed for --rows and for the order of the batches.",
)
@_count(
    "--max-length", None, help="Skip rows with more than N tokens.  [default: the model's limit]"
)
@_count(
    "--batch-tokens", ScoreOptions.batch_tokens, help="The batch size in tokens, including padding."
)
@_count(
    "--top-k", ScoreOptions.top_k, help="How many predictions to record for each target.", most=1000
)
@device_option
@dtype_option
def command(
    model: str,
    data: Path,
    output: str | None,
    reading: dict[str, Any],
    terms: Path | None,
    group_column: str | None,
    **given: Any,
) -> None:
    """Run MODEL on every row of the dataset DATA, and record its predictions as a dump.

    MODEL is a name on the Hugging Face Hub or a folder. The other commands read the result as they
    read a training run. The id of an example is its row number, counted from 1. If the command is
    interrupted, run it again to resume.

    \b
    Examples:
      analyze score google-t5/t5-small en-de.tsv -o dumps
      analyze score ./checkpoint train.de --targets train.en -o dumps
      analyze score HuggingFaceTB/SmolLM2-135M-Instruct chats.jsonl --contrast -o dumps
      analyze score google-bert/bert-base-chinese notes.txt --terms terms.txt -o dumps
      analyze score google-bert/bert-base-chinese notes.txt --mask none -o dumps
    """
    require_transformers()
    if output and Path(output).is_file():
        raise RanklensError(tr("{output} is a file, but -o must name a folder", output=output))
    from analyze.corpus import read_corpus
    from analyze.corpus.lists import read_terms
    from analyze.corpus.reader import open_corpus

    # Read first: a mistake in the file should not wait for a model to load.
    file = open_corpus(data, **reading)
    corpus, groups = file.corpus, _groups(file, group_column) if group_column else None
    if name := given.pop("chat_template"):
        from analyze.models.chat import read_template

        given["chat_template"] = read_template(name)
    options = ScoreOptions(terms=read_terms(terms) if terms else (), **given)

    with working(tr("importing torch and transformers")):
        from analyze.models.loading import load_model
        from analyze.models.score import default_output, score

    output = output or default_output()
    loaded = load_model(model, options)
    needs_source = {"seq2seq": True, "masked": False}.get(loaded.task, corpus.paired)
    if needs_source != corpus.paired:
        corpus = read_corpus(data, paired=needs_source, **reading)
    show_corpus(corpus)
    result = score(loaded, corpus, output, options, groups)
    if result.resumed >= result.batches:
        click.echo(tr("This model has already scored this data, so it was not run again."))
    line = tr(
        "wrote {rows:,} rows ({targets:,} target tokens) to {output}, as the run {run}",
        output=output,
        rows=result.rows,
        targets=result.targets,
        run=result.run,
    )
    click.echo(printable(str(line)))
    if skipped := result.too_long:
        click.echo(
            trn(
                "Skipped {n:,} row that is too long.",
                "Skipped {n:,} rows that are too long.",
                skipped,
            )
        )
    tell(tr("to see the results, run: analyze report {output}", output=shlex.quote(output)))
