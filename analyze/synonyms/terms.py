"""The terms of a corpus: its content words and fixed phrases, found without a model."""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from analyze.models.substitutes.slots import Slot
from analyze.scan import sum_by
from analyze.synonyms.cooccurrence import count_cooccurrence, used_differently
from analyze.synonyms.lexicon import Lexicon, build_lexicon, count_forms
from analyze.text import chinese
from analyze.text.language import UNKNOWN, detect_language, language_of, named_language
from analyze.text.words import segment, term_spans, words_in_chunks

# A fixed phrase occurs this often, and in this fraction of the uses of its rarer end.
_LEAST_USES, _LEAST_FRACTION = 3, 0.2
_LINKS = ("of",)  # the function words that may stand inside a term: "loss of smell"


def find_words(
    texts: Sequence[str], terms: Sequence[str], language: str | None
) -> tuple[Lexicon, list[str]]:
    """Find the words of a corpus, and its fixed phrases, such as "sore throat" and 呼吸困难.

    Args:
        texts: The corpus.
        terms: Phrases to count as one word each.
        language: A language code, or None to detect it.
    """
    forms, runs = [], []
    for words in words_in_chunks(texts, terms):
        forms.append(sum_by(count_forms(words), "word", "term"))
        runs.append(_runs(words))
    counted = sum_by(pl.concat(forms), "word", "term").sort("count", "word", descending=True)
    found = named_language(language) if language else detect_language(counted["word"])
    if not language and (len(texts) < 100 or found.code == UNKNOWN):
        found = language_of(" ".join(counted["word"].head(200)))
    lexicon = build_lexicon(counted, (), found, ())
    return lexicon, _fixed_phrases(sum_by(pl.concat(runs), "head", "middle", "tail"), lexicon)


def compounds(words: Sequence[str]) -> list[str]:
    """Those of `words` that `split_words` would split, unless they are passed as terms."""
    return [word for word in dict.fromkeys(words) if len(segment(word)) > 1]


def _runs(words: pl.DataFrame) -> pl.DataFrame:
    """How often each two or three words follow one another. Of two, `middle` is empty."""
    word = pl.col("word").str.to_lowercase()
    gap = pl.col("start").shift(-1) - pl.col("end")
    spaced = pl.when(word.str.contains(r"^\p{Han}")).then(0).otherwise(1)
    goes_on = (pl.col("line").shift(-1) == pl.col("line")) & (gap == spaced) & ~pl.col("term")
    goes_on &= ~pl.col("term").shift(-1)
    two = words.select(head=word, middle=pl.lit(""), tail=word.shift(-1), whole=goes_on)
    three = words.select(
        head=word, middle=word.shift(-1), tail=word.shift(-2), whole=goes_on & goes_on.shift(-1)
    )
    runs = pl.concat([two, three]).filter("whole")
    return runs.group_by("head", "middle", "tail").len("count")


def _fixed_phrases(runs: pl.DataFrame, lexicon: Lexicon) -> list[str]:
    language = lexicon.language
    lowered = lexicon.forms.select("count", word=pl.col("word").str.to_lowercase())
    uses = dict(sum_by(lowered, "word").select("word", "count").iter_rows())

    def is_content(word: str) -> bool:
        if language.is_function_word(word):
            return False
        if chinese.is_han(word):
            return chinese.part_of_speech(word)[:1] in tuple("nvabl")
        return word.replace("-", "").isalpha()

    found = {
        tuple(filter(None, (head, middle, tail))): count
        for head, middle, tail, count in runs.filter(pl.col("count") >= _LEAST_USES).iter_rows()
        if is_content(head)
        and is_content(tail)
        and (not middle or middle in _LINKS or is_content(middle))
        and count >= _LEAST_FRACTION * min(uses[head], uses[tail])
    }
    # "acute respiratory" is only a part of longer terms.
    for words, count in list(found.items()):
        for part in (words[:2], words[1:]) if len(words) == 3 else ():
            if found.get(part, 0) < 1.25 * count:
                found.pop(part, None)
    return sorted(("" if chinese.is_han(words[0]) else " ").join(words) for words in found)


