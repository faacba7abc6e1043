"""Each step is a batch. The first few try the model, with the audit, and the rest have no ranks."""

import os
import shutil
import warnings
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from dumper.adapters.agreement import Loss
from dumper.adapters.objectives import objective_of
from dumper.adapters.recording import Recording
from dumper.capture.model import alignment, is_classifier
from dumper.capture.rows import LabelSpec
from dumper.capture.unranked import Unranked
from dumper.capture.wrappers import is_sharded, local_model
from dumper.dry_run import model_batches as trials
from dumper.dry_run import stage as stages
from dumper.dry_run.batches import LoadedBatch, guess_task, read_batches
from dumper.dry_run.state import preserved
from dumper.errors import DumperWarning
from dumper.format import TRAIN
from dumper.probes.isolation import untouched
from dumper.recorder import Dumper

_ROWS, _EVAL_ROWS = 2_048, 512


@dataclass(frozen=True)
class DryRun:
    rows: dict[str, int]  # read of each split
    whole: bool  # whether those are all the training rows
    model_rows: int = 0  # that went through the model
    shortened: bool = False  # whether those are an extract, which comes as a step of its own
    backward: bool = False
    remarks: tuple[str, ...] = ()  # the recorder's warnings, and why the model was not run


def record_dry_run(
    folder: str | os.PathLike[str],
    source: Any,
    tokenizer: Any = None,
    model: nn.Module | None = None,
    eval_loader: Any = None,
    loss: stages.LossFunction | None = None,
    **options: Any,
) -> DryRun:
    """Write the dump into an empty folder. A wrong call raises ValueError or TypeError."""
    if unknown := sorted(set(options) - set(stages.OPTIONS)):
        raise TypeError(f"there is no option {unknown[0]!r}: it takes {', '.join(stages.OPTIONS)}")
    is_trainer = hasattr(source, "get_train_dataloader")
    if is_trainer and any(part is not None for part in (model, eval_loader, loss)):
        raise TypeError("a trainer has its own model, loss and evaluation set: pass it alone")
    if not is_trainer and not hasattr(source, "__iter__"):
        raise TypeError(
            f"cannot read batches from a {type(source).__name__}: pass a transformers Trainer, or "
            "a data loader and its tokenizer"
        )
    model = source.model if is_trainer else model
    if not objective_of(source).is_supervised or is_classifier(model, options.get("task")):
        raise ValueError(
            "only a language model's labels can be checked before training. For preferences, "
            'rewards or classes, train a few steps with on_fault="warn"'
        )
    wrapped = source.model_wrapped if is_trainer else model
    # Callbacks hold trackers' clients, whose threads go on. No event of theirs is fired.
    apart = [source.callback_handler] if is_trainer else []
    with (
        warnings.catch_warnings(record=True) as said,
        preserved(source, tokenizer, model, eval_loader, loss, apart=apart),
        untouched(nn.Module() if model is None else model, dropout=True),
    ):
        warnings.simplefilter("always", DumperWarning)
        if is_trainer:
            given = options if tokenizer is None else options | {"tokenizer": tokenizer}
            stage = stages.of_trainer(source, given)
        else:
            inner = None if model is None else local_model(model)
            stage = stages.of_loader(source, tokenizer, inner, eval_loader, loss, options)
        done = _rehearse(folder, stage, wrapped)
    ours = (str(item.message) for item in said if item.category is DumperWarning)
    return replace(done, remarks=(*done.remarks, *(s.removeprefix("ranklens: ") for s in ours)))


def _rehearse(folder: str | os.PathLike[str], stage: stages.Stage, wrapped: Any) -> DryRun:
    batches, whole = read_batches(stage.loader, _ROWS, "the loader")
    if not batches:
        raise ValueError("the loader gives no batch")
    others = {
        split: read_batches(loader, _EVAL_ROWS, "the evaluation loader")[0]
        for split, loader in stage.evaluations.items()
    }
    counts = {k: sum(len(b.labels) for b in v) for k, v in {TRAIN: batches, **others}.items()}
    done = DryRun(counts, whole)
    ignore_index, task = stage.options.get("ignore_index", -100), stage.options.get("task")
    if stage.model is None and task is None:
        task = guess_task(batches, getattr(stage.tokenizer, "mask_token_id", None), ignore_index)
    task, shift = alignment(stage.model, task, stage.options.get("shift"))
    options: dict[str, Any] = stage.options | {"task": task, "every": 1, "spikes": 0}
    found: dict[str, Any] = {"tokenizer": stage.tokenizer, "settings": stage.settings}

    dumper, first = None, 1
    if stage.model is not None and is_sharded(wrapped):
        done = replace(done, remarks=("the model is sharded, so it was not run",))
    elif stage.model is not None:
        layout, room = (
            LabelSpec(task, shift, ignore_index, None, None),
            trials.token_budget(stage.model),
        )
        fitting = trials.whole_batches(batches, room)
        tried = fitting or [trials.shortened(batches, layout, room)]
        recording = Recording(folder, stage.model, 0, options | {"audit": True}, found)
        try:
            # DDP's reducer would count the backward pass.
            backward = not any(isinstance(m, DistributedDataParallel) for m in wrapped.modules())
            for step, trial in enumerate(tried, 1):
                backward = _try(recording, stage, step, trial, backward)
        except Exception as error:
            recording.close(abrupt=True)
            shutil.rmtree(folder, ignore_errors=True)
            cause = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
            done = replace(done, remarks=(f"the model failed on a real batch ({cause})",))
        else:
            dumper, batches, first = recording.dumper, batches[len(fitting) :], len(tried) + 1
            rows = sum(len(trial.labels) for trial in tried)
            done = replace(done, model_rows=rows, shortened=not fitting, backward=backward)
    if dumper is None:
        dumper = Dumper(folder, model=stage.model, **found | options)
    with dumper:
        dumper._let_go_of_model()
        steps = [(step, TRAIN, batch) for step, batch in enumerate(batches, first)]
        last = first + len(batches) - 1
        steps += [(last, split, batch) for split in others for batch in others[split]]
        for step, split, batch in steps:
            logits = Unranked(batch.labels.shape)
            dumper.record(step, batch.arguments, logits, example_ids=batch.ids, split=split)
    return done


def _try(
    recording: Recording, stage: stages.Stage, step: int, trial: LoadedBatch, backward: bool
) -> bool:
    """One forward pass and, if there is a loss to follow, one backward pass. Whether there was."""
    assert stage.model is not None
    for module in stage.model.modules():
        module.training = True  # not train(): an override may unmerge weights
    device = next(stage.model.parameters()).device
    given = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in trial.arguments.items()}
    recording.reporter.strict = True
    recording.hook()
    with torch.enable_grad():
        recording.begin(step, TRAIN)
        loss = stage.loss(dict(given))
        recording.finish(
            lambda fed: given | fed, lambda _: None if loss is None else Loss(loss), trial.ids
        )
        recording.unhook()
        if loss is None or not backward:
            return False
        loss.mean().backward()
    return True
