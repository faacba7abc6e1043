"""Decide when the default probes and the user's own are scored, and write the results."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import nn

from dumper import format as fmt
from dumper.capture.host_batch import LabelSpec
from dumper.capture.model import has_task
from dumper.capture.snapshot import Measurement
from dumper.errors import Reporter, is_out_of_memory
from dumper.probes import processes
from dumper.probes.access import ModelAccess
from dumper.probes.custom import CustomProbes
from dumper.probes.defaults import DefaultProbes, Row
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
        step: The current training step, or -1 before the first.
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
        self._access = ModelAccess(model if isinstance(model, nn.Module) else nn.Module())
        self.step = self._first_step = -1
        self.last_step: int | None = None
        self._obstacles: dict[str, bool] = {}  # whether each one has been written
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor holds one

        self._custom: CustomProbes | None = None
        if probes is not None and not isinstance(probes, bool):
            if model is None:
                raise ValueError("probes= needs the model to score them. Pass model= as well")
            self._custom = CustomProbes(probes, self._access.model, tokenizer, special_ids, spec)
        self._custom_step, self._is_custom_final = -1, False

        self._defaults: DefaultProbes | None = None
        if probes is False or not has_task(model, spec.task):
            self._note("off" if probes is False else "no-model")
        else:
            self._defaults = DefaultProbes(self._access.model, tokenizer, spec, top_k)
        self._weights = (-1, False)  # the step of the last scoring, and whether it was the base
        self._scored: set[tuple[str, str]] = set()  # the probes that those weights have scored
        self._saved_step = -1
        # The base is held back until the first batch has shown how labels are read. If the run
        # may be a restart, it is held until the earlier probes can be looked up.
        self._base: list[Row] | None = []
        self._needs_batch = self._has_new_rows = self._has_run_alone = False
        self._step_tokens = 0
        self._gap: int | None = None

    def prepare(self, last_step: int | None, rows_per_step: int, datasets: Datasets) -> None:
        """Take what a trainer knows in advance. Call this under the autocast of training.

        Args:
            last_step: The step at which training will end, if that is known.
            rows_per_step: How many rows this process trains on in each step.
            datasets: For "train" and "eval", a function that gives batches for the default probes.
        """
        self.last_step = last_step
        self._access.note_autocast()
        if self._defaults is None:
            return
        for split, batches in datasets.items():
            with suppress(Exception):  # the batches of training and evaluation are used instead
                self._defaults.add_all(split, batches())
        self._needs_batch = fmt.TRAIN in datasets and self._defaults.wants(fmt.TRAIN)
        # ZeRO-3 learns from the first forward pass which weights a fused loss needs for backward.
        self._needs_batch |= any(hasattr(p, "ds_id") for p in self._access.model.parameters())
        if last_step and last_step > _SHORT_RUN:
            self._defaults.scale_to(rows_per_step)

    def use(self, spec: LabelSpec) -> None:
        """Encode the probes again if the loss reads labels differently than expected."""
        if self._custom:
            self._custom.use(spec)
        if self._defaults and self._defaults.use(spec) and self.step == self._first_step:
            self._base, self._scored, self._has_new_rows = [], set(), True

    def before_step(self, step: int) -> None:
        """A trainer calls this between steps, when there is more memory than in `on_batch`."""
        self._access.in_step = False
        if self.step >= 0 or not self._needs_batch:
            self._begin(step)

    def on_batch(self, step: int, split: str, batch: Any, outcomes: Any) -> None:
        """Call this for each batch that is passed to `record`."""
        is_train = split == fmt.TRAIN
        if self._defaults and (is_train or split.startswith((fmt.EVAL, "val", "dev"))):
            with self._stopping_on_error():
                own_split = fmt.TRAIN if is_train else fmt.EVAL
                self._collect(self._defaults, step, own_split, batch, outcomes)
        if is_train:
            self._access.in_step = True
            self._begin(step)
            if self._first_step <= 1:
                self._write_base()
            self._write_obstacles()

    def on_recorded_step(self, record: Callable[..., None]) -> None:
        """Score the user's probes, with the weights that this step's batches have seen."""
        if self._custom and self.step > self._custom_step:
            self._custom.note_modes()
            self._score_custom(self.step, "step", record)
            self._is_custom_final = self.step == self._first_step  # the base is never replaced

    def after_update(self, step: int, moment: str, record: Callable[..., None]) -> None:
        """Score all probes with the weights of a checkpoint, or the final weights."""
        if not 0 <= self.step <= step:
            return
        self._access.in_step = False
        if step > self._saved_step or self._can_score_new_rows():
            self._saved_step = step
            self._score_defaults(step, moment, generates=True)
        if self._custom and (step > self._custom_step or not self._is_custom_final):
            self._score_custom(step, moment, record)
            self._is_custom_final = True
        self._write_obstacles()

    def add_checkpoint(self, step: int, path: str | os.PathLike[str]) -> None:
        """Write down where the weights of this step were saved."""
        text = os.fspath(path)
        self._write(
            "checkpoints", step, [{"path": text if "://" in text else os.path.abspath(text)}]
        )

    def stop(self, obstacle: str | None = None) -> None:
        """Score nothing more. `obstacle` is a key of `PROBE_OBSTACLES`."""
        if obstacle and self._defaults:
            self._note(obstacle)
        if obstacle and self._custom:
            self._warn_of(obstacle)
        self._custom = self._defaults = None

    def _begin(self, step: int) -> None:
        previous, self.step = self.step, step
        if previous < 0:
            self._first_step = step
            self._access.note_autocast()
        if step == self._first_step:
            if previous < 0 or self._can_score_new_rows():
                self._score_defaults(max(step - 1, 0), fmt.START, generates=True)
        elif step > previous and (self._can_score_new_rows() or self._is_due(previous)):
            self._score_defaults(previous, fmt.UPDATE, generates=False)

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

    def _can_score_new_rows(self) -> bool:
        """The processes of a sharded model may differ in whether they have new rows."""
        return self._has_new_rows and not self._access.is_sharded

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
        """Score those default probes that these weights have not scored yet."""
        defaults, access, self._has_new_rows = self._defaults, self._access, False
        if defaults is None:
            return
        if self._weights != (step, moment == fmt.START):
            self._weights, self._scored = (step, moment == fmt.START), set()
        rows: list[Row] = []
        with self._stopping_on_error():
            if obstacle := access.obstacle(step, moment if generates else "between"):
                return self._note(obstacle)
            if not access.is_sharded and process_identity()[0] != 0:
                return  # the weights are the same in all processes
            self._choose(defaults, moment)
            new = [e for e in defaults.examples if (e.split, e.example_id) not in self._scored]
            new = [example for example in new if generates or example.split != fmt.GENERAL]
            if processes.is_distributed() and not access.is_sharded and not self._has_run_alone:
                with processes.WithoutCollectives():  # this is slow, so it is tried once
                    self._in_less_memory(defaults, partial(defaults.try_one, new))
                self._has_run_alone = bool(new)
            rows = self._in_less_memory(defaults, partial(defaults.score, new))
            if generates:
                self._in_less_memory(defaults, partial(defaults.generate, rows, access.in_step))
        first = len(self._scored)
        self._scored.update((row["split"], row["example_id"]) for row in rows)
        if process_identity()[0] == 0:
            rows = [row | {"moment": moment, "micro_batch": n} for n, row in enumerate(rows, first)]
            if moment == fmt.START:
                self._base = [*(self._base or ()), *rows]
            else:
                self._write("probes", step, rows)

    def _choose(self, defaults: DefaultProbes, moment: str) -> None:
        """Bring the examples up to date. With a sharded model, all get those of process 0."""
        with self._access.running(autocast=False):
            if self._base is not None and moment != fmt.START and self._first_step > 1:
                self._continue_earlier_probes(defaults, self._base)
            defaults.choose()
        if self._access.is_sharded:
            shared = defaults.examples, self._step_tokens
            defaults.examples, self._step_tokens = processes.from_first_process(shared)
        self._gap = self._choose_gap(defaults)

    def _continue_earlier_probes(self, defaults: DefaultProbes, base: list[Row]) -> None:
        """Whether a late first step was a restart is known by now. If so, keep to its probes."""
        with suppress(OSError):  # the writer warns about storage
            if process_identity()[0] == 0 and (earlier := self._writer.earlier_probes()):
                defaults.restore(earlier)
                known = {(row["split"], row["example_id"]) for row in earlier}
                self._base = [row for row in base if (row["split"], row["example_id"]) in known]
        self._write_base()

    def _in_less_memory(self, defaults: DefaultProbes, work: Callable[[torch.device], Any]) -> Any:
        """Do the work, and again in smaller passes while it runs out of memory."""
        while True:
            try:
                with self._access.running():
                    return work(self._access.device)
            except Exception as error:
                if self._access.is_sharded or not (is_out_of_memory(error) and defaults.shrink()):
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
            self._note("memory" if is_out_of_memory(error) else "failed")
            self._defaults = None
            cause = str(error).partition("\n")[0].removesuffix(".") or type(error).__name__
            self._reporter.warn(
                "default probes",
                f"the default probes have stopped at step {self.step}: {cause}. Training and "
                f"the rest of recording continue. Use {self._reporter.option('probes=False')} to "
                "turn them off",
            )

    def _score_custom(self, step: int, occasion: str, record: Callable[..., None]) -> None:
        assert self._custom
        access, self._custom_step = self._access, step
        with self._reporter.catching("probes", f"score the probes at step {step}"):
            if obstacle := access.obstacle(step, f"custom-{occasion}"):
                return self._warn_of(obstacle)
            with access.running(autocast=not access.in_step):
                self._custom.run(partial(record, step), access.device)

    def _warn_of(self, obstacle: str) -> None:
        self._reporter.warn(
            "sharded probes",
            f"probes are skipped, because {fmt.PROBE_OBSTACLES[obstacle]}. Use them as an "
            "evaluation set instead, or run `analyze score` on checkpoints",
        )

    def _note(self, obstacle: str) -> None:
        """Leave in the dump why default probes are missing."""
        self._obstacles.setdefault(obstacle, False)

    def _write_obstacles(self) -> None:
        rows = [{"reason": reason} for reason, written in self._obstacles.items() if not written]
        self._obstacles = dict.fromkeys(self._obstacles, True)
        self._write("skipped_probes", self.step, rows)

    def _write_base(self) -> None:
        rows, self._base = self._base or [], None
        self._write("probes", max(self._first_step - 1, 0), rows)

    def _write(self, table: str, step: int, rows: list[Row]) -> None:
        if rows:
            self._writer.add(Measurement(table, step, None, lambda: rows))
