"""Find EOS tokens without a label, padding with a label, and examples without any label."""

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

_MIN_RUN = 8  # consecutive copies of BOS or EOS that count as padding


@check(
    "eos-masked",
    tr("The EOS token is masked out of the loss"),
    Fix(
        tr(
            "Mask padding with labels[attention_mask == 0] = -100 instead of by the pad id, or "
            "give the tokenizer a pad token that is not EOS."
        ),
        trainer=tr(
            "Give the tokenizer a pad token that is not EOS, or build the labels yourself and use "
            "DataCollatorForSeq2Seq. DataCollatorForLanguageModeling masks every pad id."
        ),
        trl=tr("Remove your own data_collator, or give the tokenizer a pad token that is not EOS."),
    ),
    GENERATIVE,
)
def eos_masked(evidence: Evidence) -> Detection | None:
    """The stop token after an answer has no label, so the model never learns to stop. This happens
    when the pad token is EOS and the collator masks by token id, or when the stop token is outside
    the chat template's generation block.

    Not reported if another stop token has a label.
    """
    evidence.require_stop_token()
    roles, known = evidence.roles, evidence.vocabulary.known
    if not known and _learns_another_stop(evidence):
        return None
    stops = roles.stops | {IGNORED}

    def find(row: Row) -> Marks | None:
        tokens, supervised = row.tokens, row.supervised
        if all(supervised[row.first_target : row.end]):
            return None
        # The last, because the loss may cover the user's turn, which ends in a stop token too.
        for at in sorted(row.find(stops), reverse=True):
            is_stop = at > row.start and (tokens[at] != IGNORED or at == row.end - 1)
            if is_stop and supervised[at - 1] and not supervised[at]:
                before = tokens[at - 1 - (known and tokens[at - 1] in roles.blanks and at > 1)]
                if before not in roles.specials or before in roles.unknowns:
                    return {"text": [at]}
        return None

    message = tr("The EOS token after the text has no label, so the model never learns to stop.")
    found = in_rows(evidence.rows, find, message, confirmed=not roles.stops <= roles.guessed)
    if not found or not found.row:
        return None
    stop = found.row.tokens[next(iter(found.marks["text"]))]
    text = evidence.vocabulary.decode([stop], special=True).strip()
    if stop >= 0 and evidence.template and text in (evidence.sample_chats.after_learned or ""):
        cause = tr("The token is outside the chat template's generation block.")
        fix = tr(
            "In the chat template, move the token that ends the turn before {tag}.",
            tag=Public("{% endgeneration %}"),
        )
        return replace(found, message=join_sentences([message, cause]), fix=fix)
    if stop in roles.pads and not roles.pads.isdisjoint(roles.stops):
        cause = tr("The pad token and the EOS token have the same id.")
        return replace(found, message=join_sentences([message, cause]))
    extend = Fix(
        tr("Extend the labels to include the token that ends the answer."),
        trl=tr(
            "Put the token that ends the answer inside the chat template's generation block, or at "
            "the end of the completion."
        ),
    )
    return replace(found, fix=extend)


def _learns_another_stop(evidence: Evidence) -> bool:
    """Whether the last label of every row is the same token."""
    lasts = [row.tokens[row.last_target] for row in evidence.rows if row.last_target >= 0]
    return len(lasts) >= 30 and len(set(lasts)) == 1


@check(
    "padding-in-loss",
    tr("The labels include padding"),
    Fix(
        tr("Set the labels of padding to -100, or pass the pad id to the loss as ignore_index."),
        trainer=tr(
            "Set the labels of padding to -100. Or tokenize without padding, and let "
            "DataCollatorForSeq2Seq pad each batch."
        ),
        trl=tr("Leave the dataset unpadded, and let the trainer's own collator pad each batch."),
    ),
)
def padding_in_loss(evidence: Evidence) -> Detection | None:
    """Padding tokens have labels. They are easy to predict, so the loss looks better than it is,
    and the text gets a smaller part of the gradient. Long runs of BOS or EOS count as padding too.

    It is a note if the loss ignores the pad id, and only suspected if the loss was not recorded.
    """
    roles = evidence.roles

    def find(row: Row) -> Marks | None:
        if not any(row.supervised[: row.start]) and not any(row.supervised[row.end :]):
            return None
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
        return _padded_with_bos_or_eos(evidence)
    trained = loss_counts_padding(evidence.batches)
    if trained is None and not _ranks_padding_low(evidence):
        return replace(found, confirmed=False)
    note = tr(
        "The labels include padding, but the loss ignores it. Training is not affected, but the "
        "ranks and the NLL in the report count the padding."
    )
    if trained:
        return found
    return replace(found, message=note, severity="note", confirmed=trained is False)


