"""The words and set phrases of some texts, found without a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from analyze.scan import sum_by
from analyze.synonyms.counts import count_forms
from analyze.synonyms.lexicon import Lexicon, build_lexicon
from analyze.text import chinese
from analyze.text.language import UNKNOWN, detect_language, language_of, named_language
from analyze.text.words import segment, split_words, with_character_offsets

_CHUNK = 20_000
# A phrase is set if it recurs, and takes this share of the uses of its rarer end.
_LEAST_USES, _LEAST_SHARE = 3, 0.2
_LINKS = ("of",)  # the function words that may stand inside a term: "loss of smell"


@dataclass(frozen=True)
class Survey:
    lexicon: Lexicon
    phrases: dict[str, int]  # such as "sore throat" and 呼吸困难, and how often each occurs


def survey(texts: Sequence[str], terms: Sequence[str], language: str | None) -> Survey:
    """Each of `terms` is one word. `language` is a code, if not the detected one."""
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
    return Survey(lexicon, _set_phrases(sum_by(pl.concat(runs), "head", "middle", "tail"), lexicon))


def occurrences(texts: Sequence[str], terms: Sequence[str]) -> Iterator[tuple[int, int, int, str]]:
    """Each word's text, start and end in characters, and spelling (a term's as in `terms`)."""
    for first in range(0, len(texts), _CHUNK):
        chunk = texts[first : first + _CHUNK]
        words = with_character_offsets(chunk, split_words(chunk, terms))
        yield from words.select(pl.col("line") + first, "start", "end", "word").iter_rows()


def compounds(words: Sequence[str]) -> list[str]:
    """Those of `words` that would be cut in pieces, unless they are kept whole as terms."""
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


def _set_phrases(runs: pl.DataFrame, lexicon: Lexicon) -> dict[str, int]:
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
        and count >= _LEAST_SHARE * min(uses[head], uses[tail])
    }
    # "acute respiratory" is only a part of longer terms.
    for words, count in list(found.items()):
        for part in (words[:2], words[1:]) if len(words) == 3 else ():
            if found.get(part, 0) < 1.25 * count:
                found.pop(part, None)
    joined = {("" if chinese.is_han(w[0]) else " ").join(w): count for w, count in found.items()}
    return dict(sorted(joined.items(), key=lambda item: (-item[1], item[0])))
