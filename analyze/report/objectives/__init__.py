"""The sections of a run that learns from preferences, rewards or classes."""

from collections.abc import Sequence
from types import ModuleType

from analyze.dump import Dump
from analyze.report.sections import classes, preferences, rewards


def sections_for(dump: Dump, usual: Sequence[ModuleType]) -> list[ModuleType]:
    return [usual[0], preferences, rewards, classes, *usual[1:]]