def _padded_with_bos_or_eos(evidence: Evidence) -> Detection | None:
    ids = (evidence.roles.starts | evidence.roles.stops) - evidence.roles.guessed

    def find(row: Row) -> Marks | None:
        if sum(map(row.tokens.count, ids)) < _MIN_RUN:
            return None
        places = (at for at, on in enumerate(row.supervised) if on)
        for id_, group in groupby(places, lambda at: row.tokens[at]):
            if id_ in ids and len(run := list(group)) >= _MIN_RUN == run[_MIN_RUN - 1] - run[0] + 1:
                return {"text": run}
        return None

    found = in_rows(
        evidence.all_rows,
        find,
        tr("The labels include long runs of BOS or EOS, so the model learns to repeat them."),
        severity="warning",
        fix=tr(
            "Look for a block or a file that is padded to a fixed size. Drop the remainder, or set "
            "the labels of the padding to -100."
        ),
    )
    # To other checks, such rows look empty, truncated or duplicated.
    symptoms = (
        "rows-duplicated",
        "template-debris",
        "targets-truncated",
        "bos-doubled",
        "bos-missing",
    )
    return found and replace(found, explains=symptoms)


def _ranks_padding_low(evidence: Evidence) -> bool:
    """Padding is so easy that a model which is trained on it soon ranks it first."""
    padding = evidence.padding_targets.late()
    return bool(len(padding) and np.median(padding.rank) > 20 and padding.step[-1] >= 30)


@check(
    "no-targets",
    tr("Examples have no labels"),
    Fix(
        tr(
            "Raise max_length, or remove the prompts that leave no room for the answer. If your "
            "code searches for the assistant header, use the ids that it has inside a whole chat."
        ),
        trl=tr(
            "Raise max_length in SFTConfig, or remove the prompts that leave no room for the "
            "answer. With assistant_only_loss, the chat template needs generation blocks."
        ),
    ),
)
def no_targets(evidence: Evidence) -> Detection | None:
    """All labels of an example are -100, so the model learns nothing from it. If such examples have
    the maximum length, truncation removed the answer. Otherwise the start of the answer was
    probably not found.

    Not reported for a masked LM whose short examples get no mask only by chance.
    """
    rows = evidence.whole_rows
    if evidence.task == "seq2seq":
        rows = [row for row in evidence.all_rows if row.length or row.source]
    empty = {row for row in rows if row.last_target < 0}
    floor, strength = 0.02, 1.2
    if not empty or (evidence.is_stream and len(empty) < len(rows) / 2):
        return None
    if evidence.task == "masked" and len(empty) < len(rows):
        floor, strength = floor + _chance_of_no_mask(evidence), 5
    longest = max((row.length for row in rows), default=0)
    truncated = 2 * sum(row.length == longest for row in empty) > len(empty)
    cause = tr("They were not truncated, so the start of the answer was probably not found.")
    if truncated:
        cause = tr("They have the maximum length: truncation removed the answer.")
    message = tr("All labels of these examples are masked, so the model learns nothing from them.")
    found = in_rows(
        rows,
        lambda row: {"text": range(row.start, row.end)} if row in empty else None,
        join_sentences([message, cause if evidence.task == "causal" else None]),
        floor=min(floor, 0.95),
        strength=strength,
    )
    # The limit that removed these answers also truncated others.
    symptoms = ("targets-truncated", "eos-missing", "prompt-truncated", "loss-mask-misplaced")
    return found and replace(found, explains=symptoms if truncated else ())


def _chance_of_no_mask(evidence: Evidence) -> float:
    """The fraction of rows that masking at the run's own rate would leave without a label."""
    words = np.array([sum(map(evidence.roles.is_word, row.text)) for row in evidence.rows]).clip(1)
    counts = np.array([sum(row.supervised[row.start : row.end]) for row in evidence.rows])
    # Rows with labels everywhere have another problem, and would inflate the rate.
    masked = (counts > 0) & ((counts < 0.8 * words) | (words < 4))
    if not masked.any():
        return 1.0
    count, rate = counts[masked].sum(), 0.15
    for _ in range(30):  # solve for the rate at which the rows with a label have this many
        rate = min(count / (words / (1 - (1 - rate) ** words))[masked].sum(), 0.99)
        rate = max(rate, 0.01)
    return 1.15 * float(np.mean((1 - rate) ** words))
