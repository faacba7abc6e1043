"""Find gradients that are missing, and gradients that are used more than once."""

import polars as pl

from analyze.checks import parameters
from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.findings import Severity
from analyze.checks.parameters import (
    HAD_BACKWARD,
    HAD_GRADIENT,
    MIN_UPDATES,
    NAME,
    extent,
    names,
    where,
)
from analyze.checks.rule import Detection, Fix, Outcome, Verified, check
from reports.locale import tr, trn

_OTHER_MODALITY = NAME.str.contains(r"(?i)vision|visual|image|audio|multi_?modal|projector")
_WAS_STEPPED = (pl.col("in_optimizer") > 0) & (pl.col("updates") > 0)
_UNCHANGED_SINCE = pl.col("step").first() > pl.col("last_change")


def _last_updates(updates: pl.DataFrame, condition: pl.Expr) -> pl.DataFrame:
    """Each parameter's last updates, as far back as the condition holds."""
    return where(updates, (~condition.fill_null(False)).cum_sum(reverse=True) == 0)


@check(
    "gradients-missing",
    tr("Trainable parameters get no gradient"),
    Fix(
        tr(
            "Look for detach(), torch.no_grad() or a module that is never called between these "
            "parameters and the loss. For gradient checkpointing with frozen embeddings, pass "
            "use_reentrant=False. Set requires_grad=False on parameters that should not train."
        ),
        trainer=tr(
            'Set gradient_checkpointing_kwargs={"use_reentrant": False}, or call '
            "model.enable_input_require_grads(). With PEFT, check that the adapters are active "
            "and that forward() calls the modules in target_modules."
        ),
    ),
)
def gradients_missing(evidence: Evidence) -> Outcome:
    """Parameters with `requires_grad=True` get no gradient, from the start or from a later step.
    It is also reported if their gradient is always zero, or is cleared before `optimizer.step()`.
    An unused vision or audio encoder is only a note.

    Not reported: LoRA's A matrices, whose gradient is zero at first, and unused experts or poolers.
    """
    updates = parameters.updates(evidence).filter(~parameters.MAY_BE_UNUSED)
    if found := _no_gradient(updates) or _zero_gradient(updates):
        return found
    unseen = where(updates, ~(HAD_GRADIENT | HAD_BACKWARD).any())
    return None if len(unseen) else parameters.verified(evidence)


def _no_gradient(updates: pl.DataFrame) -> Detection | None:
    missing = (
        pl.when(pl.col("backwards").is_null())
        .then(_WAS_STEPPED & pl.col("gradient_norm").is_null())
        .otherwise(~HAD_BACKWARD & ~HAD_GRADIENT)
    )
    unchanged = where(_last_updates(updates, missing), _UNCHANGED_SINCE)
    hits = where(unchanged, pl.col("remaining").first() >= MIN_UPDATES)
    if hits.is_empty():
        # In a very short run, most parameters must never have had a gradient.
        hits = where(unchanged, pl.col("remaining").first() == pl.col("total"))
        if parameters.fraction(hits) < 0.5:
            return None
    severity: Severity = "note"
    if len(of_text := hits.filter(~_OTHER_MODALITY)):
        hits, severity = of_text, _severity(of_text)
    message = tr(
        "{some} of {all} trainable parameters get no gradient, so they never change: {names}.",
        **names(hits),
    )
    if hits["remaining"][0] < hits["total"][0]:
        message = tr(
            "{some} of {all} trainable parameters stopped getting gradients: {names}.",
            **names(hits),
        )
    return Detection(message, extent(hits), severity, not hits["sharded"][0])


