"""Dumps whose default probes and checkpoints are scripted, so that the truth is known."""

import math
import random

import pyarrow as pa

import analyze
from dumper import format as fmt
from dumper.writing.tables import encode
from tests.analyze.checks import helpers as h

WORD = range(5, len(h.PIECES))
GENERAL_PROMPTS = 10


def probe(step, split, number, losses, **columns):
    """A row with a two-token prompt and a target for each loss. The last target is EOS."""
    labels = [*(WORD[number + at] for at in range(len(losses) - 1)), h.EOS]
    prompt, count = [h.BOS, WORD[-1 - number]], len(losses)
    return {
        "attempt": 1, "process": 0, "step": step, "split": split, "micro_batch": number,
        "row": 0, "offset": 0, "example_id": f"{split}-{number}", "reason": fmt.SCHEDULED,
        "moment": fmt.UPDATE if step else fmt.START, "shift": True, "stop_ids": [h.EOS],
        "prompt_ids": prompt, "input_ids": prompt + labels, "labels": [-100, -100, *labels],
        "position": list(range(2, 2 + count)), "label_logprob": [-loss for loss in losses],
        "label_rank": [math.ceil(loss) or 1 for loss in losses], "label_ties": [0] * count,
        "entropy": [1.0] * count, "topk_ids": [[h.SECRET]] * count,
        "topk_logprobs": [[-9.0]] * count,
    } | columns  # fmt: skip


def curve(split, losses, rows=16, noise=0.01):
    """`losses` maps steps to the mean loss. Rows differ far more than a row does between steps."""
    rng = random.Random(split)
    return [
        probe(step, split, n, [loss * (0.5 + n / (rows - 1)) * rng.gauss(1, noise)] * 3)
        for step, loss in losses.items()
        for n in range(rows)
    ]


def right(number):
    return [WORD[number], h.EOS]


def one_answer(number):
    return [h.SECRET, h.EOS]


def general(answers):
    """`answers` maps steps to a function from a prompt's number to the generated ids."""
    return [
        probe(step, fmt.GENERAL, n, [0.5] * 2, generated_ids=answer(n), accepted=[h.WORDS[n][1:]])
        for step, answer in answers.items()
        for n in range(GENERAL_PROMPTS)
    ]


def dump(path, probes, checkpoints=None, steps=20, **options):
    """A run of random logits without a logged loss, and the given probes and checkpoints."""
    h.record(path, steps=steps, every=steps, loss=None, **options)
    (folder,) = {file.parent for file in path.rglob("records-*")}
    saved = [
        {"attempt": 1, "process": 0, "step": step, "split": fmt.TRAIN, "path": str(where)}
        for step, where in (checkpoints or {}).items()
    ]
    for kind, rows in {"probes": probes, "checkpoints": saved}.items():
        data = encode(pa.Table.from_pylist(rows, fmt.SCHEMAS[kind]), fmt.Footer("causal", -100))
        (folder / str(fmt.FileName(kind, 0, 0, steps, fmt.checksum(data)))).write_bytes(data)
    return analyze.load(path, cache=False)
