"""`DumperCallback`, for transformers' Trainer and the trainers built on it.

Callbacks receive neither the batch nor the loss, so this one wraps a few methods of its trainer.
"""

import functools
import inspect
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from transformers import EarlyStoppingCallback, PreTrainedTokenizerBase, Trainer, TrainerCallback
from transformers.trainer_utils import has_length

from dumper.adapters.base import BaseCallback, HookedDumper
from dumper.adapters.columns import COLUMNS, class_names, loader_with_names, take_names, why_missing
from dumper.adapters.datasets import sample_batches
from dumper.adapters.loss_scaling import TrainerLoss
from dumper.adapters.objectives import Objective, objective_class
from dumper.capture import model as models
from dumper.capture.batch import Names
from dumper.capture.model import is_shard, local_model
from dumper.errors import Reporter
from dumper.format import EVAL, FRAMEWORK, GRAD_NORM, TRAIN

Method = Callable[..., Any]

_SETTINGS = (
    *("per_device_train_batch_size", "gradient_accumulation_steps", "learning_rate"),
    *("lr_scheduler_type", "weight_decay", "max_grad_norm", "label_smoothing_factor"),
    *("bf16", "fp16", "seed", "max_length", "packing", "padding_free", "loss_type"),
    *("assistant_only_loss", "completion_only_loss"),
    *("beta", "num_generations", "max_completion_length", "temperature"),
)
_FRAMEWORKS = {"axolotl": "Axolotl", "llamafactory": "LLaMA-Factory", "swift": "ms-swift"}


def _calling_trainer() -> Trainer | None:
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
    """The tokenizer of the trainer, of its processor, or else of its collator."""
    collator = trainer.data_collator
    for holder in (trainer.processing_class, collator, getattr(collator, "processor", None)):
        for found in (holder, getattr(holder, "tokenizer", None)):
            if isinstance(found, PreTrainedTokenizerBase):
                return found
    return None


def _classes_of(trainer: Trainer, model: Any, options: Mapping[str, Any]) -> list[str] | None:
    """The dataset's names for the classes of a model that has none of its own."""
    if not models.is_classifier(model, options.get("task")) or models.class_names(model):
        return None
    return class_names(trainer, "labels") or class_names(trainer, "label")


def settings_of(trainer: Trainer) -> dict[str, Any]:
    """The training arguments that are saved in the dump."""
    args, steps = trainer.args, trainer.state.max_steps
    given = {name: getattr(args, name) for name in _SETTINGS if hasattr(args, name)}
    packages = (kind.__module__.partition(".")[0] for kind in type(trainer).__mro__)
    framework = next(filter(None, map(_FRAMEWORKS.get, packages)), None)
    return {
        "trainer": type(trainer).__name__,
        **({FRAMEWORK: framework} if framework else {}),
        "max_steps": steps,
        "warmup_steps": args.get_warmup_steps(steps),
        **{name: getattr(value, "value", value) for name, value in given.items()},
    }


def _probe_batches(
    trainer: Trainer, objective: Objective, loader: Any, split: str, tokenizer: Any
) -> list[Mapping[str, Any]]:
    """Batches for the default probes. Building an evaluation loader would change the trainer."""
    collate, datasets = loader.collate_fn, [loader.dataset]
    if split == EVAL:
        collate, given = trainer._get_collator_with_removed_columns(collate), trainer.eval_dataset
        datasets = list(given.values()) if isinstance(given, dict) else [given]
    batches = sample_batches(
        datasets, collate, tokenizer, apart=[trainer, *trainer.model.modules()]
    )
    return [objective.labelled(batch) for batch in batches]


def _may_stop_early(trainer: Trainer, step: int, loader: Any) -> bool:
    """Whether an evaluation follows this step that could use up early stopping's patience."""
    if not any(
        callback.early_stopping_patience_counter + 1 >= callback.early_stopping_patience
        for callback in trainer.callback_handler.callbacks
        if isinstance(callback, EarlyStoppingCallback)
    ):
        return False
    if trainer.args.eval_strategy == "steps":
        return step % trainer.state.eval_steps == 0
    accumulated = trainer.args.gradient_accumulation_steps
    return has_length(loader) and step % math.ceil(len(loader) / accumulated) == 0


