"""`analyze check`."""

import json

import click

from analyze.cli.options import DumpArguments, dump_options
from analyze.errors import RanklensError
from reports.locale import tr


@click.command("check")
@dump_options
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
@click.option("--strict", is_flag=True, help="Exit with status 1 on a warning too.")
@click.option(
    "--ignore",
    metavar="CODE",
    multiple=True,
    help="Leave out the findings with this code. Can be repeated.",
)
@click.option(
    "--sample",
    metavar="TARGETS",
    type=click.IntRange(1_000, 10**12),
    default=100_000,
    show_default=True,
    help="About how many target tokens to check, in whole batches from the whole run.",
)
@click.option(
    "--follow",
    is_flag=True,
    help="Watch a run that is still training, and print each new finding.",
)
@click.option("--verbose", is_flag=True, help="List each check that could not run, and why.")
def command(
    source: DumpArguments,
    as_json: bool,
    strict: bool,
    ignore: tuple[str, ...],
    sample: int,
    follow: bool,
    verbose: bool,
) -> None:
    """Check a training run for problems.

    Exits with status 1 if there is an error, so a script can stop after a short trial run. Exits
    with status 2 if a file of the dump is corrupted or missing.

    \b
    Examples:
      analyze check
      analyze check dumps --strict --ignore targets-truncated
      analyze check dumps --steps 5000: --json
      analyze check --follow
    """
    from analyze.checks.diagnosis import diagnose, known_codes

    if source.groups:
        raise RanklensError(tr("the checks read whole batches, so --group cannot be used"))
    ignored = known_codes(ignore)
    if follow:
        raise SystemExit(_follow(source, ignored, sample, strict, as_json, verbose))
    dump = source.load()
    diagnosis = diagnose(dump, ignored, sample)
    if as_json:
        click.echo(json.dumps(diagnosis.to_data(), indent=2))
    else:
        from analyze.report.sections.findings import callout, closing_blocks
        from reports.terminal import print_blocks

        found = [callout(finding, diagnosis.split) for finding in diagnosis.findings]
        print_blocks([*found, *closing_blocks(dump, diagnosis, verbose)])
    raise SystemExit(diagnosis.exit_status(strict))


def _follow(
    source: DumpArguments,
    ignored: frozenset[str],
    sample: int,
    strict: bool,
    as_json: bool,
    verbose: bool,
) -> int:
    """Print new findings until the run ends, and return the exit status of a plain check."""
    from analyze.checks.monitor import LiveChecker
    from analyze.report.sections.findings import callout, closing_blocks
    from analyze.report.show import watch
    from reports.terminal import print_blocks

    run, checker = None, LiveChecker(ignored, sample)
    dumps = watch(source.load, lambda: checker.pause)
    try:
        for dump in dumps:
            if dump.run != run:
                run, checker = dump.run, LiveChecker(ignored, sample)
            ended = dump.ended
            for finding in checker.new_findings(dump, final=ended):
                if as_json:
                    click.echo(json.dumps(finding.to_data()))
                elif checker.diagnosis:
                    print_blocks([callout(finding, checker.diagnosis.split)])
            if ended:
                break
    except KeyboardInterrupt:
        if checker.has_fault(strict):
            return 1
        raise  # an unfinished run must not look as if it had passed
    assert checker.diagnosis
    if not as_json:
        print_blocks(closing_blocks(dump, checker.diagnosis, verbose))
    return checker.diagnosis.exit_status(strict)
