"""Do the labels, the fed tokens and the loss line up?"""

from collections import Counter
from dataclasses import replace

import numpy as np

from analyze.checks.evidence import Evidence
from analyze.checks.findings import CannotRun
from analyze.checks.gradients import trains_other_alignment
from analyze.checks.losses import fits_other_alignment, loss_error
from analyze.checks.rule import GENERATIVE, Detection, Marks, check, in_rows
from analyze.examples.alignment import IGNORED
from analyze.examples.rows import Row
from dumper.format import TRAIN
from reports.locale import Phrase, join_sentences, tr


def _first_target(evidence: Evidence, row: Row) -> Marks:
    at = next((i for i, id_ in enumerate(row.labels) if i and id_ != IGNORED), 0)
    if evidence.task == "causal":
        return {"input": [at], "labels": [at]}
    return {"decoder_input": [at], "labels": [at]} if row.decoder else {"labels": [at]}


def other_alignment(evidence: Evidence) -> set[int]:
    """The calls whose loss uses another shift than their ranks do.

    The recorder takes the shift from the first batch's loss. So these calls come from a loss that
    changed later or was not passed, or from an earlier release, which did not measure the shift.
    """
    fits = fits_other_alignment(evidence.batches)
    # The gradient is read on the first steps. Only the loss can tell of a change after them.
    if trains_other_alignment(evidence):
        return set(evidence.calls)
    return {batch.call for batch, other in zip(evidence.batches, fits, strict=True) if other}


def _with_lead(evidence: Evidence, lead: int, message: Phrase) -> Detection | None:
    """Rows where the token that is scored lies `lead` places after the last one fed."""
    other = other_alignment(evidence)
    compared = {batch.call for batch in evidence.batches}
    # A batch whose loss is unknown is taken to be like most.
    usually = 2 * len(other) > len(compared)
    if not compared and all(row.lag is None for row in evidence.rows):
        raise CannotRun(
            tr("the batches had neither a loss nor the tokens that the decoder was fed")
        )

    def find(row: Row) -> Marks | None:
        flipped = row.call in other or (usually and row.call not in compared)
        lag = 1 if row.lag is None and _is_fed_behind_labels(evidence, row) else row.lag
        wrong = lag is not None and min(lag + (row.shift != flipped), 2) == lead
        return _first_target(evidence, row) if wrong else None

    found = in_rows(evidence.rows, find, message, floor=0.002, strength=0.7, least=1)
    if found and not other and evidence.task == "causal" and not _loss_is_as_recorded(evidence):
        doubt = tr("Pass the loss to record() to confirm this.")
        return replace(
            found, message=join_sentences([message, doubt]), severity="warning", confirmed=False
        )
    return found


def _is_fed_behind_labels(evidence: Evidence, row: Row) -> bool:
    """Whether a decoder whose inputs were not recorded is fed the labels shifted right."""
    if evidence.task != "seq2seq" or row.decoder or not row.labels:
        return False
    if row.labels[0] in evidence.vocabulary.role_ids("decoder_start"):
        return False
    # Only a transformers model has an attention implementation, and it shifts its labels itself.
    is_transformers = evidence.header.model.get("attention") is not None
    return is_transformers or evidence.roles.is_word(row.labels[0])


def _loss_is_as_recorded(evidence: Evidence) -> bool:
    """Whether the loss's gradient or value confirms the shift. A scored corpus has no loss."""
    if evidence.split != TRAIN or trains_other_alignment(evidence) is False:
        return True
    if not evidence.batches:
        return False
    own, other = (loss_error(evidence.batches, name) for name in ("nll", "other_nll"))
    return bool(np.median(own) < np.median(other))


@check(
    "labels-shifted-twice",
    tr("Labels are shifted twice"),
    tr(
        "Shift in one place. transformers' causal models shift inside their loss, so give them "
        "labels equal to input_ids; a seq2seq loss must not shift."
    ),
    GENERATIVE,
)
def labels_shifted_twice(evidence: Evidence) -> Detection | None:
    """The model learns the token after next: the labels already run ahead of the inputs, and
    the loss shifts them again.

    Silent on a loop that shifts its labels and whose loss does not. Where neither the loss nor its
    gradient was recorded, it is a suspicion.
    """
    message = tr(
        "The labels already run ahead of the inputs and are shifted again, so the model learns to "
        "predict the token after next."
    )
    return _with_lead(evidence, 2, message)


@check(
    "labels-not-shifted",
    tr("Labels are not shifted"),
    tr(
        "Score logits[:, :-1] against labels[:, 1:]. A seq2seq decoder must be fed the labels "
        "shifted right, behind a start token."
    ),
    GENERATIVE,
)
def labels_not_shifted(evidence: Evidence) -> Detection | None:
    """The loss scores the token that was just fed, so the model learns to copy: the labels
    equal the inputs, and the loss does not shift them.

    Silent on masked LMs.
    """
    message = tr(
        "Each label is the token that was just fed, so the model learns to copy its input."
    )
    return _with_lead(evidence, 0, message)


@check(
    "decoder-start-missing",
    tr("The decoder has no start token"),
    tr(
        "Put the decoder's start token before the target and then slice, or pass only labels and "
        "let the model build decoder_input_ids."
    ),
    ("seq2seq",),
)
def decoder_start_missing(evidence: Evidence) -> Detection | None:
    """The decoder's first input is a word of the target, so that word is never predicted, and
    generation starts from a token that training never showed.

    Silent on language tags in that place, as mBART has them.
    """
    fed = [(row, row.decoder) for row in evidence.rows if row.decoder]
    if not fed:
        raise CannotRun(tr("the batches had no decoder_input_ids"))
    firsts = Counter(decoder[0] for _, decoder in fed)
    usual = {id_ for id_, count in firsts.items() if count >= 0.6 * len(fed)}
    if not evidence.vocabulary.known:
        # A tag stands only at a row's edges, and either ends the row too or is one of a few.
        inside = {id_ for row, _ in fed for id_ in row.text[1:-1]}
        tags = set(firsts) - inside
        usual |= {decoder[0] for row, decoder in fed if decoder[0] == row.text[-1]} - inside
        usual |= tags if len(firsts) <= 4 else set()
    words = set(firsts) - usual - evidence.roles.specials
    return in_rows(
        [row for row, _ in fed],
        lambda row: (
            {"decoder_input": [0], "labels": []}
            if len(words) > 1 and row.decoder and row.decoder[0] in words
            else None
        ),
        tr(
            "The decoder's first input is the target's first word and not a start token, so the "
            "model never learns how to begin."
        ),
    )
