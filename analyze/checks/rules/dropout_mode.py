"""Find training in eval mode, and evaluation in train mode."""

import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import find_extent
from analyze.checks.rule import Detection, Fix, Outcome, Verified, check
from dumper import format as fmt
from reports.locale import tr


@check(
    "dropout-off",
    tr("The model is in the wrong mode for dropout"),
    Fix(
        tr(
            "Call model.eval() before each evaluation, and model.train() after it and at the start."
        ),
        lightning=tr(
            "Call train() on the model in __init__. from_pretrained() returns a model in eval "
            "mode, and Lightning does not change that."
        ),
    ),
)
def dropout_off(evidence: Evidence) -> Outcome:
    """A model with dropout is trained in eval mode, from the start or after an evaluation, or is
    evaluated in train mode. This is a note.

    Not reported: models whose dropout rates are all 0, and a small part that stays in eval mode.
    """
    evidence.require_training()
    if evidence.modes.is_empty():
        reason = tr("the model's train or eval mode was not recorded")
        raise CannotRun(reason, evidence.missing_option("model"))
    active, split = pl.col("dropouts_on"), pl.col("split")
    in_training = tr("The model is trained in eval mode, so its dropout has no effect.")
    in_evaluation = tr(
        "The model is evaluated in train mode, so dropout makes the eval metrics worse and noisy."
    )
    for chosen, is_wrong, message in (
        (split == fmt.TRAIN, 2 * active < pl.col("dropouts"), in_training),
        (~split.is_in(fmt.TRAINING_SPLITS), active > 0, in_evaluation),
    ):
        steps, hits = evidence.modes.filter(chosen).select("step", is_wrong).to_numpy().T
        if extent := find_extent(steps, hits, 1e-3, unit="steps", least=1):
            return Detection(message, extent, "note")
    return Verified()
