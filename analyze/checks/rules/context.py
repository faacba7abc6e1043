"""Does the model see what it should, and no more?"""

from collections import Counter
from dataclasses import replace

import numpy as np
import polars as pl

from analyze.checks import audit
from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, find_extent, significance
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.pair_fit import fit_percentiles
from analyze.checks.rule import GENERATIVE, Detection, Outcome, Passed, Verified, check
from analyze.checks.rules.unrelated_pairs import read_pairs
from analyze.checks.targets import Targets, advantage
from reports.locale import tr

_LEAST_TOKENS = 60
_MOST_EPOCHS = 1.5  # rows that were seen more often may be memorised
# A small translator from scratch can take hundreds of steps to turn to its source.
_EARLY, _PATIENCE = 300, 1_000
_SMALL_MODEL = 10_000_000  # parameters


def shown(evidence: Evidence, targets: Targets, at: int) -> dict:
    """The arguments of a `Detection` that mark one target."""
    row = evidence.all_rows[targets.row[at]]
    return {"row": row, "marks": {"text": [targets.index[at] + evidence.lag(row)]}}


@check(
    "answer-visible",
    tr("The model can see the answer"),
    tr(
        "Give the decoder a causal mask (is_decoder=True, is_causal=True or tgt_mask), and check "
        "that a custom attention mask does not replace it."
    ),
    GENERATIVE,
)
def answer_visible(evidence: Evidence) -> Outcome:
    """In the audit, an edit to later tokens moves the logits of earlier targets. Without it, the
    leak shows only once the model has found it: after the very same tokens, rows that go on
    differently each get their own next token right, or new rows are predicted almost perfectly.

    Silent on memorised rows, on templates, on targets that follow from their source, and on a
    prompt that is read in both directions.
    """
    later = audit.result(evidence, "later-token")
    rows = audit.result(evidence, "other-row")
    if rows and rows.moved and not audit.couples_rows(evidence):
        later = None  # every row was edited, and the change may have come from another
    if later and later.moved:
        message = tr(
            "An edit to later tokens moves the logits of earlier targets by {size:.2g} of their "
            "spread, so the model sees what it is to predict.",
            size=later.size,
        )
        # Experts with a capacity let later tokens push earlier ones out.
        confirmed = not evidence.header.model.get("experts")
        severity: Severity = "error" if confirmed else "note"
        return Detection(message, later.spread, severity, confirmed, **later.example)
    if later and later.clear and not _may_open_later(evidence):
        return _found_the_leak(evidence, suspects=False) or Verified()
    return _found_the_leak(evidence, suspects=True) or Passed(audit.option(evidence))


def _may_open_later(evidence: Evidence) -> bool:
    """Whether a path may be shut only because a gate or a projection starts at zero."""
    zero = evidence.tensors.filter(pl.col("rms") == 0, moment="start")["name"]
    return not zero.str.contains(r"(?i)bias|lora_|norm|ln_").all()


def _found_the_leak(evidence: Evidence, suspects: bool) -> Detection | None:
    targets = evidence.targets
    if evidence.task == "causal":
        gains = advantage(targets, evidence.rivals)
        pairs, gains = evidence.rivals[np.abs(gains) > 1], gains[np.abs(gains) > 1]
        if spread := find_extent(targets.step[pairs[:, 0]], gains > 0, 0.6, 3.5, "tokens"):
            message = tr(
                "After the same tokens, different rows each favour their own next token. Only a "
                "model that sees ahead can do that."
            )
            if spread.share > 0.85:
                return Detection(
                    message, spread, **shown(evidence, targets, pairs[gains.argmax(), 0])
                )
    return _too_good(evidence, targets) if suspects else None


