"""Augment rows of a public corpus, and print the new rows to read and judge.

    python -m benchmarks.augment.meaning $DATA medical-zh WORK --rows 130

It also prints the fraction of the rows that changed. All rows have ten words or more.
"""

import hashlib
import json
import time
from itertools import islice
from pathlib import Path

import click

from analyze.cli import main as cli
from analyze.text.words import segment
from benchmarks.substitutes.items import CHINESE_BERT, DISTILROBERTA
from benchmarks.synonyms.rows import PARTS, part_of, read_pairs, read_responses

SETS = ("general-en", "chat", "medical-en", "medical-zh")
_LEAST_WORDS = 10
_SHOWN = 110  # characters on either side of a replacement


def read_rows(data: Path, name: str, part: str) -> list[dict[str, str]]:
    """The shuffled rows of one half of a set. The text to edit is the last value of each."""
    if name == "chat":
        lines = (data / "dolly.jsonl").read_text("utf-8").split("\n")
        return [
            {"instruction": json.loads(lines[row.number])["instruction"], "response": row.target}
            for row in read_responses(data / "dolly.jsonl", part)
        ]
    if name == "general-en":
        texts = [row.source for row in read_pairs(data / "tatoeba-en-de.tsv", part)]
    elif name == "medical-en":
        lines = (data / "medquad.txt").read_text("utf-8").splitlines()
        texts = sorted((line for line in lines if part_of(line) == part), key=_shuffle_key)
    else:
        files = ("nejm-en-zh.tsv", "tico19-en-zh.tsv")
        rows = [row.target for file in files for row in read_pairs(data / file, part)]
        texts = sorted(rows, key=_shuffle_key)
    return [{"text": text} for text in dict.fromkeys(texts)]


def _shuffle_key(text: str) -> bytes:
    return hashlib.md5(text.encode()).digest()


def show(output: Path) -> None:
    """Print each new row of `output`, with its replacement in brackets."""
    for number, row in enumerate(map(json.loads, output.read_bytes().splitlines()), 1):
        (swap,), text = row["replacements"], row["original"]
        start, end = swap["start"], swap["start"] + len(swap["word"])
        before, after = text[max(0, start - _SHOWN) : start], text[end : end + _SHOWN]
        line = f"{before}[{swap['word']} > {swap['synonym']}]{after}"
        prompt = f"({row['instruction'][:_SHOWN]}) " if "instruction" in row else ""
        click.echo(f"{number}\t{swap['kind']}\t{' '.join((prompt + line).split())}")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("name", type=click.Choice(SETS))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--rows", default=130)
@click.option("--part", type=click.Choice(PARTS), default="report")
@click.option("--synonyms", help="Replace terms from this thesaurus, and no everyday words.")
def main(data: Path, name: str, work: Path, rows: int, part: str, synonyms: str | None) -> None:
    corpus, output = work / f"{name}-{part}.jsonl", work / f"{name}-{part}-new.jsonl"
    # From the end, since the substitutes' scores were fitted on rows from the start.
    every = reversed(read_rows(data, name, part))
    long = (row for row in every if len(segment([*row.values()][-1])) >= _LEAST_WORDS)
    work.mkdir(parents=True, exist_ok=True)
    corpus.write_text("".join(json.dumps(row) + "\n" for row in islice(long, rows)))
    model = CHINESE_BERT if name.endswith("zh") else DISTILROBERTA
    source = ("--synonyms", synonyms) if synonyms else ("--model", model)
    started = time.process_time()
    arguments = "augment", "--corpus", corpus, *source, "-o", output, "--overwrite"
    cli(list(map(str, arguments)), standalone_mode=False)
    click.echo(f"{time.process_time() - started:.0f} s of processor time")
    show(output)


if __name__ == "__main__":
    main()
