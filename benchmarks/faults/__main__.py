"""Train the broken and the healthy runs, check their dumps, and print the table.

    python -m benchmarks.faults $DATA --suite report

Dumps that are already there are kept, so the benchmark can be stopped and taken up again.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.faults.corpora import SUITES
from benchmarks.faults.sets import SETS
from benchmarks.faults.table import table
from benchmarks.faults.training import train_once


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of Tatoeba, TICO-19 and Dolly")
    parser.add_argument("--set", choices=SETS, default="symptoms")
    parser.add_argument("--suite", choices=SUITES, default="report")
    parser.add_argument("--seed", type=int, help="default: 1 to report, 2 to calibrate")
    parser.add_argument("--dumps", type=Path, default=Path("out/faults"))
    parser.add_argument("--only", default="", help="only runs whose name holds this")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    seed = SUITES.index(options.suite) + 1 if options.seed is None else options.seed
    dumps = options.dumps / f"{options.suite}-{seed}"
    recipes = [recipe for recipe in SETS[options.set] if options.only in recipe.slug]
    train = partial(train_once, data=options.data, suite=options.suite, seed=seed, dumps=dumps)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        longest_first = sorted(recipes, key=lambda recipe: (not recipe.pretrained, -recipe.steps))
        waiting = [recipe.slug for recipe in longest_first if not (dumps / recipe.slug).exists()]
        results = [pool.submit(train, slug) for slug in waiting]
    for result in results:
        result.result()
    print(table(recipes, dumps))


if __name__ == "__main__":
    main()
