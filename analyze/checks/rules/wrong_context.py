"""Find a model that sees the tokens it should predict, or ignores the tokens it should use."""

from dataclasses import replace

import numpy as np

from analyze.checks import audit
from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import Extent, find_extent, significance
from analyze.checks.findings import Severity
from analyze.checks.rule import GENERATIVE, Detection, Outcome, Passed, Verified, check
from analyze.checks.targets import Targets
from analyze.dump.ragged import Ragged, look_up
from dumper import format as fmt
from reports.locale import tr

_MIN_TOKENS = 60
_MAX_EPOCHS = 1.5  # rows that were seen more often may be memorised
# A small translator that is trained from scratch can take hundreds of steps to use its source.
_EARLY, _PATIENCE = 300, 1_000
_SMALL_MODEL = 10_000_000  # parameters


@check(
    "answer-visible",
    tr("The model can see the tokens that it should predict"),
    tr(
        "Give the decoder a causal mask (is_decoder=True, is_causal=True or tgt_mask), and check "
        "that a custom attention mask does not replace it."
    ),
    GENERATIVE,
)
def answer_visible(evidence: Evidence) -> Outcome:
    """The causal mask is missing or wrong. With `audit=True`, this is found at the first step:
    changing later tokens changes the logits of earlier positions. Without the audit, it is found
    once the model uses the leak: rows with the same prefix each get their own next token right, or
    new rows are predicted almost perfectly.

    Not reported: memorised rows, templates, targets that follow from their source, and prompts
    with bidirectional attention (prefix LMs).
    """
    later, other_row = audit.result(evidence, "later-token"), audit.result(evidence, "other-row")
    if other_row and other_row.changed and not audit.rows_interact(evidence):
        later = None  # every row was edited, so the change may have come from another row
    if later and later.changed:
        message = tr(
            "Changing later tokens changes the logits of earlier positions by {size:.2g} standard "
            "deviations, so the model can see the tokens that it should predict.",
            size=later.size,
        )
        # If experts have a limited capacity, later tokens can push earlier ones out.
        confirmed = not evidence.header.model.get("experts")
        severity: Severity = "error" if confirmed else "note"
        return Detection(message, later.extent, severity, confirmed, **later.example)
    if found := _sees_next_token(evidence):
        return found
    if later and later.conclusive and not audit.has_zero_gate(evidence):
        return Verified()
    return _too_accurate(evidence) or Passed(audit.missing_option(evidence))


def _sees_next_token(evidence: Evidence) -> Detection | None:
    targets = evidence.targets
    if evidence.task != "causal":
        return None
    pairs = targets.same_prefix_pairs()
    gains = targets.own_label_gain(pairs)
    first, gains = pairs[np.abs(gains) > 1, 0], gains[np.abs(gains) > 1]
    extent = find_extent(targets.step[first], gains > 0, 0.6, 3.5, "tokens")
    if not extent or extent.fraction <= 0.85:
        return None
    message = tr(
        "Rows that start with the same tokens each get their own next token predicted. That is "
        "possible only if the model can see later tokens."
    )
    return Detection(message, extent, **targets.example(evidence, first[gains.argmax()]))


def _too_accurate(evidence: Evidence) -> Detection | None:
    targets = evidence.targets
    distinct, steps = np.unique(targets.step, return_inverse=True)
    accuracy, epochs = targets.by_step(targets.rank == 1), _epochs_done(evidence, distinct)
    # A model that is accurate from its first step may have been trained on these rows before.
    accurate = (accuracy > 0.8) & ((epochs.max() if accuracy[0] > 0.8 else epochs) <= _MAX_EPOCHS)
    if not accurate.any():
        return None
    firsts = {row.content: row.number for row in evidence.all_rows[::-1]}
    numbers = np.sort(list(firsts.values()))
    chosen = np.flatnonzero(accurate[steps] & np.isin(targets.row, numbers))[-600:]
    known = chosen[targets.row[chosen] >= numbers[-2000:][0]]
    hard = known[_hard_to_guess(evidence, targets[known], numbers[-2000:])]
    if len(hard) < _MIN_TOKENS or len(np.unique(targets.label[hard])) < 30:
        return None
    right = targets.rank[hard] == 1
    # A good translator gets 70% of such tokens right, but not so soon after a random start.
    is_new = accuracy[0] < 0.1 and distinct[-1] <= 2 * _PATIENCE
    plausible = 0.55 if is_new else 0.9
    if len(hard) < 0.3 * len(chosen) or significance(right.sum(), len(hard), plausible) < 4:
        return None
    message = tr(
        "On new rows, the model predicts almost every token, even tokens that cannot be guessed "
        "from the text before them. The decoder may have no causal mask."
    )
    first, last = distinct[accurate][[0, -1]].tolist()
    extent = Extent(first, last, int(right.sum()), len(hard), "tokens")
    return Detection(
        message, extent, "warning", False, **targets.example(evidence, hard[right][-1])
    )


