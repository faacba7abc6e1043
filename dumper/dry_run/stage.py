"""What a rehearsal is given: a trainer, or a loader with a tokenizer and perhaps a model."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch import Tensor, nn

from dumper.format import EVAL

# The options of Dumper that say how to read a batch.
OPTIONS = ("task", "shift", "ignore_index", "source_tokenizer", "special_ids")
LossFunction = Callable[[dict[str, Any]], Tensor | None]


@dataclass(frozen=True)
class Stage:
    loader: Any
    evaluations: dict[str, Any]  # loaders, by split
    tokenizer: Any
    model: nn.Module | None
    loss: LossFunction  # calls the model
    options: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)


def of_loader(
    loader: Any,
    tokenizer: Any,
    model: nn.Module | None,
    eval_loader: Any,
    loss: LossFunction | None,
    options: dict[str, Any],
) -> Stage:
    evaluations = {} if eval_loader is None else {EVAL: eval_loader}
    return Stage(loader, evaluations, tokenizer, model, loss or partial(_call, model), options)


def _call(model: Any, batch: dict[str, Any]) -> Tensor | None:
    names = inspect.signature(model.forward).parameters
    takes_all = any(item.kind is item.VAR_KEYWORD for item in names.values())
    if "input_ids" not in names and not takes_all:
        output = model(batch["input_ids"])
    else:
        tensors = {key: value for key, value in batch.items() if isinstance(value, Tensor)}
        output = model(**tensors if takes_all else {k: batch[k] for k in batch if k in names})
    return output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)


def of_trainer(trainer: Any, options: dict[str, Any]) -> Stage:
    """Set the trainer up as `train()` would. Call it within `preserved(trainer)`."""
    from transformers import PreTrainedTokenizerBase, ProcessorMixin
    from transformers.trainer import align_special_tokens

    from dumper.adapters import trainer_state
    from dumper.adapters.trainer import DumperCallback

    given = {"tokenizer": trainer_state.tokenizer_of(trainer)}
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, DumperCallback):
            given |= {k: v for k, v in callback._options.items() if k in (*OPTIONS, "tokenizer")}
    given |= options
    args, model = trainer.args, trainer.model
    if getattr(args, "activation_checkpointing", False):
        # With the reentrant kind, gradients may stop short of the adapters.
        settings = dict(args.activation_checkpointing_kwargs or {})
        own = {key: settings.pop(key) for key in ("every_n_layers", "offload") if key in settings}
        model.activation_checkpointing_enable(settings or None, **own)
    has_tokens = isinstance(trainer.processing_class, PreTrainedTokenizerBase | ProcessorMixin)
    if has_tokens and hasattr(model, "config"):
        align_special_tokens(model, trainer.processing_class)
    trainer.current_gradient_accumulation_steps = 1

    def loss(batch: dict[str, Any]) -> Tensor:
        with trainer.accelerator.autocast(), trainer.compute_loss_context_manager():
            return trainer.compute_loss(model, trainer._prepare_inputs(batch))

    sets = trainer.eval_dataset
    if isinstance(sets, dict):
        evaluations = {f"{EVAL}_{name}": trainer.get_eval_dataloader(name) for name in sets}
    else:
        evaluations = {} if sets is None else {EVAL: trainer.get_eval_dataloader()}
    return Stage(
        trainer.get_train_dataloader(),
        evaluations,
        given.pop("tokenizer"),
        model,
        loss,
        given,
        trainer_state.settings_of(trainer),
    )
