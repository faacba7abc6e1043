"""Does every trainable tensor learn, once a step, alike on all replicas?"""

import re
from collections.abc import Callable
from itertools import takewhile
from statistics import fmean, median

import polars as pl

from analyze.checks import parameters
from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, find_extent
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.parameters import Course, Moment, named, over
from analyze.checks.rule import Detection, Fix, Outcome, Passed, Verified, check
from dumper import format as fmt
from reports.locale import tr

_LEAST_UPDATES = 3  # LoRA's A has no gradient at first, and a layer may be dropped now and then
_MAY_IDLE = re.compile(r"(?i)expert|pooler|seq_relationship|masked_spec_embed|mask_token")
_OTHER_MODALITY = re.compile(r"(?i)vision|visual|image|audio|multi_?modal|projector")
_SPARSE = re.compile(r"(?i)emb|wte|wpe|shared|expert|relative_attention_bias")
_FEW_MOVE = 0.25


def _lately(course: Course, test: Callable[[Moment], bool]) -> list[Moment]:
    """The last updates, for as long as they pass the test."""
    return list(takewhile(test, reversed(course.updates)))[::-1]


def _has_optimizer(evidence: Evidence) -> Verified | Passed:
    return Verified() if evidence.header.optimizer else Passed("optimizer=")


def _no_gradient(update: Moment) -> bool:
    if update["backwards"] is not None:
        return update["backwards"] == 0 and not update["gradient_norm"]
    return bool(update["in_optimizer"] and update["updates"]) and update["gradient_norm"] is None


def _empty_at_update(update: Moment) -> bool:
    return bool(update["in_optimizer"] and update["updates"]) and not update["gradient_norm"]


@check(
    "gradients-missing",
    tr("Trainable tensors get no gradient"),
    Fix(
        tr(
            "Look between them and the loss for detach(), no_grad() or a module that is never "
            "called. With checkpointing over frozen embeddings, pass use_reentrant=False. Freeze "
            "what is not meant to learn."
        ),
        trainer=tr(
            'Set gradient_checkpointing_kwargs={"use_reentrant": False}, or call '
            "model.enable_input_require_grads(). Check that the adapters are active, and that the "
            "forward pass calls the modules that they target."
        ),
    ),
)
def gradients_missing(evidence: Evidence) -> Outcome:
    """Tensors that ask for a gradient get none, from the start or from some step on. Or it is
    exactly zero at every update, or is cleared before the optimizer sees it.

    Silent on LoRA's A, whose gradient is zero at first, and on unused experts and poolers. The
    idle tower of another modality is a note.
    """
    every = parameters.courses(evidence)
    active = [course for course in every if not _MAY_IDLE.search(course.name)]
    found = _unreached(active, every) or _emptied(active, every)
    if found:
        return found
    reached = all(
        any(item["gradient_norm"] or item["backwards"] for item in course.updates)
        for course in active
    )
    return _has_optimizer(evidence) if reached else Passed()


def _unreached(active: list[Course], every: list[Course]) -> Detection | None:
    runs = {course.name: _lately(course, _no_gradient) for course in active}
    hits = [c for c in active if runs[c.name] and c.still_since(runs[c.name][0]["step"])]
    always = [course for course in hits if len(runs[course.name]) == len(course.updates)]
    lasting = [course for course in hits if len(runs[course.name]) >= _LEAST_UPDATES]
    hits = lasting or (always if 2 * len(always) >= len(every) else [])
    if not hits:
        return None
    own = [course for course in hits if not _OTHER_MODALITY.search(course.name)]
    severity: Severity = "error" if 4 * len(own) >= len(every) else "warning" if own else "note"
    hits = own or hits
    run = runs[hits[0].name]
    if len(run) == len(hits[0].updates):
        message = tr(
            "No gradient reaches {some} of the {all} trainable tensors, so they never change: "
            "{names}.",
            **named(hits, every),
        )
    else:
        message = tr(
            "The gradient has stopped reaching {some} of the {all} trainable tensors: {names}.",
            **named(hits, every),
        )
    return Detection(message, over(run, hits[0]), severity, not hits[0].last["sharded"])


