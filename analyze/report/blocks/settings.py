"""How a run's settings are shown, and which of them `--no-text` may keep."""

import json
import re
from typing import Any

from analyze.report.blocks.labels import shortened
from reports.document import Public
from reports.text import MISSING

# What the recorder, `analyze score`, the trainers, torch's optimizers and the examples call their
# settings. Any other name may be the user's own.
_NAMES = """
    recorder task shift every top_k ignore_index logit_width started attempts processes format
    world_size last step highest learning rate versions ranklens torch
    model class parameters trainable_parameters dtype tokenizer source_tokenizer scheme max_length
    assistant_only_loss completion_only_loss framework recorded_by
    settings trainer max_steps warmup_steps per_device_train_batch_size gradient_accumulation_steps
    learning_rate lr_scheduler_type weight_decay max_grad_norm label_smoothing_factor bf16 fp16
    seed packing padding_free precision chat mask_every copies terms rows batch_tokens rows_too_long
    optimizer groups lr initial_lr max_lr min_lr betas eps amsgrad maximize foreach capturable
    differentiable fused decoupled_weight_decay momentum max_momentum base_momentum dampening
    nesterov alpha centered rho lr_decay momentum_decay correct_bias clip_threshold decay_rate beta1
    scale_parameter relative_step warmup_init batch_size max_train_steps use_fp16 incr_ratio
    decr_ratio init_loss_scaling use_dynamic_loss_scaling incr_every_n_steps decr_every_n_nan_or_inf
"""
_KNOWN = frozenset(_NAMES.split())
# Their values that are words. A class is not among them: users name their own.
_WORDS = re.compile(
    r"seq2seq|causal|masked|b?float\d+|byte-level|sentencepiece|wordpiece|suffix|words|characters"
    r"|linear|cosine(_with_restarts|_with_min_lr)?|polynomial|constant(_with_warmup)?|inverse_sqrt"
    r"|analyze record|Axolotl|LLaMA-Factory|ms-swift"
    r"|\d+\.\d+\.\d+((a|b|rc|\.dev)\d+)?(\+(cpu|cu\d+))?"  # a version
)


def is_known(name: str) -> bool:
    """Whether a name, or a path such as optimizer.groups.0.lr, is not one that a user made up."""
    return _KNOWN.issuperset(re.split(r"[. ]", re.sub(r"groups\.\d+", "groups", name)))


def is_impersonal(value: Any) -> bool:
    """Whether a value cannot hold any of the user's text."""
    if isinstance(value, list | tuple):
        return all(map(is_impersonal, value))
    if isinstance(value, str):
        return isinstance(value, Public) or bool(_WORDS.fullmatch(value))
    return value is None or isinstance(value, int | float)


def setting_name(name: str) -> str:
    return Public(name) if is_known(name) else name


def setting_value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = shortened(text)
    return MISSING if value is None else Public(text) if is_impersonal(value) else text
