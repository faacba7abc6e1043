"""`analyze check`."""

import json

import click

from analyze.cli.options import DumpArguments, dump_options, language_option
from analyze.errors import RanklensError
from reports.locale import tr


@click.command("check")
@dump_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--strict", is_flag=True, help="Exit with 1 on a warning too.")
@click.option("--ignore", metavar="CODE", multiple=True, help="Silence a code. Repeatable.")
@click.option(
    "--sample",
    metavar="TARGETS",
    type=click.IntRange(1_000, 10**12),
    default=100_000,
    show_default=True,
    help="Of a larger dump, read whole batches with about this many targets.",
)
@click.option(
    "--follow",
    is_flag=True,
    help="Print each finding of a live run once, until the run ends or Ctrl-C.",
)
@click.option("--verbose", is_flag=True, help="List each check that could not run, and why.")
@language_option
def command(
    source: DumpArguments,
    as_json: bool,
    strict: bool,
    ignore: tuple[str, ...],
    sample: int,
    follow: bool,
    verbose: bool,
    lang: str,
) -> None:
    """Name the faults of a training run.

    Exits with 1 if there is an error, so it can gate a job after a short trial, and with 2 if
    any file of the dump is damaged or missing.

    \b
    Examples:
      analyze check
      analyze check dumps --strict --ignore targets-truncated
      analyze check dumps --steps 5000: --json
      analyze check --follow
    """
    from analyze.checks.diagnosis import diagnose, known_codes

    if source.groups:
        raise RanklensError(tr("the checks read whole batches: leave out --group"))
    ignored = known_codes(ignore)
    if follow:
        raise SystemExit(_follow(source, ignored, sample, strict, as_json, verbose, lang))
    diagnosis = diagnose(source.load(), ignored, sample)
    if as_json:
        click.echo(json.dumps(diagnosis.to_data(), indent=2))
    else:
        from analyze.report.sections.findings import callout, closing_blocks
        from reports.terminal import print_blocks

        blocks = [*map(callout, diagnosis.findings), *closing_blocks(diagnosis, verbose)]
        print_blocks(blocks, language=lang)
    raise SystemExit(diagnosis.exit_status(strict))


def _follow(
    source: DumpArguments,
    ignored: frozenset[str],
    sample: int,
    strict: bool,
    as_json: bool,
    verbose: bool,
    lang: str,
) -> int:
    """The exit status. At the run's end it is that of a plain check."""
    from analyze.checks.monitor import LiveChecker
    from analyze.report.sections.findings import callout, closing_blocks
    from analyze.report.show import reload_after_pause, start_following
    from reports.terminal import print_blocks

    dump, follower = start_following(source.load), LiveChecker(ignored, sample)
    try:
        while True:
            ended = dump.ended
            for finding in follower.look(dump, final=ended):
                if as_json:
                    click.echo(json.dumps(finding.to_data()))
                else:
                    print_blocks([callout(finding)], language=lang)
            if ended:
                break
            run, dump = dump.run, reload_after_pause(dump, source.load, follower.pause)
            if dump.run != run:
                follower = LiveChecker(ignored, sample)
    except KeyboardInterrupt:
        if follower.has_fault(strict):
            return 1
        raise  # an unfinished run gets no all-clear
    assert follower.diagnosis
    if not as_json:
        print_blocks(closing_blocks(follower.diagnosis, verbose), language=lang)
    return follower.diagnosis.exit_status(strict)
