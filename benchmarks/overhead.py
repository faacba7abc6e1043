"""What DumperCallback adds to the three example fine-tunes, in time and in peak memory.

    python -m benchmarks.overhead $DATA

Two whole runs differ by more than 1% from noise alone. So the recorder's own calls are timed
inside one run, with its writer thread's CPU time, and set against the rest of the same steps.

Each run is planned for 1,000 steps with the default options, and is stopped after a few steps. The
figures for 1,000 steps are extrapolated from those: 17 steps are recorded, and the default probes
are scored three times (before training, and at Trainer's checkpoints of steps 500 and 1,000).
The runs do not evaluate or save, which would lower the percentages.
"""

import argparse
import functools
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from types import ModuleType
from typing import Any

import torch
from transformers import PrinterCallback, ProgressCallback, TrainerCallback

from benchmarks.clocks import writer_seconds
from dumper import DumperCallback
from dumper.adapters import columns, trainer
from dumper.adapters.base import HookedDumper
from dumper.adapters.hooks import ForwardHooks
from dumper.capture import gradient
from dumper.capture.optimizer import OptimizerTracker
from dumper.capture.parameters import ParameterTracker
from dumper.probes.runner import ProbeRunner
from examples import finetune_chat, finetune_mlm, finetune_t5

RUNS = {
    "t5-small, Seq2SeqTrainer": (finetune_t5, "tatoeba-en-de.tsv"),
    "SmolLM2 with LoRA, SFTTrainer": (finetune_chat, "dolly.jsonl"),
    "distilroberta-base, Trainer": (finetune_mlm, "dolly.jsonl"),
}
EVERY = 100
# At the default `every`, a 1,000-step run records 1, 2, 4, ..., 64 and 100, 200, ..., 1,000.
LONG_RUN, RECORDED_IN_LONG_RUN, PROBED_IN_LONG_RUN = 1000, 17, 3
# Every way in which the training thread enters the recorder.
ENTRIES = [
    *((HookedDumper, name) for name in ("begin_step", "begin_batch", "end_batch", "log")),
    (ForwardHooks, "keep_output"),
    (OptimizerTracker, "_on_update"),
    (trainer, "take_names"),
    (columns, "_encode"),
    (ParameterTracker, "_on_gradient"),
    (ParameterTracker, "_after_update"),
    (gradient, "_by_logits"),
]
# An inspection of the tensors begins on a recorded step, and ends two steps later.
INSPECTION = [(ParameterTracker, name) for name in ("_begin", "_on_gradient", "_after_update")]
# With one thread, its CPU time is the step's time, however busy the machine is.
now = time.thread_time if torch.get_num_threads() == 1 else time.perf_counter


@dataclass(frozen=True)
class Timing:
    """Seconds."""

    step: float  # without the recorder
    ordinary: float
    recorded: float
    once: float
    probes: float  # one scoring of the default probes

    def share(self, recorded: float, steps: int, once: float = 0) -> float:
        total = once + recorded * self.recorded + (steps - recorded) * self.ordinary
        return total / (steps * self.step)


class Clock(TrainerCallback):
    """Each step's wall time, and the recorder's part of it. Step 0 is its start-up."""

    def __init__(self) -> None:
        self.step = 0
        self.wall: dict[int, float] = {}
        self.ours: dict[int, float] = defaultdict(float)
        self.inspections: dict[int, float] = defaultdict(float)
        self.probes: dict[int, float] = defaultdict(float)

    def charge(self, owner: Any, name: str, account: dict[int, float]) -> None:
        function = getattr(owner, name)

        @functools.wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            start = now()
            try:
                return function(*args, **kwargs)
            finally:
                account[self.step] += now() - start

        setattr(owner, name, timed)

    def on_step_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.step, self._began = state.global_step + 1, now()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.wall[self.step] = now() - self._began


