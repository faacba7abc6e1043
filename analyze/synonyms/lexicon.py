"""The words of a corpus, grouped into entries: one entry for all the forms of a word."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from analyze.text import chinese, function_words
from analyze.text.language import Language
from analyze.text.words import FOLLOWS_A_WORD

_WORD = r"^\p{L}[\p{L}\p{M}]+(-[\p{L}\p{M}]+)*$|^\p{Han}$"
_CAPITAL = r"^\p{Lu}"
# A token that the corpus never uses as a word may still be one. Shorter ones are mostly subwords.
_SHORTEST_UNSEEN = 4
# jieba lists nearly any two related characters, so an unseen word needs at least this count there.
_RAREST_UNSEEN = 100
# A Chinese character is a word if it stands alone this often, and in this fraction of its uses.
_FREE_COUNT, _FREE_FRACTION = 10, 0.2


@dataclass(frozen=True)
class Lexicon:
    """The words of a corpus.

    Attributes:
        language: Their language.
        forms: A row per spelling: `word`, `count` and `entry`.
        entries: A row per `entry`, in order: `key`, `shown` (the dictionary form), `count`, and
            the flags `capital`, `term`, `name` and `usable` (it may have synonyms).
    """

    language: Language
    forms: pl.DataFrame
    entries: pl.DataFrame

    @property
    def names(self) -> frozenset[str]:
        """The keys of the words that were taken for names."""
        return frozenset(self.entries.filter("name")["key"])

    @property
    def common_words(self) -> list[str]:
        """The commonest that may have synonyms."""
        return self.entries.filter("usable").top_k(200, by=["count", "key"])["shown"].to_list()

    @property
    def usable(self) -> pl.DataFrame:
        """The `word`, `entry` and `shown` form of each spelling that may have synonyms."""
        entries = self.entries[self.forms["entry"]].with_columns(word=self.forms["word"])
        return entries.filter("usable").select("word", "entry", "shown")

    def entry_of(self, word: str) -> int | None:
        """The number of `word`'s entry, given any of its forms."""
        word = " ".join(word.split())
        spellings = (word, self.language.key(word), word.casefold())
        return next((self._numbers[text] for text in spellings if text in self._numbers), None)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        forms = self.forms.select("word", "entry").reverse().rows()
        return (
            {word.casefold(): entry for word, entry in forms}
            | dict(forms)
            | dict(self.entries.select("key", "entry").iter_rows())
            | dict(self.entries.select("shown", "entry").iter_rows())
        )

    def with_names(self, names: pl.Series) -> "Lexicon":
        """The same, with these entries known to be names."""
        name = (pl.col("name") | pl.col("entry").is_in(names.implode())) & ~pl.col("term")
        entries = self.entries.with_columns(name=name, usable=pl.col("usable") & ~name)
        return Lexicon(self.language, self.forms, entries)


def count_forms(words: pl.DataFrame) -> pl.DataFrame:
    """A row to sum for each of `words`. `inner` is 1 unless the word may begin a sentence."""
    one = pl.lit(1, pl.Int64)
    return words.select("word", "term", count=one, inner=FOLLOWS_A_WORD.cast(pl.Int64))


def build_lexicon(
    forms: pl.DataFrame, prefixes: Iterable[str], language: Language, known: Iterable[str]
) -> Lexicon:
    """Group words into entries.

    Args:
        forms: The words of the corpus, from `count_forms`.
        prefixes: Top-k candidates. Those that are whole words get entries too.
        language: The corpus's language.
        known: More words, which the user listed.
    """
    seen = set(forms["word"])
    unseen = [
        prefix for prefix in prefixes if prefix not in seen and is_whole_word(prefix, language)
    ]
    unseen += sorted(set(known) - seen)
    forms = pl.concat(
        [forms, pl.DataFrame({"word": pl.Series(unseen, dtype=pl.String)})], how="diagonal"
    )
    forms = (
        forms.group_by("word")
        .agg(pl.col("count", "inner").sum(), pl.col("term").any())
        .sort("count", "word", descending=[True, False])
    )
    words = forms["word"].to_list()
    lemmas = pl.Series([_lemma(word, seen, language) for word in words], dtype=pl.String)
    forms = forms.with_columns(
        shown=pl.when("term").then("word").otherwise(lemmas),
        key=pl.Series([lemma.casefold() for lemma in lemmas], dtype=pl.String),
        function_word=pl.Series(
            [_is_function_word(word, language) for word in words], dtype=pl.Boolean
        ),
        capital=pl.col("word").str.contains(_CAPITAL),
    )
    entries = _entries(_with_headwords(forms, language), language)
    numbers = entries.select("key", "entry")
    forms = forms.join(numbers, on="key", maintain_order="left").select("word", "count", "entry")
    return Lexicon(language, forms, entries)


