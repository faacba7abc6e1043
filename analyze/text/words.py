"""Split text into words and find terms in it.

Offsets are in bytes, because a token may end inside a character.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby
from operator import itemgetter

import numpy as np
import polars as pl

from analyze.text import chinese

_CHUNK = 20_000  # texts
_FOUND = pl.Schema({"line": pl.Int64, "start": pl.Int64, "end": pl.Int64, "word": pl.String})


def common_prefix_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items, such as characters or token ids, two sequences share at their start."""
    differs = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differs, min(len(one), len(other)))


def find_terms(texts: Sequence[str], terms: Sequence[str]) -> pl.DataFrame:
    """Find terms as whole words, in any case or script. The longest match wins.

    Args:
        texts: The texts to search.
        terms: The words or phrases to find.

    Returns:
        A row per match: `line` (its text), `start` and `end` in bytes, and `word` (the term).
    """
    found, reached, size = [], (-1, 0), 0
    spellings = _spellings(tuple(terms)) if terms else {}
    for line, start, end in term_spans(texts, terms):
        if line != reached[0]:
            reached, size = (line, 0), 0
        # The search counts characters, and everything after it counts bytes.
        match = texts[line][start:end]
        first = size + len(texts[line][reached[1] : start].encode())
        reached, size = (line, end), first + len(match.encode())
        found.append((line, first, size, spellings[_fold_ascii(match)]))
    return pl.DataFrame(found, schema=_FOUND, orient="row")


def term_spans(
    texts: Sequence[str], terms: Sequence[str], overlapping: bool = False
) -> Iterator[tuple[int, int, int]]:
    """Like `find_terms`, but yields the line, start and end of each match, in characters."""
    if not terms or not texts:
        return
    patterns = list(_spellings(tuple(terms)))
    text = pl.col("text").str
    matches = (
        pl.DataFrame({"text": pl.Series(texts, dtype=pl.String)})
        .select(
            line=pl.int_range(pl.len()),
            start=text.find_many(patterns, ascii_case_insensitive=True, overlapping=True),
            match=text.extract_many(patterns, ascii_case_insensitive=True, overlapping=True),
        )
        .explode("start", "match")
        .drop_nulls()
        .with_columns(end=pl.col("start") + pl.col("match").str.len_chars())
        .sort("line", "start", "end", descending=[False, False, True])
    )
    reached = (-1, 0)
    for line, start, match, end in matches.iter_rows():
        before, after = texts[line][max(0, start - 1) : start], texts[line][end : end + 1]
        whole = not (_joined(before, match[0]) or _joined(match[-1], after))
        if whole and (overlapping or (line, start) >= reached):
            yield line, start, end
            reached = (line, end)


@lru_cache(maxsize=4)
def _spellings(terms: tuple[str, ...]) -> dict[str, str]:
    spellings = {_fold_ascii(term): term for term in reversed(terms) if term}
    for term in filter(None, terms):
        # WordPiece decodes "COVID-19" as "covid - 19".
        spaced = " ".join(re.sub(r"([^\w\s])", r" \1 ", term).split())
        for text in chinese.scripts(term) | {spaced}:
            for cased in (text, text.lower(), text.capitalize(), text.title(), text.upper()):
                spellings.setdefault(_fold_ascii(cased), term)
    return spellings


def _fold_ascii(text: str) -> str:
    return text.encode().lower().decode()


def _joined(left: str, right: str) -> bool:
    """Whether two neighbouring characters belong to one word of a script that uses spaces."""
    return all(side.isalnum() and not chinese.is_han(side) for side in (left, right))


_LETTER = r"[\p{L}\p{M}\p{N}\x{FFFD}--\p{Han}]"
# Every character falls in one unit, so lengths add up to offsets. "l'" is French or Italian.
_UNIT = (
    rf"\p{{Han}}+|(?i:[cdjlmnst]|qu)['’]|{_LETTER}+(?:['’-]{_LETTER}+)*"
    r"|[^\p{L}\p{M}\p{N}\p{Han}\x{FFFD}]+"
)
# For each row of `split_words`: whether at most a space separates it from the previous word.
FOLLOWS_A_WORD = (
    (pl.col("line") == pl.col("line").shift()) & (pl.col("start") - pl.col("end").shift() <= 1)
).fill_null(False)


def split_words(texts: Sequence[str], terms: Sequence[str] = ()) -> pl.DataFrame:
    """Split texts into words. Chinese is segmented with jieba.

    Args:
        texts: The texts.
        terms: Phrases to keep as one word each, spelled as they are given here.

    Returns:
        A row per word, in order: `line` (its text), `start`, `end`, `word` and `term` (a flag).
    """
    found = find_terms(texts, terms)
    lines = list(texts)
    for line, own in groupby(found.iter_rows(), key=itemgetter(0)):
        data = bytearray(lines[line].encode())
        for _, start, end, _ in own:
            data[start:end] = b" " * (end - start)
        lines[line] = data.decode()
    units = (
        pl.DataFrame({"text": pl.Series(lines, dtype=pl.String)})
        .select(line=pl.int_range(pl.len()), word=pl.col("text").str.extract_all(_UNIT))
        .explode("word")
        .drop_nulls("word")
    )
    size = pl.col("word").str.len_bytes().cast(pl.Int64)
    words = (
        _cut_chinese(units)
        .with_columns(end=size.cum_sum().over("line"), term=False)
        .with_columns(start=pl.col("end") - size)
        .filter(pl.col("word").str.contains(r"^[\p{L}\p{N}]"))
        .select(*_FOUND, "term")
    )
    if found.is_empty():
        return words
    return pl.concat([words, found.with_columns(term=True)]).sort("line", "start")


def words_in_chunks(texts: Sequence[str], terms: Sequence[str]) -> Iterator[pl.DataFrame]:
    """`split_words`, for a few texts at a time. `char_start` and `char_end` count characters."""
    for first in range(0, max(len(texts), 1), _CHUNK):
        chunk = texts[first : first + _CHUNK]
        words, data = split_words(chunk, terms), [text.encode() for text in chunk]
        lines = np.cumsum([0, *map(len, data)])[words["line"].to_numpy()]
        opens = np.frombuffer(b"".join(data), np.uint8) & 0xC0 != 0x80
        counted = np.append(0, np.cumsum(opens))
        start, end = (
            counted[lines + at.to_numpy()] - counted[lines] for at in words["start", "end"]
        )
        yield words.with_columns(pl.col("line") + first, char_start=start, char_end=end)


def segment(text: str) -> list[str]:
    """The words of one text, without its punctuation."""
    return split_words([text])["word"].to_list()


def _cut_chinese(units: pl.DataFrame) -> pl.DataFrame:
    runs = units.filter(pl.col("word").str.contains(r"^\p{Han}"))["word"].unique()
    if runs.is_empty():
        return units
    cuts = pl.DataFrame({"word": runs, "cut": [list(chinese.cut(run)) for run in runs]})
    return (
        units.join(cuts, on="word", how="left", maintain_order="left")
        .explode("cut", keep_nulls=True)
        .select("line", word=pl.coalesce("cut", "word"))
    )
