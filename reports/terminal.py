"""Text for a terminal or a pipe."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import groupby
from typing import TextIO

from rich import box
from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from reports import document as d
from reports.locale import current_language
from reports.shared import example_text
from reports.shared.charts import downsample
from reports.shared.labels import word
from reports.shared.tables import bars, is_numeric, metric_list, printed_rows
from reports.text import (
    format_number,
    is_finite,
    visible,
    visible_lines,
    visible_piece,
    visible_spaces,
)

_PIPE_WIDTH = 120
_CURVE_POINTS = 32
_LEVEL_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold", "ok": "bold blue"}
_SPAN_STYLES: dict[type, str] = {d.Code: "cyan", d.Piece: "cyan", d.Strong: "bold"}
_SPAN_TEXTS: dict[type, Callable[[str], str]] = {d.Piece: visible_piece, d.Verbatim: visible_spaces}
_MAX_EXCERPT_TOKENS = 120
# Both colours are set, so that they read on light and on dark terminals.
_BAND_STYLES = (
    "color(16) on color(153)",
    "color(16) on color(229)",
    "color(16) on color(222)",
    "color(16) on color(209)",
    "color(231) on color(161)",
    "color(231) on color(54)",
)
_KIND_STYLES = {"prompt": "dim", "special": "cyan", "padding": "dim italic"}


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which means that a check failed


def print_document(document: d.Document, file: TextIO | None = None) -> None:
    """Print a whole document, to standard output unless `file` is given."""
    opening: list[d.Block] = [d.Paragraph(d.Strong(document.title))]
    if document.subtitle:
        opening.append(d.Paragraph(document.subtitle, muted=True))
    if overview := document.overview:
        opening += [d.Paragraph(d.Strong(overview.verdict)), *overview.blocks]
    print_blocks([*opening, *document.blocks], document.examples, document.language, file)


def print_blocks(
    blocks: Sequence[d.Block],
    examples: Sequence[d.Example] = (),
    language: d.Language | None = None,
    file: TextIO | None = None,
) -> None:
    """Print blocks: in colour on a terminal, and as plain text in a pipe or under NO_COLOR.

    Args:
        blocks: What to print.
        examples: The examples that excerpts and explorers among the blocks refer to.
        language: The language of the messages. The default is that of the running command.
        file: Where to print. The default is standard output.
    """
    file, language = file or sys.stdout, language or current_language()
    console = _Console(
        file=file,
        width=None if file.isatty() or "COLUMNS" in os.environ else _PIPE_WIDTH,
        # Left to itself, rich would still send the codes for bold.
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        force_jupyter=False,
    )

    def rendered(part: RenderableType) -> str:
        with console.capture() as capture:
            console.print(part)
        return "".join(f"{line.rstrip(' ')}\n" for line in capture.get().splitlines())

    parts = map(rendered, _Writer(examples, language, console.width).blocks(blocks))
    for text, note in example_text.explain_brackets(parts, language):
        text += note and rendered(Group(Text(note, "dim"), Text()))
        file.write(text.encode(console.encoding, "replace").decode(console.encoding))
    file.flush()


class _Writer:
    def __init__(self, examples: Sequence[d.Example], language: d.Language, width: int) -> None:
        self.examples = {example.key: example for example in examples}
        self.language = language
        self.width = width

    def inline(self, inline: d.Inline, style: str = "") -> Text:
        text = Text(style=style, overflow="fold")
        for span in d.spans(inline):
            content = _SPAN_TEXTS.get(type(span), visible)(d.plain(span, self.language))
            if isinstance(span, d.Marked):
                text.append(f"⟦{content}⟧", "bold reverse")
            else:
                text.append(content, _SPAN_STYLES.get(type(span)))
        return text

    def blocks(self, blocks: Sequence[d.Block]) -> Iterator[RenderableType]:
        """Each block, and a blank line after it."""
        for block in blocks:
            if parts := list(self.block(block)):
                yield Group(*parts, Text())
            if isinstance(block, d.Section | d.Details):
                yield from self.blocks(block.blocks)

    def block(self, block: d.Block) -> Iterator[RenderableType]:
        match block:
            case d.Section() | d.Details():
                yield self.inline(block.title, "bold underline")
            case d.Paragraph():
                yield self.inline(block.text, "dim" if block.muted else "")
            case d.Columns():
                yield from self.nested(block.blocks)
            case d.Choice():
                yield from self.nested(block.printed())
            case d.Bullets():
                yield _grid([(Text("•"), self.inline(item)) for item in block.items], gap=1)
            case d.Metrics():
                yield from self.block(metric_list(block))
            case d.Table():
                yield from self.table(block)
            case d.Chart():
                yield self.inline(block.title, "bold")
                yield _grid([self.curve(s, block) for s in downsample(block, _CURVE_POINTS).series])
            case d.Callout():
                yield from self.callout(block)
            case d.Example():
                yield from _example(block, self.language, self.width)
            case d.Excerpt() if block.key in self.examples:
                yield from _example(self.examples[block.key], self.language, self.width, block)
            case d.Explorer():
                featured = [self.examples[key] for key in block.featured if key in self.examples]
                yield from self.blocks(featured)

    def callout(self, callout: d.Callout) -> Iterator[RenderableType]:
        name = f" [{visible(callout.code)}]" if callout.code else ""
        level = (f"{word(callout.level, self.language)}{name}: ", _LEVEL_STYLES[callout.level])
        yield Text.assemble(level, self.inline(callout.title, "bold"))
        for part in self.nested(callout.blocks):
            yield Padding(part, (0, 0, 0, 2), expand=False)

    def nested(self, blocks: Sequence[d.Block]) -> Iterator[RenderableType]:
        """The blocks inside another, with no blank lines between them."""
        for block in blocks:
            yield from self.block(block)
            if isinstance(block, d.Section | d.Details):
                yield from self.blocks(block.blocks)

    def curve(self, series: d.Series, chart: d.Chart) -> tuple[Text, ...]:
        values = [y for y in series.y if is_finite(y)]
        name = self.inline(series.name)
        if not values:
            return (name,)
        low, high = min(values), max(values)
        heights = [(y - low) / (high - low or 1) if is_finite(y) else None for y in series.y]
        first, last = (format_number(y, chart.format) for y in (values[0], values[-1]))
        return name, Text(bars(heights), "blue"), Text(f"{first} → {last}")

    def table(self, table: d.Table) -> Iterator[RenderableType]:
        if table.title:
            yield self.inline(table.title, "bold")
        grid = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for column in table.columns:
            side = is_numeric(column)
            grid.add_column(
                self.inline(column.title), justify="right" if side else "left", overflow="fold"
            )
        rows, note = printed_rows(table, self.language)
        for row in rows:
            grid.add_row(*map(self.inline, row))
        yield grid
        if note:
            yield Text(note, "dim")


def _grid(rows: Sequence[Sequence[Text]], gap: int = 2) -> Table:
    grid = Table.grid(padding=(0, gap))
    for row in rows:
        grid.add_row(*row)
    return grid


def _example(
    example: d.Example, language: d.Language, width: int, excerpt: d.Excerpt | None = None
) -> Iterator[RenderableType]:
    title = f"{word('example', language)} {visible(example.example_id)}"
    yield Text.assemble((title, "bold"), (f" · {example_text.heading(example, language)}", "dim"))
    if example.note:
        yield Text(visible(d.say(example.note, language)), "italic")
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for line in example.lines:
        marks = example_text.marks(line, excerpt)
        limit = _MAX_EXCERPT_TOKENS if excerpt else None
        grid.add_row(
            Text(example_text.line_title(line, language)), _line(line, language, marks, limit)
        )
    yield grid
    if excerpt is None and example_text.targets(example):
        yield Text()
        yield from _targets(example, language, width)


def _style(token: d.Token) -> str:
    if token.score:
        return _BAND_STYLES[example_text.band(token.score.rank)]
    return _KIND_STYLES.get(token.kind, "")


def _line(line: d.Line, language: d.Language, marks: Collection[int], limit: int | None) -> Text:
    # No table of targets splits what the model was fed, so bars do.
    split = line.role in ("source", "input", "decoder_input")
    tokens = example_text.shortened(line, language, marks, limit)
    text = Text()
    for marked, run in groupby(tokens, lambda token: token.position in marks):
        for index, token in enumerate(run):
            if split and (index or text):
                text.append("│", "dim")
            # Brackets keep marks and blanks visible without colour.
            if marked and not index:
                text.append("⟦", "bold")
            content = visible_lines(token.text or (token.piece if split else ""))
            if token.kind == "mask":
                text.append(" " if content.startswith(" ") else "")
                content = f"[{content.removeprefix(' ')}]"
            text.append(content, _style(token) + (" bold underline" if marked else ""))
        if marked:
            text.append("⟧", "bold")
    return text


def _targets(example: d.Example, language: d.Language, width: int) -> Iterator[Text]:
    """Aligned here, since rich's tables take seconds over a long chat and break inside a choice."""
    targets = example_text.targets(example)
    titles = ["#", word("label", language), word("rank", language), "p"]
    rows = [
        [
            "" if token.position is None else str(token.position),
            example_text.token_text(token),
            format_number(score.rank, "integer"),
            format_number(score.probability, "percent"),
        ]
        for token, score in targets
    ]
    widths = [min(max(map(cell_len, column)), 20) for column in zip(titles, *rows, strict=True)]

    def start(cells: list[str], label_style: str = "") -> Text:
        text = Text()
        for index, (cell, size) in enumerate(zip(cells, widths, strict=True)):
            gap = " " * (size - cell_len(cell))
            parts = ((cell, label_style), gap) if index == 1 else (gap, cell)
            text.append_text(Text.assemble(*parts, "  "))
        return text

    yield Text.assemble(start(titles), word("top", language), style="dim")
    indent = sum(widths) + 2 * len(widths)
    for cells, (token, score) in zip(rows, targets, strict=True):
        text = start(cells, _style(token))
        used = text.cell_len
        for index, (piece, percent) in enumerate(example_text.choices(score)):
            size = cell_len(piece) + len(percent) + 3
            if index and used + size > width:
                text.append("\n" + " " * indent)
                used = indent
            text.append(piece, "bold underline" if piece == cells[1] else None)
            text.append(f" {percent}  ", "dim")
            used += size
        yield text
