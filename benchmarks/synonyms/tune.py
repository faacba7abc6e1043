"""Fit the weights of analyze/synonyms/scoring.py, on dumps recorded with `--part tune`.

python -m benchmarks.synonyms.tune dumps/t5-tune
"""

import click
import numpy as np

import analyze
from analyze.synonyms import scoring
from analyze.synonyms.mine import mine
from benchmarks.synonyms.thesauri import listed

_PAIRS = 5_000
_PENALTY = 2.0


def fit(features: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Logistic regression by Newton's method. The first column is the bias, and goes free."""
    penalty = np.diag([0.0] + [_PENALTY] * (features.shape[1] - 1))
    weights = np.zeros(features.shape[1])
    for _ in range(10):
        chance = 1 / (1 + np.exp(-features @ weights))
        curvature = (features.T * chance * (1 - chance)) @ features + penalty
        weights -= np.linalg.solve(curvature, features.T @ (chance - hits) + penalty @ weights)
    return weights


@click.command()
@click.argument("dump")
def main(dump: str) -> None:
    thesaurus = mine(analyze.load(dump))
    evidence = thesaurus.evidence
    current = scoring.choose_weights(evidence.pairs, evidence.clue)
    pairs = evidence.pairs.top_k(_PAIRS, by=["mutual", "a", "b"])
    hits = np.array(listed(pairs["word", "synonym"].rows(), thesaurus.language.code), float)
    fitted = fit(pairs.select(**scoring.features()).select(*current).to_numpy(), hits)
    for (name, used), weight in zip(current.items(), fitted, strict=True):
        print(f"{name:<10} fitted {weight:5.2f}  in use {used:5.2f}")


if __name__ == "__main__":
    main()
