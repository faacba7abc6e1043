"""Fit the weights in analyze/suspects/reasons.py to dumps whose corruptions are known.

    python -m benchmarks.suspects.calibrate DUMP...

Each DUMP holds a kinds.json, as `python -m benchmarks.suspects --part tune` leaves. Never pass
a dump that figures are reported on.
"""

import json
import random
from pathlib import Path

import click
import numpy as np
import torch

import analyze
from analyze.scan import scan
from analyze.suspects.jobs import UniformSample
from analyze.suspects.judge import Judge
from analyze.suspects.reasons import REASONS, WEIGHTS
from analyze.suspects.sightings import Layout, read_sightings
from benchmarks.suspects.corruptions import CLEAN, SHARE

SIGNALS = sorted({name for weights in WEIGHTS.values() for name in weights} - {"bias"})
# Keeps the weight spread over several signals, which holds up better on unseen corruptions.
RIDGE = 1e-3
# Misaligned pairs are fluent, so they are the hardest to see, and count more.
MISALIGNED = 3.0


def read_trial(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each example's evidence at its last sighting, and its kind: 0 is clean."""
    dump = analyze.load(folder)
    kinds = json.loads((folder / "kinds.json").read_text())
    records, layout = scan(dump, UniformSample())["records"].sort("ticket"), Layout.of(dump)
    # A dump may be rich in corruptions, to have many of each. The judge sees the usual share.
    bad = [name for name, kind in kinds.items() if kind != CLEAN]
    room = round(SHARE / (1 - SHARE) * (len(kinds) - len(bad)))
    surplus = random.Random(0).sample(bad, max(0, len(bad) - room))
    judge = Judge.fit(read_sightings(records.filter(~records["example_id"].is_in(surplus)), layout))
    last = records.sort("step").unique("example_id", keep="last", maintain_order=True)
    evidence = judge.evidence(read_sightings(last, layout))
    classes = [(CLEAN, *REASONS).index(kinds[name]) for name in last["example_id"]]
    columns = [evidence.get(name, np.zeros(last.height)) for name in SIGNALS]
    return np.stack(columns, axis=1), np.array(classes)


def fit(trials: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, dict[str, float]]:
    """Multinomial logistic regression. A reason uses only its own signals, none negatively."""
    allowed = torch.tensor([[name in WEIGHTS[reason] for reason in REASONS] for name in SIGNALS])
    roots = torch.full(allowed.shape, 0.7, dtype=torch.float64, requires_grad=True)
    bias = torch.full((len(REASONS),), -7.0, dtype=torch.float64, requires_grad=True)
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
            counts = torch.where(truth == 1 + REASONS.index("misaligned"), MISALIGNED, 1.0) * ~clean
            total = (
                total - 0.95 * named[clean].mean() - 0.05 * (found * counts).sum() / counts.sum()
            )
        total.backward()
        return total

    optimizer.step(loss)
    weights = (roots**2).tolist()
    return {
        reason: {"bias": round(bias[index].item(), 1)}
        | {n: round(weights[SIGNALS.index(n)][index], 1) for n in WEIGHTS[reason] if n != "bias"}
        for index, reason in enumerate(REASONS)
    }


@click.command(help=__doc__)
@click.argument("dumps", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(dumps: tuple[Path, ...]) -> None:
    click.echo(json.dumps(fit([read_trial(folder) for folder in dumps]), indent=4))


if __name__ == "__main__":
    main()
