"""What the spelling of two terms says against their being synonyms."""

import re
from functools import lru_cache
from itertools import product

from analyze.text import chinese, function_words
from analyze.text.language import Language
from analyze.text.relations import are_opposites, relation
from analyze.text.terms import is_abbreviation
from analyze.text.words import common_prefix_length

# Ways to write the labels of types and stages, in order: "type II", "second", 二型 and 乙型.
_SERIES = (
    "i ii iii iv v vi vii viii ix x xi xii", "ⅰ ⅱ ⅲ ⅳ ⅴ ⅵ ⅶ ⅷ ⅸ ⅹ",
    "one two three four five six seven eight nine ten",
    "first second third fourth fifth sixth", "primary secondary tertiary",
    "single double triple", "一 二 三 四 五 六 七 八 九 十", "单 双",
)  # fmt: skip
_LABELS = {word: str(n) for series in _SERIES for n, word in enumerate(series.split(), 1)}
_LABELS |= dict(zip("甲乙丙丁戊", "abcde", strict=True))
_LABELS |= {"alpha": "α", "beta": "β", "gamma": "γ", "delta": "δ", "kappa": "κ"}
_NEGATIONS = {"no", "not", "non", "without", "anti", "free", "nicht", "ohne"}
_CHINESE_SUFFIXES = set("率值史性")  # they make a rate, a value, a history or an adjective
_ROOT = 5  # letters
_WORD = re.compile(r"[\u3400-\u9fff]+|[^\W\d_\u3400-\u9fff]+|\d+")
_IGNORED = ("of", "the", "的")


def differing_parts(key: str, other: str) -> tuple[str, str]:
    """What is left of two terms' keys without their shared words, or their shared characters."""
    if chinese.has_han(key) or chinese.has_han(other):
        start = common_prefix_length(key, other)
        end = common_prefix_length(key[start:][::-1], other[start:][::-1])
        return key[start : len(key) - end], other[start : len(other) - end]
    ours, theirs = key.split(), other.split()
    return (
        " ".join(word for word in ours if word not in theirs and word not in _IGNORED),
        " ".join(word for word in theirs if word not in ours and word not in _IGNORED),
    )


def contains(key: str, other: str) -> bool:
    """Whether one term has all of the other and more, as "lung cancer" has "cancer"."""
    if chinese.has_han(key) or chinese.has_han(other):
        return key in other or other in key
    ours, theirs = _word_set(key), _word_set(other)
    return ours < theirs or theirs < ours


def conflicts(key: str, other: str, language: Language, strict: bool = True) -> bool:
    """Whether two terms differ in a number, stage, letter, side or negation, or are opposites.

    Args:
        key: The key of a term.
        other: The key of another term.
        language: Their language.
        strict: Whether it is enough that only one of them has a label or a negation. That is
            wrong for names which have nothing else in common: "trisomy 21", "Down syndrome".
    """
    parts = differing_parts(key, other)
    ours, theirs = (_labels(part) for part in parts)
    related = parts != (key, other)
    if ours != theirs and (
        (ours and theirs and (strict or related)) or (strict and _has_own_label(parts))
    ):
        return True
    if not strict and not related:
        return False
    if strict and _is_negated(parts[0]) != _is_negated(parts[1]):
        return True
    words = (part.split() for part in parts)
    return any(are_opposites(a, b, language) for a, b in product(*words))


def are_forms(key: str, other: str, language: Language) -> bool:
    """Whether two terms differ only in inflection or derivation: "infected", "infection"."""
    if chinese.has_han(key) or chinese.has_han(other):
        return relation(key, other, language) == "form"
    ours, theirs = (part.split() for part in differing_parts(key, other))
    if len(ours) != len(theirs) or any(len(w) < 6 and is_abbreviation(w) for w in ours + theirs):
        return key.lower() == other.lower()
    pairs = zip(sorted(ours), sorted(theirs), strict=True)
    return bool(ours) and all(relation(a, b, language) == "form" for a, b in pairs)


def differ_in_kind(key: str, other: str, language: Language) -> bool:
    """Whether two terms cannot stand in one place: "lung" and "pulmonary", 生存期 and 生存率."""
    if chinese.has_han(key) or chinese.has_han(other):
        has_suffix = key[-1] != other[-1] and bool({key[-1], other[-1]} & _CHINESE_SUFFIXES)
        # 风险评估 is a noun, and 评估风险 a verb with its object.
        is_reordered = sorted(key) == sorted(other)
        one_is_clause = key[0] != other[0] and _is_clause(key) != _is_clause(other)
        return has_suffix or is_reordered or one_is_clause
    # The dictionary lacks a field's words, but "prognosis" and "prognostic" share their root.
    ours, theirs = (part.lower().split() for part in differing_parts(key, other))
    heads = key.split()[-1].lower(), other.split()[-1].lower()
    derived = any(
        (a[:_ROOT] in b or b[:_ROOT] in a) and a[-3:] != b[-3:] and (a in heads or b in heads)
        for a, b in product(ours, theirs)
        if min(len(a), len(b)) > _ROOT
    )
    return derived or relation(heads[0], heads[1], language) == "other_class"


def has_name(text: str, language: Language) -> bool:
    """Whether a capital marks a word of `text` as a name. Translators change names freely."""
    return not language.capitalises_nouns and bool(re.search(r"\b[A-Z][a-z]", text))


def _is_clause(key: str) -> bool:
    """Whether a Chinese phrase is a verb and its object, as 感到胸痛 is."""
    words = chinese.cut(key)
    # One character that can be a verb is mostly a part of a noun: 咽 in 咽痛.
    opens_with_verb = len(words[0]) > 1 and chinese.part_of_speech(words[0]) == "v"
    return len(words) > 1 and (opens_with_verb or "于" in key)


def _has_own_label(parts: tuple[str, str]) -> bool:
    """Whether a part has a label of its own. 乙 in 乙酰水杨酸 is none: it is part of a word."""
    words = (
        piece
        for part in parts
        for word in _WORD.findall(part)
        for piece in (chinese.cut(word) if chinese.is_han(word) else [word])
    )
    return any(
        _labels(word) and (word[1:] in "型期级类度" or not chinese.is_han(word)) for word in words
    )


@lru_cache(maxsize=100_000)
def _labels(part: str) -> frozenset[str]:
    """The numbers, letters and abbreviations in `part`, each in one spelling."""
    found = set()
    for word in _WORD.findall(part):
        if chinese.is_han(word):
            found |= {_LABELS[character] for character in word if character in _LABELS}
        elif word.lower() in _LABELS:
            found.add(_LABELS[word.lower()])
        elif word.isdigit() or len(word) == 1:
            found.add(word.lower())
    return frozenset(found)


def _is_negated(part: str) -> bool:
    words = part.split()
    return (
        not _NEGATIONS.isdisjoint(words)
        or any(word.startswith("non") for word in words)
        or any(mark in part for mark in function_words.NEGATING_CHARACTERS)
    )


@lru_cache(maxsize=200_000)
def _word_set(key: str) -> frozenset[str]:
    return frozenset(key.split()).difference(_IGNORED)
