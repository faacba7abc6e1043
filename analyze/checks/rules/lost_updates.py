"""Find weights that do not change although training goes on."""

import polars as pl

from analyze.checks import parameters
from analyze.checks.evidence import Evidence
from analyze.checks.extent import extent_of
from analyze.checks.findings import Severity
from analyze.checks.gradients import PROCESS
from analyze.checks.parameters import HAD_BACKWARD, HAD_GRADIENT, MIN_UPDATES, extent, names, where
from analyze.checks.rule import Detection, Fix, Outcome, check
from dumper import format as fmt
from reports.locale import tr

_FEW_VALUES = 0.25  # the fraction of a matrix that an update should change, at the least
_CREATE_OPTIMIZER_LAST = Fix(
    tr(
        "Create the optimizer from model.parameters() last: after wrapping or moving the model, "
        "resizing the embeddings, adding adapters or a head, and unfreezing layers. Check that "
        "optimizer.step() is called."
    ),
    trainer=tr(
        "Make all changes to the model before you create the Trainer. If you pass optimizers=, "
        "create the optimizer last, from all trainable parameters."
    ),
    lightning=tr("In configure_optimizers(), give the optimizer all trainable parameters."),
)


@check("weights-frozen", tr("The weights do not change"), _CREATE_OPTIMIZER_LAST)
def weights_frozen(evidence: Evidence) -> Detection | None:
    """All trainable weights stay exactly the same for 8 steps or more, until the end of the run.

    Not reported: a frozen base model whose adapters are trained.
    """
    evidence.require_training()
    frozen = parameters.frozen_steps(evidence)
    message = tr(
        "No trainable weight changes during these steps. The optimizer probably holds other "
        "parameters than the model uses."
    )
    # One process's shard may hold only parameters that are unused.
    return frozen and Detection(message, frozen[0], confirmed=not evidence.tensors["sharded"].any())


@check("updates-lost", tr("Gradients do not update the weights"), _CREATE_OPTIMIZER_LAST)
def updates_lost(evidence: Evidence) -> Outcome:
    """Parameters get gradients but never change, because they are not in the optimizer, are not
    registered in the model, or have a learning rate of 0. It is also reported if most updates are
    too small for 16-bit weights, or if only some micro-batches of a step count.

    Not reported: parameters that a second optimizer updates, unused rows of an embedding, and
    float32 master weights.
    """
    updates = parameters.updates(evidence)
    trained = updates.filter(HAD_GRADIENT)
    all_changed = len(trained) and trained.filter(parameters.NEVER_CHANGED).is_empty()
    return (
        _not_updated(updates)
        or _cleared_early(evidence, updates)
        or _missing_backward(evidence)
        or _rounded_away(evidence, updates)
        or (parameters.verified(evidence) if all_changed or not evidence.header.optimizer else None)
    )


def _not_updated(updates: pl.DataFrame) -> Detection | None:
    listed = pl.col("listed")
    # A whole update of a 16-bit norm or bias may round to zero.
    precise = pl.col("is_matrix") | ~pl.col("dtype").is_in(["bfloat16", "float16"])
    stuck = where(
        updates.filter(~parameters.MAY_BE_UNUSED, precise),
        # A second optimizer may still be in its warmup.
        (HAD_BACKWARD | HAD_GRADIENT).sum() >= MIN_UPDATES,
        pl.col("step").tail(MIN_UPDATES).first() > pl.col("last_change"),
    ).filter(parameters.NEVER_CHANGED | (listed == 0))
    fix = None
    if len(hits := stuck.filter(parameters.NAME.str.starts_with(fmt.UNREGISTERED))):
        message = tr(
            "The forward pass uses weights that are not in model.parameters() ({some} found), so "
            "they are neither trained nor saved.",
            some=hits["name"].n_unique(),
        )
        fix = tr("Create layers in __init__, and keep them in nn.ModuleList or nn.ModuleDict.")
    elif len(hits := stuck.filter(listed == 0)):
        message = tr(
            "{some} of {all} trainable parameters are not in the optimizer, so they get gradients "
            "but do not change: {names}.",
            **names(hits),
        )
    elif parameters.fraction(stuck) == 1:
        return None  # reported as weights-frozen
    elif len(hits := where(stuck, pl.col("learning_rate").eq_missing(0).all())):
        message = tr(
            "The learning rate is 0 for {some} of {all} trainable parameters: {names}.",
            **names(hits),
        )
        fix = tr("Give every parameter group a learning rate, and let the scheduler set them all.")
    elif len(hits := stuck.filter(listed.is_null(), "is_matrix")):
        message = tr(
            "{some} of {all} trainable parameters get gradients but do not change: {names}.",
            **names(hits),
        )
    else:
        return None
    confirmed = not hits["sharded"][0]
    severity: Severity = "error" if confirmed and hits["listed"][0] is not None else "warning"
    return Detection(message, extent(hits), severity, confirmed, fix=fix)