_USES_KEPT = 3


class Text(NamedTuple):
    example_id: str
    text: str
    source: str | None = None


class Use(NamedTuple):
    """A term in one of its sentences."""

    example_id: str
    slot: Slot


@dataclass(eq=False)
class Term:
    """A word or a phrase. A listed term may never occur.

    Attributes:
        shown: Its dictionary form.
        places: For each occurrence, its text's number and, unless it is a phrase, its word's.
        uses: A random few of the occurrences.
    """

    shown: str
    places: list[tuple[int, int | None]] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.places)


class TermIndex:
    """The terms of some texts. `terms` has them by key, the most frequent first.

    Args:
        texts: The texts.
        listed: The user's terms, to keep whole.
        language: A language code, or None to detect it.
        known: More terms, which the texts may lack. They also match inflected words.
    """

    def __init__(
        self,
        texts: Sequence[Text],
        listed: Sequence[str],
        language: str | None,
        known: Sequence[str] = (),
    ) -> None:
        listed = (*listed, *compounds(known))
        self.texts = list({text.text: text for text in reversed(texts)}.values())[::-1]
        plain = [text.text for text in self.texts]
        self.lexicon, phrases = find_words(plain, listed, language)
        self.language = self.lexicon.language
        terms = {self.key(term): Term(term) for term in (*known, *listed)}
        rng = random.Random(0)
        for shown, line, start, end, number in _occurrences(plain, listed, self.lexicon, phrases):
            term = terms.setdefault(self.key(shown), Term(shown))
            term.places.append((line, number))
            # Reservoir sampling.
            at = len(term.uses) if len(term.uses) < _USES_KEPT else rng.randrange(term.count)
            if at < _USES_KEPT:
                example_id, text, source = self.texts[line]
                slot = Slot(text, start, end, self.language, source)
                term.uses[at : at + 1] = [Use(example_id, slot)]
        self.terms = dict(sorted(terms.items(), key=lambda item: -item[1].count))

    def key(self, term: str) -> str:
        """The same for all forms of a word or phrase."""
        return " ".join(map(self.language.key, term.split()))

    def used_differently(self, pairs: Sequence[tuple[Term, Term]]) -> list[bool]:
        """For each two terms, whether the text uses them for two things."""
        numbers = {term: number for number, term in enumerate(self.terms.values())}
        words = [(*place, numbers[term]) for term in numbers for place in term.places]
        schema = dict.fromkeys(("line", "occurrence", "entry"), pl.Int64)
        numbered = [(numbers[a], numbers[b]) for a, b in pairs]
        table = pl.DataFrame(numbered, dict.fromkeys("ab", pl.Int64), orient="row")
        counts = count_cooccurrence(
            pl.DataFrame(words, schema, orient="row"), table, len(self.texts)
        )
        return used_differently(table, counts).to_list()


def _occurrences(
    texts: list[str], listed: Sequence[str], lexicon: Lexicon, phrases: list[str]
) -> Iterator[tuple[str, int, int, int, int | None]]:
    """Each content word and phrase: its dictionary form, text, start, end and number.

    The number shows a word's neighbours. A phrase has none: it is a whole term already.
    """
    shown = dict(lexicon.usable["word", "shown"].iter_rows())
    words = pl.concat(words_in_chunks(texts, listed))["line", "char_start", "char_end", "word"]
    starts, ends = {}, {}
    for number, (line, start, end, word) in enumerate(words.iter_rows()):
        starts[line, start] = ends[line, end] = number
        if word in shown and not chinese.is_particle(word):
            yield shown[word], line, start, end, number
    for line, start, end in term_spans(texts, phrases, overlapping=True):
        if starts.get((line, start), math.inf) < ends.get((line, end), 0):
            yield chinese.fold_script(texts[line][start:end]).lower(), line, start, end, None