def _loss_of(trainer: Trainer, value: Tensor, items: Any, targets: Tensor) -> TrainerLoss:
    """A micro-batch's loss, with the factors that may turn it into the micro-batch's mean.

    Given `items`, the step's count of targets, Trainer expects a sum divided by it, times the
    number of processes. Many models, and many a `compute_loss`, ignore one or both.
    """
    args = trainer.args
    if items is None:
        return TrainerLoss(value)
    # Under DataParallel each device has a copy of the count.
    fraction = torch.as_tensor(items).flatten()[0].to(value.device) / targets.to(value.device)
    if args.average_tokens_across_devices:
        sharing = trainer.get_tp_size() if hasattr(trainer, "get_tp_size") else 1  # not in 4.46
        scale = 1 / (trainer.accelerator.num_processes // sharing)
    else:
        scale = max(1, args.n_gpu)
    if scale == 1:
        return TrainerLoss(value, (fraction, 1.0))
    return TrainerLoss(value, (fraction * scale, scale, fraction, 1.0))


class DumperCallback(BaseCallback, TrainerCallback):
    """Records a run of `Trainer`, `Seq2SeqTrainer`, or TRL's SFT, DPO, KTO or GRPO trainer.

    The callback takes the model, tokenizer and optimizer from the trainer, and does not change
    training. Read the dump with `analyze report dumps`.

    It keeps the loss, the learning rates and the unclipped gradient norm of every step, whatever
    `logging_steps` is. The loss is the one that was trained on, with any label smoothing or
    `compute_loss_func`, before it is scaled for gradient accumulation. For an evaluation before
    training, set `eval_on_start=True`. One after `train()` is recorded at the last step, unless
    that step had one or `load_best_model_at_end` replaced the weights.

    A `ClassLabel` column gives the names of classes and of groups. Under prompt tuning, each causal
    row gains one column of padding, which stands for the learned prompt. Whisper is recorded
    without input ids. If the loss overwrites the logits, as Liger's `cross_entropy=True` does, a
    seq2seq model is recorded without ranks. If a preference trainer gives no log-probabilities, its
    answers are recorded without rewards.

    Args:
        path: The folder to write to, or an fsspec URL such as "s3://bucket/dumps".
        tokenizer: By default the tokenizer of the trainer or of its collator.
        id_column: The dataset column with each example's id, which reports then show. Keep the
            column when you tokenize. By default an id is a hash of the example's tokens.
        group_column: The dataset column with each example's group, such as its data source or
            language. The report then shows metrics for each group.
        eval_examples: How many examples of each evaluation to record, in each process.
        **options: Any option of `Dumper`. The most useful ones are `every=100` (record every so
            many steps), `top_k=10`, `run` (the run's name), `probes` (False for no default
            probes, or see `Probes`), `audit=True` (test what the model can see) and
            `on_fault="warn"` or `"stop"` (check the run while
            it trains).

    Example:
        ```python
        callback = DumperCallback("dumps", id_column="id", every=500)
        Trainer(model, args, train_dataset=dataset, callbacks=[callback]).train()
        ```
    """

    def __init__(
        self,
        path: str | os.PathLike[str] = "dumps",
        tokenizer: Any = None,
        *,
        id_column: str | None = None,
        group_column: str | None = None,
        eval_examples: int = 64,
        **options: Any,
    ) -> None:
        super().__init__(path, tokenizer, id_column, group_column, eval_examples, options)
        self._reporter = Reporter(options.get("strict", False))
        self._attached: WeakKeyDictionary[Trainer, Objective] = WeakKeyDictionary()
        self._trainer: Any = None
        self._split: str | None = None  # of the batch that the trainer is working on
        self._eval_split: str | None = None
        self._names: dict[str, Names] = {}
        self._norm_step = 0

    def __getstate__(self) -> dict[str, Any]:
        # A copied WeakKeyDictionary would keep the old trainers as its keys.
        return super().__getstate__() | {"_attached": dict(self._attached)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_attached": WeakKeyDictionary(state["_attached"])}

    def attach(self, trainer: Trainer) -> None:
        """Add this callback to an existing trainer.

        Use this instead of `trainer.add_callback`, which takes effect too late for `id_column` and
        `group_column`.

        Args:
            trainer: A `Trainer` that has not started to train.

        Example:
            ```python
            DumperCallback("dumps", id_column="id").attach(trainer)
            trainer.train()
            ```
        """
        if self not in trainer.callback_handler.callbacks:
            trainer.add_callback(self)
        self._trainer = trainer
        if trainer in self._attached:
            self._objective = self._attached[trainer]
            return
        objective = objective_class(trainer)(trainer, self._columns, self._reporter)
        self._objective = self._attached[trainer] = objective
        for name, around in objective.wrappers().items():
            _wrap(trainer, name, around)
        _wrap(trainer, "log", self._log)
        _wrap(trainer, "training_step", self._training_step)
        _wrap(trainer, "compute_loss", self._compute_loss)
        _wrap(trainer, "evaluation_loop", self._evaluation_loop)
        _wrap(trainer, "prediction_step", self._prediction_step)
        _wrap(trainer, "_load_best_model", self._load_best_model)
        _wrap(trainer.accelerator, "clip_grad_norm_", self._clip_grad_norm)
        if self._columns and objective.collates:
            for kind in ("train", "eval", "test"):
                load = functools.partial(loader_with_names, trainer, self._columns, kind == "train")
                _wrap(trainer, f"get_{kind}_dataloader", load)

    def close(self) -> None:
        """Stop recording. This is optional: the dump is complete when `train()` returns."""
        self._close()

    def on_init_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Attach to the trainer before it builds the data loader, which has to carry the ids."""
        trainer = _calling_trainer()
        if trainer is not None:
            self.attach(trainer)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Start recording."""
        self.close()
        trainer = _calling_trainer() or self._trainer
        if trainer is None:
            error = LookupError("no trainer was found. Call callback.attach(trainer) first")
            return self._reporter.fail("trainer", "nothing will be recorded", error)
        for option in () if trainer in self._attached else self._columns:
            self._reporter.warn(
                option,
                f"{option} is not used, so {COLUMNS[option]}. trainer.add_callback() takes effect "
                "after the data loader is built. Use Trainer(callbacks=[callback]) or "
                "callback.attach(trainer) instead",
            )
        self.attach(trainer)
        found = {
            "tokenizer": tokenizer_of(trainer),
            "optimizer": trainer.optimizer,
            "scaler": trainer.accelerator.scaler,
            "settings": settings_of(trainer),
        }
        model = local_model(self._options.get("model", trainer.model))
        found["classes"] = _classes_of(trainer, model, self._options)
        self._start(model, found)
        self._norm_step = state.global_step
        if self._dumper:
            self._plan(self._dumper, trainer, kwargs.get("train_dataloader"))

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Score the default probes if they are due."""
        if self._dumper:
            step, loader = state.global_step + 1, kwargs.get("train_dataloader")
            may_stop = control.should_training_stop or _may_stop_early(self._trainer, step, loader)
            self._dumper.begin_step(step, may_stop)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Stop training if `on_fault="stop"` has found an error."""
        if self._dumper and self._dumper.should_stop(state.global_step):
            control.should_training_stop = True
            control.should_save |= args.save_strategy == "steps"  # as at the last step
        self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Score the probes before a save, which keeps process 0 busy while the others wait."""
        if self._dumper and control.should_save:
            self._dumper.end_step(state.global_step, state.global_step >= state.max_steps)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Record the checkpoint."""
        if self._dumper:
            folder = self._trainer._get_output_dir(getattr(self._trainer, "_trial", None))
            step = state.global_step
            self._dumper.checkpoint(step, os.path.join(folder, f"checkpoint-{step}"))

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Record the logged gradient norm."""
        norm = (kwargs.get("logs") or {}).get(GRAD_NORM)
        if norm is not None:
            self._log_norm(state.global_step, norm)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Write everything that was recorded."""
        if self._dumper:
            self._dumper.end_training()
        if args.load_best_model_at_end:  # the weights are no longer those of the last step
            self.close()

    def _plan(self, dumper: HookedDumper, trainer: Any, loader: Any) -> None:
        parallelism = getattr(trainer.accelerator, "parallelism_config", None)
        if getattr(parallelism, "non_data_parallel_size", 1) > 1:
            dumper.skip_probes("sharded")
        read = functools.partial(_probe_batches, trainer, self._objective, loader)
        splits = (TRAIN, EVAL) if self._objective.collates else ()
        rows = trainer.args.train_batch_size * trainer.args.gradient_accumulation_steps
        with trainer.accelerator.autocast(), trainer.compute_loss_context_manager():
            dumper.plan(
                trainer.state.max_steps, rows, {s: functools.partial(read, s) for s in splits}
            )

    def _load_best_model(self, load: Method, *args: Any, **kw: Any) -> Any:
        if self._dumper:
            self._dumper.end_updates()
        return load(*args, **kw)

    def _log(self, log: Method, logs: Any, *args: Any, **kw: Any) -> Any:
        """The trackers' callbacks come before this one, so `on_log` would be too late."""
        if self._dumper and "loss" in logs:
            logs.update(self._dumper.take_metrics(self._trainer.state.global_step))
        return log(logs, *args, **kw)

    def _training_step(self, step: Method, model: Any, inputs: Any, *args: Any, **kw: Any) -> Any:
        with self._working_on(TRAIN, inputs):
            return step(model, inputs, *args, **kw)

    def _compute_loss(self, compute: Method, model: Any, inputs: Any, *args: Any, **kw: Any) -> Any:
        dumper, split, trainer = self._dumper, self._split, self._trainer
        take_names(inputs)
        if dumper is None or split is None:
            return compute(model, inputs, *args, **kw)
        self._split = None  # one record for each batch, however often the loss is computed
        given = dict(inputs)  # label smoothing and compute_loss_func take the labels out
        step, objective = trainer.state.global_step + (split == TRAIN), self._objective
        items = kw.get("num_items_in_batch", args[1] if len(args) > 1 else None)
        with (
            objective.around_loss(inputs, self._names) as info,
            _capturing(dumper, model, step, split, skip=info.skipped_passes),
        ):
            result = compute(model, info.inputs, *args, **kw)
            loss = result[0] if isinstance(result, tuple) else result
            dumper.end_batch(
                lambda fed: given | fed | info.masks,
                functools.partial(
                    _loss_of, trainer, loss, items if objective.is_supervised else None
                ),
                *map(info.names.get, COLUMNS),
                extras=functools.partial(objective.arguments, info),
            )
        for option, column in self._columns.items():
            if split == TRAIN and option not in info.names:
                self._reporter.warn(option, why_missing(trainer, option, column))
        if dumper.loss_scaling.factor_index % 2:  # the loss did not depend on `items`
            self._warn_of_summed_gradients()
        return result

    def _warn_of_summed_gradients(self) -> None:
        steps = self._trainer.args.gradient_accumulation_steps
        if steps > 1 and getattr(self._trainer, "loss_is_scaled_for_ga", None) is not False:
            self._reporter.warn(
                "accumulation",
                f"the logged loss and the gradients are {steps} times too large. The loss ignores "
                f"num_items_in_batch, so Trainer adds up the mean losses of {steps} micro-batches. "
                "The dump has the correct loss. To fix training, set "
                "trainer.model_accepts_loss_kwargs = False, or divide your own summed loss by "
                "num_items_in_batch",
            )

    def _evaluation_loop(self, loop: Method, *args: Any, **kw: Any) -> Any:
        dumper = self._dumper
        if dumper is None:
            if self._eval_examples and self._trainer.state.global_step == 0:
                self._reporter.warn(
                    "early",
                    "an evaluation before train() is not recorded. To record one, set "
                    "eval_on_start=True in the training arguments",
                )
            return loop(*args, **kw)
        prefix = kw.get("metric_key_prefix", "eval")
        # A prefix such as "train" must not put an evaluation among the training batches.
        self._eval_split = prefix if prefix.startswith(("eval", "test")) else f"eval_{prefix}"
        dumper.begin_evaluation(self._trainer.state.global_step, self._eval_split)
        after_training = dumper.hooks is None
        if after_training:
            dumper.add_hooks()
        try:
            output = loop(*args, **kw)
            if self._eval_split == prefix:
                metrics = {**(output.metrics or {}), f"{prefix}_samples": output.num_samples}
                dumper.log_evaluation(self._trainer.state.global_step, prefix, metrics)
            return output
        finally:
            self._eval_split = None
            if after_training:
                dumper.end_training()

    def _prediction_step(self, step: Method, model: Any, inputs: Any, *args: Any, **kw: Any) -> Any:
        dumper, trainer = self._dumper, self._trainer
        split = self._eval_split if self._objective.has_targets(inputs) else None
        loss_only = kw.get("prediction_loss_only", args[0] if args else False)
        generates = getattr(trainer.args, "predict_with_generate", False) and not loss_only
        with self._working_on(None if generates else split, inputs):
            if dumper is None or split is None or not generates:
                return step(model, inputs, *args, **kw)
            # Seq2SeqTrainer generates, and then calls the model without compute_loss.
            with _capturing(dumper, model, trainer.state.global_step, split, needs_labels=True):
                result = step(model, inputs, *args, **kw)
                names = map(self._names.get, COLUMNS)
                dumper.end_batch(lambda fed: fed, lambda targets: TrainerLoss(result[0]), *names)
            return result

    def _clip_grad_norm(self, clip: Method, *args: Any, **kw: Any) -> Any:
        """Trainer measures the unclipped norm on every step, but logs it on few."""
        norm = clip(*args, **kw)
        if norm is not None and not is_shard(norm):
            self._log_norm(self._trainer.state.global_step + 1, norm)
        return norm

    def _log_norm(self, step: int, norm: Any) -> None:
        if self._dumper and step > self._norm_step:
            self._norm_step = step
            self._dumper.log(step, **{GRAD_NORM: norm})

    @contextmanager
    def _working_on(self, split: str | None, inputs: Any) -> Iterator[None]:
        self._split, self._names = split, take_names(inputs)
        try:
            yield
            if self._dumper and self._split:
                self._reporter.warn(
                    f"bypassed {split == TRAIN}",
                    f"{split} batches are not recorded, because this trainer's step never calls "
                    "self.compute_loss. Compute the loss in compute_loss, and call that from "
                    "training_step and prediction_step",
                )
        finally:
            self._split, self._names = None, {}


@contextmanager
def _capturing(
    dumper: HookedDumper, model: Any, step: int, split: str, **choice: Any
) -> Iterator[None]:
    dumper.begin_batch(step, split, **choice)
    handle = None
    if isinstance(model, nn.DataParallel) and dumper.hooks:  # replicas see part of a batch each
        handle = model.register_forward_hook(dumper.hooks.keep_output, with_kwargs=True)
    try:
        yield
    finally:
        dumper.discard_batch()
        if handle:
            handle.remove()


def _wrap(owner: Any, name: str, around: Method) -> None:
    """Route this one object's method through `around(method, ...)`."""
    method = getattr(owner, name)
    # Looked up at each call: ms-swift patches the class later, and that must not be hidden.
    current = method if name in vars(owner) else functools.partial(_call_on_class, owner, name)
    setattr(owner, name, functools.update_wrapper(functools.partial(around, current), method))


def _call_on_class(owner: Any, name: str, /, *args: Any, **kwargs: Any) -> Any:
    found = inspect.getattr_static(type(owner), name)
    # A mock is no descriptor.
    method = found.__get__(owner, type(owner)) if hasattr(found, "__get__") else found
    return method(*args, **kwargs)
