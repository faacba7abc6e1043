"""Find a loss that uses other labels, another scale or uneven weights than the batch implies."""

import numpy as np
import polars as pl

from analyze.checks import gradients
from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import extent_of, until_end
from analyze.checks.findings import Severity
from analyze.checks.gradients import MIN_TARGETS, READABLE, TRAINS_LABEL
from analyze.checks.losses import columns, is_smoothed_kl
from analyze.checks.rule import Detection, Fix, Outcome, Passed, Verified, check
from analyze.checks.rules.label_shift import calls_with_other_shift
from dumper import format as fmt
from reports.locale import Phrase, tr

_WEIGHT, _LABEL = pl.col("weights"), pl.col("declared_ids")
_EVEN = 1.15  # label smoothing makes equal weights differ by about this ratio


@check(
    "loss-mismatch",
    tr("The loss does not match the labels"),
    Fix(
        tr(
            "Check what the loss is divided by: twice by the accumulation steps, by the number of "
            "processes, or by all positions including padding. Pass the loss to record() before "
            "you divide it for gradient accumulation."
        ),
        trainer=tr(
            "In compute_loss() or the model's forward(), divide the summed loss by "
            "num_items_in_batch, and not also by the accumulation steps or the number of processes."
        ),
        lightning=tr(
            "In training_step(), return the mean loss over the labelled tokens. Do not divide it "
            "by the accumulation steps or the number of processes."
        ),
    ),
)
def loss_mismatch(evidence: Evidence) -> Outcome:
    """The loss is not the cross-entropy of the labels in the batch. Its value shows a constant
    factor, or a mean that includes positions without a label. Its gradient shows other labels,
    labels that are left out, positions that should be ignored, or a wrong division for gradient
    accumulation. It is also reported if the loss of a masked LM shifts the labels, or if the ranks
    were recorded with another shift than the loss used.

    Not reported: label smoothing, added loss terms, distillation, summed losses and preference
    losses.
    """
    if found := _wrong_shift(evidence):
        return found
    if evidence.has_preference_pairs or evidence.header.settings.get("loss_type") == "dft":
        return None
    batches = evidence.batches.filter(pl.col("nll") > 0.02)
    obstacle = None
    if len(batches) < 2:
        obstacle = tr("fewer than two whole batches were recorded with their loss")
    elif len(evidence.padding_targets) > 0.01 * int(batches["targets"].sum()):
        obstacle = tr("the labels contain padding, which the loss may or may not include")
    elif not is_smoothed_kl(batches, evidence.header.logit_width) and (
        found := _wrong_scale(batches)
    ):
        return found
    try:
        frame = gradients.positions(evidence)
    except CannotRun as error:
        if obstacle:
            raise CannotRun(obstacle) from None
        return Passed(error.option)
    labelled = frame.filter(READABLE, ~_LABEL.is_in(list(evidence.roles.pads)))
    return (
        _wrong_labels(evidence, frame, labelled)
        or _wrong_positions(evidence, frame, labelled)
        or _wrong_accumulation(evidence, frame)
        or (Verified() if len(labelled.filter(TRAINS_LABEL)) > 0.98 * len(labelled) else None)
    )


def _wrong_shift(evidence: Evidence) -> Detection | None:
    if calls := calls_with_other_shift(evidence):
        steps = evidence.records.filter(pl.col("call").is_in(calls)).unique("call")["step"]
        message = tr(
            "The ranks were recorded with another label shift than the loss used, so they are the "
            "ranks of the wrong tokens. This does not affect the training itself."
        )
        upgrade = tr("Record the run again with this version of ranklens.")
        in_loop = tr("Record the run again, and pass loss= to record() from the first batch on.")
        extent = extent_of(steps, "batches", evidence.calls)
        return Detection(message, extent, "warning", fix=Fix(in_loop, upgrade, lightning=upgrade))
    if evidence.task == "masked" and evidence.header.shift and len(evidence.batches):
        message = tr(
            "The loss shifts the labels of a masked LM, so each masked token is predicted from the "
            "position before its mask."
        )
        fix = tr("Compute the loss from the logits and the labels without shifting them.")
        extent = extent_of(evidence.batches["step"], "batches")
        return Detection(message, extent, fix=fix, **evidence.targets.example(evidence, 0))
    return None


