"""Where the names before and after a point in a sentence begin and end."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from analyze.synonyms.abbreviations import abbreviates, unused_words
from analyze.text import chinese

_LONGEST = 8  # words of a name
_QUOTES = "\"'“”‘’「」《》"
_END_OF_NAMES = re.compile(r"[()（）\[\];；:：。!?！？，是]|(?<=[\u3400-\u9fff]),|\.(?:\s|$)|$")
_BETWEEN_NAMES = re.compile(r"\s*,?\s+(?:or|and)\s+|\s*,\s*|、|或者?|[和及]")
_AROUND_A_NAME = re.compile(
    rf"(?:\s*(?:the|an?|simply|just)\s)*[\s{_QUOTES}]*(.*?)[\s{_QUOTES}等]*", re.DOTALL
)
_ARTICLES = ("the", "a", "an")
# A phrase after one of these may be only the end of the name: "fluid in the lungs (edema)".
_CONTINUING = (
    *("in", "on", "to", "from", "for", "at", "of", "with", "without", "by", "and", "or"),
    *"的和与及或之",
)
# What follows describes the subject, and does not name it: "X is a rare disorder, also called Y".
_DESCRIBING = re.compile(r"\b(?:is|are|was|were|as) an? $")
_POINTING = ("this", "these", "that", "those", "such", "该", "此", "这种", "这些", "本")
# "type I" and "the severe form" name something only in their own sentence. A lone letter before a
# name is a footnote's mark.
_ELLIPTICAL = re.compile(
    r"^(?:type|form|stage|class|grade|(?-i:[a-z]) )\b|\b(?:type|form)s?$", re.IGNORECASE
)
_CHINESE_NAME = re.compile(r"(?!例?如|包括|参?见|即)(?:(?![的是在了将被把这该其])[\w·\- ]){2,16}")


class Span(NamedTuple):
    start: int
    end: int


class Name(NamedTuple):
    """`exact` is whether it is clear where the name begins and ends."""

    span: Span
    exact: bool


class Word(NamedTuple):
    """A row of `TermIndex.words`. `rare` is whether everyday language seldom has the word."""

    start: int
    end: int
    word: str
    role: str
    rare: bool
    joined: bool
    hyphen: bool

    @property
    def is_content(self) -> bool:
        return self.role not in ("function", "link")


@dataclass(frozen=True)
class Sentence:
    """A text and its words. `known` has the spans of listed terms, and of repeated ones."""

    text: str
    words: list[Word]
    known: set[tuple[int, int]]

    def __getitem__(self, span: Span) -> str:
        return self.text[span.start : span.end]

    def is_chinese(self, span: Span) -> bool:
        return chinese.has_han(self[span])

    def trimmed(self, start: int, end: int) -> Span:
        """The span without the quotes and the article around it."""
        match = _AROUND_A_NAME.fullmatch(self.text, start, end)
        return Span(*match.span(1)) if match else Span(start, end)

    def is_name(self, span: Span) -> bool:
        """Whether all of `span` can be a noun phrase."""
        if self.is_chinese(span):
            return bool(_CHINESE_NAME.fullmatch(self[span]))
        words = self.within(span)
        return (
            0 < len(words) <= _LONGEST
            and Span(words[0].start, words[-1].end) == span
            and all(word.joined for word in words[1:])
            and all(self._goes_into_a_name(words, at) for at in range(len(words)))
            and words[0].is_content
            and words[-1].is_content
            and any(word.role == "noun" for word in words)
        )

    def within(self, span: Span) -> list[Word]:
        return [word for word in self.words if span.start <= word.start and word.end <= span.end]

    def compound_before(self, end: int) -> Span | None:
        """The word that ends at `end`, with those that hyphens join to it."""
        words = self._before(end)
        first = next((word for word in reversed(words) if not word.hyphen), None)
        return Span(first.start, words[-1].end) if first else None

    def long_form_before(self, end: int, short: str) -> Name | None:
        """The phrase that ends at `end`, if `short` abbreviates it."""
        before, options = self._before(end), []
        for size in range(1, min(len(short) + 4, len(before)) + 1):
            own = before[-size:]
            span = Span(own[0].start, own[-1].end)
            if re.search(r"[()\[\];:.=]", self[span]) or self.is_chinese(span):
                break
            if own[0].is_content and abbreviates(short, self[span]):
                unused = unused_words(short, [word.word for word in own if word.is_content])
                options.append((unused + 2 * own[0].hyphen, -size, span))
        if not options:
            return None
        unused, size, span = min(options)
        return Name(span, unused == 0 or (unused == 1 and (-size > 3 or span in self.known)))

    def subject_before(self, end: int) -> Name | None:
        """Like `name_before`. A Chinese subject is the whole clause, whatever verbs it has."""
        start = max(self.text.rfind(mark, 0, end) for mark in "，。；：！？,;:（(、") + 1
        clause = self.trimmed(start, end)
        if self.is_chinese(clause) and self.is_name(clause):
            words = self.within(clause)
            inner_verbs = any(self._is_chinese_verb(words, n) for n in range(1, len(words) - 1))
            if not inner_verbs and all(len(w.word) == 1 or w.is_content for w in words):
                # Two names that are joined by "and" are no one name.
                is_one = not re.search("[和与及或]", self[clause])
                return Name(clause, is_one and all(w.is_content for w in words[:1] + words[-1:]))
        return self.name_before(end)

    def name_before(self, end: int) -> Name | None:
        """The noun phrase that ends at `end`."""
        words = self._before(end)
        if not words or not words[-1].is_content:
            return None
        first = len(words) - 1
        while first and words[first].joined and self._goes_into_a_name(words, first - 1):
            first -= 1
        while not words[first].is_content:
            first += 1
        spans = [Span(w.start, words[-1].end) for w in words[first:][-_LONGEST:] if not w.hyphen]
        if not spans:
            return None
        earlier = [word for word in words[:first] if word.word.lower() not in _ARTICLES]
        gap = self.text[earlier[-1].end : words[first].start] if earlier else "."
        opens_clause = bool(re.search(rf"[.,;:!?。，；：！？、（({_QUOTES}]|\s-\s", gap))
        span = spans[0]
        # Elsewhere the phrase may begin with a verb: "causes swelling (edema)".
        if not (opens_clause or words[first - 1].word in _ARTICLES):
            span = next((own for own in spans if own in self.known), span)
        if span.start != words[first].start or _ELLIPTICAL.search(self[span]):
            return Name(span, False)
        if self._may_be_other_than_a_name(span):
            return Name(span, False)
        # "The condition, also called" points back at a name in another sentence.
        is_vague = first == len(words) - 1 and not words[first].rare
        if opens_clause:
            return Name(span, not (is_vague and (len(earlier) < first or "." not in gap)))
        previous = earlier[-1]
        cut_short = previous.word.lower() in (*_CONTINUING, *_POINTING) or ")" in gap
        # The segmenter's verbs and adverbs are often parts of a Chinese name.
        if self.is_chinese(span) and previous.role != "function":
            cut_short |= span not in self.known and not (
                first == len(words) - 1 and len(self[span]) > 3
            )
        return Name(span, not (cut_short or is_vague))

    def _may_be_other_than_a_name(self, span: Span) -> bool:
        before, words = self.text[: span.start], [w.word.lower() for w in self.within(span)]
        # In "the cause of gout, also called", either noun may be the one that is named.
        is_nested = "of" in words and span not in self.known
        # A heading has run into its first sentence.
        repeats = len(set(words)) < len(words) and not self.is_chinese(span)
        starts_in_a_number = re.search(r"\d[.,]$", before) and self[span][0].isdigit()
        return bool(is_nested or repeats or starts_in_a_number or _DESCRIBING.search(before))

    def names_after(self, start: int) -> Iterator[Name]:
        """The names that are listed from `start` on."""
        stop = _END_OF_NAMES.search(self.text, start)
        end = stop.start() if stop else len(self.text)
        gaps = list(_BETWEEN_NAMES.finditer(self.text, start, end))
        starts, ends = [start, *(g.end() for g in gaps)], [*(g.start() for g in gaps), end]
        joins = [gap[0].strip(" ,") for gap in gaps]
        # Commas continue the list only up to an "or". Without one, the sentence goes on.
        count = max((n + 2 for n, join in enumerate(joins) if join), default=1)
        spans = list(map(self.trimmed, starts, ends))[:count]
        for number, span in enumerate(spans):
            if not self.is_name(span):
                if not number and (leading := self._leading_name(span)):
                    yield Name(leading, False)
                return
            # "and" may as well be a part of one name, or begin another clause.
            doubtful = {"and", "和", "及"} & set(joins[max(number - 1, 0) :])
            # "dropped or fallen arches" shares its last word.
            shares = " " not in self[span] and " " in self[spans[-1]] and self[span].islower()
            yield Name(span, not (doubtful or shares or _ELLIPTICAL.search(self[span])))
            if number and joins[number - 1] in ("or", "and"):
                return

    def _before(self, end: int) -> list[Word]:
        """The words up to `end`, or none if punctuation follows the last."""
        words = [word for word in self.words if word.end <= end]
        return words if words and not self.text[words[-1].end : end].strip(f"{_QUOTES} ") else []

    def _goes_into_a_name(self, words: list[Word], at: int) -> bool:
        word = words[at]
        if word.word in _ARTICLES:
            return at > 0 and words[at - 1].role == "link"
        if word.role in ("function", "verb"):
            return False
        return not self._is_chinese_verb(words, at)

    def _is_chinese_verb(self, words: list[Word], at: int) -> bool:
        """Whether a word acts as a verb. In 介入治疗 and 阻塞性, a verb is part of a name."""
        word = words[at]
        tag = chinese.part_of_speech(word.word) if chinese.is_han(word.word) else ""
        if tag not in ("v", "vn") or (tag == "vn" and word.rare):
            return False
        in_a_term = any(start < word.start and end == words[-1].end for start, end in self.known)
        is_a_noun = (word.rare or tag == "vn") and (in_a_term or not word.joined)
        return not (is_a_noun or self.text.startswith(("性", "型"), word.end))

    def _leading_name(self, span: Span) -> Span | None:
        words = self.within(span)[:_LONGEST]
        names = [own for word in words[::-1] if self.is_name(own := Span(span.start, word.end))]
        return next((name for name in names if name in self.known), names[0] if names else None)
