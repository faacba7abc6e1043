"""The user's own probes: fixed examples that are scored again and again during a run."""

from dataclasses import dataclass

import polars as pl

from analyze.dump.frames import KEY_COLUMNS
from analyze.examples import ranks
from analyze.scan import Frames, Job
from analyze.scan.sampling import step_span
from analyze.stats import Statistics
from dumper import format as fmt

PROBE_SPLITS = (fmt.PROBE, fmt.PROBE_TRAIN_MODE)
MAX_PROBES = 16
_SPAN_BITS = 7  # up to 64 steps are kept each time the step doubles
_ORDER = ("process", "micro_batch", "row", "offset")
_TARGETS = ("position", "label_id", *ranks.COLUMNS)


@dataclass(frozen=True)
class ProbeHistory(Job):
    """Collects the ranks and the generated text of the first `MAX_PROBES` probes."""

    origin: int

    columns = (*KEY_COLUMNS, "example_id", "generated_ids", *_TARGETS)

    def map(self, frame: pl.DataFrame) -> Frames:
        return self.merge({"records": frame.filter(split=fmt.PROBE)})

    def merge(self, parts: Frames) -> Frames:
        span = step_span(self.origin, _SPAN_BITS)
        latest = parts["records"].filter(pl.col("step") == pl.max("step").over(span))
        records = latest.sort("step", *_ORDER).unique(
            ("step", "example_id"), keep="first", maintain_order=True
        )
        return {"records": records.filter(pl.int_range(pl.len()).over("step") < MAX_PROBES)}


def late_metrics(stats: Statistics) -> dict[str, float | None]:
    """Return the probes' loss and BLEU, pooled over the later steps since few probes are noisy."""
    [late] = stats.late.filter(split=fmt.PROBE).to_dicts()
    first, last = late["first_step"], late["step"]
    train_mode = next(iter(stats.pooled(fmt.PROBE_TRAIN_MODE, first, last)["nll"]), None)
    own = {name: late[name] for name in ("nll", "bleu", "generated_bleu")}
    return {"first_step": first, "last_step": last, "train_mode_nll": train_mode, **own}


def rank_history(records: pl.DataFrame) -> pl.DataFrame:
    """Return a row for each target of one probe: its `label_id`, and lists of `step` and `rank`."""
    targets = records.select("step", *_TARGETS).explode(_TARGETS).drop_nulls("position")
    return targets.group_by("position", "label_id", maintain_order=True).agg("step", ranks.RANK)
