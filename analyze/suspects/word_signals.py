"""Signals from the words of a known language: numbers, negations, defects and foreign words.

These are facts about one example, so they are not measured against other examples.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from os.path import commonprefix

import numpy as np
import polars as pl

from analyze.dump.ragged import Array, Ragged, flat
from analyze.suspects.occurrences import Occurrences
from analyze.suspects.reasons import max_log_odds
from analyze.text import chinese, negation
from analyze.text.defects import answer_defect
from analyze.text.language import UNKNOWN, Language, detect_language
from analyze.text.numbers import changed_numbers, may_have_numbers

# A fact counts as much as the highest z-score.
_CERTAIN = 10.0
_LIST_ITEMS = 6  # an ordinary sentence has fewer parts between commas
_FITTED_ROWS = 2_000
_WORD = r"\p{Han}|[\p{L}--\p{Han}]+"
# Shorter prompts turn up in their answers by chance.
_ECHO_BYTES = 15
# Where more of the negations than this seem lost, the word lists do not suit the data.
_MOST_LOST, _FEW_NEGATIONS = 0.4, 20
_ASKS_FOR_LANGUAGE = (
    r"(?i)translat|übersetz|tradu|翻[译譯]|[英日韩韓法德俄][文语語]|\b(english|french|german|spanish"
    r"|italian|portuguese|dutch|latin|russian|chinese|japanese|korean|hindi|arabic)\b"
)
_ADDRESS = r"(https?://|www\.)[!-~]+|[!-~]+@[!-~]+"
# Digits and punctuation, with up to three words that have a capital letter.
_NAME_OR_NUMBER = r"^\P{L}*(\p{Ll}*\p{Lu}\p{Cased}*\P{L}*){0,3}$"


@dataclass(frozen=True)
class WordBaseline:
    """The languages and the template of a dump's examples."""

    opening: str  # of every source: a task prefix or a chat template
    closing: str
    languages: tuple[str, str]  # the sources' and the targets'
    reads_negation: bool
    max_log_odds: dict[str, float]  # the highest log odds of a changed number and a lost negation
    reads_defects: bool  # False without a vocabulary, or where the answers are special tokens

    @classmethod
    def fit(cls, seen: Occurrences) -> WordBaseline:
        sources, texts = seen.sources.head(_FITTED_ROWS), seen.texts.head(_FITTED_ROWS)
        distinct = sources.unique().to_list()
        opening = _common_start(distinct)
        closing = _common_start([source[len(opening) :][::-1] for source in distinct])[::-1]
        sources = sources.str.strip_prefix(opening).str.strip_suffix(closing)
        languages = _language(sources), _language(texts)
        readable = set(languages) <= set(negation.LANGUAGES)
        negated = 0
        if readable:
            negated = int(negation.has_negation(sources, languages[0]).sum())
            lost = int(negation.is_negation_lost(sources, texts, languages).sum())
            readable = lost <= _MOST_LOST * max(negated, _FEW_NEGATIONS)
        numbered = int(may_have_numbers(sources, languages[0]).sum())
        limits = {
            reason: max_log_odds(count / max(len(sources), 1))
            for reason, count in (("changed-number", numbered), ("lost-negation", negated))
        }
        has_text = seen.decoder.target.known and (seen.text.lengths > 0).mean() > 0.5
        return cls(opening, closing, languages, readable, limits, bool(has_text))

    def defects(self, seen: Occurrences) -> Array:
        """Each row's `answer_defect`."""
        found = np.full(seen.rows, None, object)
        if self.reads_defects:
            prompts, answers = (
                self._without_template(seen.sources).to_list(),
                seen.texts.str.strip_chars().to_list(),
            )
            found[:] = list(map(answer_defect, prompts, answers))
        # A row without any label has lost its answer to the loss mask, not in the file.
        found[(seen.text.lengths == 0) & ~seen.stopped] = None
        return found

    def of_translations(self, seen: Occurrences) -> dict[str, Array]:
        sources = self._without_template(seen.sources)
        changed = np.zeros(seen.rows, bool)
        rows = may_have_numbers(sources, self.languages[0]).arg_true()
        rows = rows.filter(may_have_numbers(seen.texts[rows], self.languages[1]))
        # A bare number is more often the answer to a question than a translation.
        rows = rows.filter(seen.texts[rows].str.contains(r"\p{L}"))
        for row, source, text in zip(rows, sources[rows], seen.texts[rows], strict=True):
            changed[row] = bool(changed_numbers(source, text, self.languages))
        found = {"number": _CERTAIN * changed * seen.decoder.target.known}
        if self.reads_negation:
            lost = negation.is_negation_lost(sources, seen.texts, self.languages)
            found["negation"] = _CERTAIN * lost.to_numpy()
        return found

    def of_answers(self, seen: Occurrences) -> dict[str, Array]:
        both = pl.DataFrame({"prompt": self._without_template(seen.sources), "text": seen.texts})
        prompt, text = (pl.col(name).str.strip_chars(" \n?.？。") for name in ("prompt", "text"))
        # All of the prompt in the answer, or the last turn of a chat as the answer.
        repeats = text.str.contains(prompt, literal=True) | prompt.str.ends_with("\n" + text)
        long = pl.min_horizontal(prompt.str.len_bytes(), text.str.len_bytes()) >= _ECHO_BYTES
        found = {"echo": _CERTAIN * both.select(repeats & long).to_series().to_numpy()}
        if self.languages[1] != UNKNOWN:
            # A question in another language, or about one, may be answered in it.
            invited = both["prompt"].str.contains(_ASKS_FOR_LANGUAGE).to_numpy()
            invited = invited | (self._foreignness(both["prompt"]) > 0)
            found["foreign"] = self._foreignness(seen.texts).clip(0, _CERTAIN) * ~invited
        return found

    def expected_repeats(self, seen: Occurrences) -> Array:
        """How often each answer may repeat a phrase, such as "yes," for each item of a list."""
        asked, given = (
            texts.str.count_matches("[,，、]").to_numpy() + 1
            for texts in (self._without_template(seen.sources), seen.texts)
        )
        return np.where((asked >= _LIST_ITEMS) & (asked == given), asked, 1)

    def native(self, seen: Occurrences, rows: Array) -> Array:
        """Which of these rows read as the targets' language, however rare their words."""
        found = np.zeros(seen.rows, bool)
        if self.languages[1] != UNKNOWN and rows.any():
            own, other = _word_counts(seen.texts.filter(rows), self.languages[1])
            found[rows] = 2 * other <= own
        return found

    def idiomatic(self, seen: Occurrences, rows: Array) -> Array:
        """Which of these rows have a Chinese idiom for one side. No word of it is translated."""
        found = np.zeros(seen.rows, bool)
        for language, side in zip(
            self.languages, (self._without_template(seen.sources), seen.texts), strict=True
        ):
            if language == "zh":
                found[rows] |= np.fromiter(map(chinese.is_saying, side.filter(rows)), bool)
        return found

    def untranslatable(self, seen: Occurrences) -> Array:
        """Which rows have the same name, number or address on both sides."""
        source, text = (
            side.str.replace_all(r"\W", "")
            for side in (self._without_template(seen.sources), seen.texts)
        )
        is_name = seen.texts.str.replace_all(_ADDRESS, "").str.contains(_NAME_OR_NUMBER)
        return ((source == text) & (text != "") & is_name).to_numpy()

    def other_direction(self, seen: Occurrences, rows: Array) -> Array:
        """Which of these rows ask for a translation out of the targets' usual language."""
        found = np.zeros(seen.rows, bool)
        if self.languages[1] != UNKNOWN and rows.any():
            prompts = self._without_template(seen.sources).filter(rows)
            asks = prompts.str.contains(_ASKS_FOR_LANGUAGE).to_numpy()
            found[rows] = asks & (self._foreignness(prompts) < 0)
        return found

    def wrong_numbers(self, seen: Occurrences, rows: Array) -> Array:
        """1 for each token of the text that is part of a changed number, in these rows."""
        found, sources = np.zeros(len(seen.text.row)), self._without_template(seen.sources)
        chosen = seen.decoder.target.spans_of_rows(seen.text.where(rows[seen.text.row]))
        for row in np.flatnonzero(rows).tolist():
            spans, first = chosen[row], seen.text.starts[row]
            sizes = np.array([len(span) for span in spans])
            ends = sizes.cumsum()
            for number in changed_numbers(sources[row], "".join(spans), self.languages):
                inside = (ends > number.start) & (ends - sizes < number.end)
                found[first + np.flatnonzero(inside)] = 1
        return found

    def _without_template(self, sources: pl.Series) -> pl.Series:
        return sources.str.strip_prefix(self.opening).str.strip_suffix(self.closing)

    def _foreignness(self, texts: pl.Series) -> Array:
        own, other = _word_counts(texts, self.languages[1])
        return 4 * (other - own) / np.sqrt(own + other + 4)


