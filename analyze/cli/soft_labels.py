"""`analyze soft-labels`: a dump's top-k lists as a training file."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from analyze.cli.options import DumpArguments, dump_options, overwrite_option
from analyze.output import check_output, output_format
from analyze.progress import printable, warn
from reports.locale import Phrase, tr

if TYPE_CHECKING:
    from analyze.soft_labels.export import Written

# Above this share of their lists' probability, the labels leave little to add.
_MOSTLY_LABEL = 0.95


@click.command("soft-labels", short_help="Write a dump's top-k lists as training targets.")
@dump_options
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    required=True,
    metavar="FILE.parquet",
    help="Where to write the soft labels.",
)
@overwrite_option
@click.option(
    "--top-k",
    type=click.IntRange(1),
    metavar="N",
    help="Keep at most this many tokens for each target.  [default: as the dump does]",
)
def command(source: DumpArguments, output: Path, overwrite: bool, top_k: int | None) -> None:
    """Write each example of DUMP (default: dumps) with a top-k list for each of its targets.

    DUMP is a teacher's, from `analyze score`, or a training run's. A run's lists are averaged over
    the steps at which it had learned, or over --steps. Evaluation and probes are left out unless
    --split names them. Train on the file with dumper.SoftLabels and dumper.soft_label_loss.

    \b
    Examples:
      analyze score ./teacher train.tsv -o scored
      analyze soft-labels scored -o soft.parquet
      analyze soft-labels dumps --steps 2000: -o own.parquet
    """
    from analyze.objectives import require_text
    from analyze.soft_labels.export import refuse_misaligned, since_learned, write_soft_labels
    from dumper.format import TRAINING_SPLITS

    output_format(output, [".parquet"])
    check_output(output, [source.path], overwrite)
    dump = source.load().select(splits=source.splits or TRAINING_SPLITS)
    require_text(dump)
    refuse_misaligned(dump)
    if source.steps is None:
        dump = since_learned(dump)
    found = write_soft_labels(dump, output, top_k)

    scored = "example_ids" in dump.header.settings
    for line in _summary(found, output, scored):
        click.echo(printable(str(line)))
    if found.on_label > _MOSTLY_LABEL * found.listed:
        warn(
            tr("the lists say little more than the labels: the model may know these rows by heart")
        )


def _summary(found: "Written", output: Path, scored: bool) -> Iterator[Phrase]:
    counts = {"examples": found.examples, "targets": found.targets}
    yield tr("{output}: {examples:,} examples and {targets:,} targets", output=output, **counts)
    if found.rows > found.examples:
        yield tr(
            "It has {rows:,} rows: one for each masking or text that an id had.", rows=found.rows
        )
    if not scored:
        yield tr(
            "A row is the mean of {times:.1f} sightings, on average, in steps {first:,} to "
            "{last:,}. An example that those did not record has no row.",
            times=found.sightings / found.rows,
            first=found.first_step,
            last=found.last_step,
        )
    yield tr(
        "The lists hold {listed:.0%} of the probability, and the labels alone {labels:.0%}.",
        listed=found.listed,
        labels=found.on_label,
    )
    yield tr("Pass shift={shift} to soft_label_loss.", shift=found.shift)
