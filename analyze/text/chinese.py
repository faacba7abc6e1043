"""Chinese text: jieba segments it, and OpenCC converts between simplified and traditional."""

import re
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import accumulate, pairwise
from typing import Any

import polars as pl

_HAN = re.compile("[\u3007\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af]+")
# Traditional spellings that OpenCC leaves alone, because simplified text has them too.
_SPELLINGS = str.maketrans("妳牠祂", "你它他")


def is_han(text: str) -> bool:
    """Whether `text` is Chinese characters and nothing else."""
    return _HAN.fullmatch(text) is not None


def has_han(text: str) -> bool:
    """Whether `text` has a Chinese character."""
    return _HAN.search(text) is not None


@lru_cache(maxsize=50_000)
def fold_script(text: str) -> str:
    """`text` in simplified characters, one for one, so that offsets hold."""
    if not _HAN.search(text):
        return text
    folded: str = _converter("tw2s").convert(text)
    return (folded if len(folded) == len(text) else text).translate(_SPELLINGS)


def scripts(text: str) -> set[str]:
    """`text` as it is, and in each script."""
    if not _HAN.search(text):
        return {text}
    folded = fold_script(text)
    return {text, folded, _converter("s2t").convert(folded), _converter("s2tw").convert(folded)}


def match_script(word: str, sentence: str) -> str:
    """`word` in the script that `sentence` is written in."""
    if not _HAN.search(word):
        return word
    if _converter("t2s").convert(sentence) != sentence:
        return str(_converter("s2tw").convert(fold_script(word)))
    # Folding a word that is already simplified would misspell 显著 as 显着.
    if _converter("t2s").convert(word) == word != _converter("s2t").convert(word):
        return word
    # Some sentences read the same in both scripts, and then either will do.
    return word if _converter("s2tw").convert(sentence) == sentence else fold_script(word)


@lru_cache(maxsize=50_000)
def cut(run: str) -> tuple[str, ...]:
    """The words of a run of Chinese characters, in the script that it came in."""
    # jieba's dictionary is simplified. Its HMM for unknown words joins real words by mistake.
    folded = fold_script(run)
    for at, character in enumerate(folded):
        _load_words(character)
        _load_words(folded[at : at + 2])
    lengths = map(len, _segmenter().cut(folded, HMM=False))
    return tuple(run[start:end] for start, end in pairwise(accumulate(lengths, initial=0)))


def frequency(word: str) -> int:
    """The count of `word` in jieba's dictionary, or 0 if it is not listed."""
    return _entry(word)[0]


def dictionary(rarest: int) -> list[str]:
    """The words of jieba's dictionary with a count of `rarest` or more."""
    entries = map(str.split, _segmenter().lines)
    return [word for word, count, _ in entries if int(count) >= rarest and is_han(word)]


def part_of_speech(word: str) -> str:
    """The dictionary's tag, such as n, v, a, nr (a person) or m (a number); "" if it has none."""
    return _entry(word)[1]


def is_particle(word: str) -> bool:
    """Whether `word` is a conjunction, a preposition, a particle or a one-character adverb."""
    if not is_han(word):
        return False
    tag = part_of_speech(word)
    return tag[:1] in ("c", "p", "u") or (len(word) == 1 and tag in ("d", "zg"))


def is_saying(text: str) -> bool:
    """Whether idioms, such as 亡羊补牢, make up half or more of the characters of `text`."""
    words = [word for run in _HAN.findall(text) for word in cut(run)]
    # The dictionary tags some idioms as long nouns.
    shortest = {"i": 3, "l": 3, "n": 4}
    idioms = {
        word for word in words if len(word) >= shortest.get(part_of_speech(word), len(text) + 1)
    }
    return bool(idioms) and 2 * sum(map(len, idioms)) >= sum(map(str.isalnum, text))


@cache
def _converter(configuration: str) -> Any:
    import opencc

    return opencc.OpenCC(configuration)


@cache
def _segmenter() -> Any:
    """jieba with an empty table of words, and the sorted `lines` of its dictionary.

    Its own loader takes most of a second, and unmarshals a cache file from the shared temporary
    folder. A text needs few of the 349,000 words, so `_load_words` adds them as they are needed.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about pkg_resources and escapes in its patterns
        import jieba

    segmenter = jieba.Tokenizer()
    with segmenter.get_dict_file() as file:
        data = file.read()
    counts = pl.read_csv(data, has_header=False, separator=" ", columns=[1]).to_series()
    segmenter.total, segmenter.initialized = counts.sum(), True
    segmenter.lines = sorted(data.decode().splitlines())
    return segmenter


@lru_cache(maxsize=200_000)
def _load_words(start: str) -> None:
    """Give jieba the word of one character `start`, or all words that begin with these two."""
    table = _segmenter().FREQ
    for word, count, _ in _entries(start.ljust(2)):
        for end in range(1, len(word)):
            table.setdefault(word[:end], 0)  # jieba needs every prefix of a word
        table[word] = int(count)


@lru_cache(maxsize=200_000)
def _entry(word: str) -> tuple[int, str]:
    return next(((int(count), tag) for _, count, tag in _entries(f"{fold_script(word)} ")), (0, ""))


def _entries(prefix: str) -> Iterator[list[str]]:
    """The word, count and tag of each line of the dictionary that begins with `prefix`."""
    lines = _segmenter().lines
    at = bisect_left(lines, prefix)
    while at < len(lines) and lines[at].startswith(prefix):
        yield lines[at].split()
        at += 1
