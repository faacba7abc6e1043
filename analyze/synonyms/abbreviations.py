"""Whether one name is a short form of another."""

import re
from collections.abc import Sequence

from analyze.text.terms import is_abbreviation


def is_short_form(text: str) -> bool:
    """Whether `text` is written like "MRI", "PD-L1" or "MPS IV"."""
    spelled = re.fullmatch(r"[^\W_][\w/&‐‑–-]{1,11}(?: [\dIVX]{1,3})?", text)
    if not spelled or re.search(r"[\u3400-\u9fff]|\d{5}", text):
        return False
    return is_abbreviation(text.split()[0])


def abbreviates(short: str, long: str) -> bool:
    """Whether the letters of `short` occur in `long` in order, and the first begins it.

    This is the rule of Schwartz and Hearst (2003). It also holds for 放疗 and 放射治疗.
    """
    if is_short_form(short):
        if short in long:
            return False
        short = short.removesuffix("s")
    letters, rest = ("".join(filter(str.isalnum, text.lower())) for text in (short, long))
    remaining = iter(rest)
    fits = letters[:1] == rest[:1] and all(letter in remaining for letter in letters)
    return fits and 1 < len(letters) <= 0.7 * len(rest)


def unused_words(short: str, words: Sequence[str]) -> int:
    """How many of the content `words` of a long form give `short` none of its letters."""
    rest, unused = short.lower(), 0
    for word in words:
        _, found, after = rest.partition(word[0].lower())
        rest, unused = (after, unused) if found else (rest, unused + 1)
    return unused
