"""Record dumps of the tuning half of each corpus, and fit analyze/synonyms/weights.json to them.

    python -m benchmarks.synonyms.tune $DATA WORK

An interrupted recording resumes.
"""

import json
from pathlib import Path

import click
import numpy as np
import torch

import analyze
from analyze.synonyms import scoring
from analyze.synonyms.mine import mine
from benchmarks.synonyms import pretrained, translators
from benchmarks.synonyms.thesauri import listed

# The signals whose weights are fitted, by what told the model the meaning.
USES = {
    "source": ("bias", "overlap", "lists", "mutual", "source", "contrast", "kin"),
    "word": ("bias", "overlap", "lists", "spread", "contrast", "near", "rank"),
    "context": ("bias", "overlap", "lists", "spread", "contrast", "near", "crowd", "rank"),
}
_PAIRS = 5_000
_PENALTY = 2.0


def fit(features: np.ndarray, offset: np.ndarray, hits: np.ndarray) -> np.ndarray:
    """Logistic regression by Newton's method. The first column is the bias, and goes free."""
    penalty = np.diag([0.0] + [_PENALTY] * (features.shape[1] - 1))
    weights = np.zeros(features.shape[1])
    for _ in range(10):
        chance = 1 / (1 + np.exp(-features @ weights - offset))
        curvature = (features.T * chance * (1 - chance)) @ features + penalty
        weights -= np.linalg.solve(curvature, features.T @ (chance - hits) + penalty @ weights)
    return weights


def read_trial(folder: Path, model_input: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The best pairs' signals, what the chosen weights add, and whether a thesaurus has them."""
    thesaurus = mine(analyze.load(folder))
    pairs = thesaurus.signals.top_k(_PAIRS, by=["mutual", "a", "b"]).sort("a", "b")
    if thesaurus.model_input != model_input or pairs.is_empty():
        raise click.ClickException(f"{folder} has no pairs that rest on the {model_input}")
    signals = pairs.select(**scoring.features())
    used = scoring.choose_weights(thesaurus.signals, thesaurus.model_input)
    chosen = [weight - scoring.FITTED[model_input].get(name, 0) for name, weight in used.items()]
    hits = np.array(listed(pairs["word", "synonym"].rows(), thesaurus.lexicon.language.code), float)
    return (
        signals.select(USES[model_input]).to_numpy(),
        signals.select(*used).to_numpy() @ chosen,
        hits,
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), default=scoring.WEIGHTS_FILE)
@click.option("--share", default=1.0, help="Of the usual rows and steps, for a quick trial.")
def main(data: Path, work: Path, output: Path, share: float) -> None:
    torch.set_num_threads(1)  # sums depend on the number of threads
    work = work / f"{share:g}"
    pretrained.record_t5(data, "tune", work / "t5", round(20_000 * share))
    translators.record_bart(data, "tune", work / "bart", round(2_500 * share))
    pretrained.record_unmasked(data, "tune", work / "roberta", round(3_000 * share))
    pretrained.record_gpt2(data, "tune", work / "gpt2", round(70_000 * share))
    dumps = {"source": ("t5", "bart"), "word": ("roberta",), "context": ("gpt2",)}
    weights = {}
    for model_input, names in dumps.items():
        trials = [read_trial(work / name, model_input) for name in names]
        fitted = fit(*map(np.concatenate, zip(*trials, strict=True)))
        weights[model_input] = dict(zip(USES[model_input], fitted.round(2).tolist(), strict=True))
    output.write_text(json.dumps(weights, indent=2) + "\n")


if __name__ == "__main__":
    main()
