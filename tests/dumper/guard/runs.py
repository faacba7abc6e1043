"""Runs for test_guard.py: in its own process, as a job to kill, and on two processes."""

import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

from dumper import Dumper, TrainingFault, guard
from dumper.guard import Monitor, SharedStop
from tests.analyze.checks import helpers as made

PATIENCE = 200  # seconds, after which a run that nothing has stopped ends by itself
# The start of a program that stands in for the monitor.
READY = """print('{"ready": true}', flush=True); """


def steps():
    deadline = time.monotonic() + PATIENCE
    for step in range(1, 10**9):
        yield step
        if time.monotonic() > deadline:
            return
        time.sleep(0.05)


def dumper(path, **options):
    return Dumper(path, made.PIECES, task="causal", special_ids=made.SPECIAL_IDS, **options)


def feed(dump, step, broken=True, seed=0):
    rng = made.random.Random(f"{step} {seed}")
    batch = made.causal_batch([made.sentence(rng) for _ in range(16)])
    if broken:
        made.mask_eos(batch, step)
    dump.record(step, batch, torch.zeros(*batch["labels"].shape, len(made.PIECES)))


def with_a_forked_worker(folder):
    """The worker keeps the monitor's pipe open, as a data loader's does."""
    dump = dumper(folder, on_fault="warn")
    feed(dump, 1)
    if not (worker := os.fork()):
        time.sleep(PATIENCE)
        os._exit(0)
    print(dump._guard._monitor._process.pid, worker, flush=True)
    time.sleep(PATIENCE)


def never_closed(folder):
    feed(dumper(folder, on_fault="warn"), 1)


def _until_stopped(path, rank):
    """Process 1 alone has the fault, and each step has an all-reduce to hang in."""
    try:
        with dumper(path, on_fault="stop") as dump:
            for step in steps():
                feed(dump, step, broken=rank == 1, seed=rank)
                if step == 9:
                    dump.flush()
                dist.all_reduce(torch.zeros(1))
    except TrainingFault as fault:
        return {"step": step, "code": fault.code}


def _until_one_is_full(path, rank):
    """Only process 1 stops recording, and it has no monitor."""
    guard.COMMAND = [sys.executable, "-c", f"{READY}input(); input()"]
    try:
        with dumper(path, on_fault="stop", max_bytes=1 if rank else None) as dump:
            for step in steps():
                feed(dump, step, broken=False)
                dump.flush()
                dist.all_reduce(torch.zeros(1))
    except TrainingFault as fault:
        return {"step": step, "code": fault.code}


def _alone(path):
    guard.START_SECONDS, Monitor.wait_until_ready = 0.1, lambda self, seconds: True
    try:
        with dumper(path, on_fault="stop") as dump:
            feed(dump, 1)
    except RuntimeError as error:
        return str(error)


def _out_of_step(rank):
    """Nothing holds the processes together, and process 1 is far ahead."""
    stop, step = SharedStop(), 500 * rank
    stop.announce(step)
    dist.barrier()
    if rank == 0:
        stop.propose(step, {"code": "any"})
    while stop.step is None or step < stop.step:
        step += 1
        stop.announce(step)
    return step


def two_processes(folder):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo")
    results = {"out of step": _out_of_step(rank)}
    results["together"] = _until_stopped(folder / "together", rank)
    results["full"] = _until_one_is_full(folder / "full", rank)
    results["alone"] = None if rank else _alone(folder / "alone")
    (folder / f"process{rank}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
