"""Time and memory of reading and cleaning a corpus, as it grows.

python -m benchmarks.scale.clean $DATA/tatoeba-en-de.tsv big/clean
"""

import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

from benchmarks.scale.synthetic import ROWS, STEPS_PER_FILE, SyntheticRun

_READ = "import sys; from analyze.corpus import read_corpus; read_corpus(sys.argv[1])"


class OnePass(SyntheticRun):
    """Example N is row N of the corpus, written out over and over."""

    def _choose(self, first: int, count: int, random: np.random.Generator) -> np.ndarray:
        return (first + np.arange(count)) % len(self._labels)

    def write_rows(self, folder: Path, rows: int) -> None:
        self.write(folder, round(rows * len(self._labels.values) / len(self._labels)))


def cost(*arguments: str | Path) -> str:
    """Processor time, which other work on the machine disturbs less than the clock's."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=sys.stderr)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise click.ClickException(f"{arguments} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {peak / 1e9:.2f} GB"


def make(corpus: Path, folder: Path, sizes: list[int]) -> None:
    from transformers import AutoTokenizer

    from analyze.corpus import read_corpus

    rows = read_corpus(corpus, paired=True).rows
    rows = tuple(rows[i] for i in np.random.default_rng(0).permutation(len(rows))[:50_000])
    sources, targets = [row.source or "" for row in rows], [row.target for row in rows]
    run = OnePass(sources, targets, AutoTokenizer.from_pretrained("google-t5/t5-small"))
    for size in sizes:
        run.write_rows(folder / str(size), size)
        lines = (f"s{n}\t{sources[n % len(rows)]}\t{targets[n % len(rows)]}\n" for n in range(size))
        (folder / f"{size}.tsv").write_text("".join(lines), encoding="utf-8")


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--files", multiple=True, type=int, default=(16, 64, 256), help="Of 4,096 rows.")
def main(corpus: Path, folder: Path, files: tuple[int, ...]) -> None:
    sizes = [count * ROWS * STEPS_PER_FILE for count in files]
    if missing := [size for size in sizes if not (folder / f"{size}.tsv").exists()]:
        # In a process of its own: a child's peak memory starts from its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(make, corpus, folder, missing).result()
    for size in sizes:
        file = folder / f"{size}.tsv"
        clean = ("clean", folder / str(size), "--corpus", file, "--share", "5%", "--no-cache")
        outputs = ("-o", folder / "clean.tsv", "--removed", folder / "removed.tsv", "--overwrite")
        click.echo(
            f"{size:,} rows, {file.stat().st_size / 1e6:.0f} MB: read {cost('-c', _READ, file)}; "
            f"clean {cost('-m', 'analyze', *clean, *outputs)}"
        )


if __name__ == "__main__":
    main()
