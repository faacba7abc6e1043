"""What is known about a pair of terms. The scorer reads nothing else."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from analyze.synonyms.definitions import Definition

Pair = tuple[str, str]  # the keys of two terms, in sorted order


def pair_of(key: str, other: str) -> Pair:
    return (key, other) if key < other else (other, key)


class Place(NamedTuple):
    """Where a term occurs, in characters."""

    line: int
    start: int
    end: int


class Term(NamedTuple):
    """A term, as in `TermIndex.terms`. One that only a dump has occurs at no `place`."""

    key: str
    text: str
    uses: int
    field: bool
    whole: bool = True
    size: int = 1
    place: Place | None = None


class SharedTranslation(NamedTuple):
    """How the translations of two terms compare.

    Attributes:
        cosine: The cosine of the counts of their translations, from 0 to 1.
        text: The translation that they share most.
        specific: Whether that is a phrase or a rare noun, which seldom has several senses.
        rows: In how many rows each term has that translation.
        confidence: That of the alignment, for the term whose best row is less clear.
        places: The best of those rows for each term.
    """

    cosine: float
    text: str
    specific: bool
    rows: tuple[int, int]
    confidence: float
    places: tuple[Place, Place]


@dataclass(slots=True)
class Evidence:
    """The evidence for and against the pair of `a` and `b`.

    Attributes:
        top_k: The pair's row in the `Thesaurus.pairs` of a dump.
        definitions: The rows that define one by the other.
        ambiguous: Whether the text may also use the short name for something else.
        initials: Whether one is made of the other's initials, though no row says so.
        has_translations: Whether the corpus is parallel.
        translation: The translations that they share.
        similarity: The cosine of their vectors, if both have one.
        part_similarity: The same for the words in which they differ.
        translated_apart: Whether both are translated, and never alike.
        listed_together: In how many rows they, or the words in which they differ, are in one list.
        together: In how many rows both occur.
    """

    a: Term
    b: Term
    top_k: dict[str, Any] | None = None
    definitions: list[Definition] = field(default_factory=list)
    ambiguous: bool = False
    initials: bool = False
    has_translations: bool = False
    translation: SharedTranslation | None = None
    similarity: float | None = None
    part_similarity: float | None = None
    translated_apart: bool = False
    listed_together: int = 0
    together: int = 0
