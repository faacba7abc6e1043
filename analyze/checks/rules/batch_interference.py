"""Find predictions that depend on the other examples of the batch, or on the padding."""

from functools import partial
from itertools import pairwise

from analyze.checks import audit
from analyze.checks.evidence import Evidence
from analyze.checks.findings import Severity
from analyze.checks.rule import Detection, Fix, Marks, Outcome, Verified, check, in_rows
from analyze.examples.rows import Row
from reports.locale import tr

_BATCH_DIMENSION = tr(
    "Look for an attention, softmax, position embedding or reshape that runs over the batch "
    "dimension: a wrong batch_first or dim=, or view() where transpose() is needed."
)


@check(
    "examples-interfere",
    tr("Examples in a batch affect each other"),
    Fix(
        tr(
            "Keep packed examples apart. Pass position_ids that restart at each example, with "
            "use_cache=False and no attention_mask, or pass a block-diagonal attention mask."
        ),
        trainer=tr(
            "Pack with DataCollatorWithFlattening, which passes no attention_mask. Also use "
            'attn_implementation="flash_attention_2", or set model.config.use_cache = False.'
        ),
        trl=tr(
            'Use packing_strategy="bfd" with attn_implementation="flash_attention_2", or set '
            "packing=False and padding_free=False."
        ),
    ),
)
def examples_interfere(evidence: Evidence) -> Outcome:
    """The logits of an example depend on other examples. With `audit=True`, they change when
    another row or another packed example is edited, or when the rows are reordered. Without the
    audit, this is suspected if a transformers model gets `position_ids` that restart, together with
    an ordinary `attention_mask` or `use_cache=True`. Concatenated pretraining documents that attend
    to each other are only a note.

    Not reported: rows that interact through batch norm or through routing between experts.
    """
    if evidence.experiments.is_empty() and (suspected := _unmasked_packing(evidence)):
        return suspected
    names = ("other-row", "row-order", "neighbour", "earlier-document")
    audit.require(evidence, *names)
    row, order, neighbour, document = (audit.result(evidence, name) for name in names)
    by_design = audit.rows_interact(evidence)
    if row and row.changed and not by_design:
        message = tr(
            "Changing the other rows of the batch changes this row's logits by {size:.2g} standard "
            "deviations, so the row will get different predictions by itself.",
            size=row.size,
        )
        return Detection(message, row.extent, fix=_BATCH_DIMENSION, **row.example)
    if order and order.changed and not by_design:
        message = tr(
            "A row's logits depend on its place in the batch. Reversing the order of the rows "
            "changes them by {size:.2g} standard deviations.",
            size=order.size,
        )
        return Detection(message, order.extent, fix=_BATCH_DIMENSION, **order.example)
    # If separate rows interact just as much, attention is not what connects packed examples.
    if (
        neighbour
        and neighbour.changed
        and not (by_design and row and 3 * row.size > neighbour.size)
    ):
        message = tr(
            "Although the batch marks where each packed example starts, changing one example "
            "changes the logits of the next by {size:.2g} standard deviations.",
            size=neighbour.size,
        )
        severity: Severity = "warning" if by_design else "error"
        return Detection(message, neighbour.extent, severity, not by_design, **neighbour.example)
    if document and document.changed and _concatenates_documents(evidence):
        message = tr(
            "Each row concatenates several texts without marking where they start, so each text "
            "attends to the texts before it. This is common in pretraining, but is usually a "
            "mistake in fine-tuning."
        )
        severity = "warning" if evidence.has_prompts and not evidence.is_stream else "note"
        return Detection(message, document.extent, severity, **document.example)
    tried = [item for item in (row, order, neighbour) if item]
    separate = tried and all(item.conclusive and not item.changed for item in tried)
    # Packing may begin after the audited batch.
    untested = neighbour is None and any(item.offset for item in evidence.all_rows)
    return Verified() if separate and not untested else None


