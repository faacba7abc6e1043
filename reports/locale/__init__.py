"""Messages: written in English in the code, and translated by the catalogs in this folder."""

import functools
import gettext
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SOURCE_LANGUAGE = "en"
FOLDER = Path(__file__).parent
_language_stack = [SOURCE_LANGUAGE]  # not a context variable, which worker threads would not see


class Phrase:
    """A message of ranklens, which is translated when it is read. `tr`, `trn` and `trc` make one.

    `phrase.en` and `phrase.zh` are its text in English and in Chinese, and `phrase.say("de")` in
    any language that has a catalog. `str(phrase)` uses the language of the running command.

    Args:
        english: The English text, followed by its plural if it depends on the count `n`.
        values: The value of each blank.
        context: What tells it apart from another message with the same English text.
    """

    def __init__(self, english: tuple[str, ...], values: Mapping[str, Any], context: str = ""):
        self.english, self.values, self.context = english, values, context

    @property
    def en(self) -> str:
        return self.say(SOURCE_LANGUAGE)

    @property
    def zh(self) -> str:
        return self.say("zh")

    def say(self, language: str) -> str:
        """The text in `language`, such as "zh". It is English where a translation is missing."""
        translations, (first, *plural) = catalog(language), self.english
        if plural:
            text = translations.ngettext(first, plural[0], self.values["n"])
        elif self.context:
            text = translations.pgettext(self.context, first)
        else:
            text = translations.gettext(first)
        values = {
            k: v.say(language) if isinstance(v, Phrase) else v for k, v in self.values.items()
        }
        return text.format_map(values) if values else text

    def __str__(self) -> str:
        return self.say(current_language())

    def __repr__(self) -> str:
        return f"Phrase({self.en!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Phrase) and (self.en, self.context) == (other.en, other.context)

    def __hash__(self) -> int:
        return hash(self.en)


def tr(english: str, /, **values: Any) -> Phrase:
    """A message with named blanks, as in `str.format`. A value may be another phrase."""
    return Phrase((english,), values)


def trn(singular: str, plural: str, n: int, /, **values: Any) -> Phrase:
    """A message whose form depends on a count, which fills the blank `n`."""
    return Phrase((singular, plural), {"n": n, **values})


def trc(context: str, english: str, /, **values: Any) -> Phrase:
    """A message whose English text is also used elsewhere, with another meaning."""
    return Phrase((english,), values, context)


def join_sentences(parts: Iterable[str | Phrase | None]) -> Phrase:
    """Join sentences into a paragraph. Not every language puts a space between them."""
    return _join(tr("{first} {second}"), parts)


def join_list(parts: Iterable[str | Phrase | None]) -> Phrase:
    """Join names or numbers with commas."""
    return _join(trc("list", "{first}, {second}"), parts)


def join_clauses(parts: Iterable[str | Phrase | None]) -> Phrase:
    """Join the parts of one sentence. Chinese uses another comma for these than for a list."""
    return _join(tr("{first}, {second}"), parts)


def _join(pair: Phrase, parts: Iterable[str | Phrase | None]) -> Phrase:
    kept = [part for part in parts if part] or [""]
    if len(kept) == 1:
        return Phrase(("{only}",), {"only": kept[0]})
    half = len(kept) // 2  # halving keeps the recursion shallow
    values = {"first": _join(pair, kept[:half]), "second": _join(pair, kept[half:])}
    return Phrase(pair.english, values, pair.context)


def languages() -> tuple[str, ...]:
    """English, and each language that has a catalog."""
    return (SOURCE_LANGUAGE, *sorted(path.stem for path in FOLDER.glob("*.po")))


def current_language() -> str:
    """The language of `str(phrase)`. It is English outside a command."""
    return _language_stack[-1]


@contextmanager
def use_language(language: str) -> Iterator[None]:
    """Make `language` the current language inside a `with` block."""
    _language_stack.append(language)
    try:
        yield
    finally:
        _language_stack.pop()


def locale_language() -> str:
    """The first language that the environment asks for and that has a catalog, as in gettext."""
    asked = next(filter(None, map(os.environ.get, ("LC_ALL", "LC_MESSAGES", "LANG"))), "")
    if asked not in ("C", "POSIX"):
        asked = os.environ.get("LANGUAGE") or asked
    names = (re.split("[-_.@]", name)[0] for name in asked.split(":"))
    return next((name for name in names if name in languages()), SOURCE_LANGUAGE)


def language_tag(language: str) -> str:
    """The language as a page declares it, such as zh-Hans."""
    return catalog(language).info().get("language", language).replace("_", "-")


@functools.cache
def catalog(language: str) -> gettext.NullTranslations:
    """The translations into one language."""
    if language == SOURCE_LANGUAGE:
        return gettext.NullTranslations()
    import polib

    # Compiled here, so that no binary copy can fall behind its catalog.
    compiled = polib.pofile(str(FOLDER / f"{language}.po"), encoding="utf-8").to_binary()
    return gettext.GNUTranslations(io.BytesIO(compiled))
