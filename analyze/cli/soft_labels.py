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
    from analyze.soft_labels.export import ExportResult

# If the labels have more of their lists' probability than this, the lists add little.
_MOSTLY_LABEL = 0.95


@click.command(
    "soft-labels", short_help="Export a model's top-k predictions as soft labels for distillation."
)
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
    help="Keep at most N predictions for each target.  [default: as many as were recorded]",
)
def command(source: DumpArguments, output: Path, overwrite: bool, top_k: int | None) -> None:
    """Write the examples in DUMP (default: dumps) with the top-k predictions for each target token.

    DUMP is usually a teacher model's, made with `analyze score`. For a training run, predictions
    are averaged over the steps at which the model was near its best, or over --steps. Only the
    train and corpus splits are read, unless you pass --split. To train a student on the file, use
    dumper.SoftLabels and dumper.soft_label_loss.

    \b
    Examples:
      analyze score ./teacher train.tsv -o scored
      analyze soft-labels scored -o soft.parquet
      analyze soft-labels dumps --steps 2000: -o own.parquet
    """
    from analyze.soft_labels.export import check_teacher, since_learned, write_soft_labels
    from dumper.format import TRAINING_SPLITS

    output_format(output, [".parquet"])
    check_output(output, [source.path], overwrite)
    dump = source.load().select(splits=source.splits or TRAINING_SPLITS)
    check_teacher(dump)
    if source.steps is None:
        dump = since_learned(dump)
    found = write_soft_labels(dump, output, top_k)

    scored = "example_ids" in dump.header.settings
    for line in _summary(found, output, scored):
        click.echo(printable(str(line)))
    if found.on_label > _MOSTLY_LABEL * found.listed:
        warn(
            tr(
                "almost all of the probability is on the labels, so these soft labels add little. "
                "The model may have memorized these examples"
            )
        )


def _summary(found: "ExportResult", output: Path, scored: bool) -> Iterator[Phrase]:
    counts = {"examples": found.examples, "targets": found.targets}
    yield tr(
        "{output}: {examples:,} examples with {targets:,} target tokens", output=output, **counts
    )
    if found.rows > found.examples:
        yield tr(
            "The file has {rows:,} rows: one for each masking or text of an example.",
            rows=found.rows,
        )
    if not scored:
        yield tr(
            "Predictions were averaged over steps {first:,} to {last:,}, which have {times:.1f} "
            "records per row. Examples that were not recorded in these steps are not in the file.",
            times=found.occurrences / found.rows,
            first=found.first_step,
            last=found.last_step,
        )
    yield tr(
        "On average, the top-k tokens have {listed:.0%} of the probability, and the label has "
        "{labels:.0%}.",
        listed=found.listed,
        labels=found.on_label,
    )
    yield tr("Pass shift={shift} to soft_label_loss.", shift=found.shift)