def _common_start(texts: list[str]) -> str:
    return commonprefix(texts) if len(texts) > 1 else ""  # noqa: RUF071 (not paths)


def _language(texts: pl.Series) -> str:
    words = flat(texts.str.to_lowercase().str.extract_all(_WORD)).rename("word")
    counts = words.value_counts().sort("count", "word", descending=True)
    return detect_language(counts["word"]).code


def _word_counts(texts: pl.Series, language: str) -> tuple[Array, Array]:
    """Per text, the words that are of the language and those that are not. A name is neither."""
    lists = texts.str.extract_all(_WORD)
    words = flat(lists)
    distinct = words.unique()
    signs = pl.Series([_belongs(word, language) for word in distinct], dtype=pl.Int8)
    found = words.replace_strict(distinct, signs, return_dtype=pl.Int8).to_numpy()
    rows = Ragged.sized(found, lists.list.len().to_numpy())
    return rows.sum(found > 0), rows.sum(found < 0)


@lru_cache(maxsize=200_000)
def _belongs(word: str, code: str) -> int:
    """1 for a word of the language, -1 for a foreign word, and 0 for a name or a letter."""
    if chinese.is_han(word):
        return 1 if code == "zh" else -1
    language, capital = Language(code), word[0].isupper()
    if (capital and not language.capitalises_nouns) or len(word.encode()) == 1:
        return 0
    if code != "zh" and (language.is_function_word(word) or language.knows(word)):
        return 1
    return 0 if capital else -1
