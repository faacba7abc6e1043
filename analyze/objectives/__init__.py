"""Runs that learn from preferences, rewards or classes, and not from the tokens of a text."""

from analyze.dump import Dump
from analyze.errors import RanklensError
from dumper import format as fmt
from reports.locale import tr

_OBJECTIVES = {
    fmt.PREFERENCE: tr("preferences"),
    fmt.REWARD: tr("rewards"),
    **dict.fromkeys(fmt.CLASS_TASKS, tr("class labels")),
}


def kind_of(dump: Dump) -> str:
    """Return "preference" or "reward" for those objectives, or else the run's task."""
    objective = dump.header.objective
    return objective if objective in (fmt.PREFERENCE, fmt.REWARD) else dump.task


def learns_text(dump: Dump) -> bool:
    """Whether the run's labels are text that the model should learn to produce."""
    return kind_of(dump) in fmt.TASKS


def require_text(dump: Dump) -> None:
    """Raise an error unless the labels are good text. Rejected and sampled answers are not."""
    if not learns_text(dump):
        raise RanklensError(
            tr(
                "this command needs a run that was trained on text, but run {run} was trained on "
                "{objective}: make a dump of your texts with analyze score",
                run=dump.run,
                objective=_OBJECTIVES[kind_of(dump)],
            )
        )
