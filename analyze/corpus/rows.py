"""What the corpus reader returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from analyze.errors import RanklensError
from reports.locale import tr, trn

_SHOWN_CHARACTERS, _SHOWN_TURNS = 100, 8


class CorpusError(RanklensError):
    """A corpus file that cannot be read."""

    multiline = True  # a refusal lists the file's columns


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a chat.

    `extra` is what else a chat template may read, such as `tool_calls`. `parts` are the typed
    parts that `content` was joined from. An assistant's turn is a target unless not `trained`.
    """

    role: str
    content: str
    extra: Mapping[str, Any] | None = field(default=None, hash=False)
    parts: tuple[Mapping[str, Any], ...] = field(default=(), compare=False)
    trained: bool = True

    @property
    def calls(self) -> list[dict[str, Any]]:
        """The functions that it calls, each with a `name` and `arguments`."""
        return [call["function"] for call in (self.extra or {}).get("tool_calls", ())]

    @property
    def text(self) -> str:
        """The content, and any calls written out."""
        calls = (f"{call['name']}({call['arguments']})" for call in self.calls)
        return "\n".join(filter(None, (self.content, *calls)))

    def for_template(self) -> dict[str, Any]:
        return {"role": self.role, "content": self.content, **(self.extra or {})}


@dataclass(frozen=True, slots=True)
class Row:
    """One example. Numbers count from 1 and pass over headers and blank lines.

    `source` is a translation's source or a prompt, and None for plain text. For a chat,
    `target` is the last assistant turn and `source` the turn before it. `id` is from the file's
    column of ids. A row is `known_bad` if the file gives its answer a thumbs-down.
    """

    number: int
    line: int
    source: str | None
    target: str
    messages: tuple[Message, ...] = ()
    id: str | None = None
    tools: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)
    known_bad: bool = False

    @property
    def earlier_turns(self) -> tuple[Message, ...]:
        """Those before the target. A source that is no chat is one turn of the user."""
        if not self.messages:
            return (Message("user", self.source),) if self.source is not None else ()
        last = max(i for i, turn in enumerate(self.messages) if turn.role == "assistant")
        return self.messages[:last]

    @property
    def prompt(self) -> str | None:
        """All that comes before the target, for a model that has no chat template."""
        if not self.messages:
            return self.source
        return "\n".join(turn.text for turn in self.earlier_turns)


@dataclass(frozen=True)
class Corpus:
    """A file's examples, and notes for the user on what was assumed or left out.

    `reading` says which columns they came from.
    The `incomplete` rows have an empty source or target, and are not among the `rows`.
    """

    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    reading: str = ""
    incomplete: tuple[Row, ...] = ()

    @property
    def paired(self) -> bool:
        return self.rows[0].source is not None

    def preview(self) -> str:
        """The first row as it was understood."""
        row = self.rows[0]
        fields: list[tuple[object, str]] = [(tr("text"), row.target)]
        if row.messages:
            fields = [(turn.role, turn.text) for turn in row.messages]
        elif row.source is not None:
            fields = [(tr("source"), row.source), (tr("target"), row.target)]
        lines = [f"  {name}: {excerpt(text, _SHOWN_CHARACTERS)}" for name, text in fields]
        if len(lines) > _SHOWN_TURNS:
            hidden = tr("({count} more turns)", count=len(lines) - _SHOWN_TURNS + 1)
            lines[_SHOWN_TURNS - 3 : -2] = [f"  {hidden}"]
        if row.tools:
            lines.insert(0, "  " + str(tr("tools: {count}", count=len(row.tools))))
        name = f"{row.number} (id {excerpt(row.id)})" if row.id else row.number
        count = trn("{n:,} row", "{n:,} rows", len(self.rows))
        title = tr("read {count} of {file}. Row {row}:", count=count, file=self.reading, row=name)
        return "\n".join([str(title), *lines])


def excerpt(value: object, most: int = 50) -> str:
    """Both ends of a text, quoted and safe to print."""
    text = str(value)
    return repr(text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}")
