"""Write the reference of the commands, the Python API and the checks from the code.

    python -m docs.generate

On each page, the text above `MARKER` is written by hand and is kept.
"""

import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

import analyze
import dumper
from analyze.checks.catalog import BY_CATEGORY, SYMPTOMS
from analyze.checks.findings import CATEGORY_TITLES
from analyze.cli import main
from analyze.verify.findings import CODES
from dumper.format import TASKS
from reports.locale import use_language

FOLDER = Path(__file__).parent / "reference"
MARKER = "<!-- `make generated` writes the rest of this page from the code. -->"

_SHARED_BY = 4  # an option that this many commands have is explained only once
# Members that other modules of ranklens use, and that are not for users.
_INTERNAL = {"files", "groups", "mostly_lost", "read_attempt", "ungrouped"}
_LISTS = ("Args:", "Attributes:", "Raises:")


def _fill(text: str, indent: str = "") -> str:
    return textwrap.fill(
        " ".join(text.split()),
        100,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _table(header: list[str], rows: list[tuple[str, ...]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    escaped = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in escaped)


def _option(option: click.Option) -> tuple[str, str]:
    """An option's names and value, and its help."""
    names = ", ".join([*option.opts, *option.secondary_opts])
    if isinstance(option.type, click.Choice):
        names += " " + "|".join(option.type.choices)
    elif not option.is_flag:
        names += " " + (option.metavar or option.type.name.split()[0].upper())
    text = re.sub(r"\s*\[default: (.*)\]$", r" Default: \1.", " ".join((option.help or "").split()))
    if option.show_default:
        shown = option.show_default if isinstance(option.show_default, str) else option.default
        text += f" Default: {', '.join(shown) if isinstance(shown, list | tuple) else shown}."
    return f"`{names}`", text + (" Required." if option.required else "")


def commands() -> Iterator[str]:
    assert isinstance(main, click.Group)
    root = click.Context(main, info_name="analyze")
    with use_language("en"):
        found = {name: main.get_command(root, name) for name in main.list_commands(root)}
    each = {name: command for name, command in found.items() if command}
    options = {
        name: [_option(p) for p in command.params if isinstance(p, click.Option) and not p.hidden]
        for name, command in each.items()
    }
    counts = Counter(row for rows in options.values() for row in rows)
    shared = [row for row, count in counts.items() if count >= _SHARED_BY]
    summaries = [
        (f"[`{name}`](#analyze-{name})", command.get_short_help_str(100))
        for name, command in each.items()
    ]
    yield _table(["Command", "What it does"], [*summaries])
    yield "## Shared options"
    yield _table(["Option", "Meaning"], [*shared])
    for name, command in each.items():
        usage = " ".join(command.collect_usage_pieces(click.Context(command)))
        yield f"## `analyze {name}`"
        yield f"```text\nanalyze {name} {usage}\n```"
        for paragraph in inspect.cleandoc(command.help or "").split("\n\n"):
            if paragraph.startswith("\b"):
                examples = paragraph.removeprefix("\b\n").removeprefix("Examples:\n")
                yield f"```sh\n{textwrap.dedent(examples)}\n```"
            else:
                yield _fill(paragraph)
        yield _table(["Option", "Meaning"], [row for row in options[name] if row not in shared])
        if used := [row[0].split()[0].strip("`,") for row in options[name] if row in shared]:
            yield _fill(f"[Shared options](#shared-options): `{'`, `'.join(used)}`.")


def _docstring(text: str) -> Iterator[str]:
    """A docstring in Google's style, as Markdown."""
    for block in re.split(r"\n\n(?=\S)", text):
        title, _, body = block.partition("\n")
        body = textwrap.dedent(body)
        if title in _LISTS:
            items = [item.split(": ", 1) for item in re.split(r"\n(?=\S)", body)]
            yield "Arguments:" if title == "Args:" else title
            yield "\n".join(_fill(f"- `{name}`: {meaning}", "  ") for name, meaning in items)
        elif title == "Example:":
            language = "pycon" if body.startswith(">>>") else "python"
            yield body if body.startswith("```") else f"```{language}\n{body}\n```"
        else:
            yield _fill(block)


def _call(name: str, function: Callable[..., Any]) -> str:
    """A signature without annotations, whose spelling depends on the version of Python."""
    parameters = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"```text\n{_fill(f'{name}{inspect.Signature(bare)}', '    ')}\n```"


def _members(name: str, cls: type) -> Iterator[str]:
    public = {k: v for k, v in vars(cls).items() if not k.startswith(("_", "on_"))}
    members = {k: v for k, v in public.items() if k not in _INTERNAL and v.__doc__}
    properties = {k: v.__doc__ or "" for k, v in members.items() if inspect.isdatadescriptor(v)}
    if properties:
        yield "Properties:"
        yield "\n".join(_fill(f"- `{key}`: {text}", "  ") for key, text in properties.items())
    for key, method in members.items():
        if inspect.isfunction(method):
            yield f"#### `{name}.{key}`"
            yield _call(key, method)
            yield from _docstring(inspect.getdoc(method) or "")


def python() -> Iterator[str]:
    # Users start from the classes of `dumper`, and from the functions of `analyze`.
    for module, is_later in ((dumper, str.islower), (analyze, lambda name: not name.islower())):
        yield f"## `{module.__name__}`"
        for name in sorted(module.__all__, key=is_later):
            item = getattr(module, name)
            text = inspect.getdoc(item) or ""
            yield f"### `{module.__name__}.{name}`"
            if inspect.isfunction(item) or "\nArgs:" in text:  # other classes are only returned
                yield _call(name, item)
            yield from _docstring(text)
            if inspect.isclass(item):
                yield from _members(name, item)


def checks() -> Iterator[str]:
    for category, each in BY_CATEGORY.items():
        yield f"## {CATEGORY_TITLES[category].en}"
        yield f"This category is `{category}` in JSON."
        for check in each:
            only = f" ({', '.join(check.tasks)})" if not set(TASKS) <= set(check.tasks) else ""
            yield f"### `{check.code}`"
            yield from map(_fill, f"**{check.title.en}**{only}. {check.description}".split("\n\n"))
            yield _fill(f"Fix: {check.fix.loop.en}")
            if symptoms := SYMPTOMS.get(check.code):
                yield _fill(f"Can explain: `{'`, `'.join(symptoms)}`.")
    yield "## Exports"
    yield "These are the codes of [`analyze verify`](../guides/checkpoints.md#verify-the-export)."
    for code, description in CODES.items():
        yield f"### `{code}`"
        yield _fill(description)


PAGES = {"commands.md": commands, "python.md": python, "checks.md": checks}


def render(name: str) -> str:
    """What the page with this file name should contain."""
    by_hand = (FOLDER / name).read_text(encoding="utf-8").partition(MARKER)[0]
    return by_hand + "\n\n".join([MARKER, *PAGES[name]()]) + "\n"


if __name__ == "__main__":
    for page in PAGES:
        (FOLDER / page).write_text(render(page), encoding="utf-8")