def _wrong_labels(
    evidence: Evidence, frame: pl.DataFrame, labelled: pl.DataFrame
) -> Detection | None:
    wrong = labelled.filter(~TRAINS_LABEL)
    trained = (wrong["weights"] > 0).sum()
    if len(wrong) < max(MIN_TARGETS, len(labelled) / 2) or not trained:
        return None
    extent = extent_of(wrong["step"], "tokens", len(labelled))
    example = gradients.example(evidence, wrong)
    if gradients.labels_are_permuted(frame):
        message = tr(
            "The gradient shows that the loss pairs the logits with labels from other positions of "
            "the batch."
        )
        fix = tr(
            "Flatten the logits and the labels in the same order, and shift each row separately. "
            "Swap dimensions with transpose(), not view()."
        )
        return Detection(message, extent, fix=fix, **example)
    if len(wrong) < 0.9 * len(labelled) or trained < MIN_TARGETS:
        return None
    message = tr(
        "The gradient shows that the loss almost never makes the label more likely. The loss may "
        "have the wrong sign, use other labels, or take the softmax over the wrong dimension."
    )
    fix = tr(
        "cross_entropy expects the vocabulary in dimension 1, so use logits.flatten(0, 1) or "
        "logits.transpose(1, 2). Check that it gets the labels of the same batch."
    )
    return Detection(message, extent, "warning", False, fix=fix, **example)


def _wrong_positions(
    evidence: Evidence, frame: pl.DataFrame, labelled: pl.DataFrame
) -> Detection | None:
    ignored = labelled.filter(_WEIGHT == 0)
    # The stop token may also be the pad token, and then only its first copy should count.
    stops = frame.filter(READABLE, _LABEL.is_in(list(evidence.roles.stops)))
    if len(stops) >= 3 and (stops["weights"] == 0).all() and len(ignored) < len(labelled):
        message = tr(
            "The stop token is in the labels but never gets a gradient, so the model does not "
            "learn to stop."
        )
        fix = tr(
            "Set the labels of padding to -100 by position. Do not ignore a token id that is both "
            "the pad token and the stop token."
        )
        extent = extent_of(stops["step"], "tokens")
        return Detection(message, extent, fix=fix, **gradients.example(evidence, stops))
    fix = tr(
        "Check the loss's ignore_index, and any mask that multiplies the loss. If the mask is "
        'intended, add it to the batch as "loss_mask".'
    )
    if max(3, 0.02 * len(labelled)) <= len(ignored) < len(labelled):
        message = tr("Some labels of the batch get no gradient, because the loss leaves them out.")
        extent = extent_of(ignored["step"], "tokens", len(labelled))
        return Detection(
            message, extent, "warning", fix=fix, **gradients.example(evidence, ignored)
        )
    weights = gradients.target_weights(frame)
    unlabelled = frame.filter(_LABEL < 0).join(weights, gradients.MICRO_BATCH, how="left")
    # A teacher's soft labels give a smaller gradient than a hard label does.
    trained = unlabelled.filter(pl.col("unit") * 0.7 < _WEIGHT)
    if len(trained) < max(MIN_TARGETS, 0.1 * len(unlabelled)):
        return None
    message = tr(
        "Positions that have no label get as large a gradient as labelled ones, so the loss trains "
        "on prompts or padding that the batch marks as ignored."
    )
    extent = extent_of(trained["step"], "tokens", len(unlabelled))
    return Detection(message, extent, "warning", fix=fix, **gradients.example(evidence, trained))


