"""How many changed numbers and lost negations are found, and how many sound pairs are accused.

    python -m benchmarks.suspects.slips $DATA

These two reasons rest on the text alone, so this needs no model and can read many more rows.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import polars as pl

from analyze.text import negation
from analyze.text.numbers import changed_numbers
from benchmarks.suspects.corruptions import SLIPS, can_bear, corrupt, half
from benchmarks.suspects.trials import SEEDS
from examples.translator.data import Pair, load_pairs

CORPORA = {"tatoeba-en-de.tsv": "de", "tatoeba-en-zh.tsv": "zh", "tico19-en-zh.tsv": "zh"}
MOST_SOUND, MOST_SPOILED = 20_000, 500


def found(pairs: Sequence[Pair], kind: str, language: str) -> str:
    languages = ("en", language)
    if kind == "negation":
        sources, targets = (
            pl.Series([p.source for p in pairs]),
            pl.Series([p.target for p in pairs]),
        )
        count = int(negation.is_negation_lost(sources, targets, languages).sum())
    else:
        count = sum(bool(changed_numbers(p.source, p.target, languages)) for p in pairs)
    return f"{count / len(pairs):.2%} of {len(pairs):,}"


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(data: Path) -> None:
    click.echo("| corpus | fault | found | sound pairs accused |\n|---|---|---|---|")
    for file, language in CORPORA.items():
        pairs = half(load_pairs(data / file), "report", SEEDS["report"])
        for kind in SLIPS:
            able = [pair for pair in pairs if can_bear(pair, kind)][:MOST_SPOILED]
            corrupted = corrupt([(pair, kind) for pair in able], pairs, SEEDS["report"], list)
            figures = (found(rows, kind, language) for rows in (corrupted, pairs[:MOST_SOUND]))
            click.echo(f"| {file} | {kind} | {' | '.join(figures)} |")


if __name__ == "__main__":
    main()
