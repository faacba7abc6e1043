"""Every check by category, the kinds of run it applies to, and which codes explain which."""

from importlib import import_module

from analyze.checks.rule import Check
from analyze.checks.rules.corrupted_text import DEBRIS_SYMPTOMS
from dumper import format as fmt

# Each category, with its files in rules/. Findings that are equally severe and equally certain
# are listed in this order.
FILES: dict[str, tuple[str, ...]] = {
    "context": ("wrong_context", "wrong_masks", "batch_interference"),
    "loss": ("label_shift", "loss_mismatch", "not_logits"),
    "updates": (
        *("non_finite", "learning_rate", "wrong_gradients", "lost_updates", "diverging_replicas"),
        *("dropout_mode", "stalled_learning"),
    ),
    "resume": ("broken_resume",),
    "format": ("chat_template", "special_tokens", "stop_tokens", "truncation", "language_tags"),
    "turns": ("labels", "loss_mask"),
    "data": (
        *("tokenization", "unrelated_pairs", "corrupted_text", "implausible_data"),
        *("data_order", "duplicates"),
    ),
    "steadiness": ("sudden_changes",),
    "objective": ("objectives",),
    "results": ("results",),
}


def _checks_in(file: str) -> list[Check]:
    module = import_module(f"{__package__}.rules.{file}")
    found = (item for item in vars(module).values() if isinstance(item, Check))
    return [check for check in found if check.detect.__module__ == module.__name__]


BY_CATEGORY: dict[str, tuple[Check, ...]] = {
    category: tuple(check for file in files for check in _checks_in(file))
    for category, files in FILES.items()
}
CHECKS = tuple(check for checks in BY_CATEGORY.values() for check in checks)
CODES = tuple(check.code for check in CHECKS)
RESULT_CODES = tuple(check.code for check in BY_CATEGORY["results"])
# The categories that say nothing about a corpus that `analyze score` has scored.
ABOUT_TRAINING = ("loss", "updates", "resume", "steadiness", "results")

# By default a check is for supervised language models. These also apply to other kinds of run.
_UPDATES = (
    *("non-finite", "learning-rate-zero", "schedule-overrun", "weights-frozen", "updates-lost"),
    *("gradients-missing", "gradients-not-cleared", "replicas-diverge"),
)
_FIXED_DATA = (*_UPDATES, "resume-broken", "eval-in-train", "text-garbled", "unknown-tokens")
ALSO_FOR: dict[str, tuple[str, ...]] = {
    fmt.PREFERENCE: (
        *_FIXED_DATA, "answer-visible", "attention-mask-wrong", "examples-interfere",
        "padding-changes-output", "template-mismatch", "bos-doubled", "bos-missing", "eos-missing",
        "special-token-as-text", "stop-token-mismatch", "prompt-truncated", "targets-truncated",
        "padding-in-loss", "no-targets", "template-debris",
    ),
    fmt.REWARD: _UPDATES,
    **dict.fromkeys(fmt.CLASS_TASKS, (*_FIXED_DATA, "dropout-off", "data-repeated")),
}  # fmt: skip


def applies(check: Check, task: str, kind: str) -> bool:
    """Whether a check applies to a run with this task and this `analyze.objectives.kind_of`."""
    fits = task in check.tasks or task in fmt.CLASS_TASKS
    return kind in check.tasks or (fits and check.code in ALSO_FOR.get(kind, ()))


