"""BLEU, from n-gram counts that can be summed. It equals sacrebleu's `effective_order` score."""

import math
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from analyze.dump.spelling import CJK
from analyze.errors import RanklensError
from analyze.text import chinese
from reports.locale import tr

# "characters" splits Chinese alone, as sacrebleu's `zh` does. "tokens" is for bare ids.
Unit = Literal["words", "characters", "segmented words", "tokens"]

_ORDERS = (1, 2, 3, 4)
COUNT_COLUMNS = (
    "reference_length",
    *(f"ngrams_{n}" for n in _ORDERS),
    *(f"matches_{n}" for n in _ORDERS),
)
# The rules of mteval-v13a, sacrebleu's default: punctuation stands apart, except inside numbers.
_RULES = (
    (r"([{-~\[-` -&(-+:-@/&&[^ ]])", " $1 "),
    (r"([^0-9])([.,])", "$1 $2 "),
    (r"([.,])([^0-9])", " $1 $2"),
    (r"([0-9])(-)", "$1 $2 "),
)
_CHINESE_FRACTION = 0.2


def choose_unit(references: Sequence[str], segment: bool = False) -> Unit:
    """The unit that BLEU counts: words, unless much of the text is Chinese.

    Args:
        references: The reference texts.
        segment: Count Chinese words instead of Chinese characters.
    """
    texts = pl.Series(references, dtype=pl.String)
    han, letters = (int(texts.str.count_matches(p).sum()) for p in (r"\p{Han}", r"\p{L}"))
    if han > _CHINESE_FRACTION * letters:
        return "segmented words" if segment else "characters"
    return "words"


def split_units(texts: Sequence[str], unit: Unit) -> pl.Series:
    """Each text as a list of the units that BLEU counts."""
    if unit == "segmented words":
        runs = re.compile(f"[{CJK}]+")
        texts = [runs.sub(lambda run: f" {' '.join(chinese.cut(run[0]))} ", text) for text in texts]
    text = pl.col("text")
    if unit != "tokens":
        text = pl.format(" {} ", text)
        if unit == "characters":
            text = text.str.replace_all(f"([{CJK}\u2001-\u2a6d])", " $1 ")
        for pattern, replacement in _RULES:
            text = text.str.replace_all(pattern, replacement)
    frame = pl.DataFrame({"text": texts}, schema={"text": pl.String})
    # A placeholder, such as ⟨id 7⟩, is one unit.
    return frame.select(text.str.extract_all(r"⟨[^⟩]{1,40}⟩|[^\s⟨]+|⟨")).to_series()


def sentence_bleu(
    references: Sequence[str], hypotheses: Sequence[str], unit: Unit
) -> list[float | None]:
    """The BLEU of each pair, from 0 to 100, or None where the reference is empty.

    Args:
        references: The reference texts.
        hypotheses: One prediction for each reference.
        unit: What to count, from `choose_unit`.
    """
    return [bleu_from_counts(row) for row in bleu_counts(references, hypotheses, unit).iter_rows()]


def bleu_counts(references: Sequence[str], hypotheses: Sequence[str], unit: Unit) -> pl.DataFrame:
    """A row of `COUNT_COLUMNS` per pair. Sum any rows, then call `bleu_from_counts`."""
    if len(references) != len(hypotheses):
        raise RanklensError(tr("BLEU needs one hypothesis for each reference"))
    pairs = len(references)
    units = split_units([*references, *hypotheses], unit)
    lengths = units.list.len().to_numpy().astype(np.int64)
    words = units.filter(pl.Series(lengths > 0)).explode().hash().to_numpy()
    text = np.repeat(np.arange(2 * pairs), lengths)
    left = np.repeat(np.cumsum(lengths), lengths) - np.arange(len(words))
    counts = {"reference_length": lengths[:pairs]}
    # An n-gram is a 64-bit hash of its pair and its words.
    grams = (text % max(pairs, 1)).astype(np.uint64)
    for n in _ORDERS:
        grams = (grams ^ (grams >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
        grams += np.roll(words, 1 - n)
        whole = left >= n
        found = pl.DataFrame({"gram": grams[whole], "text": text[whole]})
        predicted = (pl.col("text") >= pairs).sum()
        shared = found.group_by("gram").agg(
            pl.col("text").min(), predicted.alias("predicted"), pl.len()
        )
        clipped = shared.select(pl.min_horizontal("predicted", pl.col("len") - pl.col("predicted")))
        matches = np.bincount(shared["text"], clipped.to_series(), minlength=2 * pairs)
        counts[f"ngrams_{n}"] = np.maximum(lengths[pairs:] - n + 1, 0)
        counts[f"matches_{n}"] = matches[:pairs].astype(np.int64)
    return pl.DataFrame(counts).select(COUNT_COLUMNS)


def bleu_from_counts(counts: Sequence[float]) -> float | None:
    """BLEU from 0 to 100, with exponential smoothing, of one row or a sum of `bleu_counts`."""
    reference_length, ngrams, matches = counts[0], counts[1:5], counts[5:9]
    if not reference_length:
        return None
    if not matches[0]:
        return 0.0
    logs, floor = [], 1.0
    for matched, total in zip(matches, ngrams, strict=True):
        if total:
            floor /= 1 if matched else 2
            logs.append(math.log((matched or floor) / total))
    brevity = min(0.0, 1 - reference_length / ngrams[0])
    return 100 * math.exp(brevity + sum(logs) / len(logs))
