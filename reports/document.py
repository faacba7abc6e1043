"""The document model: what a report says, apart from how it looks.

Nothing here is markup. A `str` is shown exactly as it is by every renderer, so users' text needs
no escaping. Our own messages are `Phrase`s, which are translated. A `str` counts as the user's
text, and `reports.privacy` hides it, unless it is `Public`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from reports.locale import Phrase, tr

Language = str  # one of `reports.locale.languages()`
Level = Literal["error", "warning", "note", "ok"]
# "number" has three significant digits, "percent" takes a fraction, "change" and "points" show the
# sign of a difference of numbers and of fractions, and "score" runs to 100, with one decimal.
Format = Literal["text", "integer", "number", "percent", "change", "points", "score"]
Change = Literal["", "gained", "lost", "differs"]
Role = Literal["source", "input", "decoder_input", "labels", "rejected", "prediction", "generated"]

# The highest rank in each colour band but the last.
RANK_BANDS = (1, 3, 10, 100, 1_000)
RANK_BAND_NAMES = ("1", "2–3", "4–10", "11–100", "101–1,000", ">1,000")


Text = str | Phrase


class Public(str):
    """A string that cannot be the user's: a formatted number, a command, a check's code."""

    __slots__ = ()


def private(text: Text, instead: Text = "") -> Phrase:
    """The user's text, and what `--no-text` shows in its place."""
    return Phrase(("{text}",), {"text": text, "instead": instead})


@dataclass(frozen=True)
class Code:
    """A command, a name or an id, in fixed width."""

    text: str


@dataclass(frozen=True)
class Piece:
    """A token on its own, with its whitespace made visible."""

    text: Text


@dataclass(frozen=True)
class Strong:
    text: Text


@dataclass(frozen=True)
class Marked:
    """The place to look at, inside running text."""

    text: str


@dataclass(frozen=True)
class Verbatim:
    """A prompt or an answer, with its line breaks, tabs and unusual spaces made visible."""

    text: str


@dataclass(frozen=True)
class ExampleLink:
    """Opens the example with this key; plain text where the document does not hold it."""

    key: str
    text: Text
    positions: Sequence[int] = ()  # of the labels to mark


@dataclass(frozen=True)
class SectionLink:
    id: str
    text: Text


@dataclass(frozen=True)
class GroupLink:
    """The name of a group of the data. On the page, it leads to that group's examples."""

    text: str


Span = Text | Code | Piece | Strong | Marked | Verbatim | ExampleLink | SectionLink | GroupLink
# Spans are joined with nothing between them.
Inline = Span | tuple[Span, ...]


@dataclass(frozen=True)
class Paragraph:
    text: Inline
    muted: bool = False  # small print: method, bias, sample size


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Inline]


@dataclass(frozen=True)
class Metric:
    label: Text
    value: float | None
    format: Format = "number"
    note: Text = ""  # such as "from 3,082 at step 1"


@dataclass(frozen=True)
class Metrics:
    """A row of headline numbers."""

    items: Sequence[Metric]


@dataclass(frozen=True)
class Sparkline:
    """Ranks at evenly spaced times, None where unseen. Drawn on a log scale with rank 1 lowest."""

    ranks: Sequence[float | None]


Cell = Inline | int | float | Sparkline | None
TextCell = Span | tuple | list  # for `isinstance`


@dataclass(frozen=True)
class Column:
    title: Text
    format: Format = "text"
    names: bool = False  # of groups or splits: a document without text numbers them
    filter: bool = False  # of groups: the page can show the rows of one


@dataclass(frozen=True)
class Table:
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    title: Text = ""
    # A long table: the page searches, sorts and pages it; Markdown and the terminal show its top.
    searchable: bool = False


@dataclass(frozen=True)
class Series:
    name: Text
    x: Sequence[float] | Sequence[Text]  # text for bars
    y: Sequence[float | None]  # None and NaN leave a gap
    dashed: bool = False
    low: Sequence[float | None] = ()  # with `high`, an interval around y
    high: Sequence[float | None] = ()
    labels: Sequence[str] = ()  # scatter: each point's hover text
    keys: Sequence[str] = ()  # scatter: the example that each point opens, or ""
    texts: Sequence[str] = ()  # scatter: the text of each point's example, whose id is its label
    split: str = ""  # over steps: the split whose examples a click opens
    group: str = ""  # and their group


@dataclass(frozen=True)
class Event:
    """A step, or a range of steps, marked on a chart: warm-up, a skipped step, a restart."""

    label: Text
    step: int
    last_step: int | None = None


@dataclass(frozen=True)
class Chart:
    """Lines and areas run over steps unless `x_title` names another axis.

    Areas are stacked, and bars have one series. Neighbouring charts share a row.
    """

    title: Text
    series: Sequence[Series]
    kind: Literal["lines", "areas", "bars", "scatter"] = "lines"
    x_title: Text = ""
    y_title: Text = ""
    format: Format = "number"
    log_y: bool = False
    events: Sequence[Event] = ()
    caption: Text = ""
    wide: bool = False  # takes a row of its own
    small: bool = False  # one of many similar charts
    of_ranks: bool = True  # its areas take the colours of the rank bands
    y_includes: Sequence[float] = ()  # values on the y axis, so that a flat line looks flat


@dataclass(frozen=True, slots=True)
class Score:
    """How the model did at one target."""

    rank: int | None  # ties included; None where the logits were not finite
    probability: float
    top: Sequence[str] = ()  # the best tokens, each with its leading space if it has one
    top_probabilities: Sequence[float] = ()
    entropy: float | None = None


