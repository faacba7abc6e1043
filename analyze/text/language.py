"""Language detection, and the lemmas, stems and function words of each language.

Every simplemma call passes `low_memory`. One without it would load a second, larger dictionary.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import islice

from analyze.errors import RanklensError
from analyze.text import chinese, function_words
from analyze.text.words import segment
from reports.locale import tr

UNKNOWN = "und"
_STEMMERS = "ar da de en es fi fr hu it nb nl pt ro ru sv"


@dataclass(frozen=True)
class Language:
    """A language, by its ISO 639 code. Chinese words are handled whatever the code is."""

    code: str

    @property
    def capitalises_nouns(self) -> bool:
        return self.code in ("de", "lb")

    @property
    def has_dictionary(self) -> bool:
        """Whether `knows` can tell a word from a piece of one."""
        return _has_lemmas(self.code)

    def lemma(self, word: str) -> str:
        """The dictionary form, as a thesaurus would print it."""
        return _lemma(word, self.code)

    def key(self, word: str) -> str:
        """A key that is the same for all forms of a word, in any case, script or inflection."""
        return self.lemma(word).casefold()

    def is_headword(self, word: str) -> bool:
        """Whether a form has an entry of its own in a dictionary, as "tired" has beside "tire"."""
        return not self.readings(word).isdisjoint({("ADJ", word.lower()), ("NOUN", word.lower())})

    def readings(self, word: str) -> frozenset[tuple[str, str]]:
        """Each part of speech and lemma that `word` may have. Known for English alone."""
        return _english_readings(word.lower()) if self.code == "en" else frozenset()

    def inflections(self, word: str) -> tuple[str, ...]:
        """Every form of whatever `word` may be a form of. Known for English alone."""
        return _english_inflections(word.lower()) if self.code == "en" else ()

    def stem(self, word: str) -> str:
        """The Snowball stem. Unlike `key`, it is also the same for words derived from one root."""
        return _stemmer(self.code)(chinese.fold_script(word).lower())

    def knows(self, word: str) -> bool:
        """Whether `word` is in the lemmatizer's dictionary, or in jieba's."""
        if chinese.is_han(word):
            return chinese.frequency(word) > 0
        if self.code == "en":
            return bool(_english_lemmas(word.lower()))
        if not word or not _has_lemmas(self.code):
            return False
        import simplemma

        return simplemma.is_known(word, self.code, low_memory=True)

    def is_listed_name(self, word: str) -> bool:
        """Whether the lemmatizer capitalizes a lower-case word, as it does "boston"."""
        if self.capitalises_nouns or not word.islower() or not _has_lemmas(self.code):
            return False
        import simplemma

        return simplemma.lemmatize(word, self.code, low_memory=True)[0].isupper()

    def is_function_word(self, word: str) -> bool:
        """Pronouns, articles, auxiliaries, prepositions, negations and number words."""
        if chinese.is_han(word):
            return chinese.fold_script(word) in _function_words("zh")
        return word.lower() in _function_words(self.code)


def named_language(code: str) -> Language:
    """The language that the user asked for, as in "de" or "pt-BR"."""
    short = code.lower().replace("_", "-").partition("-")[0]
    if short in ("zh", UNKNOWN) or short in _STEMMERS.split() or _has_lemmas(short):
        return Language(short)
    raise RanklensError(
        tr(
            "the language {code!r} is not supported. Pass a code such as en, de or zh, or "
            "{unknown} to compare words exactly as they are spelled",
            code=code,
            unknown=UNKNOWN,
        )
    )


@lru_cache(maxsize=500_000)
def _lemma(word: str, code: str) -> str:
    word = chinese.fold_script(unicodedata.normalize("NFC", word))
    if not word.isalpha() or chinese.is_han(word) or not _has_lemmas(code):
        return word
    if code == "en":
        return _english_lemma(word)
    import simplemma

    lemma = simplemma.lemmatize(word, code, low_memory=True)
    # German present participles, such as "spannend", are used as adjectives.
    participle = code == "de" and lemma.endswith("n") and word.lower().startswith(f"{lemma}d")
    return f"{lemma}d" if participle else lemma


def _english_lemma(word: str) -> str:
    lemmas = _english_lemmas(word.lower())
    if word.endswith("ing") and word.lower() in lemmas.get("NOUN", ()):
        return word.lower()  # "evening", "building"
    # In this order "number" is no comparative.
    return next((lemmas[part][0] for part in ("VERB", "NOUN", "ADJ") if part in lemmas), word)


@lru_cache(maxsize=100_000)
def _english_lemmas(word: str) -> dict[str, tuple[str, ...]]:
    """By part of speech. simplemma is less accurate in English: it gives "gan" for "gone"."""
    from lemminflect import getAllLemmas

    return dict(getAllLemmas(word))


@lru_cache(maxsize=100_000)
def _english_readings(word: str) -> frozenset[tuple[str, str]]:
    return frozenset(
        (part, one) for part, lemmas in _english_lemmas(word).items() for one in lemmas
    )


@lru_cache(maxsize=100_000)
def _english_inflections(word: str) -> tuple[str, ...]:
    from lemminflect import getAllInflections

    tables = (getAllInflections(lemma, part) for part, lemma in sorted(_english_readings(word)))
    return tuple(dict.fromkeys(forms[0] for table in tables for forms in table.values()))


@cache
def _has_lemmas(code: str) -> bool:
    if code in ("en", "zh", UNKNOWN):
        return code == "en"
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    return code in SUPPORTED_LANGUAGES


@cache
def _stemmer(code: str) -> Callable[[str], str]:
    if code not in _STEMMERS.split():
        return str
    from Stemmer import Stemmer

    stem: Callable[[str], str] = Stemmer("no" if code == "nb" else code).stemWord
    return stem


@cache
def _function_words(code: str) -> frozenset[str]:
    listed = frozenset(function_words.FUNCTION_WORDS.get(code, "").split())
    return listed or function_words.COMMONEST.get(code, frozenset())


_LETTERS = {
    "Latn": "A-Za-zÀ-ɏ", "Hani": "\u3040-\u30ff\u3400-\u9fff", "Hang": "\uac00-\ud7af",
    "Cyrl": "\u0400-\u04ff", "Arab": "\u0600-\u06ff", "Deva": "\u0900-\u097f",
    "Grek": "\u0370-\u03ff", "Hebr": "\u0590-\u05ff", "Thai": "\u0e00-\u0e7f",
}  # fmt: skip
_SCRIPTS = {
    "Latn": "en de fr es it pt nl ro pl cs tr fi sv da et lt lv vi id hu af sw hr sl",
    "Hani": "zh ja", "Hang": "ko", "Cyrl": "ru uk bg mk be", "Arab": "ar fa ur ps",
    "Deva": "hi ne mr", "Grek": "el", "Hebr": "he", "Thai": "th",
}  # fmt: skip
_TWO_LETTERS = {
    "eng": "en", "deu": "de", "fra": "fr", "spa": "es", "ita": "it", "por": "pt", "nld": "nl",
    "zho": "zh", "cmn": "zh", "yue": "zh", "jpn": "ja", "kor": "ko", "rus": "ru", "ukr": "uk",
    "ara": "ar", "arb": "ar", "hin": "hi", "ron": "ro", "ell": "el", "heb": "he", "tha": "th",
}  # fmt: skip
_DISTINCTIVE = {code: set(words.split()) for code, words in function_words.DISTINCTIVE.items()}


def detect_language(words_by_frequency: Iterable[str]) -> Language:
    """Detect the language of a corpus, without loading a dictionary.

    Args:
        words_by_frequency: The corpus's words, the most frequent first.
    """
    commonest = [word.lower() for word in islice(words_by_frequency, 60)]
    if 2 * sum(map(chinese.is_han, commonest)) > len(commonest):
        return Language("zh")
    votes = _votes(set(commonest), function_words.COMMONEST)
    best = max(votes, key=votes.__getitem__)
    return Language(best if votes[best] >= min(4, 2 + len(commonest) // 20) else UNKNOWN)


def language_of(text: str) -> Language:
    """Detect the language of one `text`, which may be too short for `detect_language`."""
    words, english = segment(text), Language("en")
    if 2 * sum(map(chinese.is_han, words)) >= len(words) > 0:
        return Language("zh")
    # Names and terms are in no dictionary, and mostly have capitals.
    plain = [word for word in words if word.isalpha() and word.islower()] or words
    known = sum(english.knows(word) or english.is_function_word(word) for word in plain)
    votes = _votes({word.lower() for word in words}, _DISTINCTIVE)
    best = max(votes, key=votes.__getitem__)
    if known >= (0.5 if best == "en" else 0.8) * len(plain):
        return english
    return Language(best) if votes[best] else detect_language(words)


def is_other_language(code: str, text: str) -> bool:
    """Whether a sentence is clearly not in a language. Most short sentences give False.

    Args:
        code: The expected language, as a code of two or three letters.
        text: The sentence.
    """
    code = _TWO_LETTERS.get(code, code)
    script = next((name for name, codes in _SCRIPTS.items() if code in codes.split()), None)
    letters = {name: len(re.findall(f"[{ranges}]", text)) for name, ranges in _LETTERS.items()}
    total = sum(letters.values())
    if script is None or total < 3:
        return False
    # Text in any script may contain names in Latin letters, but the reverse is rare.
    if letters[script] == 0 or (script == "Latn" and letters[script] < total / 2):
        return True
    # In one sentence, a word that languages share ("in", "die") would outvote the truth.
    votes = _votes(set(re.findall(r"\w+", text.lower())), _DISTINCTIVE)
    return votes.get(code) == 0 and any(votes.values())


def _votes(words: Set[str], lists: Mapping[str, Set[str]]) -> dict[str, int]:
    return {code: len(words & listed) for code, listed in lists.items()}