def _epochs_done(evidence: Evidence, steps: np.ndarray) -> np.ndarray:
    """Estimate how many times the rows of each step had been trained on before."""
    counts = evidence.row_counts.filter(split=fmt.TRAIN)["count"]
    first, last = evidence.dump.first_step, evidence.dump.last_step
    return np.floor((steps - first) / (last - first + 1) * counts.sum() / max(len(counts), 1))


def _hard_to_guess(evidence: Evidence, targets: Targets, numbers: np.ndarray) -> np.ndarray:
    """Which targets are words that neither the prompt nor the previous token makes likely.

    What is likely is counted in the rows `numbers`, which include the rows of the targets.
    """
    rows = [evidence.all_rows[number] for number in numbers]
    row = np.searchsorted(numbers, targets.row)
    prompts = Ragged.of_ids([item.prompt for item in rows]).distinct()
    answers = Ragged.of_ids([item.tokens[item.first_target : item.end] for item in rows])
    labels, label = np.unique(targets.label, return_inverse=True)
    # [rows, ids]: which prompts contain an id, and which answers contain a label.
    in_prompt = _contains(prompts, np.unique(prompts.values[np.isin(prompts.row, row)]))
    in_answer = _contains(answers, labels)
    # [targets, ids]: how many other rows have the id in their prompt and this label.
    together = (in_answer.T @ in_prompt)[label] - in_answer[row, label, None]
    hinted = (in_prompt[row] * together >= np.maximum(2, 0.4 * (in_prompt.sum(0) - 1))).any(1)
    too_rare = (prompts.lengths[row] > 1) & (in_answer.sum(0)[label] - in_answer[row, label] < 2)
    copied = _contains(prompts, labels)[row, label] > 0

    texts = Ragged.of_ids([item.text for item in rows])
    before, after = texts.values[texts.from_end > 0], texts.values[texts.index > 0]
    bigrams = look_up(
        *np.unique(before * 2**32 + after, return_counts=True), targets.fed * 2**32 + targets.label
    )
    follows = bigrams - 1 > 0.3 * look_up(*np.unique(before, return_counts=True), targets.fed)
    is_word = np.array([evidence.roles.is_word(id_) for id_ in labels.tolist()], bool)[label]
    return is_word & ~(hinted | too_rare | copied | follows)


def _contains(rows: Ragged, ids: np.ndarray) -> np.ndarray:
    """A matrix, [rows, ids], with 1 where a row contains an id. `ids` must be sorted."""
    found = rows.where(np.isin(rows.values, ids))
    matrix = np.zeros((rows.rows, len(ids)), np.float32)
    matrix[found.row, np.searchsorted(ids, found.values)] = 1
    return matrix


