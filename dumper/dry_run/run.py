"""Record a loader's first batches, one in each step.

The model is run and audited on the first few. The rest are recorded without ranks.
"""

import inspect
import os
import shutil
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dumper.adapters.base import HookedDumper
from dumper.adapters.loss_scaling import TrainerLoss
from dumper.adapters.objectives import objective_class
from dumper.capture.host_batch import LabelSpec
from dumper.capture.logits import MissingLogits
from dumper.capture.model import is_classifier, is_sharded, local_model, task_and_shift
from dumper.dry_run import model_batches
from dumper.dry_run.batches import LoadedBatch, guess_task, read_batches
from dumper.errors import DumperWarning
from dumper.format import EVAL, TRAIN
from dumper.probes.isolation import isolated
from dumper.probes.preserved import preserved

# The options of Dumper that say how to read a batch.
_OPTIONS = ("task", "shift", "ignore_index", "source_tokenizer", "special_ids")
LossFunction = Callable[[dict[str, Any]], Tensor | None]


@dataclass(frozen=True)
class _Setup:
    loader: Any
    evaluations: dict[str, Any]  # loaders, by split
    tokenizer: Any
    model: nn.Module | None
    loss: LossFunction  # calls the model
    options: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)


def _call(model: Any, batch: dict[str, Any]) -> Tensor | None:
    names = inspect.signature(model.forward).parameters
    takes_all = any(item.kind is item.VAR_KEYWORD for item in names.values())
    if "input_ids" not in names and not takes_all:
        output = model(batch["input_ids"])
    else:
        tensors = {key: value for key, value in batch.items() if isinstance(value, Tensor)}
        output = model(**tensors if takes_all else {k: batch[k] for k in batch if k in names})
    return output.get("loss") if isinstance(output, Mapping) else getattr(output, "loss", None)


def _prepare(trainer: Any) -> None:
    """Set the model up as `train()` would, under the names of any release of transformers."""
    import transformers

    args, model = trainer.args, trainer.model
    name = "activation" if hasattr(args, "activation_checkpointing") else "gradient"
    if getattr(args, f"{name}_checkpointing"):
        # With the reentrant kind, gradients may stop short of the adapters.
        settings = dict(getattr(args, f"{name}_checkpointing_kwargs") or {})
        own = {key: settings.pop(key) for key in ("every_n_layers", "offload") if key in settings}
        getattr(model, f"{name}_checkpointing_enable")(settings or None, **own)
    kinds = transformers.PreTrainedTokenizerBase | transformers.ProcessorMixin
    if isinstance(trainer.processing_class, kinds) and hasattr(model, "config"):
        if align := getattr(transformers.trainer, "align_special_tokens", None):
            align(model, trainer.processing_class)
        elif hasattr(trainer, "_align_special_tokens"):
            trainer._align_special_tokens()
    trainer.current_gradient_accumulation_steps = 1


def _from_trainer(trainer: Any, options: dict[str, Any]) -> _Setup:
    """The parts of a trainer that a dry run needs. Call it within `preserved(trainer)`."""
    from dumper.adapters.trainer import DumperCallback, settings_of, tokenizer_of

    given = {"tokenizer": tokenizer_of(trainer)}
    for callback in trainer.callback_handler.callbacks:
        if isinstance(callback, DumperCallback):
            given |= {k: v for k, v in callback._options.items() if k in (*_OPTIONS, "tokenizer")}
    given |= options
    model = trainer.model
    _prepare(trainer)

    def loss(batch: dict[str, Any]) -> Tensor:
        with trainer.accelerator.autocast(), trainer.compute_loss_context_manager():
            return trainer.compute_loss(model, trainer._prepare_inputs(batch))

    sets = trainer.eval_dataset
    if isinstance(sets, dict):
        evaluations = {f"{EVAL}_{name}": trainer.get_eval_dataloader(name) for name in sets}
    else:
        evaluations = {} if sets is None else {EVAL: trainer.get_eval_dataloader()}
    return _Setup(
        trainer.get_train_dataloader(),
        evaluations,
        given.pop("tokenizer"),
        model,
        loss,
        given,
        settings_of(trainer),
    )


_ROWS, _EVAL_ROWS = 2_048, 512


@dataclass(frozen=True)
class DryRun:
    """What a dry run covered."""

    rows: dict[str, int]  # how many were read, by split
    whole: bool  # whether those are all the training rows
    model_rows: int = 0  # how many rows the model was run on
    shortened: bool = False  # whether those were shortened. They are then an extra first step
    backward: bool = False  # whether there was a backward pass
    remarks: tuple[str, ...] = ()  # the recorder's warnings, and why the model was not run


