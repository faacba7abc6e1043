"""`analyze augment` without a model: replacements from the top-k lists of a dump."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from analyze.augment.examples import ExampleSet, OriginalExample, Replacement
from analyze.augment.filters import ReplacementFilter
from analyze.augment.inputs import inputs_from_dump
from analyze.augment.options import AugmentOptions
from analyze.corpus import Corpus
from analyze.dump import Dump
from analyze.examples.passages import EDITABLE
from analyze.progress import track, working
from analyze.synonyms.mine import mine
from analyze.text import chinese, grammar
from analyze.text.language import Language
from analyze.text.words import FOLLOWS_A_WORD, split_words, with_character_offsets
from reports.locale import tr

_CHUNK = 50_000
_EDGE = ""  # punctuation, or the end of the text
_CONTENT = "*"  # any neighbour that is no function word
# A synonym that should have had a neighbour this often, and never had it, does not take it.
_EXPECTED = 3.0
# Words that translate alike but build different sentences, such as "say" and "tell" or "hear"
# and "listen", share less than this of what follows them. Rare words share less by chance.
_MIN_OVERLAP, _CHANCE = 0.7, 0.6
# A word this near that goes with the original, and not with the synonym, picks out a sense that
# they do not share: "money" in "money in the bank", where the source allows "bench" too.
_REACH = 5
_MIN_RATIO = 2.0  # a log-likelihood ratio


@dataclass
class _Side:
    """One word's neighbours on one side: as they are, and with content words run together."""

    words: Counter[str] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)


class CorpusUsage:
    """The neighbours in the corpus of each word that a replacement removes or inserts.

    A left-to-right model predicts a word before it has seen what follows. It accepts "see" for
    "look" in "look at", and "difficult" for "hard" in "hard work".
    """

    def __init__(
        self, examples: Sequence[OriginalExample], language: Language, terms: Sequence[str]
    ):
        self._language = language
        swaps = [swap for example in examples for swap in example.swaps]
        wanted = {self._key(word) for swap in swaps for word in (swap.word, swap.synonym)}
        edited = {e.parts[swap.part].text for e in examples for swap in e.swaps}
        texts = sorted({p.text for e in examples for p in e.parts if p.role in EDITABLE})
        self._counts: Counter[str] = Counter()
        self._sides: dict[str, tuple[_Side, _Side]] = defaultdict(lambda: (_Side(), _Side()))
        self._nearby: dict[str, Counter[str]] = defaultdict(Counter)
        self._around: dict[tuple[str, int], tuple[str, str, list[str]]] = {}
        for text, start, word, left, right, nearby in self._occurrences(texts, wanted, terms):
            self._counts[word] += 1
            self._nearby[word].update(nearby)
            for side, neighbour in zip(self._sides[word], (left, right), strict=True):
                side.words[neighbour] += 1
                side.kinds[self._kind(neighbour)] += 1
            if text in edited:
                self._around[text, start] = (left, right, nearby)

    def supports(self, text: str, swap: Replacement, strict: bool) -> bool:
        """Whether the corpus allows a replacement.

        Args:
            text: The text that is edited.
            swap: The replacement.
            strict: The corpus must use the synonym in this way, not merely allow it.
        """
        around = self._around.get((text, swap.start))
        if around is None:
            return False
        word, synonym = self._key(swap.word), self._key(swap.synonym)
        # This occurrence itself says nothing about the word's habits.
        scale = self._counts[synonym] / max(1, self._counts[word] - 1)
        left, right, nearby = around
        sides = zip(self._sides[word], self._sides[synonym], (left, right), strict=True)
        attested = _alike(self._sides[word][1].kinds, self._sides[synonym][1].kinds)
        attested = attested and not any(self._prefers(other, word, synonym) for other in nearby)
        contradicted = False
        for ours, theirs, neighbour in sides:
            expected, seen = (ours.words[neighbour] - 1) * scale, theirs.words[neighbour]
            contradicted |= expected >= _EXPECTED and seen < expected / 10
            kind = self._kind(neighbour)
            attested &= theirs.kinds[kind] >= max(1, (ours.kinds[kind] - 1) * scale / 3)
            # A neighbour that the word keeps returning to may make a fixed phrase with it.
            attested &= seen > 0 or not (ours.words[neighbour] > 1 or self._may_agree(swap.word))
        return not contradicted and (attested or not strict)

    def _prefers(self, other: str, word: str, synonym: str) -> bool:
        """Whether `other` is near `word`, rather than `synonym`, more often than by chance."""
        uses = max(1, self._counts[word] - 1)
        fraction = uses / (uses + self._counts[synonym])
        ours, theirs = self._nearby[word][other] - 1, self._nearby[synonym][other]
        total = ours + theirs
        if ours <= max(0, fraction * total):
            return False
        cells = ((ours, fraction), (theirs, 1 - fraction))
        ratio = sum(count * math.log(count / total / chance) for count, chance in cells if count)
        return ratio >= _MIN_RATIO

    def _kind(self, neighbour: str) -> str:
        plain = neighbour == _EDGE or self._language.is_function_word(neighbour)
        return neighbour if plain else _CONTENT

    def _may_agree(self, word: str) -> bool:
        """Whether its neighbours may show its gender or case, which only the corpus knows."""
        if self._language.capitalises_nouns:
            return word[0].isupper()
        return self._language.code != "en" and not chinese.is_han(word)

    def _key(self, word: str) -> str:
        # English forms share their neighbours. Elsewhere a form's neighbours agree with it.
        if self._language.code == "en":
            return "a" if word.lower() == "an" else self._language.key(word)
        return chinese.fold_script(word).casefold()

    def _occurrences(
        self, texts: list[str], wanted: set[str], terms: Sequence[str]
    ) -> Iterator[tuple[str, int, str, str, str, list[str]]]:
        for first in range(0, len(texts), _CHUNK):
            chunk = texts[first : first + _CHUNK]
            words = split_words(chunk, terms)
            keys = {word: self._key(word) for word in words["word"].unique()}
            key = pl.col("word").replace_strict(keys, return_dtype=pl.String)
            joined = FOLLOWS_A_WORD
            content = pl.when(key.is_in([k for k in keys.values() if self._kind(k) != k])).then(key)
            nearby = (
                pl.when(pl.col("line") == pl.col("line").shift(by)).then(content.shift(by))
                for by in range(-_REACH, _REACH + 1)
                if by
            )
            found = words.select(
                "line",
                "start",
                key,
                left=pl.when(joined).then(key.shift()).otherwise(pl.lit(_EDGE)),
                right=pl.when(joined.shift(-1)).then(key.shift(-1)).otherwise(pl.lit(_EDGE)),
                nearby=pl.concat_list(nearby).list.drop_nulls().list.unique(),
            )
            found = found.with_columns(with_character_offsets(chunk, words)["start"])
            for line, *rest in found.filter(pl.col("word").is_in(wanted)).iter_rows():
                yield chunk[line], *rest


