"""`analyze report`."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import click

from analyze.cli.options import (
    DumpArguments,
    bleu_option,
    dump_options,
    language_option,
    no_text_option,
    overwrite_option,
)
from reports.locale import tr


@click.command("report", short_help="Write a report on a training run.")
@dump_options
@click.option(
    "-o",
    "--output",
    "outputs",
    metavar="FILE",
    multiple=True,
    default=["report.html"],
    show_default=True,
    help="Where to write the report: a .html, .md or .json file. Can be repeated.",
)
@overwrite_option
@click.option("--follow", is_flag=True, help="Keep updating the report until the run ends.")
@language_option
@no_text_option
@click.option(
    "--terms",
    metavar="FILE",
    help="Also report how well the model predicts the terms in FILE, one per line.",
)
@bleu_option
@click.option(
    "--ignore",
    metavar="CODE",
    multiple=True,
    help="Skip the check with this code. Can be repeated.",
)
@click.option(
    "--tensorboard", metavar="FOLDER", help="Also write the metrics to FOLDER for TensorBoard."
)
def command(
    source: DumpArguments,
    outputs: tuple[str, ...],
    overwrite: bool,
    follow: bool,
    lang: str,
    no_text: bool,
    terms: str | None,
    bleu_unit: Literal["characters", "words"],
    ignore: tuple[str, ...],
    tensorboard: str | None,
) -> None:
    """Write a report on the training run in DUMP (default: dumps).

    \b
    Examples:
      analyze report
      analyze report runs/a -o a.md -o a.json
      analyze report --steps 1000: --split eval --lang zh
      analyze report --follow
      analyze report --no-text -o shared.html
    """
    from analyze.progress import tell
    from analyze.report.build import build_report, check_destination
    from analyze.report.tensorboard import check_tensorboard, write_scalars

    for output in outputs:
        check_destination(output, [source.path, *([terms] if terms else [])], overwrite)
    if tensorboard:
        check_tensorboard(tensorboard)
    listed: Sequence[str] = ()
    if terms:
        from analyze.corpus.lists import read_terms

        listed = read_terms(terms)
    build = partial(
        build_report, lang=lang, text=not no_text, terms=listed, bleu_unit=bleu_unit, ignore=ignore
    )
    if follow:
        from analyze.report import live

        report = build(live.follow(source.load, build, outputs, overwrite))
    else:
        report = build(source.load())
    for output in outputs:
        report.save(output, overwrite=overwrite)
    if tensorboard:
        write_scalars(tensorboard, report.data["curves"])
    click.echo(report)
    tell(tr("wrote {path}", path=", ".join(outputs)))
