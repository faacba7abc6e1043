"""Fixed examples followed through the run, and what they reveal of the other figures' bias."""

from dataclasses import dataclass

import polars as pl

from analyze.dump.frames import to_tokens
from analyze.examples.ranks import RANK
from analyze.scan import Frames, Job
from analyze.scan.sampling import step_span
from analyze.stats import Statistics
from dumper import format as fmt

MAX_PROBES = 16
_SPAN_BITS = 5  # sixteen steps are kept each time the step doubles
_ORDER = ("process", "micro_batch", "row", "offset")


@dataclass(frozen=True)
class ProbeRecords(Job):
    """The first probes, at the last step of each of some ever longer spans."""

    origin: int

    def map(self, frame: pl.DataFrame) -> Frames:
        return self.merge({"records": frame.filter(split=fmt.PROBE)})

    def merge(self, parts: Frames) -> Frames:
        stretch = step_span(self.origin, _SPAN_BITS)
        latest = parts["records"].filter(pl.col("step") == pl.col("step").max().over(stretch))
        records = latest.sort("step", *_ORDER).unique(
            ("step", "example_id"), keep="first", maintain_order=True
        )
        return {"records": records.filter(pl.int_range(pl.len()).over("step") < MAX_PROBES)}


@dataclass(frozen=True)
class Gaps:
    """What dropout and teacher forcing do to the figures."""

    first_step: int
    last_step: int
    nll: float | None
    train_mode_nll: float | None
    bleu: float | None
    generated_bleu: float | None


def gaps(stats: Statistics) -> Gaps:
    """A few examples are noisy, so the later steps are taken together."""
    [late] = stats.late.filter(split=fmt.PROBE).to_dicts()
    first, last = late["first_step"], late["step"]
    noisy = next(iter(stats.pooled(fmt.PROBE_TRAIN_MODE, first, last)["nll"]), None)
    return Gaps(first, last, late["nll"], noisy, late["bleu"], late["generated_bleu"])


def rank_history(records: pl.DataFrame) -> pl.DataFrame:
    """A row for each target of one probe: its `label_id`, and lists of `step` and `rank`."""
    tokens = to_tokens(records.lazy()).collect()
    return tokens.group_by("position", "label_id", maintain_order=True).agg("step", RANK)
