"""The text of a row, in the form in which a model was given it."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from analyze.corpus import Message, Row
from analyze.examples.passages import Part

SEPARATOR = "\0"  # between the source and the target of a translation
_ANY = "any"  # stands for tools, calls and reasoning, which each template writes in its own way
_PARAGRAPH = "paragraph"
_ROLE_NAMES = re.compile("((system|user|assistant|model|tool):?)*", re.IGNORECASE)

Fields = list[tuple[str, str]]  # a row's normalized texts, each with its role
Place = tuple[str, str]  # the roles of two adjacent fields
Gap = tuple[Place, str]  # the recorded text between two fields


def parts_of(row: Row, task: str) -> tuple[Part, ...]:
    """The texts of `row` that a model of this `task` reads, with their roles."""
    if task == "causal" and row.messages:
        return tuple(Part(turn.role, turn.content) for turn in row.messages)
    if task == "masked" or row.source is None:
        return (Part("text", row.target),)
    roles = ("source", "target") if task == "seq2seq" else ("prompt", "completion")
    return tuple(map(Part, roles, (row.source, row.target)))


def layouts(row: Row, task: str, normalize: Callable[[str], str]) -> list[Fields]:
    """The orders in which a row can be decoded: as it is written, or with all answers last.

    Args:
        row: A row of the corpus.
        task: The task of the dump.
        normalize: Is applied to each text.
    """
    if task == "masked" or (task == "causal" and row.source is None):
        return [[("text", normalize(row.target))]]
    if task == "causal" and row.messages:
        answers_last = sorted(row.messages, key=lambda m: m.role == "assistant" and m.trained)
        orders = dict.fromkeys([row.messages, tuple(answers_last)])
        return [[*_turns(turns, bool(row.tools), normalize)] for turns in orders]
    # A prompt can be joined from several columns, and a template can put text between them.
    first, *others = ((row.prompt if row.target else row.source) or "").split("\n\n")
    fields = [("user", normalize(first)), *[(_PARAGRAPH, normalize(text)) for text in others]]
    separator = [(SEPARATOR, SEPARATOR)] if task == "seq2seq" else []
    return [[*fields, *separator, ("assistant", normalize(row.target))]]


def _turns(
    turns: Iterable[Message], tools: bool, normalize: Callable[[str], str]
) -> Iterator[tuple[str, str]]:
    for index, turn in enumerate(turns):
        if turn.extra or (tools and index < 2):
            yield _ANY, ""
        first, *others = turn.content.split("\n\n") if turn.role == "user" else [turn.content]
        yield turn.role, normalize(first)
        yield from ((_PARAGRAPH, normalize(text)) for text in others)
        if turn.calls:
            yield _ANY, ""


class AddedText:
    """What a template adds around the fields of every row, such as a task prefix or role names."""

    def __init__(self) -> None:
        self._by_place: dict[Place, list[str]] = {}
        self._pattern: re.Pattern[str] | None = None
        self.joined = ""

    def learn(self, gaps: Iterable[Gap]) -> bool:
        """Take the `gaps` that recur in a sample as template text. Returns whether any was new."""
        counts: dict[Place, Counter[str]] = defaultdict(Counter)
        for place, text in gaps:
            if place not in self._by_place and _ANY not in place:
                counts[place][text] += 1
        for place, seen in counts.items():
            usual = [text for text, count in seen.items() if count >= max(2, seen.total() / 10)]
            # A form that occurs once, such as the only chat with two turns, can add role names.
            usual = usual or list(filter(_ROLE_NAMES.fullmatch, seen))
            if place[1] == _PARAGRAPH:
                usual.append("")
            else:
                # Text beyond the template's was deleted from these rows after they were recorded.
                usual = [text for text in usual if not any(o in text for o in usual if o != text)]
            if usual:
                self._by_place[place] = sorted(usual, key=len, reverse=True)
        texts = {text for usual in self._by_place.values() for text in usual if text}
        ordered = sorted(texts, key=lambda text: (-len(text), text))
        before, self.joined = self.joined, "\n".join(ordered)
        self._pattern = re.compile("|".join(map(re.escape, ordered))) if ordered else None
        return self.joined != before

    def remove(self, text: str, replacement: str = "") -> str:
        """Delete the template's text from `text`, or put `replacement` in its place."""
        return self._pattern.sub(replacement, text) if self._pattern else text

    def explains(self, recorded: str, fields: Fields) -> bool:
        """Whether `recorded` consists of the `fields`, the template's text, and nothing else."""
        gaps = self.gaps(recorded, fields)
        return bool(gaps) and all(
            not text or _ANY in place or text in self._by_place.get(place, ())
            for place, text in gaps
        )

    def gaps(self, recorded: str, fields: Fields) -> list[Gap]:
        """The text of `recorded` around the `fields`. Empty unless it has them all, in order."""
        gaps, at, previous = [], 0, "start"
        for index, (role, text) in enumerate(fields, 1):
            last = index == len(fields)
            place = previous, f"last {role}" if last and role != _ANY else role
            # A short field can occur in the template's text too, so known text is tried first.
            known = self._by_place.get(place, ())
            start = next((at + len(k) for k in known if recorded.startswith(k + text, at)), None)
            if start is None:
                start = recorded.rfind(text, at) if last else recorded.find(text, at)
            if start < 0:
                return []
            gaps.append((place, recorded[at:start]))
            at, previous = start + len(text), previous if role == _PARAGRAPH else role
        return [*gaps, ((previous, "end"), recorded[at:])]