def _alike(ours: Counter[str], theirs: Counter[str]) -> bool:
    """By the Bhattacharyya coefficient."""
    if not (fewest := min(ours.total(), theirs.total())):
        return False
    shared = math.fsum(math.sqrt(count * theirs[kind]) for kind, count in ours.items())
    overlap = shared / math.sqrt(ours.total() * theirs.total())
    return overlap >= _MIN_OVERLAP - _CHANCE / math.sqrt(fewest)


_NO_SYNONYM = tr("their top-k lists have no usable synonym. --model finds more")
_REJECTED = tr("every replacement was rejected as unsafe")


def replacements_from_dump(
    dump: Dump, options: AugmentOptions, corpus: Corpus | None = None
) -> ExampleSet:
    """Find the examples that can change, each with the replacements that pass every filter.

    Args:
        dump: The recorded run.
        options: The command's options.
        corpus: The training data, to edit instead of the decoded tokens.
    """
    listed = [word for pair in options.pairs or () for word in pair]
    thesaurus = mine(dump, options.terms, options.language, known=listed)
    inputs, language = inputs_from_dump(dump, options, corpus, thesaurus), thesaurus.language
    rules = ReplacementFilter.of(language, thesaurus.names, options.protect)
    with working(tr("counting neighbouring words")):
        usage = CorpusUsage(inputs.examples, language, options.terms)
    proposed = [example for example in inputs.examples if example.swaps]
    filtered = (
        _filtered(example, rules, usage, listed=options.pairs is not None)
        for example in track(proposed, tr("filtering replacements"))
    )
    kept = [example for example in filtered if example.swaps]
    unchanged = inputs.unchanged + Counter(
        {_NO_SYNONYM: len(inputs.examples) - len(proposed), _REJECTED: len(proposed) - len(kept)}
    )
    warnings = [*thesaurus.trust.notes, *inputs.warnings]
    return replace(inputs, examples=kept, warnings=warnings, unchanged=unchanged, language=language)


def _filtered(
    example: OriginalExample, rules: ReplacementFilter, usage: CorpusUsage, listed: bool
) -> OriginalExample:
    kept: dict[tuple[int, int, str], Replacement] = {}
    protected = rules.protected_characters([part.text for part in example.parts])
    for found in sorted(example.swaps, key=lambda swap: swap.probability or 0):
        text, start, end = example.parts[found.part].text, found.start, found.end
        nearby = grammar.nearby(text, start, end)
        synonym = grammar.spell_like(found.synonym, found.word, nearby, rules.language)
        swap, before = replace(found, synonym=synonym), text[max(0, start - 60) : start]
        if (
            not any(protected[swap.part][start:end])
            and rules.allows_position(text, start, end)
            and rules.allows(text, swap)
            and grammar.same_inflection(swap.word, synonym, before, rules.language)
            and usage.supports(text, swap, strict=not listed)
        ):
            kept[swap.part, start, synonym] = swap
    return replace(example, swaps=tuple(swap for _, swap in sorted(kept.items())))
