"""Are the right tokens learned?"""

from dataclasses import replace
from itertools import groupby

import numpy as np

from analyze.checks.evidence import Evidence
from analyze.checks.losses import loss_counts_padding
from analyze.checks.rule import GENERATIVE, Detection, Fix, Marks, check, in_rows
from analyze.examples.alignment import IGNORED
from analyze.examples.rows import Row
from reports.document import Public
from reports.locale import join_sentences, tr

_FILLER = 8  # copies of one token in a row


@check(
    "eos-masked",
    tr("EOS is masked out of the loss"),
    tr(
        "Mask labels by the attention mask and not by the pad id, or give the tokenizer a pad "
        "token that is not EOS."
    ),
    GENERATIVE,
)
def eos_masked(evidence: Evidence) -> Detection | None:
    """A stop token follows supervised text and has no label, so the model never learns to stop.
    It happens when the pad is EOS and a collator masks by id, or when it stands outside the chat
    template's generation block.

    Silent where labels are masked by position, and where another stop token is learned.
    """
    evidence.require_stop_token()
    roles, near = evidence.roles, 1 if evidence.vocabulary.known else 0

    def find(row: Row) -> Marks | None:
        tokens, supervised = row.tokens, row.supervised
        for at in range(row.start + 1, row.end):
            if supervised[at] or not supervised[at - 1]:
                continue
            if tokens[at] in roles.stops or (tokens[at] == IGNORED and at == row.end - 1):
                before = at - 1 - near * (tokens[at - 1] in roles.blanks and at > 1)
                if tokens[before] not in roles.specials or tokens[before] in roles.unknowns:
                    return {"text": [at]}
        return None

    shared = not roles.pads.isdisjoint(roles.stops)
    if not evidence.vocabulary.known and _learns_another_stop(evidence):
        return None
    said = tr(
        "The stop token after supervised text has no label, so the model never learns to stop."
    )
    certain = not roles.stops <= roles.guessed
    found = in_rows(
        evidence.rows, find, said, confirmed=certain, severity="error" if certain else "warning"
    )
    if not found or not found.row:
        return None
    stop = found.row.tokens[next(iter(found.marks["text"]))]
    outside = evidence.rendered.after_learned or ""
    if (
        stop >= 0
        and evidence.template
        and evidence.vocabulary.decode([stop], special=True).strip() in outside
    ):
        cause = tr("It stands outside the chat template's generation block.")
        fix = tr(
            "In the chat template, move the end of the turn before {tag}.",
            tag=Public("{% endgeneration %}"),
        )
        return replace(found, message=join_sentences([said, cause]), fix=fix)
    if shared and stop in roles.pads:
        return replace(
            found, message=join_sentences([said, tr("The pad and EOS are the same id.")])
        )
    remedy = Fix(
        tr("Let the loss mask reach over the token that ends the answer."),
        trl=tr(
            "Put the token that ends the answer inside the template's generation block, or the "
            "completion."
        ),
    )
    return replace(found, fix=remedy)


def _learns_another_stop(evidence: Evidence) -> bool:
    """Whether one id ends the targets of every row."""
    lasts = [[id_ for id_ in row.labels if id_ != IGNORED][-1:] for row in evidence.rows]
    lasts = [last for last in lasts if last]
    return len(lasts) >= 30 and all(last == lasts[0] for last in lasts)


@check(
    "padding-in-loss",
    tr("Padding is among the labels"),
    tr("Set the labels of padding to -100, or pass the pad id to the loss as ignore_index."),
)
def padding_in_loss(evidence: Evidence) -> Detection | None:
    """Filler is trained on. It is easy to predict, so the loss looks better than it is, and it
    dilutes the gradient of the text. A long run of BOS or EOS counts as filler too.

    Silent where the loss ignores the pad id. If record() was given no loss, the ranks count that
    padding, and the finding is a note or a suspicion.
    """
    roles = evidence.roles

    def find(row: Row) -> Marks | None:
        edges = (*range(row.shift, row.start), *range(row.end, len(row.tokens)))
        places = [at for at in edges if row.supervised[at]]
        if len(places) > 1 or (places and row.tokens[places[0]] in roles.fillers):
            return {"text": places}
        return None

    message = tr(
        "The model is trained to predict padding, which makes the loss look lower than it is."
    )
    found = in_rows(evidence.rows, find, message)
    if found is None:
        return _other_filler(evidence)
    trained = loss_counts_padding(evidence.batches)
    if trained is None and not _ranks_padding_low(evidence):
        return replace(found, severity="warning", confirmed=False)
    note = tr(
        "The labels hold padding that the loss ignores. Training is sound, but the recorded ranks "
        "and NLL count the padding."
    )
    return (
        found
        if trained
        else replace(found, message=note, severity="note", confirmed=trained is False)
    )


