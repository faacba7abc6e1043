"""Fit the weights of substitutes' scores on the tuning halves, and rewrite weights.json.

WORK caches the models' signals, so that a second fit takes seconds.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from analyze.models.substitutes import finder
from benchmarks.substitutes import items as sets
from benchmarks.synonyms.tune import fit

_SPACED = ("meaning", "embedding", "nearer", "twice", "twice_root", "longer", "function")
USES = {
    "en": (*_SPACED, "apart_root", "concrete"),
    "en-large": (*_SPACED, "apart_root", "crowd", "akin", "akin_root"),
    "other": _SPACED,
    "zh": (
        *("meaning", "added", "doubt", "twice", "twice_root", "apart", "apart_raw", "apart_root"),
        *("akin", "akin_raw", "akin_root", "hidden_raw", "expected", "common", "concrete"),
        *("same_start", "same_end", "inside", "longer", "shorter", "single"),
    ),
    "translator": ("own", "own_root", "word", "sequel", "same_start"),
}
# Yes or no is put on Swords' scale, where an accepted word has about this share of the votes.
_ACCEPTED = 0.75

Sample = tuple[dict[str, float], float]


def samples(
    model: str, items: Sequence[sets.Item], work: Path, scale: float = 1
) -> Iterator[Sample]:
    items = [item for item in items if item.part == "tune"]
    for item, candidates in zip(items, sets.weighed(model, items, work), strict=True):
        for candidate in candidates:
            if (approval := item.approval(candidate.text)) is not None:
                yield finder.features(candidate.signals), scale * approval


def weights(names: Sequence[str], found: Sequence[Sample]) -> dict[str, float]:
    values = np.array([[features.get(name, 0) for name in names] for features, _ in found])
    # Standardised, so that the penalty treats all signals alike.
    mean, spread = values.mean(0), values.std(0) + 1e-9
    columns = np.column_stack([np.ones(len(found)), (values - mean) / spread])
    fitted = fit(columns, np.zeros(len(found)), np.array([label for _, label in found]))
    own = fitted[1:] / spread
    return dict(
        zip(("bias", *names), np.round([fitted[0] - own @ mean, *own], 3).tolist(), strict=True)
    )


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("-o", "--output", type=click.Path(path_type=Path), default=finder.WEIGHTS_FILE)
def main(data: Path, work: Path, output: Path) -> None:
    def ordinary(model: str) -> list[Sample]:
        return list(samples(model, sets.labelled(data, model), work, _ACCEPTED))

    swords, hard = sets.swords(data / "swords-dev.jsonl"), sets.chinese_ls(data / "chinese-ls.tsv")
    english = [*samples(sets.DISTILROBERTA, swords, work), *ordinary(sets.DISTILROBERTA)]
    found = {
        "en": english,
        "en-large": list(samples(sets.MODERN_BERT, swords, work)),
        "other": english,
        # Ordinary words count double: chinese-ls.tsv lists only substitutes that are simpler.
        "zh": [
            *samples(sets.CHINESE_BERT, hard, work, _ACCEPTED),
            *ordinary(sets.CHINESE_BERT) * 2,
        ],
        "translator": ordinary(sets.T5),
    }
    fitted = {kind: weights(USES[kind], found[kind]) for kind in USES}
    # The large model was not asked for phrases.
    fitted["en-large"]["longer"] = fitted["en"]["longer"]
    output.write_text(json.dumps(fitted, indent=2) + "\n")


if __name__ == "__main__":
    main()
