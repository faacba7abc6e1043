"""Names that the text itself equates: abbreviations, "also called", 又称, and brackets."""

import re
from collections.abc import Iterator
from itertools import combinations
from typing import Literal, NamedTuple

import polars as pl

from analyze.synonyms.abbreviations import abbreviates, is_short_form, unused_words
from analyze.synonyms.names import Name, Sentence, Span, Word
from analyze.text import chinese
from analyze.text.terms import TermIndex

Kind = Literal["abbreviation", "alias", "gloss"]

_ALIAS = re.compile(
    r"(?:,\s*|\s*[(（]\s*|\s+|\s*[-–—]+\s*)(?:(?:which |that )?(?:is|are|was|were) )?(?:"
    r"(?:(?:also|sometimes|often|commonly|formerly|previously|otherwise|better|more|now|usually"
    r"|hereinafter|hereafter) ){1,3}(?:called|known as|referred to as|termed|named)"
    r"|a\.?k\.?a\.?|short for|(?P<spells>stands? for)|abbreviated(?: as| to)?|hereinafter|hereafter"
    r"|another (?:name|term|word) for|auch bekannt als|aussi appelée?s?|también llamad[oa]s?)"
    r"[ ,:]+"
    r"|\s*[,，(（]?\s*(?:(?:以下|下文|下|通常|一般|过去|以前|有时)?(?:(?:[又也亦或旧曾常]|通常)[可常]?被?"
    r"(?:称之为|称为|称作|称|叫做|叫作|叫)|(?:简称|俗称|全称|通称|别称|缩写|简写)[为是作]?"
    r"|又名|别名[为是]?|亦名|学名[为是]?))[:：]?\s*",
    re.IGNORECASE,
)
_BRACKET = re.compile(r"\s*[(（\[]\s*([^()（）\[\]]{2,120}?)\s*[)）\]]")
_APPOSITION = re.compile(r"\s?, or (?=[^,.;]{2,40}(?:,| \.|\.$))|[,，]即")
# Brackets with these hold a reference, an amount or a pronunciation.
_NO_GLOSS = re.compile(r"\d|[a-z]-[A-Z]{2}|[A-Z]{2}-[a-z]{1,4}\b")


class Definition(NamedTuple):
    """Two names in one line.

    Attributes:
        kind: "abbreviation" (then `second` is the short form), "alias" (the text says that they
            are two names), or "gloss" (one merely follows the other, in brackets or after "or").
        exact: Whether it is clear where both names begin and end.
    """

    line: int
    first: Span
    second: Span
    kind: Kind
    exact: bool


_Found = Iterator[tuple[Name, Name, Kind]]


def find_definitions(index: TermIndex) -> Iterator[Definition]:
    """Yield the pairs of names that the texts of `index` define."""
    marked = [
        line
        for line, text in enumerate(map(_folded, index.texts))
        if any(pattern.search(text) for pattern in (_BRACKET, _ALIAS, _APPOSITION))
    ]
    in_marked = pl.col("line").is_in(marked)
    repeated = index.terms.filter(pl.col("whole") & (pl.col("count") > 1) | pl.col("listed"))
    known = index.occurrences.filter(in_marked).join(repeated, on="term", how="semi")
    spans = known["line", "start", "end"].rows_by_key("line")
    words, rare = index.words.filter(in_marked), pl.col("key").is_in(list(index.rare_words()))
    words = words.with_columns(rare=rare).select("line", *Word._fields)
    for line, own in words.rows_by_key("line").items():
        text = _folded(index.texts[line])
        sentence = Sentence(text, [Word(*word) for word in own], set(spans.get(line, ())))
        for a, b, kind in (*_aliases(sentence), *_brackets(sentence), *_appositions(sentence)):
            yield Definition(line, a.span, b.span, kind, a.exact and b.exact)


