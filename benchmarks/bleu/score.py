"""Print each arm's sacreBLEU on the test set, and how it differs from its baseline's."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import mean

import click
import numpy as np
from sacrebleu import BLEU

from benchmarks.bleu.arms import SEEDS
from benchmarks.bleu.folder import Folder, work_argument

# Each table's first arm is its baseline.
TABLES = (
    ("smoothing", "smoothing-twice", "own-lists", "teacher-lists", "teacher"),
    ("noisy", "cleaned", "random-removal", "unspoiled"),
)
_DRAWS = 1000
_BLEU = BLEU()


@dataclass(frozen=True)
class Scored:
    pairs: int
    steps: int
    cut: bool
    accuracy: float
    counts: np.ndarray  # a row of BLEU's sums for each test sentence


def scored(work: Folder, arm: str) -> list[Scored]:
    if arm == "unspoiled" and work.read(arm) == work.read("small"):
        arm = "smoothing"
    references = [target for _, target in work.read("test")]
    paths = (work.result(arm, seed) for seed in SEEDS)
    results = [json.loads(path.read_text()) for path in paths if path.exists()]
    return [
        Scored(r["pairs"], r["steps"], r["cut"], max(r["curve"]), _counts(r["test"], references))
        for r in results
    ]


def _counts(outputs: Sequence[str], references: Sequence[str]) -> np.ndarray:
    scores = (_BLEU.corpus_score([a], [[b]]) for a, b in zip(outputs, references, strict=True))
    return np.array([[s.sys_len, s.ref_len, *s.counts, *s.totals] for s in scores])


def bleu(counts: np.ndarray) -> float:
    length, wanted, *sums = counts.sum(0).tolist()
    return float(BLEU.compute_bleu(sums[:4], sums[4:], length, wanted, "exp").score)


def interval(runs: list[Scored], baseline: list[Scored]) -> tuple[float, float]:
    """Of the difference in mean BLEU, at 95%, by drawing sentences and each side's seeds anew."""
    rng, size = np.random.default_rng(0), len(runs[0].counts)

    def drawn(side: list[Scored], rows: np.ndarray) -> float:
        return mean(bleu(side[i].counts[rows]) for i in rng.integers(len(side), size=len(side)))

    samples = rng.integers(size, size=(_DRAWS, size))
    low, high = np.percentile([drawn(runs, s) - drawn(baseline, s) for s in samples], [2.5, 97.5])
    return low, high


def table(work: Folder, arms: Sequence[str]) -> Iterator[str]:
    yield "| Arm | Pairs | Steps | Dev accuracy | BLEU | By seed | Difference |"
    yield "|---" * 7 + "|"
    baseline = scored(work, arms[0])
    for arm in arms:
        if not (runs := scored(work, arm)):
            continue
        scores, difference = [bleu(run.counts) for run in runs], ""
        if baseline and arm != arms[0]:
            gain = mean(scores) - mean(bleu(run.counts) for run in baseline)
            difference = "{:+.1f} ({:+.1f} to {:+.1f})".format(gain, *interval(runs, baseline))
        each = (f"{s:.1f}" + " (cut short)" * r.cut for s, r in zip(scores, runs, strict=True))
        yield (
            f"| {arm} | {mean(r.pairs for r in runs):,.0f} | {mean(r.steps for r in runs):,.0f} "
            f"| {mean(r.accuracy for r in runs):.3f} | {mean(scores):.1f} | {', '.join(each)} "
            f"| {difference} |"
        )


def spoiled(work: Folder) -> Iterator[str]:
    sound = set(work.read("unspoiled"))
    for name in ("noisy", *(f"{arm}-{seed}" for arm in TABLES[1][1:3] for seed in SEEDS)):
        if work.corpus(name).exists():
            pairs = work.read(name)
            yield f"{name}: {sum(pair not in sound for pair in pairs):,} of {len(pairs):,} spoiled"


@click.command(help=__doc__)
@work_argument
def main(work: Folder) -> None:
    for lines in (*(table(work, arms) for arms in TABLES), spoiled(work)):
        click.echo("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
