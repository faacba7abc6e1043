"""Find a model that does not learn one frequent token, or that predicts the same everywhere."""

from collections.abc import Set
from dataclasses import replace

import numpy as np

from analyze.checks.evidence import CannotRun, Evidence, require_steps
from analyze.checks.extent import Extent
from analyze.checks.rule import Detection, check, in_any_row, marked
from analyze.checks.targets import Targets
from analyze.examples.rows import Row
from dumper import format as fmt
from reports.locale import join_list, tr

# A key of `Header.settings` that `preflight` adds: the new tokens that are frozen in the input
# embeddings, and those that are frozen in the output embeddings.
FROZEN_TOKENS = "frozen_tokens"
_NAMED_TOKENS = 8
_MIN_STEPS = 30
_MIN_OCCURRENCES = 12
_FAR_RANK, _MIN_CONTEXTS = 100, 8
_HIGH_RATE = 0.02  # for Adam and similar optimizers
_PATIENCE = 150  # steps for which a new generative model may know only the token frequencies


@check(
    "token-not-learned",
    tr("A frequent token is not being learned"),
    tr(
        "If you added the token, train its rows of the input and output embeddings (in PEFT, use "
        "modules_to_save or trainable_token_indices). Call resize_token_embeddings() before you "
        "create the optimizer."
    ),
)
def token_not_learned(evidence: Evidence) -> Detection | None:
    """A frequent label keeps a low probability while the model learns the other tokens. Its
    probability is below its frequency in the labels, or it is ranked first with almost no
    probability. In training from scratch, a special token that is learned much more slowly than
    the others is also reported. A token that is neither special nor added is reported only if it
    is far from the top-k in many contexts.

    `preflight` reports the added tokens in the data whose embeddings are new and frozen.

    Not reported: the first 30 steps, and a token whose probability is still rising fast.
    """
    if frozen := evidence.header.settings.get(FROZEN_TOKENS):
        return _frozen_in_data(evidence, *frozen)
    targets = _training_targets(evidence)
    require_steps(targets.step[-1] - targets.step[0], _MIN_STEPS)
    late = targets[targets.step >= (targets.step[0] + targets.step[-1]) // 2 - 1]
    # With the default `every`, the second half of the run may be a single batch.
    enough = min(_MIN_OCCURRENCES, max(6, len(np.unique(late.row)) // 2))
    labels, counts = np.unique(late.label, return_counts=True)
    frequent = (counts >= enough) & (counts >= 0.002 * len(late))
    added = set(evidence.vocabulary.table.filter("added")["id"])
    for label in labels[frequent][np.argsort(-counts[frequent])].tolist():
        is_special, own = label in evidence.roles.specials, np.flatnonzero(late.label == label)
        steps = targets.step[targets.label == label]
        # A word that became frequent only recently has had no time to be learned.
        is_new = not is_special and len(steps) / len(targets) <= 0.6 * len(own) / len(late)
        if is_new or steps[-1] - steps[0] < _MIN_STEPS or label in evidence.roles.unknowns:
            continue
        if not is_special and label not in added and not _is_unknown_to_model(late[own]):
            continue
        if _is_stuck(late, own, is_special) or (is_special and _lags_behind(targets, label)):
            message = tr(
                "The marked token makes up {fraction:.1%} of the labels, but its median "
                "probability is still only {probability:.2g}, far behind other tokens. Its "
                "embedding may be frozen.",
                fraction=len(own) / len(late),
                probability=float(np.exp(-np.median(late.nll[own]))),
            )
            extent = Extent(int(steps[0]), int(steps[-1]), len(steps), len(targets), "tokens")
            return Detection(message, extent, "warning", False, **late.example(evidence, own[-1]))
    return None


def _frozen_in_data(evidence: Evidence, inputs: Set[int], outputs: Set[int]) -> Detection | None:
    def frozen_ids(row: Row) -> Set[int]:
        return (inputs & {*row.source, *row.text}) | (outputs & set(row.labels))

    used = sorted(set[int]().union(*map(frozen_ids, evidence.rows)))
    named = used[:_NAMED_TOKENS]
    message = tr(
        "The base model has not learned these added tokens, and training cannot change their "
        "embeddings: {tokens}{more}.",
        tokens=join_list(evidence.vocabulary.decode([id_], True).strip() for id_ in named),
        more=", …" * (len(used) > _NAMED_TOKENS),
    )
    fix = tr(
        "Train their rows of the input and output embeddings. In LoraConfig, list their ids in "
        "trainable_token_indices, or both layers in modules_to_save (with ensure_weight_tying=True "
        "if the layers are tied)."
    )
    found = in_any_row(
        evidence.rows,
        lambda row: (marked(row.find(ids)) or {"text": []}) if (ids := frozen_ids(row)) else None,
        message,
        severity="warning",
        fix=fix,
    )
    return found and replace(found, title=tr("Added tokens have frozen embeddings"))


def _training_targets(evidence: Evidence) -> Targets:
    evidence.require_training()
    if evidence.has_preference_pairs:
        raise CannotRun(tr("the batches are preference pairs, whose loss is not cross-entropy"))
    return evidence.targets


def _is_unknown_to_model(own: Targets) -> bool:
    """A common piece such as "ing" can be hard to predict too, but it stays among the guesses."""
    return bool(np.quantile(own.rank, 0.1) > _FAR_RANK and len(np.unique(own.fed)) >= _MIN_CONTEXTS)


def _lags_behind(targets: Targets, label: int) -> bool:
    """From scratch, a frequent token should reach its unigram probability before the others do."""
    own = targets.label == label
    nll, others = (targets.by_step(targets.nll, on) for on in (own, ~own))
    others_learned = (others < targets.unigram_entropy() + 0.4) & ~np.isnan(nll)
    behind = nll[others_learned] > 2 - np.log(own.mean())
    from_scratch = targets.by_step(targets.rank <= 10)[0] < 0.15 and nll[0] < others[0] + 2
    return bool(from_scratch and behind.sum() >= 3 and behind.mean() >= 0.5)


def _is_stuck(late: Targets, places: np.ndarray, is_special: bool) -> bool:
    """Whether the token that is the label at these places of `late` is not being learned."""
    own = late[places]
    label, nll, first = own.label[0], np.median(own.nll), own.rank == 1
    middle = np.median(np.unique(own.step))
    before, after = own.nll[own.step < middle], own.nll[own.step > middle]
    gain = np.median(before) - np.median(after) if len(before) and len(after) else 0
    too_unlikely = nll > (1 if is_special else 3) - np.log(len(own) / len(late))
    # A model that ranks a token first, and is usually right, should give it a high probability.
    precision = first.sum() / max((late.top_ids[:, 0] == label).sum(), 1)
    doubted = first.mean() > 0.6 and precision > 0.6
    doubted = doubted and np.exp(-nll) < precision * (0.35 if is_special else 0.1)
    if nll < 1 or gain > max(1.5, nll / 3) or not (too_unlikely or doubted):
        return False
    others = late[late.label != label]
    if len(others) < 30 or others.nll.mean() > others.unigram_entropy() + 0.1:
        return False
    if too_unlikely:
        return True
    # Label smoothing or a high temperature lowers the confidence in all tokens.
    peers = others[others.top_ids[:, 0] != label]
    confidence = np.exp(peers.top_logprobs[:, 0])
    calibration = confidence.mean() / max(np.mean(peers.rank == 1), 0.01)
    return bool(np.quantile(confidence, 0.95) > 0.4 and calibration > 0.7)


@check(
    "predictions-collapsed",
    tr("The model predicts the same tokens everywhere"),
    tr(
        "Lower the learning rate (often to a tenth), add a warmup and clip the gradients. Resume "
        "from a checkpoint from before these steps."
    ),
)
def predictions_collapsed(evidence: Evidence) -> Detection | None:
    """The model predicts the same few tokens at every position, and its loss is no better than
    guessing from token frequencies. This is reported if the model was better before, if the loss
    exploded, if the learning rate is very high, or if a generative model has stayed like this for
    150 steps.

    Not reported: the start of training from scratch, which passes through the same state.
    """
    targets = _training_targets(evidence)
    steps, starts = np.unique(targets.step, return_index=True)
    require_steps(len(steps), 3)
    unigram, nll = targets.unigram_entropy(), targets.by_step(targets.nll)
    sameness = np.array([_sameness(part) for part in np.split(targets.top_ids, starts[1:])])
    collapsed = (sameness > 0.75) & (nll > 0.85 * unigram)
    # Find the last range of steps in which nearly every step has collapsed.
    score = np.cumsum(np.where(collapsed, 1, -3)[::-1])[::-1]
    start = int(np.argmax(score))
    if score[start] < 1 or not collapsed[-2:].any() or nll[start:].mean() < 0.93 * unigram:
        return None
    first, last = int(steps[start]), int(steps[-1])
    was_better = (
        start > 0
        and np.min(nll[:start]) < 0.8 * nll[start:].mean()
        and (np.median(nll[:start][-3:]) < 0.9 * unigram or nll[0] < 0.9 * unigram)
        and sameness[np.argmin(nll[:start])] < 0.6
    )
    losses = evidence.scalar(fmt.LOSS)["high"].drop_nulls().to_numpy()
    exploded = (
        len(losses) > 5 and losses.max() > 1.25 * losses[:2].max() and nll.max() > 1.1 * nll[0]
    )
    rate = evidence.scalar(fmt.LEARNING_RATE)["high"].to_numpy()
    is_adaptive = "SGD" not in str(evidence.header.optimizer.get("class", "SGD"))
    high_rate = is_adaptive and np.nanmax(rate, initial=0) >= _HIGH_RATE
    later = nll[start:][steps[start:] >= (first + last) / 2]
    stalled = last - first >= _PATIENCE and evidence.task != "masked"
    stalled = stalled and later.mean() > np.median(nll[start:]) - 0.3 and _has_bigrams(targets)
    if not (was_better or stalled or ((exploded or high_rate) and last - first >= 8)):
        return None
    message = tr(
        "The model predicts the same frequent tokens at every position. Its loss (NLL) of "
        "{nll:.1f} is no better than guessing from token frequencies, which gives {unigram:.1f}. "
        "The learning rate is probably too high.",
        nll=nll[start:].mean(),
        unigram=unigram,
    )
    extent = Extent(first, last, int(collapsed[start:].sum()), len(collapsed) - start, "steps")
    return Detection(message, extent, "warning", False, **targets.example(evidence, -1))


def _sameness(top_ids: np.ndarray) -> float:
    """The fraction of all top-5 predictions that are one of the five most common ones."""
    top = top_ids[:, :5]
    if len(top) < 6:
        return 0.0
    counts = np.sort(np.unique(top, return_counts=True)[1])
    return float(counts[-top.shape[1] :].sum() / top.size)


def _has_bigrams(targets: Targets) -> bool:
    """Whether the input token says something about the label, so that there is more to learn."""
    fed, labels = targets.fed[-5000:], targets.label[-5000:]
    shuffled = np.random.default_rng(0).permutation(labels)
    real, by_chance = (len(np.unique(fed * 2**32 + ids)) for ids in (labels, shuffled))
    return real < 0.93 * by_chance
