"""Decide when the probes are scored, and run them without affecting training."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from dumper import format as fmt
from dumper.capture import model as models
from dumper.capture.host_batch import LabelSpec
from dumper.capture.snapshot import Measurement
from dumper.errors import Reporter
from dumper.probes import processes
from dumper.probes.custom import CustomProbes
from dumper.probes.defaults import DefaultProbes, Row
from dumper.probes.isolation import isolated
from dumper.writing.runs import process_identity
from dumper.writing.writer import Writer

# Between checkpoints, the default probes read one token for so many that were trained on.
_TRAINED_PER_SCORED = 500
# A short run gets all probes and a few points, whatever they cost. Its length may not be known.
_SHORT_RUN, _MIN_GAP, _EARLY_STEPS = 500, 10, (16, 40)

Datasets = Mapping[str, Callable[[], Iterable[Mapping[str, Any]]]]


class ProbeRunner:
    """Scores the default probes and the user's own.

    Both are scored before the first update, at each checkpoint and on the final weights. In
    between, the user's are scored on each recorded step, and the default ones as their cost allows.

    Attributes:
        last_step: The step at which training will end, if that is known.
    """

    def __init__(
        self,
        probes: Any,
        model: Any,
        tokenizer: Any,
        special_ids: Mapping[str, Any] | None,
        spec: LabelSpec,
        top_k: int,
        writer: Writer,
        reporter: Reporter,
    ) -> None:
        self._writer, self._reporter = writer, reporter
        self._model = models.local_model(model) if isinstance(model, nn.Module) else model
        if type(self._model).__name__ == "DeepSpeedEngine":  # only ZeRO-3 shards the module in it
            self._model = self._model.module
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one
        self._custom = self._defaults = None
        if probes is not None and not isinstance(probes, bool):
            self._custom = CustomProbes(probes, self._model, tokenizer, special_ids, spec)
        self._pending: list[Measurement] = []  # until the first batch has shown how labels are read
        self._step = self._first_step = -1
        if probes is False:
            self._note("off")
        elif not models.has_task(model, spec.task):
            self._note("no-model")
        else:
            self._defaults = DefaultProbes(self._model, tokenizer, spec, top_k)
        self.last_step: int | None = None
        self._autocast: dict[str, torch.dtype | None] = {}
        self._is_sharded: bool | None = None
        self._needs_batch = self._has_run_alone = False
        self._in_step = False  # between a forward pass and its backward pass
        self._missed_votes: set[str] = set()
        self._weights = (-1, False)  # the step of the last scoring, and whether it was the base
        self._scored: set[tuple[str, str]] = set()  # with those weights
        self._start_rows: list[Row] | None = None  # held back while the run may be a restart
        self._has_new_rows = False
        self._step_tokens = 0
        self._gap: int | None = None
        self._custom_step, self._is_custom_final = -1, False

    def prepare(self, last_step: int | None, rows_per_step: int, datasets: Datasets) -> None:
        """Take what a trainer knows in advance. Call this under the autocast of training.

        Args:
            last_step: The step at which training will end, if that is known.
            rows_per_step: How many rows this process trains on in each step.
            datasets: For "train" and "eval", a function that gives batches for the default probes.
        """
        self.last_step = last_step
        self._note_autocast()
        for split, batches in datasets.items():
            if self._defaults:
                # The first batches of training are used if a dataset cannot be read this way.
                with suppress(Exception):
                    self._defaults.add_all(split, batches())
                self._needs_batch |= split == fmt.TRAIN and self._defaults.wants(split)
        if self._defaults and last_step and last_step > _SHORT_RUN:
            self._defaults.scale_to(rows_per_step)

    def use(self, spec: LabelSpec) -> None:
        """Encode the probes again if the loss reads labels differently than expected."""
        if self._custom:
            self._custom.use(spec)
        if self._defaults and self._defaults.use(spec) and self._step == self._first_step:
            self._pending = [item for item in self._pending if item.kind != "probes"]
            self._scored, self._has_new_rows = set(), True
            self._start_rows = self._start_rows and []

    def before_step(self, step: int) -> None:
        """A trainer calls this between steps, when there is more memory than in `on_batch`."""
        self._in_step = False
        if self._step >= 0 or not self._needs_batch:
            self._begin(step)

    def _begin(self, step: int) -> None:
        previous, self._step = self._step, step
        if previous < 0:
            self._first_step = step
            self._start_rows = [] if step > 1 and process_identity()[0] == 0 else None
            self._note_autocast()
        # Whether there are new rows may differ between processes.
        has_new_rows = self._has_new_rows and not self._is_sharded
        if step == self._first_step:
            if previous < 0 or has_new_rows:
                self._score_defaults(max(step - 1, 0), fmt.START, generates=True)
        elif step > previous and (has_new_rows or self._is_due(previous)):
            self._score_defaults(previous, fmt.UPDATE, generates=False)

    def on_batch(self, step: int, split: str, batch: Any, outcomes: Any) -> None:
        """Call this for each batch that is recorded, after its forward pass."""
        is_train = split == fmt.TRAIN
        if self._defaults and (is_train or split.startswith((fmt.EVAL, "val", "dev"))):
            with self._stopping_on_error():
                own_split = fmt.TRAIN if is_train else fmt.EVAL
                self._collect(self._defaults, step, own_split, batch, outcomes)
        if is_train:
            self._in_step = True
            self._begin(step)
            self._send()

    def on_recorded_step(self, step: int, record: Callable[..., None]) -> None:
        """Score the user's probes, with the weights that this step's batches have seen."""
        if self._custom and step > self._custom_step:
            self._custom.note_modes()
            self._score_custom(step, "step", record)
            self._is_custom_final = step == self._first_step  # the base is never replaced

    def after_update(self, step: int, moment: str, record: Callable[..., None]) -> None:
        """Score all probes with the weights of a checkpoint, or the final weights."""
        if self._step < 0 or step < self._step:
            return
        self._in_step = False
        self._score_defaults(step, moment, generates=True)
        if self._custom and (step > self._custom_step or not self._is_custom_final):
            self._score_custom(step, moment, record)
            self._is_custom_final = True
        self._send()

    def add_checkpoint(self, step: int, path: str | os.PathLike[str]) -> None:
        """Write down where the weights of this step were saved."""
        text = os.fspath(path)
        rows = [{"path": text if "://" in text else os.path.abspath(text)}]
        self._writer.add(Measurement("checkpoints", step, None, lambda: rows))

    def stop(self, reason: str | None = None) -> None:
        """Score nothing more. `reason` is a key of `PROBE_OBSTACLES`."""
        if reason and self._defaults:
            self._note(reason)
        if reason and self._custom:
            self._reporter.warn(
                "sharded probes",
                f"probes are skipped, because {fmt.PROBE_OBSTACLES[reason]}. Use them as an "
                "evaluation set instead, or run `analyze score` on checkpoints",
            )
        self._custom = self._defaults = None

    def _collect(
        self, defaults: DefaultProbes, step: int, split: str, batch: Any, outcomes: Any
    ) -> None:
        batch = batch if hasattr(batch, "keys") else {"input_ids": batch[0], "labels": batch[1]}
        is_first = split == fmt.TRAIN and self._first_step in (-1, step)
        if is_first and batch.get("input_ids") is not None:
            self._step_tokens += torch.as_tensor(batch["input_ids"]).numel()
        chosen = (outcomes or {}).get("chosen")
        # An answer that was sampled for a reward is no example of what the model should say.
        if defaults.wants(split) and (outcomes is None or chosen is not None):
            if not defaults.add(split, batch, chosen) and split == fmt.TRAIN:
                self._note("inputs")
            self._has_new_rows |= split == fmt.EVAL or is_first

    def _is_due(self, step: int) -> bool:
        """Whether to score between checkpoints. Only step numbers decide, so processes agree."""
        done, gap, last = step - self._first_step + 1, self._gap, self.last_step
        if last is None and done in _EARLY_STEPS:
            return step - self._weights[0] >= _MIN_GAP
        if gap is None:
            return False
        nearest = min(step - self._weights[0], gap if last is None else last - step)
        return step % gap == 0 and 2 * nearest >= gap

    def _choose_gap(self, defaults: DefaultProbes) -> int:
        scored = sum(e.size for e in defaults.examples if e.split != fmt.GENERAL)
        gap = _TRAINED_PER_SCORED * scored // max(self._step_tokens, 1)
        if self.last_step:
            gap = min(gap, self.last_step // (4 if self.last_step <= _SHORT_RUN else 2))
        return max(gap, _MIN_GAP)

    def _score_defaults(self, step: int, moment: str, generates: bool) -> None:
        defaults, self._has_new_rows = self._defaults, False
        if not defaults or not self._can_run(step, moment):
            return
        if not self._is_sharded and process_identity()[0] != 0:
            return  # the weights are the same in all processes
        if self._weights != (step, moment == fmt.START):
            self._weights, self._scored = (step, moment == fmt.START), set()
        rows: list[Row] = []
        with self._stopping_on_error():
            with self._running(autocast=False):
                if self._start_rows is not None and moment != fmt.START:
                    self._settle_start(defaults)
                defaults.choose()
            if self._is_sharded:
                shared = defaults.examples, self._step_tokens
                defaults.examples, self._step_tokens = processes.from_first_process(shared)
            self._gap = self._choose_gap(defaults)
            new = [e for e in defaults.examples if (e.split, e.example_id) not in self._scored]
            new = [example for example in new if generates or example.split != fmt.GENERAL]
            if processes.is_distributed() and not self._is_sharded and not self._has_run_alone:
                with processes.WithoutCollectives():  # this is slow, so it is tried once
                    self._in_less_memory(defaults, partial(defaults.try_one, new))
                self._has_run_alone = bool(new)
            rows = self._in_less_memory(defaults, partial(defaults.score, new))
            if generates:
                self._in_less_memory(defaults, partial(defaults.generate, rows, self._in_step))
        first = len(self._scored)
        self._scored.update((row["split"], row["example_id"]) for row in rows)
        if rows and process_identity()[0] == 0:
            rows = [row | {"moment": moment, "micro_batch": n} for n, row in enumerate(rows, first)]
            if moment == fmt.START and self._start_rows is not None:
                self._start_rows += rows
            else:
                self._pending.append(Measurement("probes", step, None, lambda: rows))

    def _settle_start(self, defaults: DefaultProbes) -> None:
        """Whether a late first step was a restart is known by now. If so, keep to its probes."""
        rows, self._start_rows = self._start_rows or [], None
        if earlier := self._writer.earlier_probes():
            defaults.restore(earlier)
            known = {(row["split"], row["example_id"]) for row in earlier}
            rows = [row for row in rows if (row["split"], row["example_id"]) in known]
        self._pending.append(Measurement("probes", self._first_step - 1, None, lambda: rows))

    def _in_less_memory(self, defaults: DefaultProbes, work: Callable[[torch.device], Any]) -> Any:
        """Do the work, and again in smaller passes while it runs out of memory."""
        while True:
            try:
                with self._running():
                    return work(self._device)
            except Exception as error:
                if self._is_sharded or not _is_out_of_memory(error) or not defaults.shrink():
                    raise

    @contextmanager
    def _stopping_on_error(self) -> Iterator[None]:
        """The user has not asked for the default probes, so even `strict=True` does not raise."""
        try:
            yield
        except processes.Unsafe:
            self._note("sharded")
            self._defaults = None
        except Exception as error:
            self._note("memory" if _is_out_of_memory(error) else "failed")
            self._defaults = None
            cause = str(error).partition("\n")[0].removesuffix(".") or type(error).__name__
            self._reporter.warn(
                "default probes",
                f"the default probes have stopped at step {self._step}: {cause}. Training and "
                "the rest of recording continue. Pass probes=False to turn them off",
            )

    def _score_custom(self, step: int, occasion: str, record: Callable[..., None]) -> None:
        custom = self._custom
        if custom and self._can_run(step, f"custom-{occasion}"):
            self._custom_step = step
            with (
                self._reporter.catching("probes", f"score the probes at step {step}"),
                self._running(autocast=not self._in_step),
            ):
                custom.run(partial(record, step), self._device)

    def _can_run(self, step: int, occasion: str) -> bool:
        """Whether the model can be run now. With a sharded model, all processes must be here."""
        is_first = self._is_sharded is None
        if is_first:
            self._is_sharded = models.is_sharded(self._model)
            is_shared = processes.can_run_together(self._model)
            if models.is_tensor_parallel(self._model) or (self._is_sharded and not is_shared):
                self.stop("sharded")
                return False
        if not self._is_sharded:
            return True
        if occasion not in self._missed_votes and not processes.vote(f"{step}/{occasion}"):
            # For example, only process 0 calls `checkpoint`. It should wait only once.
            self._missed_votes.add(occasion)
            self.stop("alone") if is_first else self._note("alone")
        return occasion not in self._missed_votes

    @contextmanager
    def _running(self, autocast: bool = True) -> Iterator[None]:
        """A context in which the model runs in eval mode, in the precision of training."""
        with ExitStack() as stack:
            if self._is_sharded:
                stack.enter_context(
                    processes.in_lockstep(self._model, self._device, not self._in_step)
                )
            stack.enter_context(isolated(self._model, dropout=False))
            for kind, dtype in self._autocast.items() if autocast else ():
                stack.enter_context(torch.autocast(kind, dtype, dtype is not None, False))
            yield

    @property
    def _device(self) -> torch.device:
        """Where the inputs go. Weights that are offloaded are somewhere else."""
        weight = next(weight for weight in self._model.parameters() if not weight.is_meta)
        mesh = getattr(weight, "device_mesh", None)
        return weight.device if mesh is None else torch.device(mesh.device_type)

    def _note_autocast(self) -> None:
        if not self._autocast and (self._defaults or self._custom):
            kind = self._device.type
            if torch.amp.is_autocast_available(kind):
                is_on = torch.is_autocast_enabled(kind)
                self._autocast = {kind: torch.get_autocast_dtype(kind) if is_on else None}

    def _note(self, reason: str) -> None:
        """Leave in the dump why default probes are missing."""
        rows = [{"reason": reason}]
        self._pending.append(Measurement("skipped_probes", max(self._step, 0), None, lambda: rows))

    def _send(self) -> None:
        pending, self._pending = self._pending, []
        for measurement in pending:
            self._writer.add(measurement)


def _is_out_of_memory(error: Exception) -> bool:
    words = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        word in str(error) for word in words
    )
