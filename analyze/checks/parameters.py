"""Each trainable tensor's course through the updates that were inspected."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun
from dumper import format as fmt
from reports.locale import tr

Moment = dict[str, Any]  # a row of the tensors table
ORDER = (
    "attempt",
    "step",
    pl.col("moment").replace_strict([fmt.START, fmt.UPDATE], [0, 1], default=2),
)


@dataclass(frozen=True)
class Course:
    name: str
    moments: list[Moment]
    updates: list[Moment]  # those with finite gradients, which no scaler skipped

    @property
    def last(self) -> Moment:
        return self.moments[-1]

    @property
    def is_matrix(self) -> bool:
        return len(self.last["shape"] or ()) > 1

    @property
    def is_coarse(self) -> bool:
        return self.last["dtype"] in ("bfloat16", "float16")

    def still_since(self, step: int) -> bool:
        """Whether it stayed the same, bit for bit, within each attempt from this step on."""
        states = {
            (item["attempt"], item["fingerprint"], tuple(item["sketch"] or ()))
            for item in self.moments
            if item["step"] >= step
        }
        return len(states) == len({attempt for attempt, *_ in states})

    @property
    def is_still(self) -> bool:
        return self.still_since(0)


def table(evidence: Evidence) -> pl.DataFrame:
    evidence.require_training()
    if evidence.tensors.is_empty():
        if evidence.header.model or evidence.header.optimizer:
            raise CannotRun(tr("this dump does not follow the trainable tensors"))
        raise CannotRun(tr("neither a model nor an optimizer was given"), "model=")
    return evidence.tensors


def courses(evidence: Evidence) -> list[Course]:
    """Those of the first process. An empty shard tells nothing."""
    frame = table(evidence).filter(pl.col("process") == pl.col("process").min())
    frame = frame.drop_nulls(["fingerprint", "name"]).sort(ORDER, maintain_order=True)
    finite = pl.col("gradient_norm").is_finite().all().over("attempt", "step", "moment")
    frame = frame.with_columns(usable=finite & (pl.col("moment") == fmt.UPDATE))
    found = []
    for (name,), part in frame.partition_by("name", as_dict=True).items():
        moments = part.to_dicts()
        found.append(Course(str(name), moments, [item for item in moments if item["usable"]]))
    if not any(course.updates for course in found):
        raise CannotRun(tr("no update was seen"))
    return [course for course in found if course.updates]


def named(hits: Sequence[Course], every: Sequence[Course]) -> dict[str, Any]:
    """The blanks of a message about some tensors."""
    names = ", ".join(course.name for course in hits[:2]) + ", …" * (len(hits) > 2)
    return {"some": len(hits), "all": len(every), "names": names}


def over(hits: Sequence[Moment], course: Course) -> Extent:
    """The inspected steps in which a tensor showed the fault."""
    examined = sum(item["step"] >= hits[0]["step"] for item in course.updates)
    return Extent(hits[0]["step"], hits[-1]["step"], len(hits), max(examined, len(hits)), "steps")
