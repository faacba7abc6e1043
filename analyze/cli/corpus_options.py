"""The options that say how a corpus file is read, for every command that takes one."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

_OPTIONS = {
    "target_path": click.option(
        "--targets",
        "target_path",
        type=click.Path(dir_okay=False, path_type=Path),
        help="The target side, where the corpus is two line-aligned files.",
    ),
    "columns": click.option(
        "--columns",
        metavar="SOURCE,TARGET",
        help="Columns by name or number, such as de,en or 2,1. One alone is plain text.",
    ),
    "header": click.option(
        "--header/--no-header",
        default=None,
        help="Whether the first line names the columns.  [default: if the names are familiar]",
    ),
    "encoding": click.option(
        "--encoding", metavar="NAME", help="The corpus's encoding.  [default: detected]"
    ),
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
