"""Markdown, with its charts as images."""

import html
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from urllib.parse import quote

from reports import document as d
from reports.shared import example_text
from reports.shared.labels import word
from reports.shared.tables import is_numeric, metric_list, printed_rows
from reports.text import visible, visible_piece, visible_spaces

_MAX_LINE_TOKENS = 160
_MAX_TARGETS = 32
_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&#]"
    r"|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is no emphasis
    r"|:(?=//)|(?<=www)\.|!$"  # bare addresses; "!" before a link would make it an image
)
# GitHub finds mathematics and emoji names after it has removed backslashes.
_FOUND_LATE = re.compile(r"\$|:(?=[a-z0-9_+\\-]+:)")
_BLOCK_START = re.compile(r"^(\d{1,9}(?=[.)](?: |$))|(?=[-+=]))")


@dataclass(frozen=True)
class Markdown:
    text: str
    images: dict[str, bytes]  # by path, relative to the text's file


def to_markdown(document: d.Document, image_folder: str = "report-charts") -> Markdown:
    """The text, and its charts as SVG files, which the text expects in `image_folder`."""
    writer = _Writer(document, image_folder)
    parts = chain.from_iterable(example_text.explain_brackets(writer.whole(), document.language))
    return Markdown("\n\n".join(filter(None, parts)) + "\n", writer.images)