_GETTING_WORSE = ("loss-rising", "group-loss-rising", "margin-falling", "reward-falling")
_POOR_LEARNING = (
    "not-learning", "token-not-learned", "predictions-collapsed", "source-ignored", *_GETTING_WORSE,
)  # fmt: skip
_STANDSTILL = ("reference-is-model", "classes-unlearned")
_EDGES = ("eos-masked", "eos-missing", "bos-missing", "loss-mask-misplaced", "targets-truncated")
# A cause, and the codes that it explains. Earlier causes claim their symptoms first.
SYMPTOMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("labels-shifted-twice", "labels-not-shifted"),
        (
            *_POOR_LEARNING, *_EDGES, "decoder-start-missing", "answer-visible", "loss-mismatch",
            "tokenizer-mismatch", "padding-in-loss", "stop-token-mismatch", "tool-output-in-loss",
            "prompt-truncated", "forgetting",
        ),
    ),
    "pairs-identical": (
        "gradients-missing", "weights-frozen", "reference-is-model", "not-learning",
    ),
    "rewards-flat": ("gradients-missing", "weights-frozen", "updates-lost"),
    "not-logits": (*_POOR_LEARNING, "loss-mismatch", "loss-weights-uneven", "tokenizer-mismatch"),
    "no-targets": (
        "gradients-missing", "non-finite", "targets-truncated", "eos-missing", "weights-frozen",
        "prompt-truncated", "loss-mask-misplaced", "not-learning",
    ),
    "prompt-truncated": (
        "loss-mask-misplaced", "template-mismatch", "bos-missing", "prompt-in-loss",
        "targets-truncated", "pairs-unrelated", "turns-unlearned",
    ),
    "non-finite": (
        *_POOR_LEARNING, "gradients-missing", "updates-lost", "weights-frozen",
        "learning-rate-zero", "tokenizer-mismatch", "eval-non-finite", "forgetting",
    ),
    "learning-rate-zero": (
        *_POOR_LEARNING, "gradients-missing", "updates-lost", "weights-frozen", *_STANDSTILL,
    ),
    "gradients-missing": (
        "weights-frozen", "token-not-learned", "predictions-collapsed", "not-learning",
    ),
    "gradients-not-cleared": (*_POOR_LEARNING, "tokenizer-mismatch"),
    "weights-frozen": (*_POOR_LEARNING, "updates-lost", *_STANDSTILL),
    "masked-lm-targets": ("padding-in-loss", "loss-mismatch"),
    "padding-in-loss": (
        *_POOR_LEARNING, "padding-changes-output", "attention-mask-wrong", "loss-mismatch",
        "stop-token-mismatch",
    ),
    "special-token-as-text": (
        "eos-missing", "unknown-tokens", "targets-truncated", "tokenizer-mismatch",
        "template-mismatch", "stop-token-mismatch",
    ),
    "template-mismatch": (
        "template-debris", "loss-mask-misplaced", "eos-missing", "prompt-in-loss", "bos-doubled",
        "turns-unlearned",
    ),
    "loss-mask-misplaced": (
        "eos-masked", "prompt-in-loss", "tool-output-in-loss", "turns-unlearned",
        "data-implausible",
    ),
    "stop-token-mismatch": ("data-implausible",),
    "eos-masked": ("eos-missing", "stop-token-mismatch"),
    "eos-missing": ("targets-truncated", "stop-token-mismatch"),
    "template-debris": DEBRIS_SYMPTOMS,
    "data-implausible": (
        *_POOR_LEARNING, "masked-lm-targets", "pairs-unrelated", "answer-visible",
        "tokenizer-mismatch", "rows-duplicated", "eval-in-train",
    ),
    "language-tag": ("decoder-start-missing", "tokenizer-mismatch", "stop-token-mismatch"),
    "decoder-start-missing": ("source-ignored",),
    "attention-mask-wrong": ("padding-changes-output", "source-ignored"),
    "answer-visible": (
        "examples-interfere", "padding-changes-output", "source-ignored", "token-not-learned",
    ),
    "predictions-collapsed": ("token-not-learned", "source-ignored", "tokenizer-mismatch"),
    "tokenizer-mismatch": (
        *_POOR_LEARNING, "text-garbled", "unknown-tokens", "eos-missing", "bos-missing",
        "pairs-unrelated", "data-not-shuffled", "stop-token-mismatch",
    ),
    "text-garbled": ("unknown-tokens", "tokenizer-mismatch", "pairs-unrelated", "rows-duplicated"),
    "unknown-tokens": ("pairs-unrelated", "source-ignored", "rows-duplicated"),
    "targets-truncated": ("pairs-unrelated",),
    "pairs-unrelated": ("source-ignored",),
    "examples-interfere": ("source-ignored", "padding-changes-output"),
    "source-ignored": ("gradients-missing", "loss-rising"),
    "loss-mismatch": ("loss-weights-uneven",),
    "updates-lost": ("token-not-learned", "not-learning"),
    "reference-is-model": ("not-learning",),
    "data-repeated": ("answer-visible", "data-not-shuffled", "rows-duplicated"),
    "rows-duplicated": ("answer-visible", "data-not-shuffled", "pairs-unrelated"),
    "resume-broken": ("loss-rising",),
    "loss-rising": ("not-learning", "forgetting"),
    "margin-falling": ("not-learning",),
    "not-learning": ("classes-unlearned", "token-not-learned"),
}  # fmt: skip
# This code is a symptom of any cause that starts at about the same step.
UNEXPLAINED = "unexplained-change"
