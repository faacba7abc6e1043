"""The numbers in a text, however they are written, and those that a translation has changed."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache

import polars as pl
from text_to_num import Token, alpha2digit, find_numbers

from analyze.text import chinese

_SPELLED_IN = ("da", "de", "en", "es", "fr", "it", "nl", "pt")
_SCALES = {
    "hundred|hundert|百": 1e2,
    "thousand|tausend|千": 1e3,
    "[万萬]": 1e4,
    "million(?:s|en)?|mio|百[万萬]": 1e6,
    "千[万萬]": 1e7,
    "[亿億]": 1e8,
    "billions?|milliarden?|milliards?|mrd|bn|十[亿億]": 1e9,
    "trillions?|billionen|[万萬][亿億]": 1e12,
}
_SCALE = "|".join(("[十百千万萬]?[万萬亿億]", *_SCALES))
_DIGITS = r"\d{1,3}(?:[ '’\xa0\u202f]\d{3})+(?!\d)(?:[.,]\d+)?|\d+(?:[.,·]\d+)*"
_HAN = "〇零一二两兩三四五六七八九十百千万萬亿億"
_NUMBER = re.compile(
    rf"(?P<han>\d+[万萬亿億]\d+[千万萬]?|(?!百分)[{_HAN}]+"
    rf"(?:[点點][{_HAN[:13]}]+(?![十分刻]))?[万萬亿億]?)"
    rf"|(?P<digits>{_DIGITS})(?: ?多?(?P<scale>{_SCALE})(?![a-z克米卡瓦]))?",
    re.IGNORECASE,
)
# The first number of "3 to 5 million".
_RANGE = re.compile(rf" ?(?:[-–~至到或]|to|or|and|bis|oder|und) ?(?:{_DIGITS}) ?({_SCALE})", re.I)
_HOUR = re.compile(r"(?:[:.]\d\d)? ?(?:Uhr|[ap]\.? ?m\b|o['’]clock|h\b|[点點时時])|:\d\d", re.I)
# What a good translator converts: measures, discounts, decades and some times of day.
_CONVERTED_AFTER = re.compile(
    r"[ -]?(?:miles?\b|f[eo]+t\b|inch|yards?\b|pounds?\b|lbs?\b|ounces?\b|oz\b|gallons?\b|acres?\b"
    r"|° ?F|degrees F|dozen|score\b|decades?\b|centur|['’]?s\b|er\b|Dutzend|Jahrzehnt|Pfund"
    r"|[折成斤打刻]|年代|世[纪紀]|(?:minutes )?(?:to|before) \w+\W*$|(?:Minuten )?vor )",
    re.IGNORECASE,
)
_CONVERTED_BEFORE = re.compile(
    r"(?:halb|viertel(?: vor)?|quarter to|[数數几幾]|星期|[周週]|[礼禮]拜) ?$", re.I
)
_MONTH = re.compile(
    r"\b(?:(Jan(?:uary?)?)|(Feb(?:ruary?)?)|(March|März)|(Apr(?:il)?)|(Ma[yi])|(Jun[ei])|(Jul[yi])"
    r"|(Aug(?:ust)?)|(Sep(?:t|tember)?)|(O[ck]t(?:ober)?)|(Nov(?:ember)?)|(De[cz](?:ember)?))\b"
)
# "dreimal" and "fünfjährig" begin with a number.
_WORD = re.compile(r"[^\W\d]+?(?=mal\b|fach|jährig|tägig|stündig)|[^\W\d]+|[^\s-]")


@dataclass(frozen=True)
class Number:
    start: int  # in characters
    end: int
    values: frozenset[float]  # "1,500" has two readings
    parts: frozenset[float] = frozenset()  # "14.30" may be two numbers
    required: bool = True  # a translation has to keep it; "one" may be no number at all

    def equals(self, other: "Number") -> bool:
        return bool(self.values & other.values) if self.values else self.parts == other.parts

    def found_in(self, others: list["Number"]) -> int:
        """How many of `others` say the same."""
        if len(self.parts) > 1:
            apart = all(any(part in other.values for other in others) for part in self.parts)
            return sum(map(self.equals, others)) or int(apart)
        return sum(bool(self.values & (other.values | other.parts)) for other in others)


def changed_numbers(source: str, target: str, languages: tuple[str, str]) -> list[Number]:
    """The target's numbers that the source lacks, if one of the source's is missing too.

    A number on one side alone is usually an idiom, or a word that was spelled out.

    Args:
        source: The source text.
        target: Its translation.
        languages: The codes of their languages, such as ("en", "zh").
    """
    given = numbers(source, languages[0])
    required = [number for number in given if number.required]
    if not required:
        return []
    written = numbers(target, languages[1])
    if all(n.found_in(written) >= sum(map(n.equals, required)) for n in required):
        return []
    return [number for number in written if number.required and not number.found_in(given)]


def may_have_numbers(texts: pl.Series, language: str) -> pl.Series:
    """A quick test of many texts. Where it is False, `changed_numbers` would find nothing.

    Args:
        texts: The sources, or the targets.
        language: Their language code, such as "en".
    """
    found = texts.str.contains(rf"[\d{_HAN}]")
    if language in _SPELLED_IN:
        words = texts.str.extract_all(r"[\p{L}\p{M}]+")
        distinct = words.explode(empty_as_null=False, keep_nulls=False).unique()
        spelled = pl.Series([w for w in distinct if _is_number_word(w, language)], dtype=pl.String)
        found |= words.list.eval(pl.element().is_in(spelled.implode())).list.any()
    return found


@lru_cache(maxsize=200_000)
def _is_number_word(word: str, language: str) -> bool:
    """The word "one" does not count: alone it may be no number at all."""
    return any(number.values != {1} for number in _spelled(word, language))


def numbers(text: str, language: str) -> list[Number]:
    """The numbers of `text`: in digits, in Chinese numerals and, for some languages, in words."""
    written = [_written(found) for found in _NUMBER.finditer(text)]
    spelled = [
        number
        for number in _spelled(text, language)
        if not any(other.start <= number.start < other.end for other in written)
    ]
    read = [_in_context(n, text) for n in (*written, *spelled) if n.values or n.parts]
    return [*read, *map(_month, _MONTH.finditer(text))]


def _month(found: re.Match[str]) -> Number:
    """Chinese numbers its months. Away from a date, May and August may be names."""
    near = found.string[max(0, found.start() - 4) : found.end() + 2]
    value = frozenset({float(found.lastindex or 0)})
    return Number(*found.span(), value, required=any(map(str.isdigit, near)))


def _written(found: re.Match[str]) -> Number:
    if found["han"]:
        return _han(found)
    digits = re.sub(r"[^\d.,]", "", found["digits"].replace("·", "."))
    values = set()
    for point, comma in (".,", ",."):
        if re.fullmatch(
            rf"(\d+|[1-9]\d{{0,2}}(\{comma}\d{{2,3}})*\{comma}\d{{3}})(\{point}\d+)?", digits
        ):
            values.add(float(digits.replace(comma, "").replace(point, ".")))
    parts = frozenset(map(float, re.findall(r"\d+", found["digits"])))
    if found["scale"]:
        return Number(*found.span(), _scaled(values, found["scale"]))
    # A date, or a list without spaces, has only its parts.
    return Number(*found.span(), frozenset(values), parts)


def _han(found: re.Match[str]) -> Number:
    import cn2an

    text = chinese.fold_script(found[0])
    values = set()
    with suppress(ValueError, KeyError):  # 千万 and 万一 are no numbers
        values.add(float(cn2an.cn2an(text, "smart")))
    # 三四 is "three or four", and 三点五 may be a time.
    digits = "".join(re.findall("[〇零一二两三四五六七八九]", text))
    parts = [cn2an.cn2an(digit, "smart") for digit in digits if digits == text.replace("点", "")]
    return Number(*found.span(), frozenset(values), frozenset(parts), required=values != {1})


def _scaled(values: set[float] | frozenset[float], scale: str) -> frozenset[float]:
    factors = (size for names, size in _SCALES.items() if re.fullmatch(names, scale, re.I))
    factor = next(factors, 1.0)
    return frozenset(round(value * factor, 6) for value in values)


class _Word(Token):
    def __init__(self, found: re.Match[str]) -> None:
        self.found = found

    def text(self) -> str:
        return self.found[0].lower()


def _spelled(text: str, language: str) -> Iterator[Number]:
    if language not in _SPELLED_IN:
        return
    words = [_Word(found) for found in _WORD.finditer(text)]
    # Most texts have no number, and this test is much faster.
    plain = " ".join(word.found[0] for word in words)
    if alpha2digit(plain, language, 0) == plain:
        return
    for found in find_numbers(words, language, 0):
        start, end = words[found.start].found.start(), words[found.end - 1].found.end()
        # "One" and "second" have other senses, and "thousands" is no number.
        vague = re.search(r"(?i)(second|(dred|sand|lion)s)$", text[start:end])
        required = found.value > 1 and not vague
        yield Number(start, end, frozenset({found.value}), required=required)


def _in_context(number: Number, text: str) -> Number:
    values = number.values
    if _HOUR.match(text, number.end):
        values |= {round(hour + shift, 2) for hour in values if hour <= 24 for shift in (-12, 12)}
    if span := _RANGE.match(text, number.end):
        values |= _scaled(values, span[1])
    before = text[max(0, number.start - 12) : number.start]
    if years := re.search(r"(\d\d)\d\d[-–/]$", before):  # 2019–20
        values |= {100 * int(years[1]) + value for value in values}
    converted = _CONVERTED_AFTER.match(text, number.end) or _CONVERTED_BEFORE.search(before)
    return replace(number, values=values, required=number.required and not converted)