def _too_good(evidence: Evidence, targets: Targets) -> Detection | None:
    distinct, steps = np.unique(targets.step, return_inverse=True)
    easy = np.bincount(steps, targets.rank == 1) > 0.8 * np.bincount(steps)
    if not easy.any():
        return None
    epochs = _epochs_done(evidence, distinct)
    # A model that was good from its first step may have met these rows before it.
    easy &= (epochs.max() if easy[0] else epochs) <= _MOST_EPOCHS
    texts: dict[tuple[int, ...], int] = {}
    for row in evidence.all_rows:
        texts.setdefault((*evidence.source(row), *row.text), row.number)
    if not easy.any():
        return None
    numbers = np.array(list(texts.values()))
    chosen = np.flatnonzero(easy[steps] & np.isin(targets.row, numbers))[-600:]
    hard = chosen[_unforeseeable(evidence, targets[chosen], numbers[-2000:])]
    if len(hard) < _LEAST_TOKENS or len(set(targets.label[hard].tolist())) < 30:
        return None
    right = targets.rank[hard] == 1
    # A good translator gets 70% of such tokens right, but not this soon from scratch.
    young = np.mean(targets.rank[steps == 0] == 1) < 0.1 and distinct[-1] <= 2 * _PATIENCE
    able = 0.55 if young else 0.9
    if len(hard) < 0.3 * len(chosen) or significance(right.sum(), len(hard), able) < 4:
        return None
    message = tr(
        "On rows that it has not seen, the model predicts almost every token, even those that "
        "nothing before them gives away, as when the decoder has no causal mask."
    )
    first, last = targets.step[easy[steps]][[0, -1]].tolist()
    spread = Extent(first, last, int(right.sum()), len(hard), "tokens")
    return Detection(message, spread, "warning", False, **shown(evidence, targets, hard[right][-1]))


def _epochs_done(evidence: Evidence, steps: np.ndarray) -> np.ndarray:
    """About how often the rows of each step had been trained on before."""
    rows = evidence.hashes.explode("row_hashes")
    if rows.is_empty():
        return np.zeros(len(steps))
    seen = rows.select("step", before=pl.int_range(pl.len()).over("row_hashes"))
    at, before = seen.group_by("step").mean().sort("step").to_numpy().T
    # Hashes are kept for only some of a long run's steps.
    return np.interp(steps, at, before * at / np.arange(1, len(at) + 1))


def _unforeseeable(evidence: Evidence, targets: Targets, numbers: np.ndarray) -> np.ndarray:
    """Targets that are no copy, and that no token of their context makes likely."""
    contexts: dict[int, set[int]] = {}
    holders: dict[int, set[int]] = {}  # the rows whose context, or whose text, holds an id
    writers: dict[int, set[int]] = {}
    follows: Counter[tuple[int, int]] = Counter()
    for row in (evidence.all_rows[number] for number in numbers):
        contexts[row.number] = set(evidence.prompt(row))
        for id_ in contexts[row.number]:
            holders.setdefault(id_, set()).add(row.number)
        for id_ in row.tokens[row.first_target : row.end]:
            writers.setdefault(id_, set()).add(row.number)
        follows.update(zip(row.text, row.text[1:], strict=False))
    totals = Counter[int]()
    for (before, _), count in follows.items():
        totals[before] += count
    hard = np.zeros(len(targets), bool)
    for at, (number, label, fed) in enumerate(
        zip(targets.row.tolist(), targets.label.tolist(), targets.fed.tolist(), strict=True)
    ):
        context, others = contexts.get(number), writers.get(label, set()) - {number}
        if context is None or label in context or not evidence.roles.is_word(label):
            continue
        if follows[fed, label] - 1 > 0.3 * totals[fed] or (len(context) > 1 and len(others) < 2):
            continue
        hard[at] = not any(
            len(others & holders[id_]) >= max(2, 0.4 * (len(holders[id_]) - 1)) for id_ in context
        )
    return hard


