"""The judge of the benchmarks: Debian's wordnet-base and openthesaurus-de-text."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from nltk.stem.snowball import SnowballStemmer

_WORDNET = Path("/usr/share/wordnet")
_OPENTHESAURUS = Path("/usr/share/openthesaurus-de/openthesaurus.txt")
_STEMMERS = {"en": "english", "de": "german"}


def listed(pairs: Iterable[tuple[str, str]], language: str) -> list[bool]:
    """Whether the stems of each pair differ and share a synset."""
    stem, senses = SnowballStemmer(_STEMMERS[language]).stem, _senses(language)
    stems = [(stem(word), stem(other)) for word, other in pairs]
    return [a != b and not senses.get(a, set()).isdisjoint(senses.get(b, ())) for a, b in stems]


def precision(pairs: Iterable[tuple[str, str]], language: str, best: int) -> float:
    """Over the first `best` pairs. One counts once, whichever way round and however inflected."""
    stem = SnowballStemmer(_STEMMERS[language]).stem
    distinct: dict[frozenset[str], tuple[str, str]] = {}
    for pair in pairs:
        if len(distinct) == best:
            break
        distinct.setdefault(frozenset(map(stem, pair)), pair)
    return sum(listed(distinct.values(), language)) / best


@cache
def _senses(language: str) -> dict[str, set[int]]:
    stem = cache(SnowballStemmer(_STEMMERS[language]).stem)
    senses: dict[str, set[int]] = {}
    for number, synset in enumerate(_german() if language == "de" else _english()):
        for entry in synset:
            senses.setdefault(stem(re.sub(r"\([^)]*\)", "", entry).strip()), set()).add(number)
    return senses


def _german() -> list[list[str]]:
    lines = _OPENTHESAURUS.read_text(encoding="utf-8").splitlines()
    return [line.split(";") for line in lines if line[:1] != "#"]


def _english() -> list[list[str]]:
    synsets = []
    for path in sorted(_WORDNET.glob("data.*")):
        for line in path.read_text(encoding="utf-8").splitlines():
            if line[:1].isdigit():
                _, _, _, size, *rest = line.split()
                synsets.append(rest[::2][: int(size, 16)])
    return synsets