def _wrong_accumulation(evidence: Evidence, frame: pl.DataFrame) -> Detection | None:
    """The weights of a step's targets should add up to 1, for any number of micro-batches."""
    scales = evidence.scalar(fmt.LOSS_SCALE).select(step="first", scale="high")
    steps = (
        gradients.target_weights(frame)
        .group_by(gradients.PROCESS)
        .agg(pl.len(), total=(pl.col("unit") * pl.col("targets")).sum())
        .join(scales, "step", how="left")
        .with_columns(pl.col("total") / pl.col("scale").fill_null(1))
        .filter(pl.col("len") > 1)
        .sort("step")
    )
    count, total = columns(steps, "len", "total")
    undivided, twice = _near(total / count, 1, 0.15).all(), _near(total * count, 1, 0.15).all()
    if not len(steps) or not (undivided or twice):
        return None
    message = tr(
        "The gradients of a step's {count} micro-batches add up to {total:.2g} times the gradient "
        "of their mean loss, so the gradient's size depends on the number of accumulation steps.",
        count=int(count[0]),
        total=float(total[0]),
    )
    fix = Fix(
        tr(
            "Divide the loss by the number of accumulation steps exactly once. "
            "accelerator.backward() already divides it."
        ),
        trainer=tr(
            "Divide a summed loss by num_items_in_batch, or return a mean and set "
            "trainer.model_accepts_loss_kwargs = False."
        ),
        lightning=tr("Return the undivided loss. Lightning divides by accumulate_grad_batches."),
    )
    # A plain loop may divide the gradients afterwards.
    severity: Severity = "note" if undivided and evidence.trainer == "loop" else "warning"
    return Detection(message, extent_of(steps["step"], "steps"), severity, fix=fix)


def _wrong_scale(batches: pl.DataFrame) -> Detection | None:
    """Judge by the value of the loss, which is known for the whole run, unlike its gradient."""
    ratio = (batches["loss"] / batches["nll"]).to_numpy()
    if (hits := _divided_by_all_positions(batches, ratio)).any():
        message = tr(
            "The loss is averaged over all positions, including those without a label. It is "
            "{factor:.2g} times the cross-entropy of the labels, and varies with the padding.",
            factor=np.median(ratio[hits]),
        )
        return Detection(message, extent_of(batches["step"].filter(hits), "batches"), "warning")
    hits = _constant_factor(batches, ratio)
    if not (confirmed := bool(hits.any())):
        low, middle, high = np.quantile(ratio, [0.1, 0.5, 0.9])
        if not (len(ratio) >= 4 and 0 < middle < 0.55 and high < 1.5 * low):
            return None
        hits = ratio < 1
    message = tr(
        "The loss is consistently {factor:.3g} times the cross-entropy of the labels. Label "
        "smoothing, an added loss term or a summed loss does not explain this.",
        factor=np.median(ratio[hits]),
    )
    extent = extent_of(batches["step"].filter(hits), "batches")
    return Detection(message, extent, "warning", confirmed)


def _divided_by_all_positions(batches: pl.DataFrame, ratio: np.ndarray) -> np.ndarray:
    """Flag the last batches, if their summed loss was divided by the number of all positions."""
    count, rows, width = columns(batches, "targets", "rows", "width")
    hits = until_end(
        _near(ratio * rows * width, count, 0.01) | _near(ratio * rows * (width - 1), count, 0.01)
    )
    return hits & (hits.sum() >= 3 and np.median(ratio[hits]) < 0.95)


def _constant_factor(batches: pl.DataFrame, ratio: np.ndarray) -> np.ndarray:
    """Flag the last batches, if their loss is the same unexplained multiple of their NLL."""
    loss, nll, uniform, count, rows = columns(
        batches, "loss", "nll", "uniform_nll", "targets", "rows"
    )
    sums = [_near(ratio, count, 0.02), _near(ratio, count / rows, 0.02)]
    sums.append(_near(ratio, rows, 0.15) & (np.ptp(ratio / rows) > 0.01))
    factor = np.median(ratio[-2:])
    hits = until_end(_near(ratio, factor, 0.02) & ~_near(ratio, 1, 0.08))
    if hits.sum() < 2 or max(map(np.mean, sums)) > 0.8:
        return np.zeros_like(hits)
    # The fewer batches there are, the more exactly they must agree.
    tolerance = 8e-3 if hits.sum() > 2 else 1e-4
    agree = hits.sum() >= 6 or np.ptp(ratio[hits]) < abs(factor) * tolerance
    if factor > 1:
        # Smoothing or an added term looks like a factor as long as the NLL barely changes.
        gap, room = (loss - nll)[hits], (uniform - nll)[hits]
        with np.errstate(all="ignore"):
            others = np.fmin(np.std(gap), abs(np.std(gap / room) * np.mean(room)))
        agree = agree and 5 * np.std(ratio[hits]) * np.mean(nll[hits]) < others
    return hits & agree


