"""Train the broken and the healthy runs, check their dumps, and print the table.

    python -m benchmarks.faults $DATA --suite report --dumps fault-dumps

Dumps that are already there are kept, so the benchmark can be stopped and taken up again.
"""

import argparse
import shutil
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.faults.broken import broken
from benchmarks.faults.corpora import SUITES, public
from benchmarks.faults.healthy import healthy
from benchmarks.faults.training import Workshop


@cache
def _workshop(data: Path, suite: str, seed: int) -> Workshop:
    torch.set_num_threads(1)
    return Workshop(public(data, suite), seed)


def _train(slug: str, data: Path, suite: str, seed: int, dumps: Path) -> None:
    recipe = next(recipe for recipe in [*broken(), *healthy()] if recipe.slug == slug)
    unfinished, started = dumps / f"{slug}.part", time.process_time()
    shutil.rmtree(unfinished, ignore_errors=True)
    _workshop(data, suite, seed).train(recipe, unfinished)
    unfinished.rename(dumps / slug)
    print(f"{time.process_time() - started:5.1f} s  {slug}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of Tatoeba, TICO-19 and Dolly")
    parser.add_argument("--suite", choices=SUITES, default="report")
    parser.add_argument("--seed", type=int, help="default: 1 to calibrate, 2 to report")
    parser.add_argument("--dumps", type=Path, default=Path("fault-dumps"))
    parser.add_argument("--only", default="", help="only runs whose name holds this")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    seed = SUITES.index(options.suite) + 1 if options.seed is None else options.seed
    dumps = options.dumps / f"{options.suite}-{seed}"
    recipes = [recipe for recipe in [*broken(), *healthy()] if options.only in recipe.slug]
    train = partial(_train, data=options.data, suite=options.suite, seed=seed, dumps=dumps)
    with ProcessPoolExecutor(options.jobs, get_context("spawn")) as pool:
        list(pool.map(train, [r.slug for r in recipes if not (dumps / r.slug).exists()]))

    from benchmarks.faults.table import table

    print(table(recipes, dumps))


if __name__ == "__main__":
    main()
