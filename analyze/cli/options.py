"""The arguments that every command which reads a dump shares."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from analyze.progress import tell, warn
from reports.locale import current_language, languages, tr

if TYPE_CHECKING:
    from analyze.dump import Dump

Command = Callable[..., Any]


_language = functools.partial(
    click.option,
    "--lang",
    type=click.Choice(languages()),
    default=current_language,  # `analyze.cli` has already set it, from this option or the locale
    help="The language of the output.  [default: from the locale, or en]",
)
language_option = _language()
bleu_option = click.option(
    "--bleu-unit",
    type=click.Choice(["characters", "words"]),
    default="characters",
    show_default=True,
    help="The unit of BLEU for Chinese text. Other languages always use words.",
)
overwrite_option = click.option(
    "--overwrite", is_flag=True, help="Replace an existing output file. Inputs are never replaced."
)
no_text_option = click.option(
    "--no-text", is_flag=True, help="Remove all text, tokens and ids, so the output can be shared."
)


@dataclass(frozen=True)
class DumpArguments:
    """The dump that the command line names, and the part of it to read."""

    path: str
    run: str | None
    steps: tuple[int | None, int | None] | None
    splits: tuple[str, ...] | None
    scheduler: str | None
    cache: bool
    groups: tuple[str, ...] | None = None

    def load(self, path: str | None = None, run: str | None = None) -> "Dump":
        """Open the dump, or another `path` or `run` with the same selection."""
        from analyze.dump import load
        from analyze.dump.loading import partial_notice, require_names

        dump = load(
            path or self.path,
            run=run or self.run,
            steps=self.steps,
            splits=self.splits,
            groups=self.groups,
            scheduler=self.scheduler,
            cache=self.cache,
        )
        if others := [name for name in dump.runs if name != dump.run]:
            tell(
                tr(
                    "reading run {run} of {path}; use --run to choose another: {others}",
                    run=dump.run,
                    path=dump.path,
                    others=", ".join(others[:10]) + (", …" if others[10:] else ""),
                )
            )
        if notice := partial_notice(dump.scored_fraction):
            warn(notice)
        require_names(dump)
        return dump


def _parse_steps(
    ctx: click.Context, param: click.Parameter, text: str | None
) -> tuple[int | None, int | None] | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{0,18})(?:(:|-|\.\.)(\d{0,18}))?", re.sub("[_ ]", "", text))
    if not match or not (match[1] or match[3]) or text.startswith("-"):
        raise click.BadParameter(
            str(
                tr(
                    "{text!r} is not a range of steps. Examples: 100:500, 100:, :500, 100",
                    text=text,
                )
            )
        )
    first = int(match[1]) if match[1] else None
    last = int(match[3]) if match[3] else None if match[2] else first
    if first is not None and last is not None and first > last:
        raise click.BadParameter(
            str(tr("in {text!r}, the last step is before the first", text=text))
        )
    return first, last


def selection_options(command: Command) -> Command:
    """Add the options that choose what is read, and how. The command receives `source`."""

    @click.option("--run", metavar="NAME", help="The run to read.  [default: the latest]")
    @click.option(
        "--steps",
        metavar="FIRST:LAST",
        callback=_parse_steps,
        help="Read only these steps, including both ends. Either end can be omitted.",
    )
    @click.option(
        "--split", metavar="NAME", multiple=True, help="Read only this split. Can be repeated."
    )
    @click.option(
        "--group", metavar="NAME", multiple=True, help="Read only this group. Can be repeated."
    )
    @click.option("--scheduler", metavar="ADDRESS", help="Read the files on this Dask cluster.")
    @click.option("--no-cache", is_flag=True, help="Do not read or write the cache.")
    @functools.wraps(command)
    def wrapper(*args: Any, **options: Any) -> Any:
        source = DumpArguments(
            path=options.pop("dump", "dumps"),
            run=options.pop("run"),
            steps=options.pop("steps"),
            splits=options.pop("split") or None,
            scheduler=options.pop("scheduler"),
            cache=not options.pop("no_cache"),
            groups=options.pop("group") or None,
        )
        return command(*args, source=source, **options)

    return wrapper


def with_language(command: click.Command) -> click.Command:
    """Give a command `--lang` if it has none. `reports.locale.current_language` has its value."""
    if not any("--lang" in param.opts for param in command.params):
        _language(expose_value=False)(command)
    return command


def dump_options(command: Command) -> Command:
    """Add DUMP, a folder or URL, and `selection_options`."""
    return click.argument("dump", default="dumps")(selection_options(command))