@check(
    "source-ignored",
    tr("The model ignores its source or context"),
    tr(
        "Check that the encoder's output reaches the decoder (add_cross_attention, "
        "encoder_hidden_states), and that the source's padding mask is not inverted."
    ),
)
def source_ignored(evidence: Evidence) -> Outcome:
    """The predictions do not depend on the source, on earlier tokens or, in a masked LM, on later
    tokens. With `audit=True`, no logit changes when those tokens are replaced. Without the audit,
    it is found in translators: different sources get exactly the same prediction. With dropout, no
    two predictions are the same, so it is suspected if the source does not help to predict the
    first words: in a pretrained model, in a model that used its source before, or after 1,000
    steps (a note from step 300).

    Not reported: forced first tokens, the first steps of training from scratch, and gates that are
    initialized to zero.
    """
    messages = {
        "source": tr("Replacing the source does not change any logit of the decoder."),
        "earlier-token": tr("Replacing the tokens before a target does not change its logits."),
    }
    if evidence.task == "masked":
        messages["later-token"] = tr(
            "Replacing the tokens after a masked token does not change its logits, so this masked "
            "LM has a causal mask."
        )
    results = {name: found for name in messages if (found := audit.result(evidence, name))}
    ignored = [name for name, found in results.items() if found.identical]
    if ignored and not audit.has_zero_gate(evidence):
        name, found = ignored[0], results[ignored[0]]
        fix = tr(
            "Check that the attention mask has the right shape and is not inverted, that "
            "is_decoder is right, and that attention runs along the sequence (batch_first)."
        )
        extent = replace(found.extent, affected=found.extent.examined)
        return Detection(
            messages[name], extent, fix=None if name == "source" else fix, **found.example
        )
    used = results.get("source" if evidence.task == "seq2seq" else "earlier-token")
    verified = used is not None and used.conclusive and not ignored
    if evidence.task != "seq2seq":
        audit.require(evidence, *messages)
        return Verified() if verified else None
    # A source that is connected at the first step may still go unused, or be disconnected later.
    try:
        targets = evidence.targets
        if len(pairs := targets.same_prefix_pairs()) < 8:
            raise CannotRun(tr("too few targets in a batch start with the same tokens"))
        if unused := _same_predictions(evidence, pairs) or _source_does_not_help(evidence, pairs):
            return unused
    except CannotRun:
        if not verified:
            raise
    return Verified() if verified else Passed(audit.missing_option(evidence))


def _same_predictions(evidence: Evidence, pairs: np.ndarray) -> Detection | None:
    targets, (a, b) = evidence.targets, pairs.T
    same = (targets.top_ids[a] == targets.top_ids[b]).all(1)
    same &= (targets.top_logprobs[a] == targets.top_logprobs[b]).all(1)
    same &= targets.entropy[a] == targets.entropy[b]
    steps = targets.step[a]
    extent = find_extent(steps, same, 0.9, 1.5, "tokens")
    if not extent or extent.fraction <= 0.98 or extent.last_step != steps[-1]:
        return None
    # Just after a random start, the effect of the source can be lost in rounding.
    always = extent.first_step == steps[0] and steps[-1] - steps[0] >= 15
    if not always and not _beats_unigrams(targets):
        return None
    message = tr(
        "Different sources get exactly the same prediction when the decoder's input is the same."
    )
    return Detection(message, extent, **targets.example(evidence, a[same][-1]))


def _source_does_not_help(evidence: Evidence, pairs: np.ndarray) -> Detection | None:
    targets = evidence.targets
    steps, gains = targets.step[pairs[:, 0]], targets.own_label_gain(pairs)
    index = np.unique(steps, return_inverse=True)[1]
    helped = steps[(np.bincount(index, gains) > np.maximum(np.bincount(index), 8))[index]]
    after = steps > helped.max(initial=-1)
    stopped = len(helped) > 0 and after.sum() >= 24
    stopped = stopped and 4 * np.abs(gains[after]).mean() < gains[steps == helped[-1]].mean()
    late = after if stopped else steps >= (steps[0] + steps[-1]) // 2
    gains = gains[late]
    if len(gains) < 8 or np.mean(np.abs(gains)) > 0.7 or np.mean(gains) > 0.12:
        return None
    size = evidence.header.model.get("parameters")
    pretrained = isinstance(size, int) and size > _SMALL_MODEL
    pretrained = pretrained and _beats_unigrams(targets[targets.step == targets.step[0]], 1.0)
    if not (stopped or pretrained or (steps[-1] >= _EARLY and _beats_unigrams(targets))):
        return None
    # The model is at fault only if the sources do say something about their targets.
    texts = evidence.pairs
    if len(texts.rows) < 20 or not texts.is_translation or texts.fit.mean() < 0.66:
        return None
    message = tr(
        "The decoder has learned the target language, but the source does not help it to predict "
        "the first words of the target, although sources and targets match."
    )
    extent = Extent(int(steps[late][0]), int(steps[-1]), len(gains), len(gains), "tokens")
    severity: Severity = "warning" if stopped or pretrained or steps[-1] >= _PATIENCE else "note"
    return Detection(message, extent, severity, False, **targets.example(evidence, pairs[-1, 0]))


def _beats_unigrams(targets: Targets, ratio: float = 0.85) -> bool:
    return bool(targets.late().nll.mean() < ratio * targets.unigram_entropy())
