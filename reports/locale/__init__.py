"""Wording: written in English in the code, and translated by the catalogues in this folder."""

import functools
import gettext
import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SOURCE_LANGUAGE = "en"
FOLDER = Path(__file__).parent
_spoken = [SOURCE_LANGUAGE]  # not a context variable, which worker threads would not see


@dataclass(frozen=True)
class Phrase:
    """Wording, as opposed to users' text. ranklens makes its own with `tr`, `trn` and `trc`."""

    en: str
    zh: str

    def say(self, language: str) -> str:
        return self.zh if language == "zh" else self.en

    def __str__(self) -> str:
        return self.say(current_language())


class Message(Phrase):
    """A catalogue's entry with the values of its blanks. It is translated when it is read."""

    english: tuple[str, ...]  # with its plural, if it counts `n`
    values: Mapping[str, Any]
    context: str

    def __init__(self, english: tuple[str, ...], values: Mapping[str, Any], context: str = ""):
        vars(self).update(english=english, values=values, context=context)

    @property
    def en(self) -> str:
        return self.say(SOURCE_LANGUAGE)

    @property
    def zh(self) -> str:
        return self.say("zh")

    def say(self, language: str) -> str:
        catalogue, (first, *plural) = _catalogue(language), self.english
        if plural:
            text = catalogue.ngettext(first, plural[0], self.values["n"])
        else:
            text = (
                catalogue.pgettext(self.context, first)
                if self.context
                else catalogue.gettext(first)
            )
        values = {
            k: v.say(language) if isinstance(v, Phrase) else v for k, v in self.values.items()
        }
        return text.format_map(values) if values else text


def tr(english: str, /, **values: Any) -> Phrase:
    """Wording with `str.format`'s named blanks. A value may be another phrase."""
    return Message((english,), values)


def trn(singular: str, plural: str, n: int, /, **values: Any) -> Phrase:
    """Wording whose form depends on a count, which fills the blank `n`."""
    return Message((singular, plural), {"n": n, **values})


def trc(context: str, english: str, /, **values: Any) -> Phrase:
    """Wording whose English also serves elsewhere, in another sense."""
    return Message((english,), values, context)


def join_sentences(parts: Iterable[str | Phrase | None]) -> Phrase:
    """Sentences as one paragraph: not every language puts a space between them."""
    return _fold(tr("{first} {second}"), parts)


def join_list(parts: Iterable[str | Phrase | None]) -> Phrase:
    """Names or numbers in a row."""
    return _fold(trc("list", "{first}, {second}"), parts)


def join_clauses(parts: Iterable[str | Phrase | None]) -> Phrase:
    """Parts of one sentence. Chinese has another comma for these than for a list."""
    return _fold(tr("{first}, {second}"), parts)


def _fold(pair: Any, parts: Iterable[str | Phrase | None]) -> Phrase:
    kept = [part for part in parts if part] or [""]
    if len(kept) == 1:
        return Message(("{only}",), {"only": kept[0]})
    half = len(kept) // 2
    values = {"first": _fold(pair, kept[:half]), "second": _fold(pair, kept[half:])}
    return Message(pair.english, values, pair.context)


def languages() -> tuple[str, ...]:
    """English, and each language that has a catalogue."""
    return (SOURCE_LANGUAGE, *sorted(path.stem for path in FOLDER.glob("*.po")))


def current_language() -> str:
    """The language of messages, in which `str` says a phrase: English outside a command."""
    return _spoken[-1]


@contextmanager
def use_language(language: str) -> Iterator[None]:
    _spoken.append(language)
    try:
        yield
    finally:
        _spoken.pop()


def locale_language() -> str:
    """The first language that the environment asks for and that has a catalogue, as in gettext."""
    asked = next(filter(None, map(os.environ.get, ("LC_ALL", "LC_MESSAGES", "LANG"))), "")
    if asked not in ("C", "POSIX"):
        asked = os.environ.get("LANGUAGE") or asked
    names = (re.split("[-_.@]", name)[0] for name in asked.split(":"))
    return next((name for name in names if name in languages()), SOURCE_LANGUAGE)


def language_tag(language: str) -> str:
    """The language as a page declares it, such as zh-Hans."""
    return _catalogue(language).info().get("language", language).replace("_", "-")


@functools.cache
def _catalogue(language: str) -> gettext.NullTranslations:
    if language == SOURCE_LANGUAGE:
        return gettext.NullTranslations()
    import polib

    # Compiled here, so that no binary copy can fall behind its catalogue.
    compiled = polib.pofile(str(FOLDER / f"{language}.po"), encoding="utf-8").to_binary()
    return gettext.GNUTranslations(io.BytesIO(compiled))