class StopAfter(TrainerCallback):
    """Ends a long run early."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        control.should_training_stop = state.global_step >= self._steps


def build(example: ModuleType, corpus: Path, folder: str, steps: int) -> Any:
    # The example reads as many rows as its steps need, and there must be enough for the probes.
    run, _ = example.build(example.parse([str(corpus), "--steps", "100", "--output", folder]))
    run.args.eval_strategy = run.args.save_strategy = "no"
    run.args.max_steps = LONG_RUN
    run.add_callback(StopAfter(steps))
    run.remove_callback(ProgressCallback)
    run.remove_callback(PrinterCallback)
    return run


def measure_time(example: ModuleType, corpus: Path, steps: int) -> Timing:
    clock = Clock()
    for owner, name in [*ENTRIES, (DumperCallback, "on_train_begin")]:
        clock.charge(owner, name, clock.ours)
    for owner, name in INSPECTION:
        clock.charge(owner, name, clock.inspections)
    clock.charge(ProbeRunner, "_score_defaults", clock.probes)
    with tempfile.TemporaryDirectory() as folder:
        run = build(example, corpus, folder, steps)
        run.add_callback(clock)
        callback = DumperCallback(folder, every=EVERY, id_column="row", strict=True)
        callback.attach(run)
        run.train()
        writing = writer_seconds()
        callback.close()

    recorded = [step for step in range(2, steps + 1) if step & (step - 1) == 0]
    ordinary = [step for step in range(2, steps + 1) if step not in recorded]
    own = {step: clock.ours[step] - clock.inspections[step] for step in range(steps + 1)}
    own[1] -= clock.probes[1]  # the final scoring comes after the last step
    inspection = sum(clock.inspections.values()) / (len(recorded) + 1)
    # All of the writer's time, start-up included, is charged to the recorded steps.
    writer = writing / (len(recorded) + 1)
    usual = mean(own[step] for step in recorded)
    return Timing(
        step=mean(clock.wall[step] - clock.ours[step] for step in range(2, steps + 1)),
        ordinary=mean(own[step] for step in ordinary),
        recorded=usual + writer + inspection,
        once=own[0] + max(0, own[1] - usual),
        probes=sum(clock.probes.values()) / 2,
    )


def measure_memory(corpus: Path, recording: bool, probing: bool) -> float:
    """Peak resident megabytes over two steps, both of which are recorded."""
    with tempfile.TemporaryDirectory() as folder:
        run = build(finetune_chat, corpus, folder, 2)
        callback = DumperCallback(folder, probes=probing, strict=True)
        if recording:
            callback.attach(run)
        run.train()
        callback.close()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def alone(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run in a child process, which has its own peak and its own timers."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function(*arguments)))
    child.start()
    sender.close()
    try:
        return receiver.recv()
    finally:
        child.join()


def print_time(data: Path, steps: int) -> None:
    print("| run | step | ordinary step | recorded step | once | overhead |", end="")
    print(" probes, each time | 1,000 steps without probes | with probes |\n" + "|---" * 9 + "|")
    for name, (example, file) in RUNS.items():
        t = alone(measure_time, example, data / file, steps)
        with_probes = t.once + PROBED_IN_LONG_RUN * t.probes
        cells = [
            f"{t.step:.2f} s",
            f"{t.ordinary * 1e3:.1f} ms",
            f"{t.recorded * 1e3:.0f} ms",
            f"{t.once:.1f} s",
            f"{t.share(1, EVERY):.2%}",
            f"{t.probes:.1f} s",
            f"{t.share(RECORDED_IN_LONG_RUN, LONG_RUN, t.once):.2%}",
            f"{t.share(RECORDED_IN_LONG_RUN, LONG_RUN, with_probes):.2%}",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def print_memory(data: Path) -> None:
    corpus = data / "dolly.jsonl"
    plain = alone(measure_memory, corpus, False, False)
    print(f"\nSFTTrainer's peak memory without recording: {plain:,.0f} MB")
    for name, probing in (("recording", False), ("recording and default probes", True)):
        peak = alone(measure_memory, corpus, True, probing)
        print(f"with {name}: {peak:,.0f} MB ({peak / plain - 1:+.1%})", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds tatoeba-en-de.tsv and dolly.jsonl")
    parser.add_argument("--steps", type=int, default=9, choices=range(3, EVERY), metavar="N")
    parser.add_argument("--only", choices=["time", "memory"])
    options = parser.parse_args()
    print(f"{torch.get_num_threads()} threads on {os.cpu_count()} cores, every={EVERY}\n")
    if options.only != "memory":
        print_time(options.data, options.steps)
    if options.only != "time":
        print_memory(options.data)


if __name__ == "__main__":
    main()
