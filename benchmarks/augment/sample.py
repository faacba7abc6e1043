"""Print a seeded sample of augmented sentences, to read and judge."""

import json
import random
from pathlib import Path

import click


@click.command(help=__doc__)
@click.argument("augmented", type=click.Path(exists=True, path_type=Path))
@click.option("--count", default=100)
@click.option("--seed", default=0)
@click.option("--ids", type=click.Choice(["odd", "even"]), default="odd", help="Tune on even ids.")
def main(augmented: Path, count: int, seed: int, ids: str) -> None:
    with augmented.open(encoding="utf-8") as file:
        rows = [json.loads(line) for line in file]
    rows = [row for row in rows if int(row["example_id"]) % 2 == (ids == "odd")]
    for number, row in enumerate(random.Random(seed).sample(rows, min(count, len(rows))), 1):
        text = row["original"]
        for swap in reversed(row["replacements"]):
            start, end = swap["start"], swap["start"] + len(swap["word"])
            text = f"{text[:start]}[{swap['word']} > {swap['synonym']}]{text[end:]}"
        click.echo(f"{number}\t{row['example_id']}\t{text}")


if __name__ == "__main__":
    main()