def _emptied(active: list[Course], every: list[Course]) -> Detection | None:
    def unfed(course: Course) -> bool:
        run = _lately(course, _empty_at_update)
        if len(run) < _LEAST_UPDATES:
            return False
        # Some optimizers clear the gradient themselves, once they have used it.
        return course.still_since(run[0]["step"]) or run[-1]["state_rms"] == 0

    hits = [course for course in active if course.is_matrix and unfed(course)]
    if not hits:
        return None
    run = _lately(hits[0], _empty_at_update)
    spread, confirmed = over(run, hits[0]), not hits[0].last["sharded"]
    if all(course.updates[-1]["gradient_norm"] is None for course in hits) and run[-1]["backwards"]:
        message = tr(
            "The gradients of {some} of the {all} trainable tensors are computed, but are gone "
            "when the optimizer steps: {names}.",
            **named(hits, every),
        )
        fix = tr("Call backward(), then optimizer.step(), and only then zero_grad().")
        return Detection(message, spread, "error", confirmed, fix=fix)
    message = tr(
        "The gradient of {some} of the {all} trainable tensors is exactly zero at every update: "
        "{names}.",
        **named(hits, every),
    )
    fix = tr(
        "Look for a factor of zero on their way to the loss: two matrices that both start at "
        "zero, a scale or a clipping norm of 0, zero_grad() before step(), or float16 without a "
        "loss scale."
    )
    severity: Severity = "error" if 4 * len(hits) >= len(every) else "warning"
    return Detection(message, spread, severity, confirmed, fix=fix)


@check(
    "gradients-not-cleared",
    tr("A gradient is used more than once"),
    Fix(
        tr("Call zero_grad() after each optimizer.step(), on every optimizer that you step."),
        trainer=tr(
            "Trainer clears only the gradients of trainer.model: register every trained tensor "
            "in it, and do not step an optimizer of your own."
        ),
        lightning=tr(
            "With automatic_optimization = False, call zero_grad() on each optimizer yourself. "
            "Check any override of optimizer_zero_grad."
        ),
    ),
)
def gradients_not_cleared(evidence: Evidence) -> Outcome:
    """After an update, the next backward pass finds the old gradient and adds to it. Or the
    optimizer steps more often than there are gradients, or lists a tensor twice.

    Silent on accumulation, and on loops that clear between the forward and the backward pass.
    """
    every = parameters.courses(evidence)

    def piled(course: Course) -> list[Moment]:
        seen = [item for item in course.updates if item["leftover"] is not None]
        hits = [item for item in seen if item["leftover"]]
        lasting = len(hits) > 1 and all(item["leftover"] for item in seen[-2:])
        return hits if (lasting or 2 * len(hits) > len(seen)) and not course.is_still else []

    hits = [course for course in every if piled(course)]
    # Outside the optimizer, a lookup that renormalises its rows looks like an update.
    if any(course.last["in_optimizer"] or not _SPARSE.search(course.name) for course in hits):
        message = tr(
            "The gradients of {some} of the {all} trainable tensors are not cleared after an "
            "update, so each step adds to all those before it: {names}.",
            **named(hits, every),
        )
        return Detection(message, over(piled(hits[0]), hits[0]))
    if hits := [course for course in every if (course.last["in_optimizer"] or 0) > 1]:
        message = tr(
            "The optimizer lists {some} of the {all} trainable tensors more than once, so each "
            "step updates them twice: {names}.",
            **named(hits, every),
        )
        fix = tr("List each tensor once. Tied weights appear under two modules.")
        return Detection(message, over(hits[0].updates, hits[0]), "warning", fix=fix)
    busiest = max(every, key=lambda course: sum(item["backwards"] or 0 for item in course.updates))
    again = [
        item for item in busiest.updates if 0 < (item["backwards"] or 0) < (item["updates"] or 0)
    ]
    if 2 * len(again) > len(busiest.updates):
        message = tr(
            "The optimizer steps {updates} times for {backwards} backward pass.",
            updates=again[0]["updates"],
            backwards=again[0]["backwards"],
        )
        fix = tr("Step once. scaler.step(optimizer) and a trainer's own step each count as one.")
        return Detection(message, over(again, busiest), "warning", fix=fix)
    if all(item["leftover"] is None for course in every for item in course.updates):
        raise CannotRun(tr("no backward pass was seen after an update"))
    return Verified()