@dataclass(frozen=True, slots=True)
class Token:
    """A line's text is its tokens' `text`, joined. "prompt" is text that is no target.

    A "mask" is a masked LM's blank: its text is the hidden label.
    """

    text: str
    kind: Literal["text", "prompt", "special", "padding", "mask"] = "text"
    score: Score | None = None
    position: int | None = None  # its index in the batch's row, which an Excerpt's marks name
    piece: str = ""  # the token on its own, where `text` does not show it: part of a character
    change: Change = ""  # against another run or step, or the other answer of a pair


@dataclass(frozen=True)
class Line:
    """One sequence of an example, such as its source or its labels."""

    role: Role
    tokens: Sequence[Token]
    title: Text = ""  # shown in place of the name of its role
    note: Text = ""  # a few words beside the title, such as an answer's reward


@dataclass(frozen=True)
class Example:
    """One example at one step. `key` is unique in a document and the same in the next report."""

    key: str
    example_id: str
    step: int
    split: str
    lines: Sequence[Line]
    bleu: float | None = None  # 0 to 100
    bleu_unit: Text = ""
    generated_bleu: float | None = None
    probe: bool = False  # scored at every step, so it keeps its place in the explorer
    note: Text = ""
    group: str = ""
    listed: bool = True  # in the explorer; if not, only links and excerpts lead to it


@dataclass(frozen=True)
class Excerpt:
    """One of the document's examples, shown in place, around the marked positions of its labels."""

    key: str
    positions: Sequence[int] = ()


@dataclass(frozen=True)
class Explorer:
    """All the document's examples, by step. Markdown and the terminal show only `featured`."""

    featured: Sequence[str] = ()


@dataclass(frozen=True)
class Callout:
    """A highlighted box: a finding or a notice."""

    level: Level
    title: Inline
    blocks: Sequence[Block] = ()
    code: str = ""  # a check's code; SectionLink(code, ...) leads here


@dataclass(frozen=True)
class Details:
    """Folded on the page and in Markdown."""

    title: Text
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Section:
    """Sections nest. Those at the top make the page's navigation, so keep their titles short."""

    id: str
    title: Text
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Columns:
    """Blocks side by side. They follow each other on a phone, in Markdown and in the terminal."""

    columns: Sequence[Sequence[Block]]

    @property
    def blocks(self) -> list[Block]:
        return [block for column in self.columns for block in column]


@dataclass(frozen=True)
class Choice:
    """The reader picks one option, such as a checkpoint. Printed, it shows only `selected`."""

    label: Text
    options: Sequence[Details]
    selected: int = 0

    @property
    def blocks(self) -> Sequence[Block]:
        return self.options

    def printed(self) -> list[Block]:
        """The selected option under its title, for where nobody can choose."""
        if not self.options:
            return []
        option = self.options[self.selected]
        title = tr("{name}: {value}", name=self.label, value=option.title)
        return [Paragraph(Strong(title)), *option.blocks]


# The blocks that have `blocks`.
Container = Callout | Details | Section | Columns | Choice
Block = Paragraph | Bullets | Metrics | Table | Chart | Example | Excerpt | Explorer | Container


@dataclass(frozen=True)
class Overview:
    """The first screen: one large verdict, and the evidence for it."""

    verdict: Text
    level: Level = "note"
    blocks: Sequence[Block] = ()


@dataclass(frozen=True)
class Document:
    title: Text
    blocks: Sequence[Block]
    subtitle: Inline = ""
    overview: Overview | None = None
    # Most wanted first: a page that would be too large drops from the end, and says so.
    examples: Sequence[Example] = ()
    language: Language = "en"
    data: Mapping[str, Any] = field(default_factory=dict)  # plain values, for JSON alone
    live: bool = False  # its file will be rewritten, and an open page watches for that

    def __repr__(self) -> str:
        # The fields can run to megabytes.
        return f"<Document {say(self.title, self.language)!r}>"


def say(text: Text, language: Language) -> str:
    """A text in one language."""
    return text if isinstance(text, str) else text.say(language)


def spans(inline: Inline) -> Sequence[Span]:
    return inline if isinstance(inline, tuple | list) else (inline,)


def plain(inline: Inline, language: Language) -> str:
    """Inline content without its styles and links."""
    return "".join(
        say(span if isinstance(span, Text) else span.text, language) for span in spans(inline)
    )


def walk(blocks: Sequence[Block]) -> Iterator[Block]:
    """Every block, nested ones too, in reading order."""
    for block in blocks:
        yield block
        if isinstance(block, Container):
            yield from walk(block.blocks)


def linked_keys(blocks: Sequence[Block]) -> list[str]:
    """The keys of the examples that these blocks show or link to, in reading order."""
    return list(dict.fromkeys(link.key for link in links(blocks)))


def links(content: Iterable[Block | Cell]) -> Iterator[Excerpt | ExampleLink]:
    """Each place that shows an example or links to one, in reading order."""
    for item in content:
        match item:
            case str() | int() | float():  # most table cells, which need no further tests
                continue
            case Excerpt() | ExampleLink():
                yield item
            case Explorer():
                yield from map(Excerpt, item.featured)
            case Chart():
                yield from (Excerpt(key) for series in item.series for key in series.keys if key)
            case Paragraph():
                yield from links(spans(item.text))
            case Bullets():
                yield from links(item.items)
            case Table():
                yield from links(cell for row in item.rows for cell in row)
            case Section() | Details() | Callout() | Columns() | Choice():
                yield from links(item.blocks)
            case tuple():
                yield from links(item)
