"""The precision of the first suspects, beside that of the highest mean losses."""

import json
import random
from collections.abc import Collection, Sequence
from itertools import chain, zip_longest
from pathlib import Path
from statistics import mean

import polars as pl

import analyze
from analyze.dump.frames import KEY_COLUMNS
from analyze.scan.sampling import sampling_key
from analyze.suspects import scores
from analyze.suspects.occurrences import COLUMNS, ExampleDecoder, Occurrences, read_occurrences
from analyze.suspects.scorer import SuspectScorer
from benchmarks.suspects.corruptions import CLEAN, SHARE

_REASONS = {"number": "changed-number", "number-word": "changed-number"}
_REASONS |= {"negation": "lost-negation"}


class Pool:
    """A trial's records. Any choice of its rows is judged as if it were a dump of its own."""

    def __init__(self, folder: Path) -> None:
        dump = analyze.load(folder / "all")
        records = pl.concat(dump.read(columns=COLUMNS))
        self._records = records.sort(sampling_key(records, KEY_COLUMNS))
        self._decoder = ExampleDecoder.of(dump)
        self.contrasted = records["contrast_logprob"].is_not_null().any()
        kinds, scored = json.loads((folder / "kinds.json").read_text()), set(records["example_id"])
        self.kinds = {name: kind for name, kind in kinds.items() if name in scored}
        self.reasons = {name: _REASONS.get(kind, kind) for name, kind in self.kinds.items()}
        self.faults = [kind for kind in dict.fromkeys(self.kinds.values()) if kind != CLEAN]

    def of_kind(self, kind: str) -> list[str]:
        return [name for name, own in self.kinds.items() if own == kind]

    def mixture(self, faults: Sequence[str], seed: int = 0) -> list[str]:
        """The clean rows, and as many with these faults in turn as make 5%, or all there are."""
        rng, clean = random.Random(seed), self.of_kind(CLEAN)
        drawn = [rng.sample(rows, len(rows)) for rows in map(self.of_kind, faults)]
        rng.shuffle(drawn)
        bad = list(filter(None, chain(*zip_longest(*drawn))))
        return clean + bad[: round(len(clean) * SHARE / (1 - SHARE))]

    def occurrences(self, rows: Collection[str], contrast: bool, last: bool = False) -> Occurrences:
        records = self._records.filter(pl.col("example_id").is_in(rows))
        if last:
            records = records.sort("step").unique("example_id", keep="last", maintain_order=True)
        if not contrast:
            records = records.with_columns(pl.when(False).then("contrast_logprob"))
        return read_occurrences(records, self._decoder)

    def ranked(self, rows: Collection[str], contrast: bool = True) -> pl.DataFrame:
        """What `Ranking` gives for a dump that fits in its sample, with each row's `kind`."""
        seen = self.occurrences(rows, contrast)
        scorer, odds = SuspectScorer.fit(seen)
        return scores.score_examples(
            scorer, scores.score_occurrences(scorer, seen, odds)
        ).with_columns(
            kind=pl.col("example_id").replace_strict(self.kinds),
            truth=pl.col("example_id").replace_strict(self.reasons),
        )


def precision(examples: pl.DataFrame, by: str) -> float:
    """Of as many first examples as are corrupted."""
    corrupted = pl.col("kind") != CLEAN
    first = examples.top_k(examples.filter(corrupted).height, by=by)
    return first.select(corrupted.mean()).item()


def table(pool: Pool, mixed: Sequence[str], draws: int) -> str:
    """`recall` and `precision` are those of the rows that `clean` removes by default.

    A mixture's figures are means over `draws` choices of its corrupted rows.
    """
    lines = ["| fault | rows | suspects | mean loss | recall | reason right | precision |"]
    lines.append("|---" * 7 + "|")

    def add(name: str, rankings: list[pl.DataFrame]) -> None:
        bad = pl.concat(rankings).filter(pl.col("kind") != CLEAN)
        figures = [mean(precision(r, by) for r in rankings) for by in ("score", "mean_loss")]
        figures += (
            bad.select(pl.col("score") > 0, pl.col("truth") == pl.col("reason")).mean().row(0)
        )
        marked = pl.concat(rankings).filter(pl.col("score") > 0)
        figures.append(marked.filter(pl.col("kind") != CLEAN).height / max(marked.height, 1))
        cells = [name, str(bad.height // len(rankings)), *(f"{figure:.2f}" for figure in figures)]
        lines.append(f"| {' | '.join(cells)} |")

    for kind in pool.faults:
        add(kind, [pool.ranked(pool.mixture([kind]))])
    mixtures = [pool.mixture(mixed, seed) for seed in range(draws)]
    add("mixture", [pool.ranked(rows) for rows in mixtures])
    if pool.contrasted:
        add("mixture, no --contrast", [pool.ranked(rows, contrast=False) for rows in mixtures])
    marked = pool.ranked(pool.of_kind(CLEAN))["suspect"]
    flagged = f"{marked.sum()} of {len(marked):,} rows ({marked.sum() / len(marked):.2%})"
    return "\n".join([*lines, "", f"Flagged in the uncorrupted file: {flagged}."])