@check(
    "updates-lost",
    tr("Gradients do not become updates"),
    Fix(
        tr(
            "Create the optimizer from model.parameters() once the model is complete: after "
            "resizing, adding adapters or a head, and unfreezing."
        ),
        trainer=tr(
            "Finish the model before you create the Trainer, or give optimizers= all of its "
            "trainable parameters."
        ),
        lightning=tr(
            "Return an optimizer over all trainable parameters from configure_optimizers."
        ),
    ),
)
def updates_lost(evidence: Evidence) -> Outcome:
    """Tensors get a gradient and never change: the optimizer does not hold them, the model does
    not list them, or their group's rate is 0. Or most updates round to nothing in 16-bit weights.
    Or only some of a step's micro-batches reach the update.

    Silent on tensors that a second optimizer moves, on rows of an embedding that are not used,
    and on master weights in float32.
    """
    every = parameters.courses(evidence)
    found = _left_out(every) or _discarded(evidence, every) or _rounded(evidence, every)
    if found:
        return found
    fed = [c for c in every if any(item["gradient_norm"] for item in c.updates)]
    moving = fed and not any(course.is_still for course in fed)
    return _has_optimizer(evidence) if moving or not evidence.header.optimizer else Passed()


def _left_out(every: list[Course]) -> Detection | None:
    def is_stuck(course: Course) -> bool:
        fed = [item for item in course.updates if item["backwards"] or item["gradient_norm"]]
        # A second optimizer may be in its warm-up, or a whole step may round away in a norm.
        if len(fed) < _LEAST_UPDATES or (course.is_coarse and not course.is_matrix):
            return False
        return course.still_since(course.updates[-_LEAST_UPDATES]["step"]) and (
            course.is_still or course.last["in_optimizer"] == 0
        )

    stuck = [course for course in every if is_stuck(course) and not _MAY_IDLE.search(course.name)]
    fix = None
    if hits := [course for course in stuck if course.name.startswith(fmt.UNREGISTERED)]:
        message = tr(
            "{some} weights take part in the forward pass but are not among the model's "
            "parameters, so they are neither trained nor saved.",
            some=len(hits),
        )
        fix = tr("Keep layers in nn.ModuleList or nn.ModuleDict, and create them in __init__.")
    elif hits := [course for course in stuck if course.last["in_optimizer"] == 0]:
        message = tr(
            "The optimizer does not hold {some} of the {all} trainable tensors. They get "
            "gradients and do not change: {names}.",
            **named(hits, every),
        )
    elif len(stuck) == len(every):
        return None  # that is weights-frozen
    elif hits := [c for c in stuck if all(item["learning_rate"] == 0 for item in c.updates)]:
        message = tr(
            "The learning rate is 0 for {some} of the {all} trainable tensors: {names}.",
            **named(hits, every),
        )
        fix = tr("Give each parameter group a rate, and let the schedule set all of them.")
    elif hits := [c for c in stuck if c.last["in_optimizer"] is None and c.is_matrix]:
        message = tr(
            "{some} of the {all} trainable tensors get gradients and do not change: {names}.",
            **named(hits, every),
        )
    else:
        return None
    confirmed = not hits[0].last["sharded"]
    severity: Severity = (
        "error" if confirmed and hits[0].last["in_optimizer"] is not None else "warning"
    )
    return Detection(message, over(hits[0].updates, hits[0]), severity, confirmed, fix=fix)


