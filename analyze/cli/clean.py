"""`analyze clean`: write a dataset without its suspects."""

import ctypes
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from analyze.cli.corpus_options import corpus_options, open_for
from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.progress import printable, working
from reports.locale import join_list, tr, trn

_FILE, _PATH = click.Path(dir_okay=False, path_type=Path), click.Path(path_type=Path)


def _parse_share(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    share = click.FLOAT(text.removesuffix("%"), param, ctx) / (100 if text.endswith("%") else 1)
    if not 0 <= share < 1:
        raise click.BadParameter(
            str(tr("{text!r} is not a fraction such as 0.05 or 5%", text=text))
        )
    return share


def _count_reason(reason: str, count: int) -> str:
    """In the words of `analyze suspects`, and with the value of --reason where that differs."""
    from analyze.report.blocks.suspects import REASONS

    words = str(REASONS.get(reason, reason))
    return f"{count:,} {words}" if words == reason else f"{count:,} {words} ({reason})"


def _release_memory() -> None:
    """Arrow and glibc keep the memory of freed arrays, which Python's objects cannot reuse."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()
    with suppress(OSError, AttributeError):  # there is no glibc
        ctypes.CDLL("libc.so.6").malloc_trim(0)


@click.command("clean", short_help="Write a dataset without the examples that are probably wrong.")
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
@click.option(
    "--removed", type=_FILE, help="Also write the removed rows, with their reasons, to this file."
)
@click.option(
    "--suspects",
    type=_FILE,
    help="Remove only the rows in this file: a list from analyze suspects, or row numbers.",
)
@click.option(
    "--share",
    metavar="FRACTION",
    callback=_parse_share,
    help="Remove this fraction of the scored rows, highest score first, such as 0.05 or 5%.",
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
    help="Continue even if most examples of the dump are not in --corpus.",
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
    """Copy the dataset --corpus without the rows that are suspects in DUMP (default: dumps).

    The output has the same format, order and encoding as the input, and the kept rows are not
    changed. Rows are matched by their text, so a row that was edited after it was recorded is
    kept. Rows with an empty answer, an unfilled placeholder or markup without text are removed
    even if they are not in the dump.

    \b
    Examples:
      analyze clean dumps --corpus train.jsonl -o clean.jsonl --removed removed.jsonl
      analyze clean dumps --corpus train.tsv -o clean.tsv --suspects edited.tsv
      analyze clean dumps --corpus train.de --targets train.en -o clean.de --share 5%
    """
    from analyze.clean.outputs import Outputs
    from analyze.clean.recorded import recorded_examples
    from analyze.clean.selection import CleanOptions, rank, select_rows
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
    selection = select_rows(dump, examples, ranked, file, options)
    del ranked, examples
    _release_memory()
    with working(tr("writing the cleaned dataset")):
        outputs.write(file, selection.removals)

    total, removed_rows = len(file.table.records), len(selection.removals)
    lines = [
        tr(
            "{output}: kept {kept:,} of {total:,} rows, and removed {removed:,} ({fraction:.1%})",
            output=join_list(map(str, outputs.names.values())),
            kept=total - removed_rows,
            total=total,
            removed=removed_rows,
            fraction=removed_rows / total,
        )
    ]
    if counts := Counter(removal.reason for removal in selection.removals).most_common():
        reasons_found = join_list(_count_reason(*count) for count in counts)
        lines.append(tr("Reasons: {reasons}", reasons=reasons_found))
    lines += [
        trn(
            "Kept {n:,} row with the reason {reason}: row {rows}. To remove it, clean the output "
            "with --reason {reason}.",
            "Kept {n:,} rows with the reason {reason}, such as rows {rows}. To remove them, clean "
            "the output with --reason {reason}.",
            len(numbers),
            reason=name,
            rows=join_list(map(str, numbers[:5])),
        )
        for name, numbers in selection.noted.items()
        if numbers
    ]
    if selection.unscored:
        lines.append(
            trn(
                "The model did not score {n:,} kept row. It was not recorded, was truncated in "
                "training, was edited later, or has the same id as a different row.",
                "The model did not score {n:,} kept rows. They were not recorded, were truncated "
                "in training, were edited later, or have the same id as a different row.",
                selection.unscored,
            )
        )
    for line in lines:
        click.echo(printable(str(line)))