def _folded(text: str) -> str:
    """The patterns are in simplified characters. Only a text with these needs to be converted."""
    return chinese.fold_script(text) if re.search("[稱縮寫學別]", text) else text


def _aliases(sentence: Sentence) -> _Found:
    """As in "A, also called B or C" and "A（又称B）"."""
    for cue in _ALIAS.finditer(sentence.text):
        # In "long form (ABBR), also called", the name comes before the brackets.
        brackets = [m for m in _BRACKET.finditer(sentence.text) if m.end() == cue.start()]
        end = brackets[0].start() if brackets else cue.start()
        in_brackets = re.match(r"\s*[(（]", cue[0])
        first = sentence.name_before(end) if in_brackets else sentence.subject_before(end)
        names = list(sentence.names_after(cue.end()))
        for a, b in combinations([first, *names] if first else names, 2):
            if not cue["spells"] or abbreviates(sentence[a.span], sentence[b.span]):
                # Two names in the list may be two kinds of the first.
                yield a._replace(exact=a.exact and a is first), b, "alias"


def _brackets(sentence: Sentence) -> _Found:
    """As in "long form (ABBR)", "ABBR (long form)" and "A (B)"."""
    for match in _BRACKET.finditer(sentence.text):
        items = [
            sentence.trimmed(match.start(1) + item.start(), match.start(1) + item.end())
            for item in re.finditer("[^,;，；]+", match[1])
        ]
        outer = sentence.compound_before(match.start())
        if not items or not outer or _ALIAS.match(sentence.text, match.start()):
            continue
        # Chinese texts write 慢性阻塞性肺疾病（chronic obstructive pulmonary disease，COPD）.
        spelled_out = len(items) == 2 and abbreviates(sentence[items[1]], sentence[items[0]])
        inner = Name(items[spelled_out], True)
        inside, outside = sentence[inner.span], sentence[outer]
        if is_short_form(inside) and (long := sentence.long_form_before(match.start(), inside)):
            yield long, inner, "abbreviation"
        elif is_short_form(outside) and abbreviates(outside, inside):
            content = [word.word for word in sentence.within(inner.span) if word.is_content]
            yield inner, Name(outer, not unused_words(outside, content)), "abbreviation"
        elif len(items) == 1 + spelled_out and (name := sentence.name_before(match.start())):
            yield from _unspelled(sentence, name, inner, outer)


def _unspelled(sentence: Sentence, name: Name, inner: Name, outer: Span) -> _Found:
    """A name and the brackets after it, where no letters show that they are the same."""
    inside = sentence[inner.span]
    if is_short_form(inside) and sentence.is_chinese(name.span):
        # An abbreviation has about a letter for each Chinese word.
        characters, letters = len(sentence[name.span]), sum(map(str.isupper, inside))
        fits = max(3, 1.3 * letters) <= characters <= 3.5 * letters
        before = [word for word in sentence.words if word.end == name.span.start]
        fits &= not any(word.is_content for word in before)
        yield name._replace(exact=name.exact and fits), inner, "abbreviation"
    elif sentence.is_name(inner.span) and not _NO_GLOSS.search(inside):
        if is_short_form(sentence[outer]):
            yield Name(outer, True), inner, "gloss"
        elif sentence.is_chinese(inner.span) == sentence.is_chinese(name.span):
            yield name, inner, "gloss"


def _appositions(sentence: Sentence) -> _Found:
    """As in "the larynx, or voice box,", unless that ends a list."""
    for cue in _APPOSITION.finditer(sentence.text):
        first = sentence.name_before(cue.start())
        second = next(sentence.names_after(cue.end()), None)
        if not (first and second and second.exact):
            continue
        short = sentence[second.span]
        if is_short_form(short) and (long := sentence.long_form_before(cue.start(), short)):
            yield long, second, "abbreviation"
        elif "," not in sentence.text[max(first.span.start - 25, 0) : first.span.start]:
            yield first, second, "gloss"
