"""Time and weigh the capture beside the obvious ways to get ranks.

python -m benchmarks.capture [--device cuda]
"""

import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import click
import psutil
import torch
from torch import Tensor

from dumper import Dumper

VOCABULARIES = (32_128, 151_936)
TOP_K = 10


def make_batch(positions: int, width: int, device: str) -> tuple[Tensor, Tensor]:
    """Random labels fall outside the top-k, which is the capture's slowest case."""
    logits = torch.empty(positions // 32, 32, width, device=device).normal_(0, 3)
    return logits, torch.randint(width, logits.shape[:2], device=device)


def sort_each_position(logits: Tensor, labels: Tensor) -> None:
    for scores, label in zip(logits.flatten(0, 1), labels.flatten(), strict=True):
        (scores.sort(descending=True).indices == label).nonzero()


def whole_tensor(logits: Tensor, labels: Tensor) -> None:
    logprobs = logits.log_softmax(-1)
    logprobs.topk(TOP_K)
    (logprobs > logprobs.gather(-1, labels[..., None])).sum(-1)


def seconds(work: Callable[[], object], device: str) -> float:
    start = time.perf_counter()
    work()
    if device != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def recorder(dump: Dumper, logits: Tensor, labels: Tensor) -> Callable[[], None]:
    steps = count(1)

    def record() -> None:
        dump.record(next(steps), {"input_ids": labels, "labels": labels}, logits)
        dump.flush()

    return record


def compare(width: int, device: str, repeats: int) -> None:
    logits, labels = make_batch(1024, width, device)
    with tempfile.TemporaryDirectory() as folder, open_dumper(folder) as dump:
        ways: dict[str, Callable[[], object]] = {
            "capture": recorder(dump, logits, labels),
            "whole": partial(whole_tensor, logits, labels),
            "read": partial(logits.amax, -1),
        }
        # Interleaved, so that a busy moment falls on all alike. The first round warms up.
        rounds = [[seconds(way, device) for way in ways.values()] for _ in range(repeats + 1)]
    capture, whole, read = map(statistics.median, zip(*rounds[1:], strict=True))
    sort = seconds(partial(sort_each_position, logits, labels), device)
    print(
        f"1,024 x {width:,}: capture and write {capture * 1e3:.0f} ms; "
        f"sort {sort * 1e3:.0f} ms ({sort / capture:.1f}x); "
        f"whole tensor {whole * 1e3:.0f} ms ({whole / capture:.1f}x); "
        f"one read {read * 1e3:.1f} ms (capture is {capture / read:.1f} reads)"
    )


def open_dumper(folder: str) -> Dumper:
    return Dumper(folder, task="seq2seq", every=1, top_k=TOP_K, strict=True)


def extra_bytes(work: Callable[[], None], device: str) -> int:
    if device != "cpu":
        torch.accelerator.reset_peak_memory_stats()
        before = torch.accelerator.memory_allocated()
        work()
        return torch.accelerator.max_memory_allocated() - before
    process = psutil.Process()

    def allocated() -> int:
        # Library code that is paged in on first use is resident too, but shared and evictable.
        memory = process.memory_info()
        return int(memory.rss - getattr(memory, "shared", 0))

    before = peak = allocated()
    thread = threading.Thread(target=work)
    thread.start()
    while thread.is_alive():
        peak = max(peak, allocated())
        time.sleep(0.001)
    return peak - before


@click.command(help=__doc__)
@click.option("--device", default="cpu")
@click.option("--repeats", default=5)
def main(device: str, repeats: int) -> None:
    torch.manual_seed(0)
    # First, so that the libraries' own first-use allocations are counted too.
    logits, labels = make_batch(4096, VOCABULARIES[-1], device)
    with tempfile.TemporaryDirectory() as folder, open_dumper(folder) as dump:
        extra = extra_bytes(recorder(dump, logits, labels), device)
    print(f"4,096 x {VOCABULARIES[-1]:,}: {extra / 1e6:.0f} MB extra")
    del logits
    for width in VOCABULARIES:
        compare(width, device, repeats)


if __name__ == "__main__":
    main()
