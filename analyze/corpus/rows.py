"""What the corpus reader returns."""

from dataclasses import dataclass

from analyze.errors import RanklensError


class CorpusError(RanklensError):
    """A corpus file that cannot be read."""


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a chat."""

    role: str
    content: str


@dataclass(frozen=True, slots=True)
class Row:
    """One example. Numbers count from 1 and pass over the header and blank lines.

    `source` is a translation's source or a prompt, and None for plain text. For a chat,
    `target` is the last assistant turn and `source` the turn before it.
    """

    number: int
    line: int
    source: str | None
    target: str
    messages: tuple[Message, ...] = ()


@dataclass(frozen=True)
class Corpus:
    """A file's examples, and notes for the user on what was assumed or left out."""

    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()

    @property
    def paired(self) -> bool:
        return self.rows[0].source is not None


@dataclass(frozen=True)
class Table:
    """A file's records with their line numbers, before any column has a meaning."""

    names: list[str] | None
    records: list[tuple[int, list[object]]]
    unit: str = "line"
