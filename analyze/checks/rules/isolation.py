"""Is each example predicted as if it stood alone?"""

from functools import partial
from itertools import pairwise

from analyze.checks import audit
from analyze.checks.evidence import Evidence
from analyze.checks.findings import Severity
from analyze.checks.rule import Detection, Fix, Marks, Outcome, Passed, Verified, check, in_rows
from analyze.examples.rows import Row
from reports.locale import tr

_BLOCK_MASK = Fix(
    tr(
        "Keep packed examples apart: pass position_ids that restart, no attention_mask and "
        "use_cache=False, or a block-diagonal mask of your own."
    ),
    trainer=tr(
        "Pack with DataCollatorWithFlattening, which passes no attention_mask, and use "
        'attn_implementation="flash_attention_2" or set model.config.use_cache = False.'
    ),
    trl=tr(
        'Use packing_strategy="bfd" with attn_implementation="flash_attention_2", or turn packing '
        "and padding_free off."
    ),
)
_BATCH_AXIS = tr(
    "Look for attention, a softmax, a position table or a reshape that runs over the batch's axis: "
    "batch_first, dim=, or view() where transpose() was meant."
)


@check("examples-interfere", tr("Examples affect each other"), _BLOCK_MASK)
def examples_interfere(evidence: Evidence) -> Outcome:
    """In the audit, an edit to one example moves the logits of its neighbour in a packed row, or
    of another row, or the order of the rows matters. Without the audit it is a suspicion if a
    transformers model gets a mask of ones, or keeps a cache, beside `position_ids` that restart.

    Documents of a pretraining stream that see each other are a note. Silent on rows that batch
    norm or routing between experts couples.
    """
    if evidence.experiments.is_empty() and (suspicion := _unmasked_packing(evidence)):
        return suspicion
    names = ("other-row", "row-order", "neighbour", "earlier-document")
    audit.need_audit(evidence, *names)
    row, order, neighbour, document = (audit.result(evidence, name) for name in names)
    coupled = audit.couples_rows(evidence)
    if row and row.moved and not coupled:
        message = tr(
            "An edit to other rows of the batch moves this row's logits by {size:.2g} of their "
            "spread. Alone, it will be predicted differently.",
            size=row.size,
        )
        return Detection(message, row.spread, fix=_BATCH_AXIS, **row.example)
    if order and order.moved and not coupled:
        message = tr(
            "A row's logits depend on its place in the batch: in reverse order they move by "
            "{size:.2g} of their spread.",
            size=order.size,
        )
        return Detection(message, order.spread, fix=_BATCH_AXIS, **order.example)
    # Where rows are coupled as much, attention is not what joins the neighbours.
    if neighbour and neighbour.moved and not (coupled and row and 3 * row.size > neighbour.size):
        message = tr(
            "The batch marks where its packed examples start, yet an edit to one moves the logits "
            "of the next by {size:.2g} of their spread.",
            size=neighbour.size,
        )
        severity: Severity = "warning" if coupled else "error"
        return Detection(message, neighbour.spread, severity, not coupled, **neighbour.example)
    if document and document.moved and _joins_documents(evidence):
        message = tr(
            "Rows join several texts with nothing to mark where each starts, so each sees those "
            "before it. Pretraining often does that on purpose; fine-tuning seldom should."
        )
        severity = "warning" if evidence.has_prompts and not evidence.is_stream else "note"
        return Detection(message, document.spread, severity, **document.example)
    tried = [item for item in (row, order, neighbour) if item]
    kept_apart = tried and all(item.clear and not item.moved for item in tried)
    # Packing may begin after the audited batch.
    unseen = neighbour is None and any(item.offset for item in evidence.all_rows)
    return Verified() if kept_apart and not unseen else Passed()


