"""Find labels that are not exactly one position ahead of the inputs."""

from collections import Counter
from dataclasses import replace

import numpy as np

from analyze.checks import gradients
from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.losses import fits_other_shift, loss_error
from analyze.checks.rule import GENERATIVE, Detection, Marks, check, in_rows
from analyze.examples.alignment import IGNORED
from analyze.examples.rows import Row
from dumper.format import TRAIN
from reports.locale import Phrase, join_sentences, tr


@check(
    "labels-shifted-twice",
    tr("The labels are shifted twice"),
    tr(
        "Shift the labels in only one place. Causal models in transformers shift them inside the "
        "loss, so pass labels that equal input_ids. A seq2seq loss must not shift the labels."
    ),
    GENERATIVE,
)
def labels_shifted_twice(evidence: Evidence) -> Detection | None:
    """The labels in the batch are already shifted, and the loss shifts them again, so the model
    learns to predict the token after the next one. If neither the loss nor its gradient was
    recorded, this is only suspected.

    Not reported: shifted labels with a loss that does not shift them.
    """
    message = tr(
        "The labels in the batch are already shifted, and the loss shifts them again, so the model "
        "learns to predict the token after the next one."
    )
    return _rows_with_shift(evidence, 2, message)


@check(
    "labels-not-shifted",
    tr("The labels are not shifted"),
    tr(
        "Compute the loss from logits[:, :-1] and labels[:, 1:]. In a seq2seq model, "
        "decoder_input_ids must be the labels shifted right, with a start token in front."
    ),
    GENERATIVE,
)
def labels_not_shifted(evidence: Evidence) -> Detection | None:
    """The labels equal the inputs and the loss does not shift them, so the model learns to copy
    its input instead of predicting the next token.
    """
    message = tr(
        "The label at each position is the input token at that position, so the model learns to "
        "copy its input."
    )
    return _rows_with_shift(evidence, 0, message)


def calls_with_other_shift(evidence: Evidence) -> set[int]:
    """The micro-batches whose loss shifts the labels differently than the recorder did.

    The recorder takes the shift from the first batch's loss. So this happens only if the loss
    changed later or was not passed, or in dumps of earlier releases, which did not measure it.
    """
    if gradients.uses_other_shift(evidence):
        return set(range(evidence.calls))
    # The gradient is read only in the first steps. A later change shows in the value of the loss.
    return set(evidence.batches["call"].filter(fits_other_shift(evidence.batches)))


def _rows_with_shift(evidence: Evidence, shift: int, message: Phrase) -> Detection | None:
    """Find rows that are trained to predict the token `shift` positions after the input token."""
    other, with_loss = calls_with_other_shift(evidence), set(evidence.batches["call"])
    if not with_loss and all(row.lag is None for row in evidence.rows):
        raise CannotRun(tr("neither a loss nor the decoder's inputs were recorded"))
    # A batch without a loss is assumed to be like most of the others.
    mostly_other = 2 * len(other) > len(with_loss)

    def first_target(row: Row) -> Marks | None:
        is_other = row.call in other or (mostly_other and row.call not in with_loss)
        lag = 1 if row.lag is None and _model_shifts_labels(evidence, row) else row.lag
        if lag is None or min(lag + (row.shift != is_other), 2) != shift:
            return None
        at = [next((i for i, id_ in enumerate(row.labels) if i and id_ != IGNORED), 0)]
        if evidence.task == "causal":
            return {"input": at, "labels": at}
        return {"decoder_input": at, "labels": at} if row.decoder else {"labels": at}

    found = in_rows(evidence.rows, first_target, message, floor=0.002, strength=0.7, least=1)
    if not found or other or evidence.task != "causal" or _loss_confirms_shift(evidence):
        return found
    doubt = tr("The recorded loss does not confirm this.")
    if evidence.trainer == "loop" and not with_loss:
        doubt = tr("Pass loss= to record() to confirm this.")
    return replace(found, message=join_sentences([message, doubt]), confirmed=False)


def _model_shifts_labels(evidence: Evidence, row: Row) -> bool:
    """Whether a decoder whose inputs were not recorded gets the labels, shifted right."""
    if evidence.task != "seq2seq" or row.decoder or not row.labels:
        return False
    if row.labels[0] in evidence.vocabulary.role_ids("decoder_start"):
        return False
    # Only transformers models have an attention implementation, and they shift the labels.
    is_transformers = evidence.header.model.get("attention") is not None
    return is_transformers or evidence.roles.is_word(row.labels[0])


def _loss_confirms_shift(evidence: Evidence) -> bool:
    """Whether the gradient or the value of the loss does. A scored corpus needs no confirmation."""
    if evidence.split != TRAIN or gradients.uses_other_shift(evidence) is False:
        return True
    if evidence.batches.is_empty():
        return False
    own, other = (np.median(loss_error(evidence.batches, name)) for name in ("nll", "other_nll"))
    return bool(own < other)


@check(
    "decoder-start-missing",
    tr("The decoder's input has no start token"),
    tr(
        "Put the decoder's start token in front of the target before you slice it, or pass only "
        "labels and let the model build decoder_input_ids."
    ),
    ("seq2seq",),
)
def decoder_start_missing(evidence: Evidence) -> Detection | None:
    """`decoder_input_ids` starts with the first word of the target. The model never learns to
    predict that word, and generation starts from a token that the model never saw in training.

    Not reported: a language tag as the first token, as in mBART.
    """
    firsts = {row: row.decoder[0] for row in evidence.rows if row.decoder}
    if not firsts:
        raise CannotRun(tr("the batches had no decoder_input_ids"))
    counts = Counter(firsts.values())
    starts = {id_ for id_, count in counts.items() if count >= 0.6 * len(firsts)}
    if not evidence.vocabulary.known:
        # A tag is never inside a row. It also ends the row, or is one of only a few first tokens.
        tags = {id_ for row, id_ in firsts.items() if len(counts) <= 4 or id_ == row.text[-1]}
        starts |= tags.difference(*(row.text[1:-1] for row in firsts))
    words = set(counts) - starts - evidence.roles.specials
    if len(words) < 2:
        return None
    return in_rows(
        list(firsts),
        lambda row: {"decoder_input": [0], "labels": []} if firsts[row] in words else None,
        tr(
            "decoder_input_ids starts with the first word of the target instead of a start token, "
            "so the model never learns how to begin."
        ),
    )
