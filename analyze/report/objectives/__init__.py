"""The sections of a run that learns from preferences, rewards or classes."""

from collections.abc import Sequence
from types import ModuleType

from analyze.dump import Dump
from analyze.objectives import kind_of, learns_text
from analyze.report.sections import classes, objective_suspects, preferences, rewards
from dumper import format as fmt

_OWN = {fmt.PREFERENCE: preferences, fmt.REWARD: rewards}
# They take the labels for good text. A classifier's ranks still follow its training.
_FOR_TEXT = {"tokens", "terms", "synonyms"}


def sections_for(dump: Dump, usual: Sequence[ModuleType]) -> list[ModuleType]:
    """The usual sections, with the objective's own after the findings."""
    if learns_text(dump):
        return list(usual)
    kind = kind_of(dump)
    left_out = _FOR_TEXT | ({"convergence"} if kind in _OWN else set())
    named = {module.__name__.rpartition(".")[2]: module for module in usual}
    named["suspects"] = objective_suspects
    first, *rest = (module for name, module in named.items() if name not in left_out)
    return [first, _OWN.get(kind, classes), *rest]