def _concatenates_documents(evidence: Evidence) -> bool:
    """A stop token may also end a chat turn. A new text begins with the row's own start token."""
    if evidence.is_stream:
        return True
    roles, rows = evidence.roles, evidence.rows
    joined = sum(
        any(id_ in roles.stops and after == text[0] for id_, after in pairwise(text[1:]))
        for text in (row.text for row in rows)
        if text[0] in roles.starts and text.count(text[0]) > 1
    )
    return 2 * joined > len(rows) and not evidence.header.tokenizer.get("chat")


def _unmasked_packing(evidence: Evidence) -> Detection | None:
    if evidence.header.model.get("attention") not in ("sdpa", "eager", "flex_attention"):
        return None
    cached = evidence.header.model.get("cache")
    message = tr(
        "Packed rows are passed with an ordinary attention_mask or with use_cache=True. "
        "transformers then builds no mask from position_ids, so each example attends to the "
        "examples before it."
    )
    return in_rows(
        [row for row in evidence.all_rows if row.offset and row.length],
        lambda row: {"text": [row.start]} if cached or (row.mask and any(row.mask)) else None,
        audit.suspicion(evidence, message),
        confirmed=False,
    )


@check(
    "padding-changes-output",
    tr("Padding changes the predictions"),
    tr(
        "Pass the padding mask to every attention layer, including cross-attention, and check that "
        "it is not inverted. With left padding, pass position_ids that count only real tokens, or "
        "pad on the right."
    ),
)
def padding_changes_output(evidence: Evidence) -> Outcome:
    """The logits of a row depend on its padding. With `audit=True`, they change when padding is
    added, removed or moved to the other side. It is only a note if the run itself does not use the
    padding that matters. Without the audit, this is suspected if a transformers model gets padding
    but no `attention_mask`, or has absolute position embeddings and gets left padding but no
    `position_ids`.

    Not reported: small changes that come from low precision.
    """
    if evidence.experiments.is_empty() and (suspected := _unmasked_padding(evidence)):
        return suspected
    names = ("padding-amount", "padding-side")
    audit.require(evidence, *names)
    amount, side = (audit.result(evidence, name) for name in names)
    if amount and amount.changed:
        message = tr(
            "Changing the amount of padding changes a row's logits by {size:.2g} standard "
            "deviations, so the model will predict differently at inference.",
            size=amount.size,
        )
        pads = evidence.source_roles.pads
        padded = any(not all(r.mask or ()) or not pads.isdisjoint(r.inputs) for r in evidence.rows)
        return Detection(message, amount.extent, "error" if padded else "note", **amount.example)
    if side and side.changed:
        message = tr(
            "Moving the padding to the other side changes a row's logits by {size:.2g} standard "
            "deviations. This matters for batched generation.",
            size=side.size,
        )
        return Detection(message, side.extent, "note", **side.example)
    return Verified() if amount and amount.conclusive else None


def _unmasked_padding(evidence: Evidence) -> Detection | None:
    model, roles = evidence.header.model, evidence.source_roles
    if not model.get("attention"):
        return None  # a custom model may build its mask from the ids
    has_positions = evidence.records["position_ids"].is_not_null().to_list()

    def padding(row: Row, both_sides: bool) -> Marks | None:
        if has_positions[row.number]:
            return None
        start, end = roles.trim(row.inputs)
        places = [*range(start), *(range(end, len(row.inputs)) if both_sides else ())]
        # One or two may be BOS or EOS tokens that have the pad token's id.
        pads = [at for at in places if row.inputs[at] in roles.pads]
        return {"input": pads} if len(pads) > 2 else None

    suspect = partial(in_rows, evidence.rows, confirmed=False, floor=0.05)
    message = tr(
        "The rows are padded, but the recorded batches have no attention_mask, so the model "
        "attends to the padding."
    )
    # A causal model cannot attend to padding on the right.
    both_sides = evidence.task != "causal"
    found = suspect(
        lambda row: None if row.mask else padding(row, both_sides),
        audit.suspicion(evidence, message),
    )
    if found or not model.get("position_table"):
        return found
    message = tr(
        "The rows are padded on the left and have no position_ids, so the padding shifts the "
        "position embedding of every token."
    )
    return suspect(lambda row: padding(row, False), audit.suspicion(evidence, message))
