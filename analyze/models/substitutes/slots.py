"""A slot is a word or phrase in a text. Its candidates must agree with it, and be other words."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from analyze.text import chinese, grammar
from analyze.text.language import Language
from analyze.text.relations import can_be_synonyms

# A Chinese character, or a run of others. Runs are cut, since some scripts have no spaces.
_UNIT = re.compile(r"\s*(?:[\u3000-\u9fff\uff00-\uffef]|[^\s\u3000-\u9fff\uff00-\uffef]{1,20})\s*")
_SENTENCE_END = re.compile(
    r"(?:(?<=\w{3})[.!?]|[!?])[\"'”’)]*\s+(?=[^a-z])|[。！？][”’）]*|\n\s*\n"
)
_MOST_CHARACTERS = 600


@dataclass(frozen=True)
class Slot:
    """The characters `start:end` of `text`. With `among`, no other substitute is considered."""

    text: str
    start: int
    end: int
    language: Language
    source: str | None = None
    among: tuple[str, ...] | None = None

    @property
    def word(self) -> str:
        return self.text[self.start : self.end]

    @property
    def before(self) -> str:
        return self.text[: self.start]

    @property
    def is_han(self) -> bool:
        return chinese.is_han(self.word)

    def around(self, reach: int) -> tuple[str, str]:
        """Up to `reach` words or Chinese characters of its sentence, on either side."""
        before = self.text[max(0, self.start - _MOST_CHARACTERS) : self.start]
        before = _SENTENCE_END.split(before + self.word[0])[-1][:-1]
        after = self.word[-3:] + self.text[self.end : self.end + _MOST_CHARACTERS]
        end = _SENTENCE_END.search(after, len(self.word[-3:]))
        after = after[len(self.word[-3:]) : end.end() if end else None]
        left, right = _UNIT.findall(before)[-reach:], _UNIT.findall(after)[:reach]
        before, after = (re.sub(r"\s+", " ", "".join(units)) for units in (left, right))
        return before.lstrip(), after.rstrip()


@dataclass(frozen=True)
class Candidate:
    """A possible substitute. `signals` are the model's measurements, from which it is scored."""

    text: str
    signals: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Substitute:
    """`score` is from 0 to 1, and means the same in every sentence."""

    text: str
    score: float


def usable_forms(slot: Slot, offers: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each of `offers` that could be a synonym of the slot's word, and its form in that slot."""
    language, seen = slot.language, set()
    for offer in offers:
        spelled = _spelled(slot, offer)
        if _is_other_word(slot, spelled) and (key := language.key(spelled)) not in seen:
            for form in agreeing_forms(slot, spelled)[:1]:
                seen.add(key)
                yield offer, form


def agreeing_forms(slot: Slot, word: str) -> list[str]:
    """The forms of a word that agree with the slot's, in its case and script."""
    before = slot.text[max(0, slot.start - 60) : slot.start]
    agreeing = grammar.inflect_like(word, slot.word, before, slot.language)
    return [_spelled(slot, form) for form in agreeing]


def _spelled(slot: Slot, word: str) -> str:
    nearby = grammar.nearby(slot.text, slot.start, slot.end)
    return grammar.spell_like(word, slot.word, nearby, slot.language)


def _is_other_word(slot: Slot, other: str) -> bool:
    language, word = slot.language, slot.word
    if slot.is_han:
        word, other = chinese.fold_script(word), chinese.fold_script(other)
        doubled = len(set(other)) < len(other) and len(set(word)) == len(word)  # 见见, for 看见
        cut = len(word) - len(other) > 1 and other in word  # 国家, for 发达国家
        real = language.knows(other) and not (doubled or cut)
    else:
        parts = other.split()
        known = (language.knows(part) or language.is_function_word(part) for part in parts)
        repeats = len({language.stem(language.key(part)) for part in parts}) < len(parts)
        real = (not language.has_dictionary or all(known)) and not repeats
    return real and can_be_synonyms(word, other, language)


def differing(word: str, other: str) -> tuple[str, str]:
    """Two phrases without the words that they share, which would make them look alike."""
    ours, theirs = word.lower().split(), other.lower().split()
    own = [[part for part in a if part not in b] or a for a, b in ((ours, theirs), (theirs, ours))]
    return " ".join(own[0]), " ".join(own[1])


def spelling_signals(slot: Slot, other: str) -> dict[str, float]:
    """The signals that need no model, of the candidate `other`."""
    language, word, other = slot.language, slot.word.lower(), other.lower()
    if not slot.is_han:
        return {
            "function": any(map(language.is_function_word, other.split())),
            # Of a phrase that the model made up. One that it is given is a real term.
            "longer": slot.among is None and len(other.split()) > len(word.split()),
            "same_start": word[:4] == other[:4],
            "concrete": {part for part, _ in language.readings(word)} == {"NOUN"},
        }
    word, other = chinese.fold_script(word), chinese.fold_script(other)
    return {
        "common": math.log1p(chinese.frequency(other)),
        "concrete": chinese.part_of_speech(word).startswith("n"),
        "same_start": word[0] == other[0],
        "same_end": word[-1] == other[-1],
        "inside": word in other or other in word,
        "longer": len(other) > len(word),
        "shorter": len(other) < len(word),
        "single": len(other) == 1,
    }
