"""Each trial is one model over one corpus. Its clean rows are scored once, for all the faults."""

import json
import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from analyze.corpus import read_corpus
from benchmarks.suspects.corruptions import (
    ANSWER_KINDS,
    CLEAN,
    KINDS,
    SHARE,
    SLIPS,
    Translate,
    corrupt,
    half,
    spoil,
)
from benchmarks.suspects.models import GPT2, SMOL, T5
from examples.translator.data import Pair

# The example translator, trained on the spoiled pairs: its pass over them, or its training's dump.
OWN, TRAINING = "own", "training"
SEEDS = {"tune": 1, "report": 7}


@dataclass(frozen=True)
class Trial:
    file: str
    model: str
    clean: int  # rows
    each: int  # rows for each fault, as far as the corpus has them; 0 for TRAINING
    mixed: tuple[str, ...] = KINDS
    others: tuple[str, ...] = SLIPS
    words: int = 1000  # at most: of both sides together or, for TRAINING, of the source
    steps: int = 0
    skip: int = 0  # rows at the start of the half, which another trial uses
    contrast: bool = True


_DE, _ZH, _DOLLY = "tatoeba-en-de.tsv", "tatoeba-en-zh.tsv", "dolly.jsonl"
# Translating long medical sentences into French would take most of a trial's time.
_NOT_FRENCH = tuple(kind for kind in KINDS if kind != "wrong-language")
# 30 steps leave the example translator too weak to judge.
_WEAK = {
    name: Trial(file, OWN, rows, rows // 80, _NOT_FRENCH, steps=30, contrast=False)
    for name, file, rows in (
        ("tico19", "tico19-en-zh.tsv", 1300),
        ("nejm", "nejm-en-zh.tsv", 1800),
    )
}
REPORTED = {
    "dolly-smollm2": Trial(_DOLLY, SMOL, 380, 12, ANSWER_KINDS, (), words=50),
    "dolly-distilgpt2": Trial(_DOLLY, GPT2, 475, 12, ANSWER_KINDS, (), words=50),
    "en-de": Trial(_DE, T5, 950, 50),
    "en-zh": Trial(_ZH, OWN, 9500, 100, steps=500),
    "dolly-more": Trial(_DOLLY, GPT2, 1000, 10, ANSWER_KINDS, (), 110, skip=1500, contrast=False),
    "en-de-more": Trial(_DE, T5, 2000, 20, skip=20_000, contrast=False),
    "medquad": Trial("medquad.txt", GPT2, 600, 10, ("cut-off", "loop", "junk"), (), contrast=False),
    **_WEAK,
}
TUNED = {
    "dolly-distilgpt2": Trial(_DOLLY, GPT2, 570, 24, ANSWER_KINDS, ("junk",), words=120),
    "en-de": Trial(_DE, T5, 1900, 100, others=(*SLIPS, "extra-text", "loop")),
    "en-de-training": Trial(_DE, TRAINING, 9500, 0, others=("extra-text",), words=8, steps=500),
}
# The constants of analyze/suspects/threshold.py were chosen on these.
_THRESHOLDS = {
    "en-zh": Trial(_ZH, OWN, 9500, 100, _NOT_FRENCH, steps=30, contrast=False),
    **_WEAK,
}
TRIALS = {"tune": TUNED | _THRESHOLDS, "report": REPORTED}


def recorded(name: str, part: str, data: Path, work: Path) -> Path:
    """The trial's folder, with its dump in `all` and each example's fault in `kinds.json`."""
    folder, trial, seed = work / f"{name}-{part}", TRIALS[part][name], SEEDS[part]
    if (folder / "kinds.json").exists():
        return folder
    import torch

    from benchmarks.suspects import record

    torch.set_num_threads(1)  # sums depend on the number of threads
    # What an interrupted run left would be read as an earlier attempt.
    shutil.rmtree(folder, ignore_errors=True)
    rows = read_corpus(data / trial.file).rows
    corpus = [Pair(str(row.number), row.prompt or "", row.target) for row in rows]
    spoiled = _spoiled(trial, half(corpus, part, seed)[trial.skip :], seed, record.french)
    pairs = [replace(pair, id=str(row)) for row, (pair, _) in enumerate(spoiled, 1)]
    if trial.model == TRAINING:
        record.train(pairs, trial.steps, seed, folder / "all")
    elif trial.model == OWN:
        for trained in record.train(pairs, trial.steps, seed, vocabulary=6000):
            trained.save_pretrained(folder / "model")
        record.score(str(folder / "model"), pairs, folder, trial.contrast)
    else:
        record.score(trial.model, pairs, folder, trial.contrast)
    kinds = {pair.id: kind for pair, (_, kind) in zip(pairs, spoiled, strict=True)}
    (folder / "kinds.json").write_text(json.dumps(kinds))
    return folder


def _spoiled(
    trial: Trial, pairs: Sequence[Pair], seed: int, foreign: Translate
) -> list[tuple[Pair, str]]:
    faults = (*trial.mixed, *trial.others)
    if trial.model != TRAINING:
        short = [p for p in pairs if len(f"{p.source} {p.target}".split()) <= trial.words]
        return spoil(short, trial.clean, faults * trial.each, seed, foreign)
    # A training run learns from all of its rows, so just 5% are spoiled.
    rows = round(trial.clean / (1 - SHARE))
    short = [pair for pair in pairs if len(pair.source.split()) <= trial.words][:rows]
    kinds = [faults[i % len(faults)] for i in range(rows - trial.clean)] + [CLEAN] * trial.clean
    random.Random(seed).shuffle(kinds)
    spoiled = corrupt(list(zip(short, kinds, strict=True)), short, seed, foreign)
    return list(zip(spoiled, kinds, strict=True))
