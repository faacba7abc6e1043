"""`analyze score`: a dump of an existing model over a corpus."""

import shlex
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from analyze.cli.corpus_options import corpus_options
from analyze.errors import RanklensError
from analyze.models.options import ScoreOptions
from analyze.progress import tell, warn
from reports.locale import tr

if TYPE_CHECKING:
    from analyze.corpus.reader import CorpusFile

_FILE = click.Path(dir_okay=False, path_type=Path)


def _count(name: str, default: int | None, text: str, most: int | None = None) -> Any:
    kind = click.IntRange(1, most)
    return click.option(name, type=kind, default=default, show_default=True, metavar="N", help=text)


def _groups(file: "CorpusFile", column: str) -> dict[int, str]:
    """By row number. An empty cell is no group."""
    from analyze.corpus.columns import columns_of

    columns = columns_of(file.table)
    found = [c for c in columns if c.name == column]
    found += [c for c in columns if str(c.index + 1) == column]
    if not found:
        listed = ", ".join(map(str, columns[:20]))
        raise RanklensError(
            tr(
                "--group-column: {path} has no column {column!r}, only {listed}",
                path=file.path,
                column=column,
                listed=listed,
            )
        )
    return {n: str(cell) for n, cell in enumerate(found[0].cells(), 1) if cell not in (None, "")}


@click.command("score", short_help="Run an existing model over a corpus, and write a dump.")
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
    "--group-column", metavar="NAME", help="Each row's group, such as its source or its task."
)
@click.option(
    "--task",
    type=click.Choice(["seq2seq", "causal", "masked"]),
    help="The kind of model.  [default: from its configuration]",
)
@click.option("--prefix", help="Put before each source.  [default: for T5, its own that fits]")
@click.option("--source-lang", metavar="CODE", help="For mBART, M2M100 and NLLB.")
@click.option("--target-lang", metavar="CODE", help="For mBART, M2M100 and NLLB.")
@click.option(
    "--chat/--no-chat",
    default=None,
    help="Put prompts and responses in the chat template.  [default: if there is one]",
)
@click.option(
    "--chat-template",
    metavar="FILE",
    help="A Jinja file, or the model whose template to use, in place of the tokenizer's own.",
)
@click.option(
    "--contrast",
    is_flag=True,
    help="Also score each target without its prompt or source, for suspects. Takes twice as long.",
)
@click.option(
    "--mask",
    type=click.Choice(["word", "token", "none"]),
    default=ScoreOptions.mask,
    show_default=True,
    help="What a masked model has hidden at a time. none gives the best synonyms.",
)
@_count("--mask-every", ScoreOptions.mask_every, "Each copy of a row hides every Nth word.")
@_count("--copies", None, "Run only the first N masked copies.  [default: all]")
@click.option("--terms", type=_FILE, help="Terms to mask whole, one a line.")
@_count("--rows", None, "Score this many rows, drawn at random.")
@click.option("--seed", default=0, show_default=True, help="For --rows and the batches' order.")
@_count("--max-length", None, "Leave out and count longer rows.  [default: the model's limit]")
@_count("--batch-tokens", ScoreOptions.batch_tokens, "Tokens in a batch, padding included.")
@_count("--top-k", ScoreOptions.top_k, "Candidates kept for each target.", most=1000)
@click.option("--device", help="Such as cpu or cuda:1.  [default: a GPU if there is one]")
def command(
    model: str,
    data: Path,
    output: str | None,
    reading: dict[str, Any],
    terms: Path | None,
    group_column: str | None,
    **given: Any,
) -> None:
    """Run MODEL, a hub name or a folder, over the corpus DATA and write an ordinary dump.

    Row numbers, from 1, are the example ids. The same command resumes an interrupted pass.

    \b
    Examples:
      analyze score google-t5/t5-small en-de.tsv -o dumps
      analyze score ./checkpoint train.de --targets train.en -o dumps
      analyze score HuggingFaceTB/SmolLM2-135M-Instruct chats.jsonl --contrast -o dumps
      analyze score google-bert/bert-base-chinese notes.txt --terms terms.txt -o dumps
      analyze score google-bert/bert-base-chinese notes.txt --mask none -o dumps
    """
    if not (find_spec("torch") and find_spec("transformers")):
        raise RanklensError(
            tr("score needs torch and transformers: install ranklens[transformers]")
        )
    if output and Path(output).is_file():
        raise RanklensError(tr("{output} is a file: a dump is a folder", output=output))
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

    from analyze.models.loading import load_model
    from analyze.models.score import default_output, score

    output = output or default_output()
    loaded = load_model(model, options)
    needs_source = {"seq2seq": True, "masked": False}.get(loaded.task, corpus.paired)
    if needs_source != corpus.paired:
        corpus = read_corpus(data, paired=needs_source, **reading)
    for note in corpus.notes:
        warn(note)
    click.echo(corpus.preview(), err=True)
    result = score(loaded, corpus, output, options, groups)
    state = "already holds" if result.resumed >= result.batches else "holds"
    left_out = f"; {result.too_long:,} over-long rows were left out" if result.too_long else ""
    click.echo(
        tr(
            "{output} {state} {rows:,} rows and {targets:,} targets as run {run}{left_out}",
            output=output,
            state=state,
            rows=result.rows,
            targets=result.targets,
            run=result.run,
            left_out=left_out,
        )
    )
    tell(tr("next, for example: analyze report {output}", output=shlex.quote(output)))
