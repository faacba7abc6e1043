"""The `analyze` command. Subcommand NAME is `command` in `analyze/cli/NAME.py`."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import click

from analyze.cli.options import with_language
from analyze.cli.translation import requested_language, translate_click, translated
from analyze.errors import RanklensError
from analyze.progress import printable
from reports.locale import use_language

_COMMANDS = (
    "record",
    "report",
    "show",
    "check",
    "suspects",
    "clean",
    "synonyms",
    "glossary",
    "substitutes",
    "augment",
    "soft-labels",
    "score",
    "compare",
    "verify",
)
_BROKEN_PIPE, _INTERRUPTED = 141, 130  # as a shell reports these signals
_GC_THRESHOLD = 500_000


class _Failure(click.ClickException):
    exit_code = 2


class _Group(click.Group):
    def main(self, args: Sequence[str] | None = None, *rest: Any, **options: Any) -> Any:
        translate_click()
        with use_language(requested_language(sys.argv[1:] if args is None else args)):
            return click.Group.main(translated(self), args, *rest, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        return translated(with_language(module.command))

    def invoke(self, ctx: click.Context) -> Any:
        # Click would exit with 1 on a closed pipe or Ctrl-C, and 1 means "check found an error".
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_BROKEN_PIPE)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except (RanklensError, OSError) as error:
            lines = str(error).split("\n") if getattr(error, "multiline", False) else [str(error)]
            raise _Failure("\n".join(map(printable, lines))) from error


@with_language
@click.group(cls=_Group, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(
    package_name="ranklens", message="ranklens %(version)s", help="Show the version and exit."
)
@click.pass_context
def main(ctx: click.Context) -> None:
    """Analyze a training run from its dump: the folder that `Dumper` or a callback wrote.

    \b
    Examples:
      analyze report                  write report.html for ./dumps
      analyze check runs/a --strict   exit with 1 if the run has a problem
      analyze show --follow           watch a run while it trains
    """
    # Commands make very many small objects. Searching them for cycles would cost a fifth more time.
    gc.set_threshold(_GC_THRESHOLD)
    if os.environ.get("NO_COLOR"):
        ctx.color = False
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that cannot show Chinese should not end the command.
        sys.stdout.reconfigure(errors="backslashreplace")
