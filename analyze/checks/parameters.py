"""What happened to each trainable parameter in the updates that the recorder inspected."""

from typing import Any

import polars as pl

from analyze.checks.evidence import CannotRun, Evidence, require_steps
from analyze.checks.extent import Extent, steps_extent, until_end
from analyze.checks.rule import Passed, Verified
from dumper import format as fmt
from reports.locale import tr

ORDER = (
    "attempt",
    "step",
    pl.col("moment").replace_strict([fmt.START, fmt.UPDATE], [0, 1], default=2),
)
MIN_UPDATES = 3  # LoRA's A has no gradient at first, and LayerDrop skips a layer now and then
_MIN_FROZEN_STEPS = 8

NAME = pl.col("name")
MAY_BE_UNUSED = NAME.str.contains(
    r"(?i)expert|pooler|seq_relationship|masked_spec_embed|mask_token"
)
# A step changes only some rows of these.
IS_SPARSE = NAME.str.contains(r"(?i)emb|wte|wpe|shared|expert|relative_attention_bias")
HAD_BACKWARD = pl.col("backwards").fill_null(0) > 0
HAD_GRADIENT = pl.col("gradient_norm").fill_null(0) > 0
NEVER_CHANGED = pl.col("last_change") < 0


def table(evidence: Evidence) -> pl.DataFrame:
    """The dump's tensors table. Raises `CannotRun` if it is empty."""
    evidence.require_training()
    if evidence.tensors.is_empty():
        raise _not_recorded(evidence)
    return evidence.tensors


def _not_recorded(evidence: Evidence) -> CannotRun:
    option = "" if evidence.header.optimizer else evidence.missing_option("model")
    return CannotRun(tr("the model's parameters were not recorded"), option)


def verified(evidence: Evidence) -> Verified | Passed:
    """The outcome of a clean result, which is conclusive only if the optimizer was recorded."""
    return Verified() if evidence.header.optimizer else Passed(evidence.missing_option("optimizer"))


def updates(evidence: Evidence) -> pl.DataFrame:
    """The first process's updates with finite gradients: a row for each parameter and update.

    The rows of a parameter are adjacent and in order of step. They have the columns of the tensors
    table, and these:

    - `last_change`: the last step at which the parameter differed from its final value, or -1.
    - `listed`: how many times the optimizer lists it at the end. Null without an optimizer.
    - `total`, `remaining`: its number of updates, in all and from this row on.
    - `is_matrix`, and `parameters`, which is the number of parameters in the frame.
    """
    frame = table(evidence).filter(pl.col("process") == pl.col("process").min())
    frame = frame.drop_nulls(["fingerprint", "name"]).sort(ORDER, maintain_order=True)
    value = pl.col("value")
    frame = (
        frame.with_row_index()
        .with_columns(value=pl.col("fingerprint").hash() ^ pl.col("sketch").hash())
        .with_columns(differs=value != value.last().over("name", "attempt"))
        .with_columns(
            pl.col("index", "sharded", "dtype", "moved_since_start").last().over("name"),
            last_change=pl.col("step").filter("differs").max().over("name").fill_null(-1),
            listed=pl.col("in_optimizer").last().over("name"),
            is_matrix=pl.col("shape").list.len().fill_null(0) > 1,
        )
        .filter(moment=fmt.UPDATE)
        .filter(pl.col("gradient_norm").is_finite().all().over("attempt", "step"))
    )
    if frame.is_empty():
        raise CannotRun(tr("no optimizer step was recorded"))
    return frame.sort("index", maintain_order=True).with_columns(
        total=pl.len().over("name"),
        remaining=NAME.cum_count(reverse=True).over("name"),
        parameters=NAME.n_unique(),
    )


def where(frame: pl.DataFrame, *conditions: pl.Expr) -> pl.DataFrame:
    """Filter `updates` by conditions whose aggregates are taken for each parameter by itself."""
    return frame.filter(condition.over("name") for condition in conditions)


def fraction(hits: pl.DataFrame) -> float:
    """The fraction of all trainable parameters that have a row in `hits`."""
    return hits["name"].n_unique() / hits["parameters"][0] if len(hits) else 0.0


def names(hits: pl.DataFrame) -> dict[str, Any]:
    """The blanks `some`, `all` and `names` of a message about the parameters in `hits`."""
    distinct = hits["name"].unique(maintain_order=True)
    shown = ", ".join(distinct[:2]) + ", …" * (len(distinct) > 2)
    return {"some": len(distinct), "all": hits["parameters"][0], "names": shown}


def extent(hits: pl.DataFrame) -> Extent:
    """The inspected steps at which the first parameter in `hits` showed the fault."""
    steps = hits.filter(name=hits["name"][0])["step"]
    return Extent(steps[0], steps[-1], len(steps), hits["remaining"][0], "steps")


def frozen_steps(evidence: Evidence) -> tuple[Extent, bool] | None:
    """The last steps, if no weight changed in them, and whether the weights had changed before."""
    hashes = evidence.scalar(fmt.WEIGHTS)
    hashes = hashes.filter(pl.col("process") == pl.col("process").min())
    # The first release wrote hashes of 0 under ZeRO-3.
    if (hashes["high"] == 0).all():
        raise _not_recorded(evidence)
    start, last = hashes["first"][0], hashes["last"][-1]
    require_steps(last - start + 1 if len(hashes) > 2 else 0, _MIN_FROZEN_STEPS)
    same = (hashes["low"] == hashes["low"][-1]) & (hashes["high"] == hashes["low"])
    frozen = hashes["first"].filter(until_end(same.fill_null(False).to_numpy()))
    # In low precision, the last updates of a decaying schedule round to zero.
    if len(frozen) < 2 or last - frozen[0] < max(_MIN_FROZEN_STEPS - 1, (last - start) / 5):
        return None
    return steps_extent(frozen[0], last), len(frozen) < len(hashes)
