"""`analyze show`."""

import click

from analyze.cli.options import DumpArguments, bleu_option, dump_options
from reports.locale import tr


@click.command("show", short_help="Show examples token by token in the terminal.")
@dump_options
@click.option(
    "--step",
    type=click.IntRange(0, 10**18),
    metavar="N",
    help="The step to show.  [default: the last recorded]",
)
@click.option(
    "--id",
    "ids",
    metavar="ID",
    multiple=True,
    help="Show the example with this id. Can be repeated.",
)
@click.option(
    "--follow", is_flag=True, help="Show each new step while the run trains, until Ctrl-C."
)
@click.option(
    "-n",
    "--limit",
    type=click.IntRange(0, 10**9),
    metavar="N",
    default=3,
    show_default=True,
    help="How many examples to show for each split, or steps for each id. 0 shows all.",
)
@click.option(
    "--tokens",
    type=click.IntRange(0, 10**9),
    metavar="N",
    default=2_048,
    show_default=True,
    help="Cut longer rows to the N tokens around their highest loss. 0 shows all.",
)
@click.option("--worst", is_flag=True, help="Show the examples with the highest loss first.")
@bleu_option
def command(
    source: DumpArguments,
    step: int | None,
    ids: tuple[str, ...],
    follow: bool,
    limit: int,
    tokens: int,
    worst: bool,
    bleu_unit: str,
) -> None:
    """Show examples from DUMP (default: dumps), token by token, with each label's rank.

    \b
    Examples:
      analyze show
      analyze show --step 500 --worst -n 10
      analyze show --id 4711
      analyze show --follow --split probe
    """
    if follow and (ids or step is not None):
        raise click.UsageError(str(tr("--follow cannot be used with --step or --id")))
    from analyze.report import show

    options = show.ShowOptions(limit, worst, segment=bleu_unit == "words", tokens=tokens)
    if follow:
        show.follow(source.load, options)
    elif ids:
        show.show_ids(source.load().select(steps=step), ids, options)
    else:
        show.show_step(source.load(), step, options)
