"""The texts of a row that may be edited, each with the places in it that must stay."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from analyze.augment.corpus_words import CorpusWords, Span
from analyze.augment.examples import OriginalExample
from analyze.augment.options import AugmentOptions
from analyze.augment.prompts import MentionedWords, is_about_words, is_short_answer, prompt_in
from analyze.models.substitutes.slots import Slot
from analyze.text import chinese
from analyze.text.words import term_spans

_ANSWERS = ("completion", "assistant")
# Code, addresses, markup, special tokens and quotations.
_LITERAL = re.compile(
    r"```.*?(?:```|\Z)|`[^`\n]*`|<[^<>\n]{1,80}>|\{[^{}\s]*\}|\[[A-Z_\d]+\]|《[^《》]*》|&\w+;"
    r"|\"[^\"\n]{1,200}\"|“[^“”\n]{1,200}”|「[^「」\n]{1,200}」|(?<!\w)['‘][^'‘’\n]{1,60}['’](?!\w)"
    r"|[!-~]{0,200}(?:[/\\_@#=$]|\w\.\w|\w\()[!-~]*",
    re.DOTALL | re.ASCII,
)
_SENTENCE_START = re.compile(r"(\A|[.!?。！？:\n]|\A\s*[-*•])[\s\"'“‘„«(\[]*\Z")
_TITLE = re.compile(r"\b(Mrs?|Ms|Dr|Prof|St|Mt|Herrn?|Frau|[A-Z])\.?\s+\Z")
_REACH = 40  # characters that `before` and `after` return


@dataclass(frozen=True)
class EditableText:
    """Part number `part` of `example`. Offsets count the characters of `text`."""

    example: OriginalExample
    part: int
    corpus: CorpusWords
    options: AugmentOptions

    @property
    def text(self) -> str:
        return self.example.parts[self.part].text

    @cached_property
    def words(self) -> list[Span]:
        return self.corpus.words(self.text)

    @cached_property
    def terms(self) -> list[Span]:
        return self.corpus.terms(self.text)

    @cached_property
    def mentioned(self) -> MentionedWords:
        """The words of the other side of the row, and of the columns that quote this text."""
        return MentionedWords((*self._other_parts, *self.example.quotes), self.corpus.language)

    @cached_property
    def is_asked_for(self) -> bool:
        """Whether the task depends on the exact words, so that none of them may change."""
        if any(is_about_words(text) for text in self._other_parts):
            return True
        return self.example.parts[self.part].role in _ANSWERS and is_short_answer(self.text)

    def before(self, start: int) -> str:
        return self.text[max(0, start - _REACH) : start]

    def after(self, end: int) -> str:
        return self.text[end : end + _REACH]

    def neighbours(self, start: int, end: int) -> tuple[str | None, str | None]:
        """The words on the left and the right. There is none where punctuation comes first."""
        left, right = self._word_ending, self._word_starting
        space_before, space_after = self.before(start)[-1:] == " ", self.after(end)[:1] == " "
        return left.get(start - space_before), right.get(end + space_after)

    def is_protected(self, start: int, end: int) -> bool:
        """Whether a span touches a prompt, code, markup, a quotation or a --protect phrase."""
        return any(self._protected[start:end])

    def is_in_term(self, start: int, end: int) -> bool:
        return any(first < end and start < last for first, last in self.terms)

    def starts_sentence(self, start: int) -> bool:
        return _SENTENCE_START.search(self.before(start)) is not None

    def is_name(self, start: int, end: int) -> bool:
        """Whether the capitals of a word, or those of its neighbours, make it a name."""
        before, word, after = self.before(start), self.text[start:end], self.after(end)
        capitalises_nouns = self.corpus.language.capitalises_nouns
        if not word[0].isupper():
            # A particle, as in "Parc de Saint-Cloud".
            between = re.search(r"\s[A-Z]\w+ \Z", before) and re.match(" [A-Z]", after)
            return (
                bool(between and len(word) <= 3 and not capitalises_nouns) or word != word.lower()
            )
        if word.isupper():
            return not (before + after).isupper()
        if _TITLE.search(before):
            return True
        continued = re.match(r" (?!I\b)(\w)", after)
        is_longer = bool(continued and continued[1].isupper())
        return not capitalises_nouns and (is_longer or not self.starts_sentence(start))

    def slot(self, start: int, end: int, among: tuple[str, ...] | None = None) -> Slot:
        """A span, as the models take it."""
        source = self.example.other_side(self.example.parts[self.part])
        return Slot(self.text, start, end, self.corpus.language, source, among)

    @cached_property
    def _own_prompt(self) -> str:
        """A plain text may be a prompt and its answer, written out."""
        return prompt_in(self.text) if self.example.parts[self.part].role == "text" else ""

    @property
    def _other_parts(self) -> list[str]:
        others = (part.text for part in self.example.parts if part.role not in self.options.roles)
        return [*others, self._own_prompt]

    @cached_property
    def _word_starting(self) -> dict[int, str]:
        return {start: self.text[start:end] for start, end in self.words}

    @cached_property
    def _word_ending(self) -> dict[int, str]:
        return {end: self.text[start:end] for start, end in self.words}

    @cached_property
    def _protected(self) -> bytearray:
        phrases = [p for p in self.options.protect if not p.isalpha() or chinese.is_han(p)]
        spans = [span for _, *span in term_spans([self.text], phrases, overlapping=True)]
        spans.append([0, len(self._own_prompt)])
        marks = bytearray(len(self.text))
        for start, end in (*spans, *(match.span() for match in _LITERAL.finditer(self.text))):
            marks[start:end] = b"\1" * (end - start)
        return marks


def editable_texts(
    example: OriginalExample, corpus: CorpusWords, options: AugmentOptions
) -> Sequence[EditableText]:
    """The parts of `example` that are on the side to edit."""
    return [
        EditableText(example, number, corpus, options)
        for number, part in enumerate(example.parts)
        if part.role in options.roles
    ]
