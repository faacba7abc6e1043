"""The examples to augment, their possible replacements, and the new examples."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, Self

from analyze.corpus import Row
from analyze.examples.passages import Part
from analyze.synonyms.files import ListedPair
from analyze.text.language import UNKNOWN, Language
from reports.locale import Phrase

# What speaks for a replacement:
#   term     a term becomes a synonym that is trusted, or that the user listed
#   listed   an everyday word becomes a synonym that the user listed
#   trusted  an everyday word becomes a synonym that mining trusts
#   general  an everyday word becomes any other candidate
Kind = Literal["term", "listed", "trusted", "general"]


@dataclass(frozen=True, slots=True)
class Replacement:
    """`word`, at `start` in a part of the original, becomes `synonym`."""

    part: int
    start: int
    word: str
    synonym: str
    score: float  # of the mined pair, or with --model of this replacement
    probability: float | None = None  # of the synonym in the recorded top-k list
    kind: Kind = "general"

    @property
    def end(self) -> int:
        return self.start + len(self.word)

    @property
    def needs_entailment(self) -> bool:
        return self.kind in ("trusted", "general")


@dataclass(frozen=True, slots=True)
class OriginalExample:
    id: str
    parts: tuple[Part, ...]
    swaps: tuple[Replacement, ...] = ()
    row: Row | None = None  # of --corpus
    quotes: tuple[str, ...] = ()  # the values of its other columns that are pieces of its text

    def other_side(self, part: Part) -> str | None:
        """The source of a target, or the target of a source. Other parts have none."""
        role = {"source": "target", "target": "source"}.get(part.role)
        return next((other.text for other in self.parts if other.role == role), None)


@dataclass(frozen=True, slots=True)
class AugmentedExample:
    """A new example: `original` with each of `swaps` made."""

    original: OriginalExample
    parts: tuple[Part, ...]
    swaps: tuple[Replacement, ...]


@dataclass(frozen=True)
class ExampleSet:
    """The examples that can still be augmented. Each step narrows them down.

    Attributes:
        examples: The examples, with their possible replacements once those are known.
        seen: The number of examples that were read.
        taken: The `fingerprint` of every existing example, which no new one may repeat.
        warnings: What to tell the user.
        unchanged: How many examples were dropped, by reason.
        language: The language of the text to edit.
        pairs: The thesaurus: the user's list, or the mined pairs.
        has_top_k: Whether the examples' replacements are those in the top-k lists of a dump.
    """

    examples: list[OriginalExample]
    seen: int
    taken: frozenset[bytes]
    warnings: list[Phrase] = field(default_factory=list)
    unchanged: Counter[Phrase] = field(default_factory=Counter)
    language: Language = field(default_factory=lambda: Language(UNKNOWN))
    pairs: Sequence[ListedPair] = ()
    has_top_k: bool = False

    @classmethod
    def of(cls, examples: list[OriginalExample], others: Sequence[OriginalExample] = ()) -> Self:
        taken = frozenset(fingerprint(example.parts) for example in (*examples, *others))
        return cls(examples, len(examples), taken)


def fingerprint(parts: Sequence[Part]) -> bytes:
    """A hash of the texts of `parts`."""
    return hashlib.blake2b(repr([part.text for part in parts]).encode(), digest_size=12).digest()
