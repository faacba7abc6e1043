"""Find attention masks that do not match the padding, and masked LM inputs that are not masked."""

import numpy as np

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import find_extent, significance
from analyze.checks.rule import Detection, Marks, check, in_rows, marked
from analyze.dump.ragged import Ragged
from analyze.examples.rows import Row
from reports.locale import tr


@check(
    "attention-mask-wrong",
    tr("The attention mask does not match the padding"),
    tr(
        "Use the tokenizer's attention_mask, or build it from the lengths, on the side that is "
        "padded. Do not compute it as input_ids != pad_token_id if the pad token is also EOS."
    ),
)
def attention_mask_wrong(evidence: Evidence) -> Detection | None:
    """The attention mask is 0 on real tokens, often on each EOS inside a conversation, or is 1 on
    padding.

    Not reported: left padding, padding between a prompt and its answer, and packing.
    """
    rows = [row for row in evidence.rows if row.mask]
    if not rows:
        raise CannotRun(tr("the batches had no attention_mask"))
    roles = evidence.source_roles
    bounds = {row: roles.trim(row.inputs) for row in rows}

    def hidden_tokens(row: Row) -> Marks | None:
        ids, mask, (start, end) = row.inputs, row.mask or [], bounds[row]
        if all(mask[start:end]):
            return None
        hidden = [at for at in range(start, end) if not mask[at]]
        text = [at for at in hidden if ids[at] not in roles.pads]
        # A single stop token is not padding, even if it has the pad token's id.
        stops = [
            at
            for at in hidden
            if ids[at] in roles.stops and mask[at - 1] and mask[at + 1 : at + 2] != [False]
        ]
        return marked(text or stops, "input")

    def visible_padding(row: Row) -> Marks | None:
        ids, mask, (start, end) = row.inputs, row.mask or [], bounds[row]
        if not any(mask[:start] + mask[end:]):
            return None
        visible = [at for at in (*range(start), *range(end, len(ids))) if mask[at]]
        padding = [at for at in visible if ids[at] in roles.fillers and at]
        return {"input": padding or visible} if padding or len(visible) > 3 else None

    hides = tr(
        "The attention mask is 0 on real tokens, so the model cannot see them in training, "
        "although it will at inference."
    )
    shows = tr("The attention mask is 1 on padding, so the model attends to the padding.")
    found = in_rows(rows, hidden_tokens, hides, floor=0.02)
    return found or in_rows(rows, visible_padding, shows, severity="warning")


@check(
    "masked-lm-targets",
    tr("The masked LM is trained on unmasked tokens"),
    tr(
        "Copy input_ids to labels before you mask the inputs, and set labels to -100 at every "
        "position that was not chosen for masking."
    ),
    ("masked",),
)
def masked_lm_targets(evidence: Evidence) -> Detection | None:
    """Most labels of a masked LM are also visible in its input, so the model gets a low loss by
    copying them.

    Not reported: the usual 10% of chosen tokens that are left unchanged. This check does not run on
    a dump from `analyze score --mask none`.
    """
    if evidence.dump.unmasked:
        raise CannotRun(tr("the corpus was scored with --mask none"))
    evidence.require_inputs()
    rows = evidence.rows
    inputs = Ragged.of_ids([row.inputs[: len(row.labels)] for row in rows])
    labels = Ragged.of_ids([row.labels[: len(row.inputs)] for row in rows]).values
    is_visible = (inputs.values == labels) & ~np.isin(labels, list(evidence.roles.pads))
    visible = dict(
        zip(rows, inputs.with_values(inputs.index).where(is_visible).to_list(), strict=True)
    )
    counts = {row: sum(row.supervised[row.start : row.end]) for row in rows}
    message = tr(
        "Most labels are also visible, unmasked, in the input, so the model gets a low loss by "
        "copying them."
    )

    def mostly_visible(row: Row) -> Marks | None:
        shown, count = len(visible[row]), counts[row]
        clear = 2 * shown > count >= shown and significance(shown, count, 0.2) > 5
        return {"input": visible[row]} if clear else None

    hits = [min(len(visible[row]), counts[row]) for row in rows]
    steps = [row.step for row in rows]
    if extent := find_extent(steps, hits, 0.5, 4, "tokens", list(counts.values())):
        row = next(row for row in rows if row.step >= extent.first_step and visible[row])
        return Detection(message, extent, row=row, marks={"input": visible[row]})
    return in_rows(rows, mostly_visible, message)
