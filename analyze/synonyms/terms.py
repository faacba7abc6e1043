"""The terms of a corpus: its content words and fixed phrases, found without a model."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from analyze.scan import sum_by
from analyze.synonyms.cooccurrence import count_cooccurrence, used_differently
from analyze.synonyms.lexicon import Lexicon, build_lexicon, count_forms
from analyze.text import chinese
from analyze.text.language import UNKNOWN, detect_language, language_of, named_language
from analyze.text.words import segment, split_words, term_spans, with_character_offsets

_CHUNK = 20_000
# A fixed phrase occurs this often, and in this fraction of the uses of its rarer end.
_LEAST_USES, _LEAST_FRACTION = 3, 0.2
_LINKS = ("of",)  # the function words that may stand inside a term: "loss of smell"


@dataclass(frozen=True)
class CorpusWords:
    lexicon: Lexicon
    phrases: dict[str, int]  # such as "sore throat" and 呼吸困难, and how often each occurs


def find_words(texts: Sequence[str], terms: Sequence[str], language: str | None) -> CorpusWords:
    """Find the words and the fixed phrases of a corpus.

    Args:
        texts: The corpus.
        terms: Phrases to count as one word each.
        language: A language code, or None to detect it.
    """
    forms, runs = [], []
    for first in range(0, max(len(texts), 1), _CHUNK):
        words = split_words(texts[first : first + _CHUNK], terms)
        forms.append(sum_by(count_forms(words), "word", "term"))
        runs.append(_runs(words))
    counted = sum_by(pl.concat(forms), "word", "term").sort("count", "word", descending=True)
    found = named_language(language) if language else detect_language(counted["word"])
    if not language and (len(texts) < 100 or found.code == UNKNOWN):
        found = language_of(" ".join(counted["word"].head(200)))
    lexicon = build_lexicon(counted, (), found, ())
    return CorpusWords(
        lexicon, _fixed_phrases(sum_by(pl.concat(runs), "head", "middle", "tail"), lexicon)
    )


def word_spans(texts: Sequence[str], terms: Sequence[str]) -> Iterator[tuple[int, int, int, str]]:
    """Each word's text, start and end in characters, and spelling (a term's as in `terms`)."""
    for first in range(0, len(texts), _CHUNK):
        chunk = texts[first : first + _CHUNK]
        words = with_character_offsets(chunk, split_words(chunk, terms))
        yield from words.select(pl.col("line") + first, "start", "end", "word").iter_rows()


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


def _fixed_phrases(runs: pl.DataFrame, lexicon: Lexicon) -> dict[str, int]:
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
    joined = {("" if chinese.is_han(w[0]) else " ").join(w): count for w, count in found.items()}
    return dict(sorted(joined.items(), key=lambda item: (-item[1], item[0])))


_USES_KEPT = 3


class Text(NamedTuple):
    example_id: str
    text: str
    source: str | None = None


class Span(NamedTuple):
    line: int
    start: int
    end: int


@dataclass
class Term:
    """`uses` are a random few of its `count` occurrences. A listed term may have none."""

    shown: str
    count: int = 0
    uses: list[Span] = field(default_factory=list)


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
        found = find_words(plain, listed, language)
        self.lexicon, self.language = found.lexicon, found.lexicon.language
        entries, forms = self.lexicon.entries, self.lexicon.forms
        owners = entries[forms["entry"]].with_columns(word=forms["word"]).filter("usable")
        shown = dict(owners.select("word", "shown").iter_rows())
        self._terms: dict[str, Term] = {self.key(term): Term(term) for term in (*known, *listed)}
        self._random = random.Random(0)
        # Each term's text, and its first and last word's number.
        self._places: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        starts, ends = {}, {}
        for number, (line, start, end, word) in enumerate(word_spans(plain, listed)):
            starts[line, start] = ends[line, end] = number
            if word in shown and not chinese.is_particle(word):
                self._add(shown[word], Span(line, start, end), number, number)
        for line, start, end in term_spans(plain, list(found.phrases), overlapping=True):
            first, last = starts.get((line, start)), ends.get((line, end))
            if first is not None and last is not None and first < last:
                self._add(
                    chinese.fold_script(plain[line][start:end]).lower(),
                    Span(line, start, end),
                    first,
                    last,
                )
        self.terms = dict(sorted(self._terms.items(), key=lambda item: -item[1].count))

    def key(self, term: str) -> str:
        """The same for all forms of a word or phrase."""
        return " ".join(map(self.language.key, term.split()))

    def _add(self, shown: str, use: Span, first: int, last: int) -> None:
        key = self.key(shown)
        term = self._terms.setdefault(key, Term(shown))
        term.count += 1
        self._places[key].append((use.line, first, last))
        # Reservoir sampling.
        if len(term.uses) < _USES_KEPT:
            term.uses.append(use)
        elif (at := self._random.randrange(term.count)) < _USES_KEPT:
            term.uses[at] = use

    def used_differently(self, pairs: Sequence[tuple[str, str]]) -> list[bool]:
        """For each two keys, whether the text uses them for two things."""
        numbers = {key: n for n, key in enumerate(dict.fromkeys([*self.terms, *sum(pairs, ())]))}
        # A phrase has no neighbours here: it is a whole term already.
        words = [
            (line, first if first == last else None, numbers[key])
            for key, places in self._places.items()
            for line, first, last in places
        ]
        schema = dict.fromkeys(("line", "occurrence", "entry"), pl.Int64)
        numbered = [(numbers[a], numbers[b]) for a, b in pairs]
        table = pl.DataFrame(numbered, dict.fromkeys("ab", pl.Int64), orient="row")
        counts = count_cooccurrence(
            pl.DataFrame(words, schema, orient="row"), table, len(self.texts)
        )
        return used_differently(table, counts).to_list()
