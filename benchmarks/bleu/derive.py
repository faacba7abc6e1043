"""Make the other arms' data with the product, from the dumps and models that `train` left."""

import random
from pathlib import Path

import click

from analyze.cli import main as cli
from benchmarks.bleu.arms import BASELINE, NOISY, SEEDS, TEACHER
from benchmarks.bleu.folder import Folder, work_argument

STAGES = ("soft-labels", "clean")


def analyze(*arguments: object, output: Path) -> Path:
    if not output.exists():
        cli([*map(str, arguments), "--output", str(output)], standalone_mode=False)
    return output


def scored(work: Folder, model: Path, corpus: str, *options: str) -> Path:
    output = work.path / "scored" / f"{model.name}-{corpus}"
    return analyze("score", model, work.corpus(corpus), *options, output=output)


def soft_labels(work: Folder) -> None:
    dump = scored(work, work.model(TEACHER.name, 1), "small")
    analyze("soft-labels", dump, output=work.lists("teacher"))
    for seed in SEEDS:
        analyze("soft-labels", work.dump(BASELINE.name, seed), output=work.lists(f"own-{seed}"))


def clean(work: Folder) -> None:
    for seed in SEEDS:
        name = f"cleaned-{seed}"
        dump = scored(work, work.model(NOISY.name, seed), "noisy", "--contrast")
        analyze("clean", dump, "--corpus", work.corpus("noisy"), output=work.corpus(name))
        kept = len(work.read(name))
        work.write(f"random-removal-{seed}", random.Random(seed).sample(work.read("noisy"), kept))


@click.command(help=__doc__)
@work_argument
@click.option("--stage", "stages", type=click.Choice(STAGES), multiple=True, default=STAGES)
def main(work: Folder, stages: tuple[str, ...]) -> None:
    if "soft-labels" in stages:
        soft_labels(work)
    if "clean" in stages:
        clean(work)


if __name__ == "__main__":
    main()
