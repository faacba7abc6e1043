"""How many of the first suspects are corrupted, when up to 5% of a real corpus is.

    python -m benchmarks.suspects $DATA WORK [TRIAL]...

Dumps are kept in WORK, and those that are there already are only analysed again.
"""

from pathlib import Path

import click

from benchmarks.suspects.corruptions import PARTS
from benchmarks.suspects.precision import Pool, table
from benchmarks.suspects.trials import TRIALS, recorded


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", metavar="[TRIAL]...", nargs=-1)
@click.option("--part", type=click.Choice(PARTS), default="report", help="Half of each corpus.")
@click.option("--draws", default=3, help="Mixtures to average over.")
def main(data: Path, work: Path, names: tuple[str, ...], part: str, draws: int) -> None:
    trials = TRIALS[part]
    if not set(names) <= set(trials):
        raise click.UsageError(f"the trials are {', '.join(trials)}")
    for name in names or trials:
        pool = Pool(recorded(name, part, data, work))
        click.echo(f"\n{name}\n\n{table(pool, trials[name].mixed, draws)}")


if __name__ == "__main__":
    main()
