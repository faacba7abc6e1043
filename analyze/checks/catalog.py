"""Every check, by subject, and which codes are symptoms of which."""

from analyze.checks import (
    alignment,
    answers,
    boundaries,
    context,
    languages,
    learning,
    masks,
    optimizer,
    order,
    pairs,
    scaling,
    text,
    tokenization,
)
from analyze.checks.rule import Check

SUBJECTS: dict[str, tuple[Check, ...]] = {
    "Alignment": (
        alignment.labels_shifted_twice,
        alignment.labels_not_shifted,
        alignment.decoder_start_missing,
        context.answer_visible,
        scaling.loss_mismatch,
    ),
    "Masks": (
        masks.eos_masked,
        masks.padding_in_loss,
        masks.no_targets,
        answers.prompt_in_loss,
        answers.loss_mask_misplaced,
        masks.attention_mask_wrong,
        masks.masked_lm_targets,
    ),
    "Starts and stops": (
        boundaries.bos_doubled,
        boundaries.bos_missing,
        boundaries.eos_missing,
        boundaries.special_token_as_text,
        boundaries.targets_truncated,
    ),
    "Vocabulary": (
        tokenization.tokenizer_mismatch,
        tokenization.unknown_tokens,
        languages.language_tag,
    ),
    "Data": (
        pairs.pairs_unrelated,
        text.text_garbled,
        text.template_debris,
        order.data_repeated,
        order.data_not_shuffled,
    ),
    "Optimization": (
        optimizer.non_finite,
        optimizer.learning_rate_zero,
        optimizer.weights_frozen,
        learning.token_not_learned,
        learning.predictions_collapsed,
        context.source_ignored,
    ),
}
CHECKS = tuple(check for checks in SUBJECTS.values() for check in checks)
CODES = tuple(check.code for check in CHECKS)

_POOR_LEARNING = ("token-not-learned", "predictions-collapsed", "source-ignored")
_EDGES = ("eos-masked", "eos-missing", "bos-missing", "loss-mask-misplaced", "targets-truncated")
# A cause, and the codes that it explains. Earlier causes claim their symptoms first.
SYMPTOMS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(
        ("labels-shifted-twice", "labels-not-shifted"),
        (
            *_POOR_LEARNING, *_EDGES, "decoder-start-missing", "answer-visible", "loss-mismatch",
            "tokenizer-mismatch", "padding-in-loss",
        ),
    ),
    "no-targets": ("non-finite", "targets-truncated", "eos-missing", "weights-frozen"),
    "non-finite": (*_POOR_LEARNING, "weights-frozen", "learning-rate-zero", "tokenizer-mismatch"),
    "learning-rate-zero": (*_POOR_LEARNING, "weights-frozen"),
    "weights-frozen": _POOR_LEARNING,
    "masked-lm-targets": ("padding-in-loss", "loss-mismatch"),
    "padding-in-loss": ("attention-mask-wrong", "loss-mismatch", *_POOR_LEARNING),
    "special-token-as-text": (
        "eos-missing", "unknown-tokens", "targets-truncated", "tokenizer-mismatch",
    ),
    "loss-mask-misplaced": ("eos-masked", "prompt-in-loss"),
    "eos-masked": ("eos-missing",),
    "eos-missing": ("targets-truncated",),
    "language-tag": ("decoder-start-missing", "tokenizer-mismatch"),
    "decoder-start-missing": ("source-ignored",),
    "attention-mask-wrong": ("source-ignored",),
    "answer-visible": ("source-ignored", "token-not-learned"),
    "predictions-collapsed": ("token-not-learned", "source-ignored", "tokenizer-mismatch"),
    "tokenizer-mismatch": (
        *_POOR_LEARNING, "text-garbled", "unknown-tokens", "eos-missing", "bos-missing",
        "pairs-unrelated", "data-not-shuffled",
    ),
    "text-garbled": ("unknown-tokens", "tokenizer-mismatch", "pairs-unrelated"),
    "template-debris": ("pairs-unrelated", "unknown-tokens"),
    "unknown-tokens": ("pairs-unrelated", "source-ignored"),
    "targets-truncated": ("pairs-unrelated",),
    "pairs-unrelated": ("source-ignored",),
    "data-repeated": ("answer-visible", "data-not-shuffled"),
}  # fmt: skip