class _Writer:
    def __init__(self, document: d.Document, image_folder: str) -> None:
        self.document = document
        self.language = document.language
        self.image_folder = image_folder
        self.images: dict[str, bytes] = {}
        self.examples = {example.key: example for example in document.examples}
        blocks = d.walk(
            [*(document.overview.blocks if document.overview else ()), *document.blocks]
        )
        shown = [block for block in blocks if isinstance(block, d.Excerpt | d.Explorer)]
        self.shown = set(d.linked_keys(shown)) & self.examples.keys()

    def whole(self) -> Iterator[str]:
        yield f"# {self.inline(self.document.title)}"
        yield line_start(self.inline(self.document.subtitle))
        if overview := self.document.overview:
            yield f"## {self.inline(overview.verdict)}"
            yield from self.blocks(overview.blocks, 3)
        yield from self.blocks(self.document.blocks, 2)

    def inline(self, inline: d.Inline, in_table: bool = False) -> str:
        text = ""
        for span in d.spans(inline):
            part = self.span(span, in_table)
            # Two fences that touch would read as one.
            text += " " + part if text.endswith("`") and part.startswith("`") else part
        return text

    def span(self, span: d.Span, in_table: bool) -> str:
        text = d.plain(span, self.language)
        match span:
            case d.Code():
                return code(text, in_table)
            case d.Piece():
                return code(visible_piece(text), in_table)
            case d.Verbatim():
                return escape(visible_spaces(text).replace("\n", ""))
            # Asterisks fail beside punctuation and in Chinese; tags never do.
            case d.Strong() if text:
                return f"<b>{escape(text)}</b>"
            case d.Marked():
                return f"<b>⟦{escape(text)}⟧</b>"
            case d.SectionLink():
                return f"[{escape(text)}](#{anchor(span.id)})"
            case d.ExampleLink() if span.key in self.shown:
                return f"[{escape(text)}](#example-{anchor(span.key)})"
        return escape(text)

    def blocks(self, blocks: Sequence[d.Block], depth: int) -> Iterator[str]:
        for block in blocks:
            yield from self.block(block, depth)

    def block(self, block: d.Block, depth: int) -> Iterator[str]:
        match block:
            case d.Section():
                yield f'<a id="{anchor(block.id)}"></a>'
                yield f"{'#' * min(depth, 6)} {self.inline(block.title)}"
                yield from self.blocks(block.blocks, depth + 1)
            case d.Paragraph():
                yield line_start(self.inline(block.text))
            case d.Bullets():
                yield "\n".join(f"- {line_start(self.inline(item))}" for item in block.items)
            case d.Metrics():
                yield from self.block(metric_list(block), depth)
            case d.Table():
                yield from self.table(block)
            case d.Chart():
                yield from self.chart(block)
            case d.Callout():
                yield self.callout(block, depth)
            case d.Details():
                title = html.escape(visible(d.say(block.title, self.language)))
                yield f"<details><summary>{title}</summary>"
                yield from self.blocks(block.blocks, depth)
                yield "</details>"
            case d.Columns():
                yield from self.blocks(block.blocks, depth)
            case d.Choice():
                yield from self.blocks(block.printed(), depth)
            case d.Example():
                yield from self.example(block)
            case d.Excerpt() if block.key in self.examples:
                yield from self.example(self.examples[block.key], block)
            case d.Explorer():
                for key in filter(self.examples.__contains__, block.featured):
                    yield from self.example(self.examples[key])

    def callout(self, callout: d.Callout, depth: int) -> str:
        title = f"<b>{word(callout.level, self.language)}: {self.inline(callout.title)}</b>"
        if callout.code:
            title = f'<a id="{anchor(callout.code)}"></a>{title} {code(callout.code)}'
        text = "\n\n".join(filter(None, [title, *self.blocks(callout.blocks, depth)]))
        return "\n".join(f"> {line}" if line else ">" for line in text.split("\n"))

    def table(self, table: d.Table) -> Iterator[str]:
        def row(cells: Iterable[str]) -> str:
            return f"| {' | '.join(cells)} |"

        rows, note = printed_rows(table, self.language)
        yield self.inline(d.Strong(table.title))
        lines = [
            row(self.inline(column.title) for column in table.columns),
            row("--:" if is_numeric(column) else "---" for column in table.columns),
            *(row(self.inline(cell, in_table=True) for cell in cells) for cells in rows),
        ]
        yield "\n".join(lines)
        yield note

    def chart(self, chart: d.Chart) -> Iterator[str]:
        from reports.markdown.images import chart_image

        path = f"{self.image_folder}/chart-{len(self.images) + 1:02d}.svg"
        self.images[path] = chart_image(chart, self.language)
        yield f"![{self.inline(chart.title)}]({quote(path, errors='surrogateescape')})"
        yield line_start(self.inline(chart.caption))

    def example(self, example: d.Example, excerpt: d.Excerpt | None = None) -> Iterator[str]:
        yield (
            f'<a id="example-{anchor(example.key)}"></a>**{word("example", self.language)}** '
            f"{code(example.example_id)} · {escape(example_text.heading(example, self.language))}"
        )
        yield line_start(self.inline(example.note))
        lines = (self.line(line, example_text.marks(line, excerpt)) for line in example.lines)
        yield "\n".join(lines)
        if excerpt is None:
            yield from self.targets(example)

    def line(self, line: d.Line, marks: Collection[int]) -> str:
        tokens = example_text.shortened(line, self.language, marks, _MAX_LINE_TOKENS)
        split = line.role in ("source", "input", "decoder_input")
        parts = []
        for (marked, kind), run in groupby(tokens, lambda t: (t.position in marks, t.kind)):
            if split:
                text = " ".join(code(example_text.token_text(token)) for token in run)
            else:
                words = [f"[{t.text}]" if kind == "mask" else t.text for t in run]
                text = code("".join(words))
            parts.append(f"<b>⟦{text}⟧</b>" if marked else text)
        return f"- {escape(example_text.line_title(line, self.language))}: {' '.join(parts)}"

    def targets(self, example: d.Example) -> Iterator[str]:
        targets = example_text.targets(example)
        if not targets:
            return
        worst = sorted(range(len(targets)), key=lambda i: -(targets[i][1].rank or float("inf")))
        rows: list[list[d.Cell]] = []
        for token, score in (targets[i] for i in sorted(worst[:_MAX_TARGETS])):
            top: list[d.Span] = []
            for piece, percent in example_text.choices(score):
                top += [d.Code(piece), f"\xa0{percent} "]
            label = d.Code(example_text.token_text(token))
            rows.append([token.position, label, score.rank, score.probability, tuple(top)])
        formats: dict[str, d.Format] = {
            "position": "integer",
            "label": "text",
            "rank": "integer",
            "probability": "percent",
            "top": "text",
        }
        columns = [d.Column(word(name, self.language), kind) for name, kind in formats.items()]
        yield from self.table(d.Table(columns, rows))
        if len(targets) > len(rows):
            yield word("worst_targets", self.language, n=len(rows), total=len(targets))


def escape(text: str) -> str:
    """Text that GitHub's Markdown shows exactly as it is."""
    escaped = _MARKUP.sub(r"\\\g<0>", visible(text))
    return _FOUND_LATE.sub(r"<span>\g<0></span>", escaped)


def code(text: str, in_table: bool = False) -> str:
    """A code span, fenced by more backticks than any run inside it."""
    text = visible(text)
    if not text:
        return ""
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    # Markdown strips one space from each end, if both ends have one.
    padded = "`" in (text[0], text[-1]) or (text[0] == text[-1] == " " and text.strip(" "))
    space = " " if padded else ""
    return fence + space + (text.replace("|", r"\|") if in_table else text) + space + fence


def line_start(markdown: str) -> str:
    """Keep the start of a line from opening a list, a rule or a code block."""
    return _BLOCK_START.sub(r"\1\\", markdown.lstrip(" "))


def anchor(name: str) -> str:
    """A link target with nothing in it to escape."""
    return re.sub(r"[^a-z0-9-]", lambda match: f"_{ord(match[0]):x}", name)
