"""Make one of the dumps that the synonym benchmarks read.

python -m benchmarks.synonyms.record t5 $DATA dumps/t5 [--part tune]
"""

from pathlib import Path

import click

from benchmarks.synonyms import pretrained, translators
from benchmarks.synonyms.rows import PARTS


@click.command()
@click.argument("name", type=click.Choice(["t5", "bart", "gpt2", "chinese-ls"]))
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path))
@click.option("--part", type=click.Choice(PARTS), default="report")
@click.option("--pairs", default=20_000, help="For t5: the number of sentence pairs.")
@click.option("--unmasked", is_flag=True, help="For chinese-ls: leave the hard word in view.")
def main(name: str, data: Path, output: Path, part: str, pairs: int, unmasked: bool) -> None:
    if name == "t5":
        pretrained.record_t5(data, part, output, pairs)
    elif name == "gpt2":
        pretrained.record_gpt2(data, part, output)
    elif name == "bart":
        translators.record_bart(data, part, output)
    else:
        pretrained.record_chinese_ls(data, output, masked=not unmasked)


if __name__ == "__main__":
    main()
