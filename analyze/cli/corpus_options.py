"""The options that say how a corpus file is read, for every command that takes one."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from analyze.progress import warn

if TYPE_CHECKING:
    from analyze.corpus import Corpus
    from analyze.corpus.reader import CorpusFile

_OPTIONS = {
    "target_path": click.option(
        "--targets",
        "target_path",
        type=click.Path(dir_okay=False, path_type=Path),
        help="The file of targets, if the sources and targets are two files with matching lines.",
    ),
    "columns": click.option(
        "--columns",
        metavar="SOURCE,TARGET",
        help="The source and target columns, by name or number, such as de,en or 2,1 or "
        "context+question,answer. A single column is read as plain text or as a chat.",
    ),
    "header": click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first line has the column names.  [default: detected]",
    ),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="The text encoding of the corpus.  [default: detected]"
    ),
    "sheet": click.option("--sheet", metavar="NAME", help="The sheet to read from an .xlsx file."),
}


def corpus_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options, and pass them on as `reading`: keywords for `read_corpus`."""

    @wraps(function)
    def gathered(**options: Any) -> Any:
        reading = {name: options.pop(name) for name in _OPTIONS}
        return function(reading=reading, **options)

    command: Callable[..., Any] = gathered
    for option in reversed(_OPTIONS.values()):
        command = option(command)
    return command


def open_for(task: str, path: Path, reading: dict[str, Any]) -> "CorpusFile":
    """Read the corpus as a model of this task takes it, and show how it was understood."""
    from analyze.corpus.reader import open_corpus

    file = open_corpus(path, paired={"seq2seq": True, "masked": False}.get(task), **reading)
    show_corpus(file.corpus)
    return file


def show_corpus(corpus: "Corpus") -> None:
    """Print the warnings of the reader, and the first row of `corpus` as it was read."""
    for note in corpus.notes:
        warn(note)
    click.echo(corpus.preview(), err=True)
