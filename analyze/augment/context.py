"""What the corpus says of a synonym between its new neighbours.

A left-to-right model backs a word before it has seen what follows: it likes "see" for "look"
in "look at", and "difficult" for "hard" in "hard work".
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from analyze.augment.examples import Example, Swap
from analyze.augment.passages import EDITABLE
from analyze.words import chinese
from analyze.words.language import Language
from analyze.words.split import split_words

_CHUNK = 50_000
_EDGE = ""  # punctuation, or the end of the text
# A synonym that should have had a neighbour this often, and never had it, does not take it.
_EXPECTED = 3.0
# Words that translate alike but are built into sentences differently, such as "say" and "tell"
# or "good" and "well", share fewer of their frames than this.
_SHARED_FRAMES = 0.27


@dataclass(frozen=True)
class Support:
    """How often a synonym has stood beside each neighbour, and how often the word's habits say."""

    left: int
    right: int
    expected_left: float
    expected_right: float
    both: int  # how often it has stood between the two
    overlap: float  # of all its pairs of neighbours with the word's, from 0 to 1

    @property
    def attested(self) -> bool:
        return self.both > 0 and self.overlap >= _SHARED_FRAMES

    @property
    def contradicted(self) -> bool:
        sides = ((self.left, self.expected_left), (self.right, self.expected_right))
        return any(expected >= _EXPECTED and seen < expected / 10 for seen, expected in sides)


class Contexts:
    """The neighbours of each word that some swap removes or brings in."""

    def __init__(self, examples: Sequence[Example], language: Language, terms: Sequence[str]):
        self._language = language
        swaps = [swap for example in examples for swap in example.swaps]
        wanted = {self._key(word) for swap in swaps for word in (swap.word, swap.synonym)}
        edited = {e.parts[swap.part].text for e in examples for swap in e.swaps}
        texts = sorted({p.text for e in examples for p in e.parts if p.role in EDITABLE})
        self._counts: Counter[str] = Counter()
        self._pairs: Counter[tuple[str, str, str]] = Counter()
        self._frames: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._overlaps: dict[tuple[str, str], float] = {}
        self._around: dict[tuple[str, int], tuple[str, str]] = {}
        for text, start, word, left, right in self._occurrences(texts, wanted, terms):
            self._counts[word] += 1
            self._pairs.update(((word, "left", left), (word, "right", right)))
            self._frames[word][left, right] += 1
            if text in edited:
                self._around[text, start] = (left, right)

    def support(self, text: str, swap: Swap) -> Support | None:
        """None where the swap's word is no whole word of `text`."""
        around = self._around.get((text, len(text[: swap.start].encode())))
        if around is None:
            return None
        word, synonym = self._key(swap.word), self._key(swap.synonym)
        sides = list(zip(("left", "right"), around, strict=True))
        left, right = (self._pairs[synonym, *side] for side in sides)
        # This occurrence itself says nothing about the word's habits.
        scale = self._counts[synonym] / max(1, self._counts[word] - 1)
        expected_left, expected_right = ((self._pairs[word, *side] - 1) * scale for side in sides)
        both, overlap = self._frames[synonym][around], self._overlap(word, synonym)
        return Support(left, right, expected_left, expected_right, both, overlap)

    def _overlap(self, word: str, synonym: str) -> float:
        """The Bhattacharyya coefficient of two words' frames."""
        if (word, synonym) not in self._overlaps:
            ours, theirs = self._frames[word], self._frames[synonym]
            shared = math.fsum(math.sqrt(count * theirs[frame]) for frame, count in ours.items())
            self._overlaps[word, synonym] = shared / math.sqrt(ours.total() * theirs.total() or 1)
        return self._overlaps[word, synonym]

    def _key(self, word: str) -> str:
        # English forms share their neighbours. Elsewhere a form's neighbours agree with it.
        if self._language.code == "en":
            return "a" if word.lower() == "an" else self._language.key(word)
        return chinese.fold_script(word).casefold()

    def _occurrences(
        self, texts: list[str], wanted: set[str], terms: Sequence[str]
    ) -> Iterator[tuple[str, int, str, str, str]]:
        for first in range(0, len(texts), _CHUNK):
            chunk = texts[first : first + _CHUNK]
            words = split_words(chunk, terms)
            keys = {word: self._key(word) for word in words["word"].unique()}
            key = pl.col("word").replace_strict(keys, return_dtype=pl.String)
            gap = pl.col("start") - pl.col("end").shift()
            joined = ((gap <= 1) & (pl.col("line") == pl.col("line").shift())).fill_null(False)
            found = words.select(
                "line",
                "start",
                key,
                left=pl.when(joined).then(key.shift()).otherwise(pl.lit(_EDGE)),
                right=pl.when(joined.shift(-1)).then(key.shift(-1)).otherwise(pl.lit(_EDGE)),
            )
            for line, *rest in found.filter(pl.col("word").is_in(wanted)).iter_rows():
                yield chunk[line], *rest