def _cleared_early(evidence: Evidence, updates: pl.DataFrame) -> Detection | None:
    cleared = pl.col("accumulated").eq_missing(False)
    trained = where(updates, HAD_GRADIENT.last())
    hits = where(trained, cleared.mean() > 0.5).filter(cleared)
    if 2 * hits["name"].n_unique() <= trained["name"].n_unique():
        return None
    # An update that a GradScaler skips is cleared in the same way, but only now and then.
    if hits["total"][0] == 1 and len(evidence.scalar(fmt.SKIPPED)):
        return None
    message = tr(
        "The gradients are cleared between the micro-batches of a step, so only the last of "
        "{count} micro-batches counts.",
        count=hits["micro_batches"][-1],
    )
    fix = tr("Call zero_grad() only after optimizer.step(), not for each micro-batch.")
    return Detection(message, extent(hits), fix=fix)


def _missing_backward(evidence: Evidence) -> Detection | None:
    """A loop may add up its losses and call backward() once, so count gradients of the logits."""
    arrived = evidence.gradient_calls.group_by(PROCESS).len()
    recorded = evidence.records.group_by(PROCESS).agg(all=pl.col("micro_batch").n_unique())
    steps = arrived.join(recorded, PROCESS).sort("step")
    hits = steps.filter(pl.col("len") < pl.col("all"))
    if len(hits) < 2 or 2 * len(hits) <= len(steps):
        return None
    message = tr(
        "The backward pass covers only {some} of the {all} micro-batches of a step.",
        some=hits["len"][0],
        all=hits["all"][0],
    )
    fix = tr("Call backward() for each micro-batch, or add up the losses without .item().")
    return Detection(message, extent_of(hits["step"], "steps", len(steps)), fix=fix)


def _rounded_away(evidence: Evidence, updates: pl.DataFrame) -> Detection | None:
    rate, moved = pl.col("learning_rate").fill_null(0), pl.col("moved")
    dense = where(updates, rate >= rate.max() / 2).filter(
        "is_matrix",
        ~parameters.IS_SPARSE,
        moved.is_not_null(),
        HAD_GRADIENT | (HAD_BACKWARD & pl.col("in_optimizer").is_null()),
    )
    # With Kahan summation or stochastic rounding, small updates do add up over time.
    hits = where(dense, moved.median() < _FEW_VALUES)
    hits = hits.filter(pl.col("moved_since_start").fill_null(0) < 2 * _FEW_VALUES)
    if 2 * hits["name"].n_unique() <= dense["name"].n_unique() or hits["total"][0] < MIN_UPDATES:
        return None
    if updates.filter(~parameters.NEVER_CHANGED).is_empty() or _is_warming_up(evidence):
        return None
    message = tr(
        "In {some} of {all} trainable parameters, a step changes only {fraction:.0%} of the "
        "values. The other updates are too small for {dtype} weights and are rounded away.",
        fraction=hits.group_by("name").agg(moved.median())["moved"].mean(),
        some=hits["name"].n_unique(),
        all=hits["parameters"][0],
        dtype=hits["dtype"][0],
    )
    fix = Fix(
        tr(
            "Keep the trainable weights in float32 and use torch.autocast, or use an optimizer "
            "with master weights or stochastic rounding. Check that the learning rate is not too "
            "low."
        ),
        trainer=tr(
            "Load the model with dtype=torch.float32 and set bf16=True, or train float32 "
            "adapters. Check that learning_rate is not too low."
        ),
        lightning=tr('Use precision="bf16-mixed" with float32 weights, not "bf16-true".'),
    )
    keeps_no_copy = evidence.header.optimizer.get("class") in ("Adam", "AdamW", "SGD")
    return Detection(message, extent(hits), "warning", keeps_no_copy, fix=fix)


def _is_warming_up(evidence: Evidence) -> bool:
    rates = evidence.scalar(fmt.LEARNING_RATE)["high"].drop_nulls()
    return len(rates) > 1 and rates[-1] > rates[-2] and rates[-1] == rates.max()
