"""Has learning failed, for one token or for all?"""

from collections import Counter

import numpy as np

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent
from analyze.checks.findings import CannotRun
from analyze.checks.rule import Detection, check
from analyze.checks.rules.context import shown
from analyze.checks.rules.data_order import is_preference_data
from analyze.checks.targets import Targets
from dumper import format as fmt
from reports.locale import tr

_LEAST_STEPS = 30
_LEAST_OCCURRENCES = 12
_HIGH_RATE = 0.02  # for Adam and its kin
_PATIENCE = 150  # steps that a generative model from scratch may spend at the unigram stage


@check(
    "token-not-learned",
    tr("A frequent token is not being learned"),
    tr(
        "Train the embedding and the output row of added tokens (with PEFT, modules_to_save or "
        "trainable_token_indices), and resize the embeddings before creating the optimizer."
    ),
)
def token_not_learned(evidence: Evidence) -> Detection | None:
    """A frequent label stays improbable while the model is sure of other tokens: it is less
    likely than its bare frequency, or it is ranked first with almost no probability. From
    scratch, a special token that lags far behind all the others counts too.

    Silent in the first 30 steps, and while the token is still gaining fast.
    """
    evidence.require_training()
    targets = evidence.targets
    if targets.step[-1] - targets.step[0] < _LEAST_STEPS:
        raise CannotRun(
            tr("the recorded steps span fewer than {least_steps}", least_steps=_LEAST_STEPS)
        )
    _need_likelihood(evidence)
    late = targets[targets.step >= (targets.step[0] + targets.step[-1]) // 2 - 1]
    # At the default `every`, the later half may be a single batch.
    enough = min(_LEAST_OCCURRENCES, max(6, len(set(late.row.tolist())) // 2))
    labels, counts = np.unique(late.label, return_counts=True)
    frequent = (counts >= enough) & (counts >= 0.002 * len(late))
    for label in labels[frequent][np.argsort(-counts[frequent])].tolist():
        marker = label in evidence.roles.specials
        steps = targets.step[targets.label == label]
        # A word that the data has only just turned to has had no time to be learned.
        familiar = steps[-1] - steps[0] >= _LEAST_STEPS and (
            marker or len(steps) / len(targets) > 0.6 * np.mean(late.label == label)
        )
        if not familiar or label in evidence.roles.unknowns:
            continue
        if _is_stuck(late, label, marker) or (marker and _was_left_behind(targets, label)):
            own = np.flatnonzero(late.label == label)
            chance = float(np.exp(-np.median(late.nll[own])))
            message = tr(
                "The marked token is {share:.1%} of the labels, yet its median probability is "
                "still {chance:.2g} and it lags behind other tokens, as when its row of the "
                "embeddings is frozen.",
                share=len(own) / len(late),
                chance=chance,
            )
            spread = Extent(int(steps[0]), int(steps[-1]), len(steps), len(targets), "tokens")
            return Detection(message, spread, "warning", False, **shown(evidence, late, own[-1]))
    return None


def _need_likelihood(evidence: Evidence) -> None:
    if is_preference_data(evidence):
        raise CannotRun(
            tr("the batches are preference pairs, whose loss does not seek likely labels")
        )


def _was_left_behind(targets: Targets, label: int) -> bool:
    """From scratch, a frequent token reaches its bare frequency before the others do."""
    own = targets.label == label
    index = np.unique(targets.step, return_inverse=True)[1]
    with np.errstate(invalid="ignore"):
        nll, others = (
            np.bincount(index, targets.nll * on) / np.bincount(index, on) for on in (own, ~own)
        )
    unigram = targets.unigram_entropy()
    settled = (others < unigram + 0.4) & ~np.isnan(nll)
    behind = nll[settled] > 2 - np.log(own.mean())
    scratch = np.mean(targets.rank[index == 0] <= 10) < 0.15 and nll[0] < others[0] + 2
    return bool(scratch and behind.sum() >= 3 and behind.mean() >= 0.5)


def _is_stuck(late: Targets, label: int, marker: bool) -> bool:
    own = late[late.label == label]
    nll, rarity = np.median(own.nll), -np.log(len(own) / len(late))
    if nll < 1 or (nll < rarity and np.mean(own.rank == 1) <= 0.6):
        return False
    others = late[late.label != label]
    if len(others) < 30 or others.nll.mean() > others.unigram_entropy() + 0.1:
        return False
    middle = np.median(np.unique(own.step))
    before, after = own.nll[own.step < middle], own.nll[own.step > middle]
    if len(before) and len(after) and np.median(before) - np.median(after) > max(1.5, nll / 3):
        return False
    if nll > rarity + (1 if marker else 3):
        return True
    # Where a token is ranked first and is right, the model should be sure of it.
    first = own.rank == 1
    precision = first.sum() / max((late.top_ids[:, 0] == label).sum(), 1)
    peers = others[(others.top_ids[:, 0] != label)]
    calibration = np.exp(peers.top_logprobs[:, 0]).mean() / max(np.mean(peers.rank == 1), 0.01)
    sure = np.quantile(np.exp(peers.top_logprobs[:, 0]), 0.95) > 0.4
    doubted = first.mean() > 0.6 and np.exp(-nll) < precision * (0.35 if marker else 0.1)
    return bool(doubted and precision > 0.6 and sure and calibration > 0.7)


@check(
    "predictions-collapsed",
    tr("The predictions have collapsed"),
    tr(
        "Lower the learning rate, often tenfold, add a warm-up and clip gradients. Restart from a "
        "checkpoint before the collapse."
    ),
)
def predictions_collapsed(evidence: Evidence) -> Detection | None:
    """Every position gets the same few tokens, and the NLL is no better than counting words
    would give. It is reported where the model had been better, the loss blew up, the rate is very
    high, or a generative model has not moved on for 150 steps.

    Silent at the start of a run from scratch, which passes through the same state.
    """
    evidence.require_training()
    targets = evidence.targets
    steps, starts = np.unique(targets.step, return_index=True)
    if len(steps) < 3:
        raise CannotRun(tr("fewer than three steps were recorded"))
    _need_likelihood(evidence)
    parts = [slice(*pair) for pair in zip(starts, [*starts[1:], len(targets)], strict=True)]
    unigram = targets.unigram_entropy()
    nll = np.array([targets.nll[part].mean() for part in parts])
    alike = np.array([_sameness(targets.top_ids[part]) for part in parts])
    flat = (alike > 0.75) & (nll > 0.85 * unigram)
    # The last stretch in which nearly every step is flat.
    gain = np.cumsum(np.where(flat, 1, -3)[::-1])[::-1]
    start = int(np.argmax(gain))
    if gain[start] < 1 or not flat[-2:].any() or nll[start:].mean() < 0.93 * unigram:
        return None
    first, last = int(steps[start]), int(steps[-1])
    was_better = (
        start > 0
        and np.min(nll[:start]) < 0.8 * nll[start:].mean()
        and (np.median(nll[:start][-3:]) < 0.9 * unigram or nll[0] < 0.9 * unigram)
        and alike[np.argmin(nll[:start])] < 0.6
    )
    losses = evidence.scalar(fmt.LOSS)["high"].drop_nulls().to_numpy()
    blew_up = (
        len(losses) > 5 and losses.max() > 1.25 * losses[:2].max() and nll.max() > 1.1 * nll[0]
    )
    rate = evidence.scalar(fmt.LEARNING_RATE)["high"].to_numpy()
    adaptive = "SGD" not in str(evidence.header.optimizer.get("class", "SGD"))
    hasty = adaptive and np.nanmax(rate, initial=0) >= _HIGH_RATE
    later = nll[start:][steps[start:] >= (first + last) / 2]
    stalled = last - first >= _PATIENCE and evidence.task != "masked"
    stalled = stalled and later.mean() > np.median(nll[start:]) - 0.3 and _has_order(targets)
    if not (was_better or stalled or ((blew_up or hasty) and last - first >= 8)):
        return None
    message = tr(
        "Every position gets the same frequent tokens, and the NLL of {nll:.1f} is no better "
        "than the {unigram:.1f} that counting words gives. The learning rate is probably too high.",
        nll=nll[start:].mean(),
        unigram=unigram,
    )
    spread = Extent(first, last, int(flat[start:].sum()), len(flat) - start, "steps")
    return Detection(
        message, spread, "warning", False, **shown(evidence, targets, len(targets) - 1)
    )


def _sameness(top_ids: np.ndarray) -> float:
    """The share of the top five places that the five commonest tokens take."""
    top = top_ids[:, :5]
    if len(top) < 6:
        return 0.0
    counts = np.sort(np.unique(top, return_counts=True)[1])
    return float(counts[-top.shape[1] :].sum() / top.size)


def _has_order(targets: Targets) -> bool:
    """Whether the fed token says something about the label, so that there is more to learn."""
    fed, labels = targets.fed[-5000:].tolist(), targets.label[-5000:].tolist()
    shuffled = np.random.default_rng(0).permutation(labels).tolist()
    pairs, chance = (len(Counter(zip(fed, ids, strict=True))) for ids in (labels, shuffled))
    return pairs < 0.93 * chance
