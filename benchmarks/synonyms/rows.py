"""Rows of the public corpora, cut in two so that tuning never sees what is reported."""

import json
import random
import zlib
from dataclasses import dataclass
from pathlib import Path

PARTS = ("tune", "report")


@dataclass(frozen=True)
class Row:
    number: int  # counted from 0 in the file
    source: str
    target: str


@dataclass(frozen=True)
class HardWord:
    text: str
    word: str
    start: int
    substitutes: frozenset[str]  # the simpler words that the data set's annotators gave


def read_chinese_ls(path: Path) -> list[HardWord]:
    items = []
    for line in path.read_text(encoding="utf-8").splitlines():
        sentence, word, _, _, substitutes = line.split("\t")
        text = sentence.replace(" ", "")
        items.append(HardWord(text, word, text.index(word), frozenset(substitutes.split())))
    return items


def read_pairs(path: Path, part: str | None = None) -> list[Row]:
    """Shuffled pairs. All translations of one English sentence fall in the same part."""
    lines = path.read_text(encoding="utf-8").split("\n")
    rows = [Row(number, *line.split("\t")[:2]) for number, line in enumerate(lines) if line]
    return _shuffled([row for row in rows if part in (None, _part(row.source))])


def read_responses(path: Path, part: str) -> list[Row]:
    with path.open(encoding="utf-8") as file:
        rows = [Row(number, "", json.loads(line)["response"]) for number, line in enumerate(file)]
    return _shuffled([row for row in rows if part == _part(row.target)])


def _part(text: str) -> str:
    return PARTS[zlib.crc32(text.encode()) % 2]


def _shuffled(rows: list[Row]) -> list[Row]:
    random.Random(0).shuffle(rows)
    return rows
