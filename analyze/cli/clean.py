"""`analyze clean`: the user's file without its suspects."""

import ctypes
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from analyze.cli.corpus_options import corpus_options, open_for
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.progress import printable

_FILE, _PATH = click.Path(dir_okay=False, path_type=Path), click.Path(path_type=Path)


def _parse_share(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    share = click.FLOAT(text.removesuffix("%"), param, ctx) / (100 if text.endswith("%") else 1)
    if not 0 <= share < 1:
        raise click.BadParameter(f"{text!r} is not a share below 1: write 0.05 or 5%")
    return share


def _release_memory() -> None:
    """Arrow and glibc keep the memory of freed arrays, which Python's objects cannot reuse."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    with suppress(OSError, AttributeError):  # there is no glibc
        ctypes.CDLL("libc.so.6").malloc_trim(0)


@click.command("clean", short_help="Write a corpus without its suspects.")
@dump_options
@click.option(
    "--corpus",
    type=click.Path(exists=True, path_type=Path),
    required=True,
    help="The dataset to clean.",
)
@click.option(
    "-o", "--output", type=_PATH, required=True, help="Where to write the cleaned dataset."
)
@click.option("--removed", type=_FILE, help="Write the removed rows here, with their reasons.")
@click.option(
    "--suspects",
    type=_FILE,
    help="Remove the rows of this reviewed list, or these row numbers, instead.",
)
@click.option(
    "--share",
    metavar="SHARE",
    callback=_parse_share,
    help="Remove this fraction of the judged rows, most suspect first: 0.05 or 5%.",
)
@click.option(
    "--reason",
    multiple=True,
    help="Remove rows only for this reason, such as duplicate or refusal. Can be repeated.",
)
@corpus_options
@click.option("--targets-output", type=_FILE, help="Where to write the cleaned --targets file.")
@click.option(
    "--skip-mismatches",
    is_flag=True,
    help="Go on even if most examples of the dump are not in --corpus.",
)
@overwrite_option
def command(
    source: DumpArguments,
    corpus: Path,
    output: Path,
    removed: Path | None,
    targets_output: Path | None,
    reason: tuple[str, ...],
    overwrite: bool,
    reading: dict[str, Any],
    **given: Any,
) -> None:
    """Write --corpus without the rows that DUMP (default: dumps) shows to be suspect.

    The output has the corpus's own format, order and encoding, and kept rows are unchanged.
    Rows are found by their text, so a row that was edited since it was recorded is kept.
    Empty answers, unfilled placeholders and markup without text are found in the file itself.

    \b
    Examples:
      analyze clean dumps --corpus train.jsonl -o clean.jsonl --removed removed.jsonl
      analyze clean dumps --corpus train.tsv -o clean.tsv --suspects edited.tsv
      analyze clean dumps --corpus train.de --targets train.en -o clean.de --share 5%
    """
    from analyze.clean.choose import CleanOptions, choose, rank
    from analyze.clean.outputs import Outputs
    from analyze.clean.recorded import recorded_examples
    from analyze.objectives import require_text

    reasons = tuple(name.strip() for names in reason for name in names.split(","))
    options = CleanOptions(reasons=reasons, **given)
    others = [path for path in (source.path, options.suspects) if path]
    sides = (corpus, reading["target_path"])
    outputs = Outputs.checked(sides, (output, targets_output), removed, others, overwrite)
    dump = source.load()
    require_text(dump)
    # The dump is read first, so that the ranking and the corpus do not need memory together.
    ranked, examples = rank(dump, options), recorded_examples(dump)
    _release_memory()
    file = open_for(dump.task, corpus, reading)
    choice = choose(dump, examples, ranked, file, options)
    del ranked, examples
    _release_memory()
    outputs.write(file, choice.removals)

    total, gone = len(file.table.records), len(choice.removals)
    counts = Counter(removal.reason for removal in choice.removals).most_common()
    why = ": " + ", ".join(f"{count:,} {name}" for name, count in counts) if counts else ""
    names = " and ".join(map(str, outputs.names.values()))
    told = f"kept {total - gone:,} of {total:,} rows, and removed {gone:,} ({gone / total:.1%})"
    click.echo(printable(f"{names}: {told}{why}"))
    if choice.unjudged:
        click.echo(
            f"The model did not judge {choice.unjudged:,} of the kept rows: they were not "
            "recorded, were truncated, were edited since, or share an id with other rows."
        )