def _zero_gradient(updates: pl.DataFrame) -> Detection | None:
    hits = where(
        _last_updates(updates.filter("is_matrix"), _WAS_STEPPED & ~HAD_GRADIENT),
        pl.col("remaining").first() >= MIN_UPDATES,
        # Some optimizers clear the gradient themselves, after they have used it.
        _UNCHANGED_SINCE | (pl.col("state_rms").last() == 0),
    )
    if hits.is_empty():
        return None
    last, confirmed = hits.filter(remaining=1), not hits["sharded"][0]
    if last["gradient_norm"].is_null().all() and last["backwards"][0]:
        message = tr(
            "The gradients of {some} of {all} trainable parameters are computed, but are cleared "
            "before optimizer.step(): {names}.",
            **names(hits),
        )
        fix = tr("Call loss.backward(), then optimizer.step(), and only then zero_grad().")
        return Detection(message, extent(hits), "error", confirmed, fix=fix)
    message = tr(
        "The gradient of {some} of {all} trainable parameters is exactly zero at every step: "
        "{names}.",
        **names(hits),
    )
    fix = tr(
        "Look for what makes the gradient zero: two matrices that are both initialized to zero, a "
        "scale or max_grad_norm of 0, zero_grad() before step(), or float16 without a GradScaler."
    )
    return Detection(message, extent(hits), _severity(hits), confirmed, fix=fix)


def _severity(hits: pl.DataFrame) -> Severity:
    return "error" if parameters.fraction(hits) >= 0.25 else "warning"


@check(
    "gradients-not-cleared",
    tr("Gradients are used more than once"),
    Fix(
        tr("Call zero_grad() after each optimizer.step(), on every optimizer."),
        trainer=tr(
            "Trainer clears only the gradients of trainer.model. Register every trained parameter "
            "in that model, and do not call step() on an optimizer of your own."
        ),
        lightning=tr(
            "With automatic_optimization = False, call zero_grad() on each optimizer yourself. "
            "If you override optimizer_zero_grad(), check that it clears the gradients."
        ),
    ),
)
def gradients_not_cleared(evidence: Evidence) -> Outcome:
    """After `optimizer.step()`, the next backward pass adds to the old gradient, because
    `zero_grad()` was not called. It is also reported if `step()` is called twice for one backward
    pass, or if the optimizer lists a parameter twice.

    Not reported: gradient accumulation, and `zero_grad()` between the forward and backward pass.
    """
    updates, leftover = parameters.updates(evidence), pl.col("leftover")
    observed = updates.drop_nulls("leftover")
    lasts = (leftover.sum() > 1) & leftover.tail(2).all()
    hits = where(observed, lasts | (leftover.mean() > 0.5))
    hits = hits.filter(leftover, ~parameters.NEVER_CHANGED)
    # Without an optimizer, an embedding that renormalizes its rows looks like an update.
    if len(hits.filter((pl.col("listed") > 0) | ~parameters.IS_SPARSE)):
        message = tr(
            "The gradients of {some} of {all} trainable parameters are not cleared after "
            "optimizer.step(), so they add up from step to step: {names}.",
            **names(hits),
        )
        return Detection(message, extent(hits))
    if len(hits := updates.filter(pl.col("listed") > 1)):
        message = tr(
            "The optimizer lists {some} of {all} trainable parameters more than once, so each "
            "step updates them twice: {names}.",
            **names(hits),
        )
        fix = tr("Give the optimizer each parameter once. Tied weights appear in two modules.")
        return Detection(message, extent(hits), "warning", fix=fix)
    busiest = updates.filter(NAME.get(pl.sum("backwards").over("name").arg_max()) == NAME)
    hits = busiest.filter(HAD_BACKWARD, pl.col("backwards") < pl.col("updates"))
    if 2 * len(hits) > len(busiest):
        message = trn(
            "optimizer.step() is called {updates} times for {n} backward pass.",
            "optimizer.step() is called {updates} times for {n} backward passes.",
            hits["backwards"][0],
            updates=hits["updates"][0],
        )
        fix = tr("Call step() once. scaler.step(optimizer) and trainers already call it for you.")
        return Detection(message, extent(hits), "warning", fix=fix)
    if observed.is_empty():
        raise CannotRun(tr("no backward pass was recorded after an optimizer step"))
    return Verified()
