"""Record dumps whose corruptions are known, and fit analyze/suspects/weights.json to them.

    python -m benchmarks.suspects.calibrate $DATA WORK

Only the tuning half of each corpus is read. Dumps that are in WORK already are used again.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import click
import numpy as np
import polars as pl
import torch

from analyze.suspects.reasons import WEIGHTS_FILE, Weights
from analyze.suspects.scorer import SuspectScorer
from benchmarks.suspects.corruptions import CLEAN
from benchmarks.suspects.precision import Pool
from benchmarks.suspects.trials import TUNED, recorded

# The signals that each reason may use.
USES = {
    "texts": {
        "misaligned": "excess_loss log_stop_loss prompt_unused "
        "source_odds source_shortfall target_odds target_shortfall",
        "cut-off": "final_loss rare_last_byte short source_shortfall",
        "extra-text": "long target_shortfall excess_loss",
        "untranslated": "copied source_like",
        "wrong-language": "rare_spelling source_like excess_loss source_odds target_odds",
        "junk": "excess_loss final_loss rare_spelling repetition rare_last_byte",
        "loop": "loop long",
        "changed-number": "number",
        "lost-negation": "negation",
    },
    "answers": {
        "misaligned": "prompt_unused prompt_harmful unrelated source_shortfall target_shortfall",
        "cut-off": "stop_loss rare_last_byte rare_last_token",
        "echo": "copied echo",
        "loop": "loop",
        "wrong-language": "foreign rare_spelling",
        "junk": "excess_loss rare_spelling repetition prompt_unused",
    },
}
# Keeps the weight spread over several signals, which holds up better on unseen corruptions.
RIDGE = 1e-3
# Misaligned pairs are fluent, so they are the hardest to see, and count more.
MISALIGNED = 3.0

# A column for each signal, and `reason`.
Table = pl.DataFrame


def read_trial(pool: Pool, weights: dict[str, Weights] | None) -> Iterator[tuple[str, Table]]:
    """The pair_kind, and each example's evidence at its last occurrence."""
    # A dump is rich in corruptions, to have many of each. The judge sees the usual share.
    for contrast in (True, False) if pool.contrasted else (False,):
        usual = pool.occurrences(pool.mixture(pool.faults), contrast)
        scorer, _ = (
            SuspectScorer.fit(usual, weights=weights)
            if weights
            else SuspectScorer.fit(usual, refit=False)
        )
        # Without it, an answer to another question cannot be found, and the output says so.
        if contrast or scorer.translates:
            last = pool.occurrences(list(pool.kinds), contrast, last=True)
            reason = last.frame["example_id"].replace_strict(pool.reasons).alias("reason")
            yield scorer.pair_kind, pl.DataFrame(scorer.evidence(last)).with_columns(reason)


def fit(tables: list[Table], uses: dict[str, str]) -> Weights:
    """Multinomial logistic regression. A reason uses only its own signals, none negatively."""
    reasons = list(uses)
    signals = sorted({name for names in uses.values() for name in names.split()})
    trials = [
        (
            np.stack([t.get_column(n, default=pl.zeros(len(t), eager=True)) for n in signals], 1),
            np.array([(CLEAN, *reasons).index(reason) for reason in t["reason"]]),
        )
        for t in tables
    ]
    allowed = torch.tensor([[n in uses[reason].split() for reason in reasons] for n in signals])
    roots = torch.full(allowed.shape, 0.7, dtype=torch.float64, requires_grad=True)
    bias = torch.full((len(reasons),), -7.0, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([roots, bias], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimizer.zero_grad()
        weights = roots**2 * allowed
        total = RIDGE * (weights**2).sum()
        for evidence, classes in trials:
            odds = torch.nn.functional.pad(torch.from_numpy(evidence) @ weights + bias, (1, 0))
            clean, truth = torch.from_numpy(classes == 0), torch.from_numpy(classes)
            # Finding a bad example matters more than naming its fault. Each dump counts alike,
            # as if 5% of it were bad.
            logs = odds.log_softmax(1)
            named = logs.gather(1, truth[:, None])[:, 0]
            found = 0.7 * logs[:, 1:].logsumexp(1) + 0.3 * named
            counts = torch.where(truth == 1 + reasons.index("misaligned"), MISALIGNED, 1.0) * ~clean
            total = (
                total - 0.95 * named[clean].mean() - 0.05 * (found * counts).sum() / counts.sum()
            )
        total.backward()
        return total

    optimizer.step(loss)
    weights = (roots**2).tolist()
    return {
        reason: {"bias": round(bias[index].item(), 2)}
        | {n: round(weights[signals.index(n)][index], 2) for n in uses[reason].split()}
        for index, reason in enumerate(reasons)
    }


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), default=WEIGHTS_FILE)
def main(data: Path, work: Path, output: Path) -> None:
    pools, weights = [Pool(recorded(name, "tune", data, work)) for name in TUNED], None
    # The judge needs weights to set suspects aside. The first round does without, so that the
    # result owes nothing to the file that it replaces.
    for _ in range(2):
        tables = [table for pool in pools for table in read_trial(pool, weights)]
        weights = {
            pair_kind: fit([table for own, table in tables if own == pair_kind], uses)
            for pair_kind, uses in USES.items()
        }
    output.write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()