def _joins_documents(evidence: Evidence) -> bool:
    """A stop token may also end a turn. A new text follows it with the row's own opening."""
    if evidence.is_stream:
        return True
    stops, rows = evidence.roles.stops, evidence.rows
    joined = sum(
        any(
            id_ in stops and after == text[0] and after in evidence.roles.starts
            for id_, after in pairwise(text[1:])
        )
        for text in (row.text for row in rows)
    )
    return 2 * joined > len(rows) and not evidence.header.tokenizer.get("chat")


def _unmasked_packing(evidence: Evidence) -> Detection | None:
    if evidence.header.model.get("attention") not in ("sdpa", "eager", "flex_attention"):
        return None
    cached = evidence.header.model.get("cache")
    return in_rows(
        [row for row in evidence.all_rows if row.offset and row.length],
        lambda row: {"text": [row.start]} if cached or (row.mask and any(row.mask)) else None,
        tr(
            "Packed rows come with a plain attention_mask or with use_cache=True. transformers "
            "then builds no mask from position_ids, so each example sees those before it. "
            "audit=True would prove it."
        ),
        severity="warning",
        confirmed=False,
    )


@check(
    "padding-changes-output",
    tr("Padding changes the predictions"),
    tr(
        "Pass the padding mask to every attention, cross-attention too, with the polarity that it "
        "expects. With padding on the left, pass position_ids that count only real tokens, or pad "
        "on the right."
    ),
)
def padding_changes_output(evidence: Evidence) -> Outcome:
    """In the audit, a row gets other logits without its padding, or with it on the right. It is a
    note if only padding on the left, which the run does not use, would matter. Without the audit
    it is a suspicion if a transformers model is given no mask for padding that it can see, or has
    a table of positions and gets left padding without `position_ids`.

    Silent on the small changes that low precision makes.
    """
    if evidence.experiments.is_empty() and (suspicion := _unmasked_padding(evidence)):
        return suspicion
    audit.need_audit(evidence, "padding-amount", "padding-side")
    amount, side = (audit.result(evidence, n) for n in ("padding-amount", "padding-side"))
    if amount and amount.moved:
        message = tr(
            "With another amount of padding, the same row's logits move by {size:.2g} of their "
            "spread, so the model will predict differently when it is used.",
            size=amount.size,
        )
        padded = any(row.mask and not all(row.mask) for row in evidence.rows)
        padded |= any(evidence.source_roles.pads & set(row.inputs) for row in evidence.rows)
        severity: Severity = "error" if padded else "note"
        return Detection(message, amount.spread, severity, **amount.example)
    if side and side.moved:
        message = tr(
            "With the padding on its other side, the same row's logits move by {size:.2g} of "
            "their spread. That matters for generation in batches.",
            size=side.size,
        )
        return Detection(message, side.spread, "note", **side.example)
    return Verified() if amount and amount.clear else Passed()


def _unmasked_padding(evidence: Evidence) -> Detection | None:
    model, roles = evidence.header.model, evidence.source_roles
    if not model.get("attention"):
        return None  # a model of one's own may make its mask from the ids
    has_positions = evidence.records["position_ids"].is_not_null().to_list()

    def padding(row: Row, sides: str) -> Marks | None:
        start, end = roles.trim(row.inputs)
        places = [*range(start), *(range(end, len(row.inputs)) if sides == "both" else ())]
        # One such token may be a start or a stop token that shares the pad's id.
        pads = [at for at in places if row.inputs[at] in roles.pads]
        return {"input": pads} if len(pads) > 2 else None

    seen = "left" if evidence.task == "causal" else "both"
    suspect = partial(in_rows, evidence.rows, severity="warning", confirmed=False, floor=0.05)
    return suspect(
        lambda row: None if row.mask or has_positions[row.number] else padding(row, seen),
        tr(
            "Rows are padded, and the recorded batches have no attention_mask, so the model "
            "attends to the padding. audit=True would prove it."
        ),
    ) or suspect(
        lambda row: (
            padding(row, "left")
            if model.get("position_table") and not has_positions[row.number]
            else None
        ),
        tr(
            "Rows are padded on the left without position_ids, so the padding shifts the learned "
            "position of every token. audit=True would prove it."
        ),
    )
