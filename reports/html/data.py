"""The compact data from which the page's scripts draw charts, long tables and examples."""

import json
from collections.abc import Collection
from itertools import islice
from typing import Any

from reports import document as d
from reports.shared.charts import downsample
from reports.shared.tables import is_numeric, rank_heights
from reports.text import (
    format_number,
    is_finite,
    visible,
    visible_lines,
    visible_piece,
    visible_spaces,
)

_MAX_CHOICES = 20
_SPAN_KINDS: dict[type, str] = {d.Code: "code", d.Strong: "strong", d.Marked: "mark"}
_TOKEN_KINDS = {"text": "t", "prompt": "p", "special": "s", "padding": "_", "mask": "m"}


def script_json(data: Any) -> str:
    """JSON that cannot end the script element around it."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", r"\u003c")


def _number(value: float | None, digits: int = 5) -> float | None:
    if not is_finite(value):
        return None
    return int(value) if abs(value) < 1e15 and value == int(value) else float(f"{value:.{digits}g}")


def chart_data(chart: d.Chart, language: d.Language, keys: Collection[str]) -> dict[str, Any]:
    def label(text: d.Text) -> str:
        return visible(d.say(text, language))

    chart = downsample(chart)
    series = [
        {
            "name": label(item.name),
            "x": [label(x) if isinstance(x, d.Text) else _number(x) for x in item.x],
            "y": list(map(_number, item.y)),
            "low": list(map(_number, item.low)),
            "high": list(map(_number, item.high)),
            "dashed": item.dashed,
            "labels": list(map(visible, item.labels)),
            "keys": [visible(key) if key in keys else "" for key in item.keys],
            "texts": list(map(visible, item.texts)),
            "split": visible(item.split),
            "group": visible(item.group),
        }
        for item in chart.series
    ]
    return {
        "kind": chart.kind,
        "onSteps": chart.kind in ("lines", "areas") and not chart.x_title,
        "xTitle": label(chart.x_title),
        "yTitle": label(chart.y_title),
        "percent": chart.format in ("percent", "points"),
        "format": chart.format,
        "ofRanks": chart.kind == "areas" and chart.of_ranks,
        "logY": chart.log_y,
        "yIncludes": [_number(y) for y in chart.y_includes if is_finite(y)],
        "series": series,
        "events": [[label(e.label), _number(e.step), _number(e.last_step)] for e in chart.events],
    }


def table_data(table: d.Table, language: d.Language, keys: Collection[str]) -> dict[str, Any]:
    """A cell is a text, a list of spans, {n: value, text} or {heights}."""

    def span(item: d.Span) -> str | list[Any]:
        text = d.plain(item, language)
        match item:
            case d.Piece():
                return ["piece", visible_piece(text)]
            case d.Verbatim():
                return ["span.verbatim", visible_spaces(text)]
            case d.GroupLink():
                return ["group", visible(text)]
            case d.SectionLink():
                return ["section", visible(text), visible(item.id)]
            case d.ExampleLink() if item.key in keys:
                return ["example", visible(text), visible(item.key), [*map(int, item.positions)]]
        kind = _SPAN_KINDS.get(type(item))
        return [kind, visible(text)] if kind else visible(text)

    def cell(value: d.Cell, column: d.Column) -> Any:
        if isinstance(value, d.Sparkline):
            heights = [None if h is None else round(h * 99) for h in rank_heights(value)]
            ranks = [f"{rank:,.0f}" for rank in value.ranks if is_finite(rank)]
            return {"heights": heights, "text": f"{ranks[0]} → {ranks[-1]}" if ranks else ""}
        if isinstance(value, d.TextCell):
            return [span(item) for item in d.spans(value)]
        return {"n": _number(value), "text": format_number(value, column.format)}

    return {
        "searchable": table.searchable,
        "columns": [[visible(d.say(c.title, language)), is_numeric(c)] for c in table.columns],
        "filter": next((i for i, column in enumerate(table.columns) if column.filter), None),
        "rows": [list(map(cell, row, table.columns)) for row in table.rows],
    }


class _Strings(dict[str, int]):
    """Numbers each string when it is first looked up."""

    def __missing__(self, text: str) -> int:
        self[text] = index = len(self)
        return index


class ExamplePool:
    """Examples whose tokens are indices into one table of strings."""

    def __init__(self, language: d.Language) -> None:
        self.language = language
        self.keys: set[str] = set()
        self._strings = _Strings()
        self._table: list[str] = []  # these two hold JSON, so that their size is known
        self._examples: list[str] = []

    def add(self, example: d.Example, room: float = float("inf")) -> int:
        """Add an example if it fits in `room` bytes, and return the bytes that it took."""
        known = len(self._strings)
        encoded = script_json(self._example(example))
        new = list(islice(reversed(self._strings), len(self._strings) - known))[::-1]
        entries = [script_json(_string_entry(text)) for text in new]
        size = sum(len(text.encode()) + 1 for text in (encoded, *entries))
        if size > room:
            for text in new:
                del self._strings[text]
            return 0
        self._table += entries
        self._examples.append(encoded)
        self.keys.add(example.key)
        return size

    def to_json(self) -> str:
        return f'{{"strings":[{",".join(self._table)}],"examples":[{",".join(self._examples)}]}}'

    def _example(self, example: d.Example) -> dict[str, Any]:
        fields = {
            "key": visible(example.key),
            "id": visible(example.example_id),
            "step": int(example.step),
            "split": visible(example.split),
            "group": visible(example.group),
            "probe": bool(example.probe) or None,
            "unlisted": not example.listed or None,
            "bleu": _number(example.bleu),
            "generatedBleu": _number(example.generated_bleu),
            "unit": visible(d.say(example.bleu_unit, self.language)),
            "note": visible(d.say(example.note, self.language)),
            "lines": [self._line(line) for line in example.lines],
        }
        return _without_blanks(fields)

    def _line(self, line: d.Line) -> dict[str, Any]:
        strings, tokens = self._strings, line.tokens
        first = tokens[0].position if tokens else None
        positions = [None if token.position is None else int(token.position) for token in tokens]
        in_order = first is not None and positions == list(range(first, first + len(tokens)))
        fields = {
            "role": line.role,
            "title": visible(d.say(line.title, self.language)),
            "note": visible(d.say(line.note, self.language)),
            "texts": [strings[token.text] for token in tokens],
            "kinds": "".join(_TOKEN_KINDS[token.kind] for token in tokens),
            "pieces": {i: strings[token.piece] for i, token in enumerate(tokens) if token.piece},
            # The first position where they count up from it, else all of them.
            "positions": positions[0] if in_order else positions if any(positions) else None,
            "scores": {i: self._score(t.score) for i, t in enumerate(tokens) if t.score},
            "changes": {i: token.change for i, token in enumerate(tokens) if token.change},
        }
        return _without_blanks(fields)

    def _score(self, score: d.Score) -> list[Any]:
        """Rank, probability, entropy, choices, and their probabilities in ten-thousandths."""
        top = score.top_probabilities[:_MAX_CHOICES]
        scaled = [round(p * 1e4) if is_finite(p) else None for p in top]
        while scaled and scaled[-1] == 0:
            scaled.pop()
        return [
            None if score.rank is None else int(score.rank),
            _number(score.probability, 3),
            _number(score.entropy, 3),
            [self._strings[text] for text in score.top[:_MAX_CHOICES]],
            scaled,
        ]


def _without_blanks(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value not in (None, "", {})}


def _string_entry(text: str) -> str | list[str]:
    """A token in running text, and alone too if that takes more than showing its spaces."""
    running, alone = visible_lines(text), visible_piece(text)
    return running if running.replace(" ", "␣") == alone else [running, alone]