@check(
    "source-ignored",
    tr("The model ignores its source or context"),
    tr(
        "Check that the encoder's output reaches the decoder: add_cross_attention, "
        "encoder_hidden_states, and the polarity of the source's padding mask."
    ),
)
def source_ignored(evidence: Evidence) -> Outcome:
    """In the audit, no logit moves when the source is replaced, or the earlier tokens, or in a
    masked model the later ones. Without it, different sources get the very same prediction after
    the same decoder tokens. Under dropout no two are the same, so it is a suspicion if rows do not
    favour their own first word: in a pretrained model, in one that once did, or after 1,000 steps
    (a note from step 300).

    Silent on forced first tokens, on the early steps of a translator from scratch, and on gates
    that start at zero.
    """
    messages = {
        "source": tr("With another source, not one logit of the decoder moves."),
        "earlier-token": tr("With other tokens before a target, not one of its logits moves."),
        "later-token": tr(
            "With other tokens after a masked one, not one of its logits moves: the model has a "
            "causal mask."
        ),
    }
    names = [name for name in messages if name != "later-token" or evidence.task == "masked"]
    results = {name: found for name in names if (found := audit.result(evidence, name))}
    for name, found in results.items():
        if found.still and not _may_open_later(evidence):
            fix = tr(
                "Check the attention mask's polarity and shape, is_decoder, and that attention "
                "runs along the sequence (batch_first)."
            )
            spread = replace(found.spread, affected=found.spread.examined)
            own = None if name == "source" else fix
            return Detection(messages[name], spread, fix=own, **found.example)
    used = results.get("source" if evidence.task == "seq2seq" else "earlier-token")
    confirmed = used is not None and used.clear and not any(item.still for item in results.values())
    if evidence.task != "seq2seq":
        audit.need_audit(evidence, *names)
        return Verified() if confirmed else None
    # A path that is open at the first step may still go unused, or be cut later.
    try:
        unused = _source_unused(evidence)
    except CannotRun:
        if not confirmed:
            raise
        unused = None
    return unused or (Verified() if confirmed else Passed(audit.option(evidence)))


def _source_unused(evidence: Evidence) -> Detection | None:
    targets, pairs = evidence.targets, evidence.rivals
    if len(pairs) < 8:
        raise CannotRun(tr("too few rows of one step start alike and go on differently"))
    a, b = pairs.T
    same = (targets.top_ids[a] == targets.top_ids[b]).all(1)
    same &= (targets.top_logprobs[a] == targets.top_logprobs[b]).all(1)
    same &= targets.entropy[a] == targets.entropy[b]
    steps = targets.step[a]
    spread = find_extent(steps, same, 0.9, 1.5, "tokens")
    # From scratch, the source's effect can be too small to survive rounding for a while.
    if spread and spread.share > 0.98 and spread.last_step == steps[-1]:
        learned = _knows_language(targets)
        if learned or (spread.first_step == steps[0] and steps[-1] - steps[0] >= 15):
            message = tr(
                "After the same decoder tokens, different sources get exactly the same prediction."
            )
            return Detection(message, spread, **shown(evidence, targets, a[same][-1]))
    gains = advantage(targets, pairs)
    index = np.unique(steps, return_inverse=True)[1]
    used = steps[(np.bincount(index, gains) > np.maximum(np.bincount(index), 8))[index]]
    after = steps > used.max(initial=-1)
    lost = len(used) > 0 and after.sum() >= 24
    lost = lost and 4 * np.abs(gains[after]).mean() < gains[steps == used[-1]].mean()
    late = after if lost else steps >= (steps[0] + steps[-1]) // 2
    gains = gains[late]
    if len(gains) < 8 or np.mean(np.abs(gains)) > 0.7 or np.mean(gains) > 0.12:
        return None
    large = evidence.header.model.get("parameters")
    pretrained = isinstance(large, int) and large > _SMALL_MODEL
    pretrained = pretrained and _knows_language(targets[targets.step == targets.step[0]], 1.0)
    if not (lost or pretrained or (steps[-1] >= _EARLY and _knows_language(targets))):
        return None
    found = read_pairs(evidence)
    if len(found.rows) < 20 or not found.is_translation():
        return None
    if fit_percentiles(found.sources, found.targets).mean() < 0.66:
        return None
    message = tr(
        "The decoder has learned its language, yet rows do not favour their own first word over "
        "another row's, although the sources tell them apart."
    )
    spread = Extent(int(steps[late][0]), int(steps[-1]), len(gains), len(gains), "tokens")
    severity: Severity = "warning" if lost or pretrained or steps[-1] >= _PATIENCE else "note"
    return Detection(message, spread, severity, False, **shown(evidence, targets, a[-1]))


def _knows_language(targets: Targets, share: float = 0.85) -> bool:
    late = targets.late()
    return bool(late.nll.mean() < share * targets.unigram_entropy())
