"""The page's markup. Charts, examples and long tables get a slot that a script fills."""

import html
import re
from collections.abc import Collection, Sequence
from functools import partial
from itertools import groupby
from typing import Any
from urllib.parse import quote

from reports import document as d
from reports.html.data import ExamplePool, chart_data, table_data
from reports.shared.labels import word
from reports.shared.tables import cell_text, is_numeric
from reports.text import format_number, visible, visible_piece, visible_spaces

_SIGNS = {"error": "✕", "warning": "!", "note": "i", "ok": "✓"}
_TAGS: dict[type, str] = {d.Code: "code", d.Strong: "strong", d.Marked: "mark"}
_WHITESPACE_SYMBOLS = re.compile("[␣↵⇥]+")


def _escape(text: str) -> str:
    return html.escape(visible(text))


class Body:
    """Renders blocks as HTML, and collects in `parts` the data that the scripts will draw.

    Args:
        language: The language of the messages.
        keys: The examples that the page holds. A link to any other becomes plain text.
    """

    def __init__(self, language: d.Language, keys: Collection[str]) -> None:
        self.language = language
        self.keys = keys
        self.parts: list[dict[str, Any]] = []

    def whole(self, document: d.Document) -> str:
        sections = [block for block in document.blocks if isinstance(block, d.Section)]
        links = [d.SectionLink("top", word("overview", self.language))]
        links += [d.SectionLink(section.id, section.title) for section in sections]
        theme = word("theme", self.language)
        return (
            f'<nav><div class="links">{self.inline(tuple(links))}</div>'
            f'<button id="theme" title="{theme}" aria-label="{theme}">◐</button></nav>\n'
            f'<main><header id="top"><h1>{self.inline(document.title)}</h1>'
            f'<p class="muted">{self.inline(document.subtitle)}</p>'
            f"<noscript><p>{word('no_script', self.language)}</p></noscript>"
            f"{self.overview(document.overview) if document.overview else ''}</header>\n"
            f"{self.blocks(document.blocks, 2)}</main>"
        )

    def overview(self, overview: d.Overview) -> str:
        return (
            f'<div class="overview {overview.level}"><p class="verdict">{self.sign(overview.level)}'
            f"<span>{self.inline(overview.verdict)}</span></p>"
            f"{self.blocks(overview.blocks, 2)}</div>"
        )

    def sign(self, level: d.Level) -> str:
        name = word(level, self.language)
        attributes = f'role="img" title="{name}" aria-label="{name}"'
        return f'<span class="sign" {attributes}>{_SIGNS[level]}</span>'

    def inline(self, inline: d.Inline) -> str:
        return "".join(map(self.span, d.spans(inline)))

    def span(self, span: d.Span) -> str:
        text = d.plain(span, self.language)
        match span:
            case d.Piece():
                return f'<code class="piece">{html.escape(visible_piece(text))}</code>'
            case d.Verbatim():
                markup = _WHITESPACE_SYMBOLS.sub(r"<i>\g<0></i>", html.escape(visible_spaces(text)))
                return f'<span class="verbatim">{markup}</span>'
            case d.GroupLink():
                return f'<a href="#group={quote(visible(text), safe="")}">{_escape(text)}</a>'
            case d.SectionLink():
                return f'<a href="#{quote(visible(span.id))}">{_escape(text)}</a>'
            case d.ExampleLink() if span.key in self.keys:
                marks = ",".join(map(str, map(int, span.positions)))
                target = quote(visible(span.key), safe="") + (marks and f"&amp;marks={marks}")
                return f'<a href="#example={target}">{_escape(text)}</a>'
        tag = _TAGS.get(type(span))
        return f"<{tag}>{_escape(text)}</{tag}>" if tag else _escape(text)

    def blocks(self, blocks: Sequence[d.Block], depth: int) -> str:
        parts = []
        for charts, run in groupby(blocks, lambda block: isinstance(block, d.Chart)):
            markup = "\n".join(self.block(block, depth) for block in run)
            parts.append(f'<div class="charts">{markup}</div>' if charts else markup)
        return "\n".join(parts)

    def block(self, block: d.Block, depth: int) -> str:
        match block:
            case d.Section():
                tag = f"h{min(depth, 6)}"
                return (
                    f'<section id="{_escape(block.id)}"><{tag}>{self.inline(block.title)}</{tag}>\n'
                    f"{self.blocks(block.blocks, depth + 1)}</section>"
                )
            case d.Paragraph():
                style = ' class="muted"' if block.muted else ""
                return f"<p{style}>{self.inline(block.text)}</p>"
            case d.Bullets():
                items = "".join(f"<li>{self.inline(item)}</li>" for item in block.items)
                return f"<ul>{items}</ul>"
            case d.Metrics():
                return f'<dl class="metrics">{"".join(map(self.metric, block.items))}</dl>'
            case d.Table():
                return self.table(block)
            case d.Chart():
                return self.chart(block)
            case d.Callout():
                return self.callout(block, depth)
            case d.Details():
                return (
                    f"<details><summary>{self.inline(block.title)}</summary>"
                    f"{self.blocks(block.blocks, depth)}</details>"
                )
            case d.Columns():
                columns = (f"<div>{self.blocks(column, depth)}</div>" for column in block.columns)
                return f'<div class="columns">{"".join(columns)}</div>'
            case d.Choice() if block.options:
                return self.choice(block, depth)
            case d.Example():
                own = ExamplePool(self.language)
                own.add(block)
                return self.slot("example", {"pool": own.to_json()})
            case d.Excerpt() if block.key in self.keys:
                marks = {"positions": list(map(int, block.positions))}
                return self.slot("excerpt", {"key": visible(block.key), "marks": marks})
            case d.Explorer():
                return self.slot("explorer", {})
        return ""

    def slot(self, kind: str, data: dict[str, Any]) -> str:
        self.parts.append(data)
        return f'<div class="{kind}-slot" data-part="{len(self.parts) - 1}"></div>'

    def choice(self, choice: d.Choice, depth: int) -> str:
        options = panels = ""
        for index, option in enumerate(choice.options):
            selected, hidden = (" selected", "") if index == choice.selected else ("", " hidden")
            options += f"<option{selected}>{self.inline(option.title)}</option>"
            panels += f"<div{hidden}>{self.blocks(option.blocks, depth)}</div>"
        return (
            f'<div class="switch"><label>{self.inline(choice.label)}'
            f'<select autocomplete="off">{options}</select></label>{panels}</div>'
        )

    def metric(self, metric: d.Metric) -> str:
        value = _escape(format_number(metric.value, metric.format))
        return (
            f"<div><dt>{self.inline(metric.label)}</dt>"
            f"<dd><b>{value}</b><small>{self.inline(metric.note)}</small></dd></div>"
        )

    def callout(self, callout: d.Callout, depth: int) -> str:
        name = _escape(callout.code)
        target, code = (f' id="{name}"', f" <code>{name}</code>") if name else ("", "")
        return (
            f'<div class="callout {callout.level}"{target}><p class="title">'
            f"{self.sign(callout.level)}<span>{self.inline(callout.title)}{code}</span></p>"
            f"{self.blocks(callout.blocks, depth)}</div>"
        )

    def chart(self, chart: d.Chart) -> str:
        caption = f'<p class="muted">{self.inline(chart.caption)}</p>' if chart.caption else ""
        return (
            f'<figure class="chart{" wide" * chart.wide}{" small" * chart.small}">'
            f"<figcaption><b>{self.inline(chart.title)}</b></figcaption>"
            f"{self.slot('chart', chart_data(chart, self.language, self.keys))}{caption}</figure>"
        )

    def table(self, table: d.Table) -> str:
        def cell(tag: str, value: d.Cell, column: d.Column) -> str:
            style = ' class="number"' if is_numeric(column) else ""
            content = cell_text(value, column)
            if any(isinstance(span, d.Verbatim) for span in d.spans(content)):
                return f'<td class="passage"><div>{self.inline(content)}</div></td>'
            return f"<{tag}{style}>{self.inline(content)}</{tag}>"

        title = f'<p class="table-title">{self.inline(table.title)}</p>' if table.title else ""
        drawn = (isinstance(value, d.Sparkline) for row in table.rows for value in row)
        if table.searchable or any(column.filter for column in table.columns) or any(drawn):
            return title + self.slot("table", table_data(table, self.language, self.keys))
        head = "".join(cell("th", column.title, column) for column in table.columns)
        cells = (map(partial(cell, "td"), row, table.columns) for row in table.rows)
        rows = "\n".join(f"<tr>{''.join(row)}</tr>" for row in cells)
        hidden = "" if any(column.title for column in table.columns) else " hidden"
        return (
            f'{title}<div class="scroll"><table><thead{hidden}><tr>{head}</tr></thead>'
            f"<tbody>{rows}</tbody></table></div>"
        )
