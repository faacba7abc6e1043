"""Split Tatoeba, and write the tokenizer and every corpus that needs no trained model."""

import random
from collections.abc import Iterable, Sequence

import click

from benchmarks.bleu.folder import SIZES, Folder, work_argument
from benchmarks.suspects.corruptions import KINDS, half, spoil
from benchmarks.suspects.record import french
from examples.translator.data import Pair, apart_from, hold_out, load_pairs
from examples.translator.model import train_tokenizer

NOISE = 0.2

Texts = list[tuple[str, str]]


def texts(pairs: Iterable[Pair]) -> Texts:
    return [(pair.source, pair.target) for pair in pairs]


def write_noisy(work: Folder, pairs: Sequence[Pair]) -> list[Pair]:
    """Returns the pairs that were used, unspoiled."""
    rows = work.size.noisy_pairs
    faults = KINDS * round(rows * NOISE / len(KINDS))
    spoiled = spoil(pairs, rows - len(faults), faults, 0, french)
    random.Random(0).shuffle(spoiled)
    originals = {pair.id: pair for pair in pairs}
    used = [originals[pair.id] for pair, _ in spoiled]
    work.write("unspoiled", texts(used))
    work.write("noisy", texts(pair for pair, _ in spoiled))
    return used


@click.command(help=__doc__)
@click.argument("tatoeba", type=click.Path(exists=True, dir_okay=False))
@work_argument
@click.option("--size", "size_name", type=click.Choice(list(SIZES)), default="cpu")
def main(tatoeba: str, work: Folder, size_name: str) -> None:
    work.start(size := SIZES[size_name])
    short = [
        pair
        for pair in load_pairs(tatoeba)
        if len(pair.source.split()) <= size.words
        and max(len(pair.source), len(pair.target)) <= size.characters
    ]
    # The suspects' weights were fitted on the other half.
    pairs, test = hold_out(half(short, "report", 0), size.test, 0)
    pairs, dev = hold_out(pairs, size.dev, 0)
    used = write_noisy(work, pairs)
    # At one size, the baseline's runs are also those of the unspoiled corpus.
    small = used if size.pairs == size.noisy_pairs else pairs[: size.pairs]
    # The teacher has seen no sentence that it is asked about.
    large = apart_from([*test, *dev, *small, *used], random.Random(0).sample(short, len(short)))
    splits = {"test": test, "dev": dev, "small": small, "large": large[: size.teacher_pairs]}
    for name, split in splits.items():
        work.write(name, texts(split))
        click.echo(f"{name}: {len(split):,} pairs")
    own = texts(small)
    sentences = (text for pair in own for text in pair)
    train_tokenizer(sentences, size.vocabulary).save_pretrained(work.tokenizer)


if __name__ == "__main__":
    main()