def record_dry_run(
    folder: str | os.PathLike[str],
    source: Any,
    tokenizer: Any = None,
    model: nn.Module | None = None,
    eval_loader: Any = None,
    loss: LossFunction | None = None,
    **options: Any,
) -> DryRun:
    """Record a dry run. A wrong call raises ValueError or TypeError.

    Args:
        folder: An empty folder for the dump.
        source: A transformers `Trainer`, or a data loader.
        tokenizer: The tokenizer. By default the trainer's.
        model: With a data loader, the model to run on a few batches.
        eval_loader: With a data loader, the one for evaluation.
        loss: With a data loader, a function that runs the model on a batch and returns the loss.
        **options: The options of `Dumper` that say how to read a batch.
    """
    if unknown := sorted(set(options) - set(_OPTIONS)):
        raise TypeError(f"there is no option {unknown[0]!r}. Use {', '.join(_OPTIONS)}")
    is_trainer = hasattr(source, "get_train_dataloader")
    if is_trainer and any(part is not None for part in (model, eval_loader, loss)):
        raise TypeError("with a trainer, do not pass a model, loss or evaluation loader")
    if not is_trainer and not hasattr(source, "__iter__"):
        raise TypeError(
            f"cannot read batches from a {type(source).__name__}. Pass a transformers Trainer, or "
            "a data loader and its tokenizer"
        )
    model = source.model if is_trainer else model
    if not objective_class(source).is_supervised or is_classifier(model, options.get("task")):
        raise ValueError(
            "only a language model's labels can be checked before training. For preferences, "
            'rewards or classes, train a few steps with on_fault="warn"'
        )
    wrapped = source.model_wrapped if is_trainer else model
    # Callbacks hold trackers' clients, whose threads go on. No event of theirs is fired.
    apart = [source.callback_handler] if is_trainer else []
    with (
        warnings.catch_warnings(record=True) as caught,
        preserved(source, tokenizer, model, eval_loader, loss, apart=apart),
        isolated(nn.Module() if model is None else model, dropout=True),
    ):
        warnings.simplefilter("always", DumperWarning)
        if is_trainer:
            given = options if tokenizer is None else options | {"tokenizer": tokenizer}
            setup = _from_trainer(source, given)
        else:
            inner = None if model is None else local_model(model)
            evaluations = {} if eval_loader is None else {EVAL: eval_loader}
            loss = loss or partial(_call, inner)
            setup = _Setup(source, evaluations, tokenizer, inner, loss, options)
        done = _record(folder, setup, wrapped)
    ours = (str(item.message) for item in caught if item.category is DumperWarning)
    return replace(done, remarks=(*done.remarks, *(s.removeprefix("ranklens: ") for s in ours)))


def _record(folder: str | os.PathLike[str], setup: _Setup, wrapped: Any) -> DryRun:
    batches, whole = read_batches(setup.loader, _ROWS, "the loader")
    if not batches:
        raise ValueError("the data loader yields no batches")
    others = {
        split: read_batches(loader, _EVAL_ROWS, "the evaluation loader")[0]
        for split, loader in setup.evaluations.items()
    }
    counts = {k: sum(len(b.labels) for b in v) for k, v in {TRAIN: batches, **others}.items()}
    done = DryRun(counts, whole)
    ignore_index, task = setup.options.get("ignore_index", -100), setup.options.get("task")
    if setup.model is None and task is None:
        task = guess_task(batches, getattr(setup.tokenizer, "mask_token_id", None), ignore_index)
    task, shift = task_and_shift(setup.model, task, setup.options.get("shift"))
    options: dict[str, Any] = setup.options | {"task": task, "every": 1, "spikes": 0}
    found: dict[str, Any] = {"tokenizer": setup.tokenizer, "settings": setup.settings}

    dumper, first = None, 1
    if setup.model is not None and is_sharded(wrapped):
        done = replace(done, remarks=("the model is sharded, so it was not run",))
    elif setup.model is not None:
        spec = LabelSpec(task, shift, ignore_index, None, None)
        budget = model_batches.token_budget(setup.model)
        fitting = model_batches.whole_batches(batches, budget)
        tried = fitting or [model_batches.shortened(batches, spec, budget)]
        dumper = HookedDumper.create(folder, setup.model, 0, options | {"audit": True}, found)
        try:
            # DDP's reducer would count the backward pass.
            backward = not any(isinstance(m, DistributedDataParallel) for m in wrapped.modules())
            for step, batch in enumerate(tried, 1):
                backward = _run_model(dumper, setup, step, batch, backward)
        except Exception as error:
            dumper.close(abrupt=True)
            dumper = None
            shutil.rmtree(folder, ignore_errors=True)
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            done = replace(done, remarks=(f"the model failed on a real batch ({cause})",))
        else:
            batches, first = batches[len(fitting) :], len(tried) + 1
            rows = sum(len(batch.labels) for batch in tried)
            done = replace(done, model_rows=rows, shortened=not fitting, backward=backward)
    if dumper is None:
        dumper = HookedDumper(folder, 0, model=setup.model, **found | options)
    with dumper:
        dumper.detach_model()
        steps = [(step, TRAIN, batch) for step, batch in enumerate(batches, first)]
        last = first + len(batches) - 1
        steps += [(last, split, batch) for split in others for batch in others[split]]
        for step, split, batch in steps:
            logits = MissingLogits(batch.labels.shape)
            dumper.record(step, batch.arguments, logits, example_ids=batch.ids, split=split)
    return done


def _run_model(
    dumper: HookedDumper, setup: _Setup, step: int, batch: LoadedBatch, backward: bool
) -> bool:
    """Record one forward pass and, if possible, a backward pass. Return whether there was one."""
    assert setup.model is not None
    for module in setup.model.modules():
        module.training = True  # not train(): an override may unmerge weights
    device = next(setup.model.parameters()).device
    given = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in batch.arguments.items()}
    dumper.reporter.strict = True
    dumper.add_hooks()
    with torch.enable_grad():
        dumper.begin_batch(step, TRAIN)
        loss = setup.loss(dict(given))
        dumper.end_batch(
            lambda fed: given | fed,
            lambda _: None if loss is None else TrainerLoss(loss),
            batch.ids,
        )
        dumper.remove_hooks()
        if loss is None or not backward:
            return False
        loss.mean().backward()
    return True
