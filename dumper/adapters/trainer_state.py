"""What a transformers Trainer knows and does not tell its callbacks."""

import inspect
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase, Trainer

_SETTINGS = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate"),
    *("lr_scheduler_type", "weight_decay", "max_grad_norm", "label_smoothing_factor"),
    *("bf16", "fp16", "seed", "max_length", "packing", "padding_free", "loss_type"),
)


def calling_trainer() -> Trainer | None:
    """The trainer whose event is being handled."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            owner = frame.f_locals.get("self")
            if isinstance(owner, Trainer):
                return owner
        frame = frame.f_back
    return None


def tokenizer_of(trainer: Trainer) -> Any:
    """Its own, its processor's, or else its collator's."""
    collator = trainer.data_collator
    for holder in (trainer.processing_class, collator, getattr(collator, "processor", None)):
        for found in (holder, getattr(holder, "tokenizer", None)):
            if isinstance(found, PreTrainedTokenizerBase):
                return found
    return None


def settings_of(trainer: Trainer) -> dict[str, Any]:
    args, steps = trainer.args, trainer.state.max_steps
    given = {name: getattr(args, name) for name in _SETTINGS if hasattr(args, name)}
    return {
        "trainer": type(trainer).__name__,
        "max_steps": steps,
        "warmup_steps": args.get_warmup_steps(steps),
        **{name: getattr(value, "value", value) for name, value in given.items()},
    }


def mean_loss(trainer: Trainer, loss: Tensor, items: Any, targets: Tensor) -> Tensor:
    """A micro-batch's mean loss, from its share of the step's.

    Given `items`, the count of targets in the whole step, a loss is a sum divided by it.
    """
    loss = loss.detach().float().mean()
    is_share = getattr(trainer, "loss_is_scaled_for_ga", None)
    if is_share is None:
        is_share = trainer.model_accepts_loss_kwargs or trainer.compute_loss_func is not None
    if items is None or not is_share:
        return loss
    # Under DataParallel each device has a copy of the count.
    loss = loss * torch.as_tensor(items).flatten()[0].to(loss.device) / targets.to(loss.device)
    if trainer.args.average_tokens_across_devices:
        return loss / (trainer.accelerator.num_processes // trainer.get_tp_size())
    return loss * max(1, trainer.args.n_gpu)
