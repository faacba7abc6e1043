"""Do the masks of a batch show the model what it should see?"""

from analyze.checks.evidence import Evidence
from analyze.checks.extent import find_extent, significance
from analyze.checks.findings import CannotRun
from analyze.checks.rule import Detection, Marks, check, in_rows
from analyze.examples.rows import Row
from reports.locale import tr


@check(
    "attention-mask-wrong",
    tr("The attention mask disagrees with the ids"),
    tr(
        "Take the attention mask from the tokenizer or from the lengths, on the side that is "
        "padded. Do not compute it as ids != pad where the pad is also EOS."
    ),
)
def attention_mask_wrong(evidence: Evidence) -> Detection | None:
    """Real tokens are hidden, often each EOS inside a conversation, or padding is attended.

    Silent on left padding, on padding between a prompt and its answer, and on packing.
    """
    rows = [row for row in evidence.rows if row.mask]
    if not rows:
        raise CannotRun(tr("the batches had no attention_mask"))
    roles = evidence.source_roles

    def hidden(row: Row) -> Marks | None:
        ids, mask = row.inputs, row.mask or []
        start, end = roles.trim(ids)
        holes = [at for at in range(start, end) if not mask[at]]
        text = [at for at in holes if ids[at] not in roles.pads]
        # A lone stop token is no padding, whatever its id.
        stops = [
            at
            for at in holes
            if ids[at] in roles.stops and mask[at - 1] and mask[at + 1 : at + 2] != [False]
        ]
        return {"input": text or stops} if text or stops else None

    def attended(row: Row) -> Marks | None:
        ids, mask = row.inputs, row.mask or []
        start, end = roles.trim(ids)
        places = [at for at in (*range(start), *range(end, len(ids))) if mask[at]]
        padding = [at for at in places if ids[at] in roles.fillers and at]
        return {"input": padding or places} if padding or len(places) > 3 else None

    return in_rows(
        rows,
        hidden,
        tr("The attention mask hides real tokens, which the model will see when it is used."),
        floor=0.02,
    ) or in_rows(
        rows,
        attended,
        tr("The attention mask lets the model attend to padding."),
        severity="warning",
    )


@check(
    "masked-lm-targets",
    tr("Unmasked tokens are targets"),
    tr(
        "Copy the ids to the labels before masking them, and set the labels of all positions that "
        "were not chosen to -100."
    ),
    ("masked",),
)
def masked_lm_targets(evidence: Evidence) -> Detection | None:
    """Most targets of a masked LM are visible in its input, so copying earns a low loss.

    Silent on the usual tenth of the chosen tokens that are left unchanged. It does not run on a
    dump from `analyze score --mask none`.
    """
    if evidence.unmasked:
        raise CannotRun(tr("the corpus was scored with --mask none"))
    evidence.require_inputs()
    rows = evidence.rows
    visible = {
        row.number: [
            at
            for at, (fed, label) in enumerate(zip(row.inputs, row.labels, strict=False))
            if fed == label and label not in evidence.roles.pads
        ]
        for row in rows
    }
    counts = {row.number: sum(row.supervised[row.start : row.end]) for row in rows}
    message = tr(
        "Most targets stand unmasked in the input, so the model earns a low loss by copying."
    )

    def mostly_visible(row: Row) -> Marks | None:
        shown, count = len(visible[row.number]), counts[row.number]
        clear = 2 * shown > count >= shown and significance(shown, count, 0.2) > 5
        return {"input": visible[row.number]} if clear else None

    hits = [min(len(visible[row.number]), counts[row.number]) for row in rows]
    steps = [row.step for row in rows]
    if spread := find_extent(steps, hits, 0.5, 4, "tokens", list(counts.values())):
        row = next(r for r in rows if r.step >= spread.first_step and visible[r.number])
        return Detection(message, spread, row=row, marks={"input": visible[row.number]})
    return in_rows(rows, mostly_visible, message)