def _other_filler(evidence: Evidence) -> Detection | None:
    """Blocks and files are also filled up with BOS or EOS, which no text repeats."""
    marks = (evidence.roles.starts | evidence.roles.stops) - evidence.roles.guessed

    def find(row: Row) -> Marks | None:
        places = (at for at, on in enumerate(row.supervised) if on)
        for id_, group in groupby(places, lambda at: row.tokens[at]):
            if id_ in marks and len(run := list(group)) >= _FILLER == run[_FILLER - 1] - run[0] + 1:
                return {"text": run}
        return None

    found = in_rows(
        evidence.all_rows,
        find,
        tr("Long runs of BOS or EOS are among the labels, so the model learns to repeat it."),
        severity="warning",
        fix=tr(
            "Look for a block or a file that is filled up to its size. Drop what is left over, or "
            "set the filler's labels to -100."
        ),
    )
    # To other checks, rows of filler look empty, cut off, or wrongly opened.
    odd = ("rows-duplicated", "template-debris", "targets-truncated", "bos-doubled", "bos-missing")
    return found and replace(found, explains=odd)


def _ranks_padding_low(evidence: Evidence) -> bool:
    """Nothing is easier to learn, so a model that is trained on padding soon ranks it first."""
    padding = evidence.padding_targets.late()
    return bool(len(padding) and np.median(padding.rank) > 20 and padding.step[-1] >= 30)


@check(
    "no-targets",
    tr("Examples have no targets"),
    tr(
        "Look for the answer's marker as it is tokenized in context. Drop or shorten prompts that "
        "leave no room for the answer."
    ),
)
def no_targets(evidence: Evidence) -> Detection | None:
    """Rows have no label and teach nothing. If they sit at the length cap, truncation ate the
    answer; if not, its marker was not found.

    Silent on masked LMs whose short rows are left unmasked no more often than chance has it.
    """
    rows = evidence.rows
    if evidence.task == "seq2seq":
        rows = [row for row in evidence.all_rows if row.length or evidence.source(row)]
    rows = [row for row in rows if row.number not in evidence.packed_edges]
    empty = {row.number for row in rows if not any(row.supervised[row.start : row.end])}
    floor, strength = 0.02, 1.2
    if evidence.is_stream and len(empty) < len(rows) / 2:
        return None
    if evidence.task == "masked" and len(empty) < len(rows):
        floor, strength = floor + _chance_of_no_mask(evidence), 5
    longest = max((row.length for row in rows), default=0)
    capped = 2 * sum(row.length == longest for row in rows if row.number in empty) > len(empty)
    cause = None
    if evidence.task == "causal" and capped:
        cause = tr("They are at the length cap: truncation ate the answer.")
    elif evidence.task == "causal":
        cause = tr("They are short of the length cap: the answer's marker was probably not found.")
    found = in_rows(
        rows,
        lambda row: {"text": range(row.start, row.end)} if row.number in empty else None,
        join_sentences([tr("Examples have no label at all, so they teach nothing."), cause]),
        floor=min(floor, 0.95),
        strength=strength,
    )
    # The cap that ate these answers cut others short.
    cut = ("targets-truncated", "eos-missing", "prompt-truncated", "loss-mask-misplaced")
    return found and replace(found, explains=cut if capped else ())


def _chance_of_no_mask(evidence: Evidence) -> float:
    """The share of rows that masking at the run's own rate would leave without a target."""
    words = np.array([sum(map(evidence.roles.is_word, row.text)) for row in evidence.rows]).clip(1)
    counts = np.array([sum(row.supervised[row.start : row.end]) for row in evidence.rows])
    # Rows that are supervised throughout have another fault, and would inflate the rate.
    masked = (counts > 0) & ((counts < 0.8 * words) | (words < 4))
    if not masked.any():
        return 1.0
    count, rate = counts[masked].sum(), 0.15
    for _ in range(30):  # the rate whose rows with a target have this many, on average
        rate = min(count / (words / (1 - (1 - rate) ** words))[masked].sum(), 0.99)
        rate = max(rate, 0.01)
    return 1.15 * float(np.mean((1 - rate) ** words))
