"""Slots whose right answers are known, and a cache of what each model makes of them."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

from analyze.models.options import ScoreOptions
from analyze.models.substitutes.finder import Finder
from analyze.models.substitutes.slots import Candidate, Slot
from analyze.progress import track
from analyze.text.language import Language
from benchmarks.synonyms.rows import (
    ENGLISH,
    Row,
    part_of,
    read_chinese_ls,
    read_pairs,
    read_targets,
)

DISTILROBERTA, MODERN_BERT = "distilbert/distilroberta-base", "answerdotai/ModernBERT-large"
CHINESE_BERT, T5 = "google-bert/bert-base-chinese", "google-t5/t5-small"
KINDS = {DISTILROBERTA: "en", MODERN_BERT: "en-large", CHINESE_BERT: "zh", T5: "translator"}
LANGUAGES = {DISTILROBERTA: "en", CHINESE_BERT: "zh", T5: "de"}
# How many substitutes are asked for, and whether longer phrases too: less where time is short.
_EFFORT = {MODERN_BERT: (8, False), CHINESE_BERT: (8, False)}
_AS_AUGMENT = (4, False)
_LABELS = Path(__file__).with_name("labels.tsv")
_SAVED_EVERY = 32


@dataclass(frozen=True)
class Item:
    slot: Slot
    part: str  # tune or report
    approval: Callable[[str], float | None]  # the share of its judges who would take a substitute
    ordinary: bool = False  # a word drawn from a corpus, and judged by a model


def swords(path: Path) -> list[Item]:
    """Targets that share a context fall in one part."""
    return [
        Item(
            Slot(t.context, t.offset, t.offset + len(t.word), ENGLISH),
            part_of(t.context),
            t.approval,
        )
        for t in read_targets(path)
    ]


def chinese_ls(path: Path) -> list[Item]:
    return [
        Item(
            Slot(hard.text, hard.start, hard.start + len(hard.word), Language("zh")),
            part_of(hard.text),
            hard.substitutes.__contains__,
        )
        for hard in read_chinese_ls(path)
    ]


def labelled(data: Path, model: str) -> list[Item]:
    """Ordinary words, most of which have no synonym. A substitute that was not read has no label.

    `labels.tsv` is model-labelled. It has the language, file, row (from 0), offset and word, then
    the substitutes that fit and those that do not.
    """
    items = []
    for line in _LABELS.read_text("utf-8").splitlines():
        code, name, number, start, word, kept, refused = line.split("\t")
        if code == LANGUAGES[model]:
            row, at = _rows(data / name)[int(number)], int(start)
            text, source = (row.source, None) if code == "en" else (row.target, row.source)
            slot = Slot(text, at, at + len(word), Language(code), source if model == T5 else None)
            votes = dict.fromkeys(refused.split(), 0.0) | dict.fromkeys(kept.split(), 1.0)
            items.append(Item(slot, "tune", votes.get, ordinary=True))
    return items


@cache
def _rows(path: Path) -> dict[int, Row]:
    return {row.number: row for row in read_pairs(path)}


def weighed(model: str, items: Sequence[Item], work: Path) -> list[list[Candidate]]:
    """Each item's candidates and their signals. Only what `work` lacks costs time."""
    path = work / f"{model.replace('/', '--')}.jsonl"
    work.mkdir(parents=True, exist_ok=True)
    known = dict(map(json.loads, path.read_bytes().splitlines())) if path.exists() else {}
    effort = _AS_AUGMENT if items[0].ordinary else _EFFORT.get(model, (10, True))
    missing = list(dict.fromkeys(item.slot for item in items if repr(item.slot) not in known))
    for first in track(range(0, len(missing), _SAVED_EVERY), model):
        slots = missing[first : first + _SAVED_EVERY]
        with path.open("a", encoding="utf-8") as file:
            for slot, found in zip(slots, finder(model).candidates(slots, *effort), strict=True):
                known[repr(slot)] = list(map(asdict, found))
                print(json.dumps([repr(slot), known[repr(slot)]]), file=file)
    return [[Candidate(**one) for one in known[repr(item.slot)]] for item in items]


@cache
def finder(model: str) -> Finder:
    return Finder(model, ScoreOptions(prefix="translate English to German: " * (model == T5)))
