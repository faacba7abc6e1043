"""The terms of a corpus: its content words and noun phrases of any length, found without a model.

A term belongs to the corpus's field if it is rare in everyday language, or far more frequent here
than there. wordfreq gives the everyday frequencies, so no list of a field's words is needed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache

import polars as pl

from analyze.text import chinese, function_words
from analyze.text.language import UNKNOWN, Language, detect_language, language_of, named_language
from analyze.text.new_words import find_new_words
from analyze.text.words import split_words, words_in_chunks

_LONGEST_UNREPEATED = 4  # words. A longer phrase must occur twice
_LONGEST = 12
_LONGEST_ABBREVIATION = 10  # characters
_LANGUAGE_SAMPLE = 2_000  # texts
_MOST_SAME_NEIGHBOUR = 0.85  # of a term's occurrences. Above it, the term is part of a longer one
# Everyday frequencies, as fractions of all words.
_RARE, _VERY_COMMON = 5e-6, 2e-4
_TIMES_EVERYDAY, _LEAST_COUNT = 8, 3
# Hyphens and possessives are blanked out, so that "non-small-cell" matches "non-small cell".
_JOINERS = re.compile(r"[-‐‑–]|(?<=[\w ])['’]s\b")
_HYPHENS = ("-", "‐", "‑", "–")
_INSIDE_A_TERM = r"^(?: ?['’]s?)?[ \u00a0]?$|^[-‐‑–]$"
_WORD = re.compile(r"[\u3400-\u9fff]+|[^\W_\u3400-\u9fff]+")
_CHINESE_SPACE = r" ?([\u3400-\u9fff]) ?"
# These bind to the next word as a hyphen does: 非小细胞肺癌 is no occurrence of 小细胞肺癌.
_CHINESE_PREFIXES = ("非", "无", "無", "左", "右")
_INTRODUCING = ("called", "named", "termed", "including", "involving")  # they precede a term
_LINKS = ("of", "de", "di")  # the function words that a term may contain: "loss of smell"


@dataclass(frozen=True)
class TermIndex:
    """The terms of some texts, and where they occur. Offsets count characters.

    Attributes:
        texts: The texts. A `line` is an index into them.
        language: Their language.
        words: A row per word, in order: `line`, `start`, `end`, `word`, `key`, `role` and `field`.
            It is `joined` to the word before unless punctuation lies between, perhaps by `hyphen`.
        terms: A row per `term` (its number), the most frequent first. `key` is the same for all
            its spellings, and `text` is the commonest of them. It has `size` words and occurs
            `count` times. `role` is that of its last word.
            The flags are `listed` (by the user), `field` (not an everyday
            expression) and `whole` (not merely a piece of a longer phrase).
        occurrences: A row per occurrence of a `term`: `line`, `start`, `end`, and the rows of its
            `first` and `last` words. Occurrences may overlap.
    """

    texts: Sequence[str]
    language: Language
    words: pl.DataFrame
    terms: pl.DataFrame
    occurrences: pl.DataFrame

    def rare_words(self) -> set[str]:
        """The keys of the words that are rare in everyday language, however frequent here."""
        keys = self.words.filter("field")["key"].unique()
        return {key for key in keys if is_field_word(key, self.language)}

    def field_spans(self) -> pl.DataFrame:
        """The `line`, `start` and `end` of each listed term, field's word and fixed phrase."""
        fixed = pl.col("whole") & (pl.col("count") > 1)
        own = self.terms.filter(pl.col("listed") | pl.col("field") & fixed)
        spans = self.occurrences.join(own, on="term", how="semi"), self.words.filter("field")
        return pl.concat(s["line", "start", "end"] for s in spans).unique().sort(pl.all())


def index_terms(
    texts: Sequence[str], listed: Sequence[str] = (), language: str | None = None
) -> TermIndex:
    """Find the terms of a corpus, and tell the field's terms from everyday words.

    Args:
        texts: The corpus, in one language.
        listed: The user's terms. They count as the field's, and match in any inflection.
        language: A language code. By default it is detected.

    Example:
        >>> index_terms(sentences).terms.filter("field", "whole")
    """
    kept_whole = [_blanked(term) for term in listed if chinese.has_han(term)]
    words = _split(texts, (*kept_whole, *find_new_words(texts)))
    found = named_language(language) if language else corpus_language(texts)
    words = _described(words, words["word"].unique(), found)
    listed_keys = {term_key(term, found) for term in listed}
    phrases = pl.concat(_phrases(words, listed_keys))
    terms = _terms(phrases, texts, listed_keys)
    occurrences = phrases.join(terms["key", "term"], on="key").sort("first", "last")
    columns = "term", "line", "start", "end", "first", "last"
    return TermIndex(texts, found, words, terms, occurrences.select(columns))


