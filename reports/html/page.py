"""A document as one HTML file that works offline and stays under 2 MB."""

import hashlib
import html
from collections.abc import Collection
from dataclasses import fields, is_dataclass, replace
from importlib.resources import files
from typing import Any

from reports.document import RANK_BAND_NAMES, RANK_BANDS, Chart, Document, Language, say
from reports.html.body import Body
from reports.html.data import ExamplePool, script_json
from reports.locale import Phrase, language_tag
from reports.shared.charts import EVENTS, SERIES, downsample
from reports.shared.labels import WORDS, word
from reports.text import visible

MAX_BYTES = 2_000_000
# Room for the frame around the parts that are measured, and for the notes on what was cut.
_SLACK_BYTES = 20_000
# Text, charts and tables may take this fraction of the room that the scripts leave.
_BODY_FRACTION = 0.6

_STYLES = ("page", "overview", "panels", "charts", "tables", "examples", "choices", "explorer")
# In the order in which they use each other. They share one scope.
_SCRIPTS = (
    *("base", "place", "tokens", "choices", "cards", "explorer", "tables", "panels"),
    *("axes", "plots", "pointing", "charts", "history", "live", "main"),
)
# Whatever a script may try, the page fetches nothing. A live page may frame its own file.
_POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:"
_LIVE_POLICY = f"{_POLICY}; frame-src 'self' file:"


def to_html(document: Document) -> str:
    """The page. If it would be too large, tables and examples are cut, and its footer says so."""
    style = "\n".join(_asset(f"{name}.css") for name in _STYLES)
    style = f"{_asset('uplot/uPlot.min.css')}\n{style}"
    script = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    library = f"/*\n{_asset('uplot/LICENSE')}*/\n{_asset('uplot/uPlot.iife.min.js')}"
    room = MAX_BYTES - _SLACK_BYTES - _size(style, script, library)
    language = document.language

    notes = []
    keys = {example.key for example in document.examples}
    content = replace(document, examples=(), data={})
    body, parts = _body(content, keys)
    items = 8_192
    while _size(body, parts) > room * _BODY_FRACTION:
        items //= 2
        content = _shrink(content, items, language)
        body, parts = _body(content, keys)
        notes = [word("content_cut", language, n=items)]

    pool = ExamplePool(language)
    room -= _size(body, parts)
    for example in document.examples:
        room -= pool.add(example, room)
    if pool.keys != keys:
        notes.append(word("examples_cut", language, n=len(pool.keys), total=len(keys)))
        body, parts = _body(content, pool.keys)

    held = pool.to_json()
    edition = hashlib.sha256(f"{document.live}{body}{parts}{held}".encode()).hexdigest()[:16]
    settings = {
        "live": document.live,
        "edition": edition,
        "words": {name: say(phrase, language) for name, phrase in WORDS.items()},
        "bands": RANK_BANDS,
        "bandNames": RANK_BAND_NAMES,
        "colours": {"series": SERIES, "events": EVENTS},
    }
    footer = "".join(f'<p class="muted">{note}</p>' for note in notes)
    # The first script answers an open live page, which frames this file to learn its edition.
    return f"""<!doctype html>
<html lang="{language_tag(language)}">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_LIVE_POLICY if document.live else _POLICY}">
<script>if (name === "edition") {{ parent.postMessage("{edition}", "*"); stop(); }}</script>
<title>{html.escape(visible(say(content.title, language)))}</title>
<link rel="icon" href="data:,">
<style>{style}</style>
</head>
<body>
{body}
<footer>{footer}</footer>
<script type="application/json" id="data-settings">{script_json(settings)}</script>
<script type="application/json" id="data-parts">{parts}</script>
<script type="application/json" id="data-examples">{held}</script>
<script>{library}</script>
<script>(() => {{
"use strict";
{script}
}})();</script>
</body>
</html>
"""


def to_notebook(document: Document) -> str:
    """The page in a frame, which keeps its styles and scripts apart from the notebook's."""
    page = to_html(document).replace("&", "&amp;").replace('"', "&quot;")
    title = html.escape(visible(say(document.title, document.language)))
    return (
        f'<iframe title="{title}" sandbox="allow-scripts" '
        f'style="width:100%;height:720px;border:0" srcdoc="{page}"></iframe>'
    )


def _body(document: Document, keys: Collection[str]) -> tuple[str, str]:
    """The markup, and as JSON the parts of it that scripts draw."""
    body = Body(document.language, keys)
    return body.whole(document), script_json(body.parts)


def _shrink(part: Any, items: int, language: Language) -> Any:
    """Any part of a document with its lists cut to `items` items, and its texts in proportion."""
    if isinstance(part, Chart):
        # Downsampling keeps a few points more than it is asked for, and none of them may be cut.
        part = downsample(part, max(1, items // 2))
    if is_dataclass(part) and not isinstance(part, type):
        values = {f.name: _shrink(getattr(part, f.name), items, language) for f in fields(part)}
        return replace(part, **values)
    if isinstance(part, str | Phrase):
        text, length = say(part, language), 200 + 10 * items
        return text if len(text) <= length else text[:length] + "…"
    if isinstance(part, tuple | list):
        return type(part)(_shrink(item, items, language) for item in part[:items])
    return part


def _size(*texts: str) -> int:
    return sum(len(text.encode()) for text in texts)


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text("utf-8")