def _discarded(evidence: Evidence, every: list[Course]) -> Detection | None:
    fed = [course for course in every if course.updates[-1]["gradient_norm"]]
    wiped = [
        course
        for course in fed
        if 2 * sum(item["accumulated"] is False for item in course.updates) > len(course.updates)
    ]
    # An update that a scaler skips is cleared in the same way, but only now and then.
    if 2 * len(wiped) > len(fed) and (
        len(wiped[0].updates) > 1 or evidence.scalar(fmt.SKIPPED).is_empty()
    ):
        hits = [item for item in wiped[0].updates if item["accumulated"] is False]
        message = tr(
            "The gradients are cleared between the micro-batches of one update, so only the last "
            "of {count} counts.",
            count=hits[-1]["micro_batches"],
        )
        fix = tr("Call zero_grad() only after optimizer.step(), not for each micro-batch.")
        return Detection(message, over(hits, wiped[0]), fix=fix)
    # A loop may add up its losses and call backward() once, so ask the logits what arrived.
    call = ("attempt", "process", "step")
    arrived = evidence.gradient_calls.group_by(call).len()
    recorded = evidence.records.group_by(call).agg(all=pl.col("micro_batch").n_unique())
    steps = arrived.join(recorded, call).sort("step")
    lacking = steps.filter(pl.col("len") < pl.col("all"))
    if len(lacking) > 1 and 2 * len(lacking) > len(steps):
        message = tr(
            "Only {some} of a step's {all} micro-batches reach the backward pass.",
            some=lacking["len"][0],
            all=lacking["all"][0],
        )
        fix = tr("Call backward() for each micro-batch, or add up the losses without .item().")
        spread = Extent(lacking["step"][0], lacking["step"][-1], len(lacking), len(steps), "steps")
        return Detection(message, spread, fix=fix)
    return None


def _rounded(evidence: Evidence, every: list[Course]) -> Detection | None:
    def at_full_rate(course: Course) -> list[Moment]:
        peak = max(item["learning_rate"] or 0 for item in course.updates)
        return [
            item
            for item in course.updates
            if (item["learning_rate"] or 0) >= peak / 2
            and item["moved"] is not None
            and (item["gradient_norm"] or (item["backwards"] and item["in_optimizer"] is None))
        ]

    dense = [c for c in every if c.is_matrix and not _SPARSE.search(c.name) and at_full_rate(c)]
    hits = [c for c in dense if median(item["moved"] for item in at_full_rate(c)) < _FEW_MOVE]
    # Small updates that are carried over or rounded at random do arrive in the end.
    hits = [course for course in hits if (course.last["moved_since_start"] or 0) < 2 * _FEW_MOVE]
    if 2 * len(hits) <= len(dense) or all(course.is_still for course in every):
        return None
    updates = at_full_rate(hits[0])
    if len(hits[0].updates) < _LEAST_UPDATES or _is_warming_up(evidence):
        return None
    message = tr(
        "An update changes only {share:.0%} of the values in {some} of the {all} trainable "
        "tensors. The rest is too small for {dtype} weights, and rounds to nothing.",
        share=fmean(median(item["moved"] for item in at_full_rate(course)) for course in hits),
        some=len(hits),
        all=len(every),
        dtype=hits[0].last["dtype"],
    )
    fix = Fix(
        tr(
            "Keep the trainable weights in float32 and compute under autocast, or use an "
            "optimizer with master weights or stochastic rounding. Check the learning rate."
        ),
        trainer=tr(
            "Load the model with dtype=torch.float32 and set bf16=True, or train float32 "
            "adapters. Check learning_rate."
        ),
        lightning=tr('Use precision="bf16-mixed" with float32 weights, not "bf16-true".'),
    )
    own = evidence.header.optimizer.get("class") in ("Adam", "AdamW", "SGD")
    return Detection(message, over(updates, hits[0]), "warning", own, fix=fix)


def _is_warming_up(evidence: Evidence) -> bool:
    rates = evidence.scalar(fmt.LEARNING_RATE)["high"].drop_nulls()
    return len(rates) > 1 and rates[-1] > rates[-2] and rates[-1] == rates.max()