def corpus_language(texts: Sequence[str]) -> Language:
    """Detect the language of `texts`, from a sample of them."""
    words = split_words(texts[:: len(texts) // _LANGUAGE_SAMPLE + 1])
    commonest = words.group_by("word").len().sort("len", "word", descending=True)["word"]
    found = detect_language(commonest)
    if len(commonest) and (len(texts) < 100 or found.code == UNKNOWN):
        return language_of(" ".join(commonest.head(200)))
    return found


def term_key(text: str, language: Language) -> str:
    """A key that is the same for a term in any case, script, hyphenation or inflection."""
    words = _WORD.findall(_blanked(text))
    return re.sub(_CHINESE_SPACE, r"\1", " ".join(word_key(word, language) for word in words))


@lru_cache(maxsize=200_000)
def word_key(word: str, language: Language) -> str:
    """Like `Language.key`, but an abbreviation keeps its capitals: "AIDS" is no form of "aid"."""
    if chinese.is_han(word):
        return chinese.fold_script(word)
    if chinese.has_han(word) and len(_WORD.findall(word)) > 1:
        return term_key(word, language)  # a listed term in two scripts, such as 维生素D
    if is_abbreviation(word):
        return word.removesuffix("s")
    word = word if language.capitalises_nouns else word.lower()
    if language.code not in ("en", "zh"):
        return language.key(word)
    # Only plurals are folded: "infected cell" and "infecting cell" are two terms.
    if word.endswith("s") and len(word) > 3 and not word.endswith(("ss", "us", "is")):
        # Nouns sort before verbs: "analyses" is "analysis".
        lemmas = sorted(Language("en").readings(word))
        return lemmas[0][1] if lemmas else re.sub("(?<=us)es$|s$", "", re.sub("ies$", "y", word))
    return word


def is_abbreviation(word: str) -> bool:
    """Whether `word` is written like "MRI", "mRNA" or "HbA1c"."""
    capitals = sum(map(str.isupper, word))
    return capitals > 1 and 3 * capitals >= len(word) and " " not in word


def is_field_word(word: str, language: Language, count: int = 0, total: int = 0) -> bool:
    """Whether `word` is not an everyday word.

    Args:
        word: One word.
        language: Its language.
        count: How often a corpus has it, if that is known.
        total: The number of words in that corpus.
    """
    everyday = everyday_frequency(word, language)
    if is_abbreviation(word) or everyday is None:
        return is_abbreviation(word)
    typical = count >= max(_LEAST_COUNT, _TIMES_EVERYDAY * everyday * total)
    return everyday < _RARE or (typical and everyday < _VERY_COMMON)


def everyday_frequency(word: str, language: Language) -> float | None:
    """The fraction of everyday words that are forms of `word`. None if the language is unknown."""
    frequencies = _everyday("zh" if chinese.is_han(word) else language.code)
    forms = {word.casefold(), language.key(word), *language.inflections(word)}
    return sum(frequencies.get(form, 0) for form in sorted(forms)) if frequencies else None


@cache
def _everyday(code: str) -> dict[str, float]:
    import wordfreq

    known = code in wordfreq.available_languages("small")
    return wordfreq.get_frequency_dict(code, "small") if known else {}


def _blanked(text: str) -> str:
    return _JOINERS.sub(lambda match: " " * len(match[0]), text)


def _split(texts: Sequence[str], kept_whole: Sequence[str]) -> pl.DataFrame:
    """The words, each with the `gap` between it and the one before. A text's first has none."""
    # The words of a heading in capitals are no abbreviations.
    cased = (
        t.lower() if t.isupper() and t.isascii() and len(t) > _LONGEST_ABBREVIATION else t
        for t in texts
    )
    words = pl.concat(words_in_chunks([_blanked(text) for text in cased], kept_whole))
    words = words.select("line", "word", start="char_start", end="char_end")
    after = pl.when(pl.col("line") == pl.col("line").shift()).then(pl.col("end").shift())
    text = pl.lit(pl.Series(texts, dtype=pl.String)).gather(pl.col("line"))
    return words.with_columns(gap=text.str.slice(after, pl.col("start") - after)).with_columns(
        gap=pl.when(after.is_not_null()).then("gap")
    )


def _described(words: pl.DataFrame, spellings: pl.Series, language: Language) -> pl.DataFrame:
    """`words`, with the `key`, the `role` and the `field` flag of each."""
    keys = {word: word_key(word, language) for word in spellings}
    roles = {word: _role(word, language) for word in spellings}
    after_prefix = pl.col("word").shift().is_in(_CHINESE_PREFIXES) & (pl.col("gap") == "")
    words = words.with_columns(
        key=pl.col("word").replace_strict(keys, return_dtype=pl.String),
        role=pl.col("word").replace_strict(roles, return_dtype=pl.String),
        joined=pl.col("gap").str.contains(_INSIDE_A_TERM).fill_null(False),
        hyphen=(pl.col("gap").is_in(_HYPHENS) | after_prefix).fill_null(False),
    )
    # "A" in "hepatitis A" is no article, and "in" in "in-hospital" no preposition.
    letter = pl.col("word").str.contains("^[AI]$") & pl.col("joined")
    letter &= pl.col("role").shift() == "noun"
    name = pl.col("word").str.contains(r"^\p{Lu}\p{Ll}") & pl.col("joined")  # "Down syndrome"
    name &= pl.col("word").shift(-1).str.contains(r"^\p{Ll}") & (pl.col("role").shift(-1) == "noun")
    name &= ~pl.col("key").is_in(["the", "an", "this", "these", "some", "in", "your"])
    in_compound = pl.col("hyphen") | pl.col("hyphen").shift(-1, fill_value=False)
    other = pl.col("role").is_in(["function", "link", "verb"])
    words = words.with_columns(
        role=pl.when(letter | (in_compound | name) & other).then(pl.lit("label")).otherwise("role")
    )
    content = pl.col("role").is_in(["noun", "modifier", "verb"])
    counts = words.filter(content).group_by("key").len()
    own = [key for key, n in counts.iter_rows() if is_field_word(key, language, n, words.height)]
    return words.drop("gap").with_columns(field=content & pl.col("key").is_in(own))


def _role(word: str, language: Language) -> str:
    """What `word` may be in a term.

    Returns:
        "noun" (any part), "modifier" (any but the last), "verb" (a term by itself), "label" (a
        number or a letter), "link" (an inner part) or "function" (no part).
    """
    if is_abbreviation(word):
        return "noun"
    if word in _INTRODUCING:
        return "verb"
    if word in _CHINESE_PREFIXES:
        return "modifier"
    if language.is_function_word(word) or chinese.is_particle(word):
        return "link" if word in _LINKS else "function"
    if chinese.is_han(word):
        tag = chinese.part_of_speech(word)[:1]
        if all(character in function_words.CHINESE_NUMERALS for character in word):
            return "label"
        if len(word) == 1:
            return "function" if tag in tuple("rfye") else "label" if tag in ("m", "q") else "noun"
        return "function" if tag in tuple("mqrfye") else "verb" if tag in ("d", "t") else "noun"
    if len(word) == 1 or (word[0].isdigit() and not re.search(r"[^\W\d]{3}", word)):
        return "label"
    parts = {part for part, _ in language.readings(word)}
    if not parts or "NOUN" in parts:
        return "noun"
    return "modifier" if "ADJ" in parts or word.endswith(("ed", "ing")) else "verb"


def _phrases(words: pl.DataFrame, listed: set[str]) -> Iterator[pl.DataFrame]:
    """The runs of words that may be terms, one table for each length.

    `before` and `after` are the keys of the neighbours that could belong to the same phrase.
    """
    role, key = pl.col("role"), pl.col("key")
    inner = role.is_in(["noun", "modifier", "label"])
    words = words.with_row_index("at").with_columns(
        before=pl.when("joined", inner.shift(), role.shift() != "label").then(key.shift()),
        after=pl.when(pl.col("joined").shift(-1), role.shift(-1) == "noun").then(key.shift(-1)),
        goes_on=pl.col("joined").shift(-1, fill_value=False),
        closes=~pl.col("hyphen").shift(-1, fill_value=False),
    )
    ends = "end", "after", "goes_on", "closes"
    # A number begins "5-fluorouracil" and 2型糖尿病, but "14 patients" is no term.
    amount = key.str.contains(r"^\d") & (role == "label") & pl.col("closes")
    amount &= ~key.shift(-1).str.contains("^[型期级类号]").fill_null(False)
    runs = words.select(
        "line", "start", "key", "before", "field", *ends, first="at", last="at",
        opens=~pl.col("hyphen") & ~amount & (inner | (role == "verb")), plain=inner, head=role,
        named=role != "label",
    )  # fmt: skip
    # A listed term may contain any word, so its beginnings are always extended.
    beginnings = pl.Series([term[:n] for term in listed for n in range(len(term))], dtype=pl.String)
    is_listed = key.is_in(pl.Series(list(listed), dtype=pl.String).implode())
    for size in range(1, _LONGEST + 1):
        noun_phrase = pl.col("plain") & pl.col("head").is_in(["noun", "label"])
        usual = pl.col("opens") & pl.col("closes") & pl.col("named") & (noun_phrase | (size == 1))
        # A number after a Chinese word is mostly a count or a footnote.
        short = ~key.str.contains(r"\p{Han}\d+$") & (size <= _LONGEST_UNREPEATED)
        usual &= (pl.len().over("key") > 1) | short
        yield runs.filter(usual | is_listed).with_columns(size=size)
        grows = pl.col("opens") & pl.col("plain")
        grows &= (pl.len().over("key") > 1) | (size < _LONGEST_UNREPEATED)
        runs = runs.filter("goes_on", grows | key.is_in(beginnings.implode()))
        following = words[runs["last"] + 1]
        runs = runs.with_columns(
            *following.select(ends),
            last=following["at"],
            head=following["role"],
            key=(key + " " + following["key"]).str.replace_all(_CHINESE_SPACE, "$1"),
            field=pl.col("field") | following["field"],
            named=pl.col("named") | (following["role"] == "noun"),
            plain=pl.col("plain") & ~following["role"].is_in(["function", "verb"]),
        )


def _terms(phrases: pl.DataFrame, texts: Sequence[str], listed: set[str]) -> pl.DataFrame:
    text = pl.lit(pl.Series(texts, dtype=pl.String)).gather(pl.col("line"))
    phrases = phrases.with_columns(text=text.str.slice("start", pl.col("end") - pl.col("start")))
    # The singular is preferred. A capital at the start of a text says nothing about the spelling.
    lower_key = pl.col("key").str.to_lowercase()
    spelling = (
        phrases.group_by("key", "text")
        .agg(votes=(pl.col("start") > 0).sum())
        .sort(pl.col("text").str.to_lowercase() == lower_key, "votes", "text", descending=True)
        .unique("key", keep="first")
        .select("key", pl.col("text").str.replace_all(r" (['’]s)\b", "$1"))
    )
    neighbours = pl.concat(
        phrases.drop_nulls(side).group_by("key", side).len("same")["key", "same"]
        for side in ("before", "after")
    )
    count = pl.col("count")
    varies = pl.col("same").fill_null(0) <= _MOST_SAME_NEIGHBOUR * count
    listed_keys = pl.Series(list(listed), dtype=pl.String).implode()
    return (
        phrases.group_by("key")
        .agg(
            pl.col("size").min(),
            role=pl.col("head").first(),
            field=(pl.col("field") & (pl.col("head") != "verb")).any(),
            count=pl.len().cast(pl.Int64),
        )
        .join(spelling, on="key")
        .join(neighbours.group_by("key").max(), on="key", how="left")
        .with_columns(listed=pl.col("key").is_in(listed_keys))
        .select(
            "key", "text", "size", "count", "role", "listed",
            # A fixed phrase of everyday words is a term too: "heart attack", "due process".
            field=pl.col("field") | pl.col("listed") | (pl.col("size") > 1) & (count >= 5),
            whole=pl.col("listed") | varies | (pl.col("size") == 1) & (count == 1),
        )
        .sort("count", "key", descending=[True, False])
        .with_row_index("term")
    )  # fmt: skip
