"""`analyze augment` without a model: replacements from the top-k lists of a dump."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from analyze.augment.examples import ExampleSet, OriginalExample, Replacement
from analyze.augment.filters import ReplacementFilter
from analyze.augment.inputs import read_examples
from analyze.augment.options import AugmentOptions
from analyze.corpus import Corpus
from analyze.dump import Dump
from analyze.examples.passages import EDITABLE
from analyze.progress import track, working
from analyze.synonyms.mine import mine
from analyze.text import chinese, grammar
from analyze.text.language import Language
from analyze.text.words import FOLLOWS_A_WORD, words_in_chunks
from reports.locale import tr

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
        # By a word and a column of `_neighbours`: how often that column has each value.
        self._seen: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._around: dict[tuple[str, int], dict[str, Any]] = {}
        for words in words_in_chunks(texts, terms):
            for row in self._neighbours(words).filter(pl.col("word").is_in(wanted)).to_dicts():
                self._counts[row["word"]] += 1
                self._seen[row["word"], "nearby"].update(row["nearby"])
                for column in ("left", "right", "left_kind", "right_kind"):
                    self._seen[row["word"], column][row[column]] += 1
                if texts[row["line"]] in edited:
                    self._around[texts[row["line"]], row["char_start"]] = row

    def _neighbours(self, words: pl.DataFrame) -> pl.DataFrame:
        """Each word's key, those to its `left` and `right`, and the content words `nearby`.

        `left_kind` and `right_kind` are the same, with all content words counted as one.
        """
        keys = {word: self._key(word) for word in words["word"].unique()}
        content = [key for key in keys.values() if not self._language.is_function_word(key)]
        key, line, edge = pl.col("word"), pl.col("line"), pl.lit(_EDGE)
        kind = pl.when("content").then(pl.lit(_CONTENT)).otherwise(key)
        nearby = (
            pl.when(line == line.shift(by)).then(pl.when("content").then(key).shift(by))
            for by in range(-_REACH, _REACH + 1)
            if by
        )
        before, after = pl.when(FOLLOWS_A_WORD), pl.when(FOLLOWS_A_WORD.shift(-1))
        return (
            words.with_columns(key.replace_strict(keys, return_dtype=pl.String))
            .with_columns(content=key.is_in(content))
            .select(
                "line",
                "char_start",
                "word",
                left=before.then(key.shift()).otherwise(edge),
                left_kind=before.then(kind.shift()).otherwise(edge),
                right=after.then(key.shift(-1)).otherwise(edge),
                right_kind=after.then(kind.shift(-1)).otherwise(edge),
                nearby=pl.concat_list(nearby).list.drop_nulls().list.unique(),
            )
        )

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
        attested = _alike(self._seen[word, "right_kind"], self._seen[synonym, "right_kind"])
        attested &= not any(self._prefers(other, word, synonym) for other in around["nearby"])
        for side, kind in (("left", "left_kind"), ("right", "right_kind")):
            ours, theirs = (self._seen[key, side][around[side]] for key in (word, synonym))
            if (expected := (ours - 1) * scale) >= _EXPECTED and theirs < expected / 10:
                return False
            # A neighbour that the word keeps returning to may make a fixed phrase with it.
            attested &= theirs > 0 or not (ours > 1 or self._may_agree(swap.word))
            ours, theirs = (self._seen[key, kind][around[kind]] for key in (word, synonym))
            attested &= theirs >= max(1, (ours - 1) * scale / 3)
        return attested or not strict

    def _prefers(self, other: str, word: str, synonym: str) -> bool:
        """Whether `other` is near `word`, rather than `synonym`, more often than by chance."""
        uses = max(1, self._counts[word] - 1)
        fraction = uses / (uses + self._counts[synonym])
        ours, theirs = self._seen[word, "nearby"][other] - 1, self._seen[synonym, "nearby"][other]
        total = ours + theirs
        if ours <= max(0, fraction * total):
            return False
        cells = ((ours, fraction), (theirs, 1 - fraction))
        ratio = sum(count * math.log(count / total / chance) for count, chance in cells if count)
        return ratio >= _MIN_RATIO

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
    usable = (
        pl.col("trusted") if options.threshold is None else pl.col("score") >= options.threshold
    )
    thesaurus = replace(thesaurus, pairs=thesaurus.pairs.filter(usable))
    inputs = read_examples(dump, corpus, options, thesaurus)
    language = thesaurus.lexicon.language
    rules = ReplacementFilter(language, thesaurus.lexicon.names, options.protect)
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
            rules.allows_position(text, protected[swap.part], start, end)
            and rules.allows(text, swap)
            and grammar.same_inflection(swap.word, synonym, before, rules.language)
            and usage.supports(text, swap, strict=not listed)
        ):
            kept[swap.part, start, synonym] = swap
    return replace(example, swaps=tuple(swap for _, swap in sorted(kept.items())))