def _lemma(word: str, seen: set[str], language: Language) -> str:
    """A field's own words are in no dictionary, but the corpus may have their singular."""
    if language.code == "en" and word.endswith("s") and len(word) > 4 and not language.knows(word):
        return next((base for base in (word[:-1], word.removesuffix("es")) if base in seen), word)
    return language.lemma(word)


def _with_headwords(forms: pl.DataFrame, language: Language) -> pl.DataFrame:
    """An entry that is nearly always "tired" is shown so, and not as "tire"."""
    dominant = pl.col("count") > 0.75 * pl.col("count").sum().over("key")
    inflected = forms.filter(dominant, pl.col("word").str.to_lowercase() != pl.col("key"))["word"]
    own = pl.col("word").is_in([word for word in inflected if language.is_headword(word)])
    return forms.with_columns(shown=pl.when(own & ~pl.col("term")).then("word").otherwise("shown"))


def _entries(forms: pl.DataFrame, language: Language) -> pl.DataFrame:
    inner, capital = pl.col("inner"), pl.col("capital")
    entries = forms.group_by("key", maintain_order=True).agg(
        pl.col("shown").sort_by("term", descending=True, maintain_order=True).first(),
        pl.col("function_word").first(),
        pl.col("term").any(),
        pl.col("count", "inner").sum(),
        inner_capitals=(inner * capital).sum(),
        always_capital=capital.all(),
    )
    # Where the corpus cannot tell, the lemmatiser's spelling does.
    listed_capital, by_use = pl.col("shown").str.contains(_CAPITAL), inner > 0
    if not forms["capital"].any():
        names = [word for word in entries["shown"] if language.is_listed_name(word)]
        listed_capital, by_use = listed_capital | pl.col("shown").is_in(names), pl.lit(False)
    entries = entries.with_columns(
        capital=pl.when(by_use)
        .then(2 * pl.col("inner_capitals") > inner)
        .otherwise(listed_capital | (pl.col("always_capital") & (pl.col("count") == 0))),
        chinese_name=pl.Series([_is_chinese_name(key) for key in entries["key"]], dtype=pl.Boolean),
    )
    name = ((capital & (not language.capitalises_nouns)) | pl.col("chinese_name")) & ~pl.col("term")
    ordinary = pl.col("shown").str.contains(_WORD) & ~pl.col("function_word") & ~name
    ordinary &= ~pl.col("key").is_in(_bound_characters(entries).implode())
    lowered = pl.col("shown").str.to_lowercase()
    return entries.with_row_index("entry").select(
        "entry",
        "key",
        "count",
        "term",
        capital=capital & ~pl.col("term"),
        shown=pl.when(capital | pl.col("term")).then("shown").otherwise(lowered),
        name=name,
        usable=ordinary | pl.col("term"),
    )


def _bound_characters(entries: pl.DataFrame) -> pl.Series:
    """The characters that are only parts of words. jieba splits unknown words into these."""
    uses = (
        entries.select("count", key=pl.col("key").str.extract_all(r"\p{Han}"))
        .explode("key")
        .group_by("key")
        .agg(uses=pl.col("count").sum())
    )
    rare = (pl.col("count") < _FREE_COUNT) | (pl.col("count") < _FREE_FRACTION * pl.col("uses"))
    return entries.join(uses, on="key").filter(rare)["key"]


def is_whole_word(prefix: str, language: Language) -> bool:
    """Whether a `prefix` that the corpus lacks is a word, according to the dictionary."""
    if chinese.is_han(prefix):
        return len(prefix) > 1 and chinese.frequency(prefix) >= _RAREST_UNSEEN
    return len(prefix) >= _SHORTEST_UNSEEN and language.knows(prefix)


def _is_function_word(word: str, language: Language) -> bool:
    if language.is_function_word(word) or language.is_function_word(language.lemma(word)):
        return True
    if not chinese.is_han(word):
        return False
    if "你" in word or "您" in word:
        return True  # the segmenter's dictionary holds greetings, such as 祝您 and 谢谢你
    # Numbers, classifiers, pronouns, places such as 上面, particles and interjections.
    return chinese.part_of_speech(word)[:1] in tuple("mqrfuyeo") or all(
        character in function_words.CHINESE_NUMERALS for character in chinese.fold_script(word)
    )


def _is_chinese_name(word: str) -> bool:
    return chinese.is_han(word) and chinese.part_of_speech(word) in ("nrt", "nrfg", "ns", "nt")
