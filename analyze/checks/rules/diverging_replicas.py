"""Find data-parallel processes whose weights are not the same."""

import polars as pl

from analyze.checks import parameters
from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import extent_of
from analyze.checks.rule import Detection, Fix, Outcome, Verified, check
from dumper import format as fmt
from reports.locale import tr

_SHARDED = tr("the model is sharded, so each process holds different weights")


@check(
    "replicas-diverge",
    tr("The weights differ between processes"),
    Fix(
        tr(
            "Call the DistributedDataParallel wrapper, not its .module, and run the last "
            "micro-batch of a step outside no_sync(). Add all trainable parameters before "
            "wrapping the model, and use the same optimizer settings in every process."
        ),
        trainer=tr(
            "In compute_loss(), call the model that is passed in, not self.model or an unwrapped "
            "model. Add all trainable parameters before train()."
        ),
        lightning=tr(
            "Create all trainable parameters in __init__ or configure_model(), and use the same "
            "learning rate in every process."
        ),
    ),
)
def replicas_diverge(evidence: Evidence) -> Outcome:
    """At the same step, a parameter has different values in processes that started with the same
    weights, or that DistributedDataParallel should keep in sync.

    Not reported: sharded models, tensor parallelism, and replicas that are averaged periodically.
    """
    frame = parameters.table(evidence).drop_nulls("fingerprint")
    if frame["process"].n_unique() < 2:
        if evidence.header.world_size <= 1:
            return None
        raise CannotRun(tr("only one process was recorded"))
    parallel = evidence.header.model.get("parallel")
    if parallel == "tensor" or frame["sharded"].any():
        raise CannotRun(_SHARDED)
    copies = frame.group_by("attempt", "step", "moment", "name", maintain_order=True).agg(
        pl.len(), differs=pl.col("fingerprint").n_unique() > 1
    )
    moments = (
        copies.filter(pl.col("len") > 1)
        .group_by("attempt", "step", "moment")
        .agg(
            pl.len(),
            some=pl.col("differs").sum(),
            example=parameters.NAME.filter("differs").first(),
            only_experts=parameters.MAY_BE_UNUSED.filter("differs").all(),
        )
        .sort(parameters.ORDER)
    )
    updates = moments.filter(moment=fmt.UPDATE)
    if updates.is_empty():
        raise CannotRun(tr("no optimizer step was recorded"))
    hits = updates.filter(pl.col("some") > 0)
    if not updates["some"][-1] or not moments["some"][-1]:
        return None if len(hits) else Verified()
    last, extent = hits.row(-1, named=True), extent_of(hits["step"], "steps", len(updates))
    blanks = {"some": last["some"], "all": last["len"], "name": last["example"]}
    if moments["moment"][0] == fmt.START and not moments["some"][0]:
        message = tr(
            "The processes started with the same weights, but now {some} of {all} parameters "
            "differ, such as {name}. Their gradients are not synchronized, or their optimizers "
            "differ.",
            **blanks,
        )
        return Detection(message, extent)
    if last["only_experts"]:
        return None  # each process has its own experts
    is_ddp = parallel == "data"
    if not is_ddp and not _batches_differ(evidence):
        raise CannotRun(_SHARDED)
    message = tr(
        "{some} of {all} parameters differ between processes from the first step on, such as "
        "{name}. Unless the model is split across the processes, each trains a different model.",
        **blanks,
    )
    return Detection(message, extent, "error" if is_ddp else "warning", is_ddp)


def _batches_differ(evidence: Evidence) -> bool:
    """Processes that hold parts of one model get the same rows."""
    batches = evidence.hashes.group_by("step", "row_hashes").agg(pl.col("process").n_unique())
    return len(batches) > 0 and bool((batches["process"].to_numpy() == 1).mean() > 0.5)