@check(
    "replicas-diverge",
    tr("Replicas have different weights"),
    Fix(
        tr(
            "Call the DistributedDataParallel wrapper, not its .module, and leave no_sync() for "
            "the last micro-batch. Add every trainable tensor before wrapping, and step all "
            "processes alike."
        ),
        trainer=tr(
            "In compute_loss, call the model that is passed in, not self.model or an unwrapped "
            "one. Add every trainable tensor before train()."
        ),
        lightning=tr(
            "Create every trainable tensor in __init__ or configure_model, and give all processes "
            "the same learning rate."
        ),
    ),
)
def replicas_diverge(evidence: Evidence) -> Outcome:
    """At one step, a tensor's fingerprint differs between processes that started with the same
    weights, or that DistributedDataParallel should keep equal.

    Silent on shards, on tensor parallelism, and on replicas that are averaged now and then.
    """
    frame = parameters.table(evidence).drop_nulls("fingerprint")
    if frame["process"].n_unique() < 2:
        if evidence.header.world_size <= 1:
            return None
        raise CannotRun(tr("only one process was recorded"))
    parallel = evidence.header.model.get("parallel")
    if parallel == "tensor" or frame["sharded"].any():
        raise CannotRun(tr("the model is sharded, so processes hold different weights"))
    copies = frame.group_by("attempt", "step", "moment", "name", maintain_order=True).agg(
        pl.len(), differs=pl.col("fingerprint").n_unique() > 1
    )
    moments = (
        copies.filter(pl.col("len") > 1)
        .group_by("attempt", "step", "moment")
        .agg(pl.len(), names=pl.col("name").filter("differs"), some=pl.col("differs").sum())
        .sort(parameters.ORDER)
    )
    updates = moments.filter(pl.col("moment") == fmt.UPDATE)
    if updates.is_empty():
        raise CannotRun(tr("no update was seen"))
    hits = updates.filter(pl.col("some") > 0)
    if not updates["some"][-1] or not moments["some"][-1]:
        return Passed() if len(hits) else Verified()
    alike = moments["moment"][0] == fmt.START and not moments["some"][0]
    last = hits.row(-1, named=True)
    if not alike and all(_MAY_IDLE.search(name) for name in last["names"]):
        return None  # each process has experts of its own
    blanks = {"some": last["some"], "all": last["len"], "name": last["names"][0]}
    spread = Extent(hits["step"][0], last["step"], len(hits), len(updates), "steps")
    if alike:
        message = tr(
            "The processes started with the same weights, and now {some} of {all} tensors differ, "
            "such as {name}: their gradients are not shared, or their updates are not the same.",
            **blanks,
        )
        return Detection(message, spread)
    if parallel != "data" and not _have_own_batches(evidence):
        raise CannotRun(tr("the model is sharded, so processes hold different weights"))
    message = tr(
        "{some} of {all} tensors differ between processes from the first step on, such as {name}. "
        "Unless the model is split between them, they train different models.",
        **blanks,
    )
    confirmed = parallel == "data"
    return Detection(message, spread, "error" if confirmed else "warning", confirmed)


def _have_own_batches(evidence: Evidence) -> bool:
    """Processes that hold parts of one model are fed the same rows."""
    batches = evidence.hashes.group_by("step", "row_hashes").agg(pl.col("process").n_unique())
    return len(batches) > 0 and bool((batches["process"].to_numpy() == 1).mean() > 0.5)


@check(
    "dropout-off",
    tr("Dropout is in the wrong mode"),
    Fix(
        tr(
            "Call model.train() before training and after each evaluation, and model.eval() for it."
        ),
        lightning=tr(
            "Lightning keeps the mode that it finds, and from_pretrained gives eval mode: call "
            "train() on the model in __init__."
        ),
    ),
)
def dropout_off(evidence: Evidence) -> Outcome:
    """The model has dropout, and trains in eval mode, from the start or after an evaluation. Or it
    is evaluated in train mode. It is a note.

    Silent on models whose dropout rates are all 0, and on a smaller part that stays in eval mode.
    """
    evidence.require_training()
    if evidence.modes.is_empty():
        if evidence.header.model:
            raise CannotRun(tr("this dump does not say whether the model has dropout"))
        raise CannotRun(tr("no model was given"), "model=")
    off = 2 * pl.col("dropouts_on") < pl.col("dropouts")
    trained = evidence.modes.filter(split=fmt.TRAIN).sort("step").with_columns(hit=off)
    evaluated = evidence.modes.filter(~pl.col("split").is_in(fmt.TRAINING_SPLITS)).sort("step")
    messages = (
        tr("The model has dropout, but trains in eval mode, so the dropout does nothing."),
        tr("The model is evaluated in train mode, so dropout makes its figures worse and noisy."),
    )
    frames = trained, evaluated.with_columns(hit=pl.col("dropouts_on") > 0)
    for frame, message in zip(frames, messages, strict=True):
        steps, hits = frame["step"].to_numpy(), frame["hit"].to_numpy()
        if spread := find_extent(steps, hits, 1e-3, unit="steps", least=1):
            return Detection(message, spread, "note")
    return Verified()
