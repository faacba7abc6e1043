"""What `analyze record` prints when its command has ended. Standard output is the command's."""

import shlex
from pathlib import Path

from analyze.errors import RanklensError
from analyze.progress import tell, warn
from analyze.record.recording import Recording
from reports.locale import tr


def print_summary(recording: Recording) -> bool:
    """Print each run's verdict and the next command, and return whether a run has an error."""
    tell("")
    for model, cause in recording.failures:
        warn(tr("{model} was not recorded: {cause}", model=model, cause=cause))
    if recording.preflight_failed:
        tell(
            tr(
                "Training did not start, because the preflight found an error. To train anyway, "
                "add --on-fault warn."
            )
        )
    elif not recording.runs and not recording.failures:
        _explain_no_run(recording)
    has_error = [_print_verdict(path, run) for path, run in recording.runs]
    return any(has_error)


def _explain_no_run(recording: Recording) -> None:
    if recording.saw_trainer:
        return tell(
            tr(
                "Nothing was recorded. A trainer started, but it took no step, or its batches "
                "could not be read. See the messages above."
            )
        )
    tell(tr("Nothing was recorded: no trainer of transformers, TRL or Lightning was started."))
    if recording.status:  # the command's own error is the likely reason
        return
    tell(tr("- For a training loop of your own, add dumper.Dumper to the loop."))
    tell(
        tr(
            "- If the command trains in a container, on another machine, or with another Python "
            "that has no ranklens, install ranklens there and run analyze record there."
        )
    )


def _print_verdict(path: str, run: str) -> bool:
    # Imported only now, so that they take no memory while the command trains.
    from analyze.checks.diagnosis import diagnose
    from analyze.dump import load
    from analyze.report.sections.findings import verdict

    if Path(path).is_relative_to(Path.cwd()):
        shown = str(Path(path).relative_to(Path.cwd()))
    else:
        shown = path
    try:
        dump = load(path, run=run)
        tell(
            tr(
                "Recorded {run} in {dump}, up to step {step:,}.",
                run=run,
                dump=shown,
                step=dump.last_step,
            )
        )
        diagnosis = diagnose(dump)
    except (RanklensError, OSError) as error:
        warn(tr("cannot check {run} in {dump}: {error}", run=run, dump=shown, error=error))
        return False
    tell(verdict(diagnosis))
    arguments = shlex.join([shown, *(["--run", run] if len(dump.runs) > 1 else [])])
    if diagnosis.problems:
        tell(tr("For the details, run: analyze check {arguments}", arguments=arguments))
    tell(tr("For the report, run: analyze report {arguments}", arguments=arguments))
    return diagnosis.has_fault()