def _near(values: np.ndarray, target: np.ndarray | float, tolerance: float) -> np.ndarray:
    return np.abs(values - target) <= tolerance * np.abs(target)


@check(
    "loss-weights-uneven",
    tr("Tokens have unequal weights in the loss"),
    Fix(
        tr(
            "Sum the loss over the target tokens, and divide by the number of target tokens in all "
            "micro-batches of the step. With DDP, average that number over the processes."
        ),
        trainer=tr(
            "Let the model's forward() take **kwargs and pass num_items_in_batch to its loss, or "
            "divide by it in compute_loss(). Set average_tokens_across_devices=True."
        ),
        lightning=tr(
            "accumulate_grad_batches averages the mean losses of the batches. Return a summed loss "
            "divided by a fixed number of tokens, or put the same number of tokens in each batch."
        ),
    ),
)
def loss_weights_uneven(evidence: Evidence) -> Outcome:
    """The loss is a mean of means: each row, micro-batch or process is averaged separately, so a
    token counts more where there are few tokens. This is read from the gradient. It is a warning if
    weights differ twofold between micro-batches, and otherwise a note.

    Not reported: class weights, weights by difficulty (such as focal loss), and preference losses.
    """
    frame = gradients.positions(evidence)
    if evidence.has_preference_pairs:
        return None
    row = [*gradients.MICRO_BATCH, "rows"]
    counts = frame.filter(_LABEL >= 0).group_by(row).len("targets")
    rows = gradients.target_weights(frame, "rows").drop("targets").join(counts, row)
    micro_batches, known = gradients.target_weights(frame), frame.filter(READABLE, TRAINS_LABEL)
    # The last number is the smallest ratio to report. DDP averages per process by default.
    for parts, group, limit in (
        (rows, gradients.MICRO_BATCH, 1.5),
        (micro_batches, gradients.PROCESS, 1.2),
        (micro_batches, gradients.STEP, 1.5),
    ):
        unit, total = pl.col("unit"), pl.col("unit") * pl.col("targets")
        groups = parts.group_by(group).agg(
            ratio=unit.max() / unit.min(), total_ratio=total.max() / total.min()
        )
        # In a mean of means, the parts have equal total weights, but their tokens do not.
        ratio = pl.col("ratio")
        hits = groups.filter(ratio >= limit, pl.col("total_ratio") < ratio**0.4)
        if len(hits):
            return _mean_of_means(evidence, known, hits, group, groups["step"].n_unique())
    ranges = known.group_by(gradients.STEP).agg(_WEIGHT.quantile(0.98) / _WEIGHT.quantile(0.02))
    return Verified() if len(ranges) and (ranges["weights"] < _EVEN).all() else None


def _mean_of_means(
    evidence: Evidence, frame: pl.DataFrame, hits: pl.DataFrame, group: tuple[str, ...], steps: int
) -> Detection:
    worst = hits.sort("ratio", *group).tail(1)
    ratio = worst["ratio"].item()
    messages: dict[tuple[str, ...], Phrase] = {
        gradients.MICRO_BATCH: tr(
            "The loss is averaged per row, so a token in a short row counts up to {ratio:.1f} "
            "times as much as a token in a long row.",
            ratio=ratio,
        ),
        gradients.PROCESS: tr(
            "The loss is averaged per micro-batch, so a token in a micro-batch with few tokens "
            "counts up to {ratio:.1f} times as much as another token of the same step.",
            ratio=ratio,
        ),
        gradients.STEP: tr(
            "The loss is averaged per process, so a token in a process with few tokens counts up "
            "to {ratio:.1f} times as much as another token of the same step.",
            ratio=ratio,
        ),
    }
    heaviest = frame.join(worst, group, how="semi").top_k(1, by="weights")
    severity: Severity = "warning" if group == gradients.PROCESS and ratio >= 2 else "note"
    extent = extent_of(hits["step"].unique(), "steps", steps)
    return Detection(messages[group], extent, severity, **gradients.example(evidence, heaviest))
