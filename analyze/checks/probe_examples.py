"""A finding's example from the default probes: one probe, before and after."""

import json
from bisect import bisect_left
from contextlib import suppress

import numpy as np
import polars as pl

from analyze.checks.findings import ExampleLine, FindingExample, Side
from analyze.dump import Dump
from analyze.dump.probes import read_probes

_TARGETS = ("position", "label_id", "label_logprob")
_COLUMNS = ("messages", "prompt_ids", "stop_ids", "generated_ids", *_TARGETS)
_SHOWN_TOKENS, _SHOWN_CHARACTERS = 32, 160
_MARKED_DROP = 1.0  # in nats


def probe_example(
    dump: Dump, split: str, steps: tuple[int, int], example_id: str | None = None
) -> FindingExample | None:
    """Show one probe at two steps. The tokens that became much less likely are marked.

    Args:
        dump: The run.
        split: The set of probes.
        steps: An earlier step and a later one. The nearest scorings are used.
        example_id: The probe whose answers to show. By default, the one whose loss rose most.
    """
    scorings = [s for s in read_probes(dump, _COLUMNS) if split in s.records["split"]]
    if not scorings:
        return None
    first, last = (min(scorings, key=lambda s: abs(s.step - step)) for step in steps)
    before, after = (scores.records.filter(split=split) for scores in (first, last))
    if dump.task == "causal":
        before, after = _only_answers(before), _only_answers(after)
    both = after.join(before, "example_id", suffix="_before", maintain_order="left")
    rise = pl.col("label_logprob_before").list.mean() - pl.col("label_logprob").list.mean()
    both = both.filter(example_id=example_id) if example_id else both.filter(rise.is_not_null())
    if first is last or both.is_empty():
        return None
    row = both.sort(rise, descending=True, maintain_order=True).row(0, named=True)
    lines = [_prompt(dump, row["prompt_ids"] or [], row["messages"])]
    if example_id is None:
        drops = np.subtract(row["label_logprob_before"], row["label_logprob"])
        lines.append(_reference(dump, row["label_id"], drops > _MARKED_DROP))
    answers: dict[Side, list[int]] = {
        "before": row["generated_ids_before"],
        "after": row["generated_ids"],
    }
    if all(answers.values()):
        for side, ids in answers.items():
            text = dump.vocabulary.decode(ids[:_SHOWN_TOKENS]).strip()
            lines.append(ExampleLine(side, ((text + "…" * (len(ids) > _SHOWN_TOKENS), False),)))
    shown = tuple(line for line in lines if line.runs)
    return FindingExample("", row["example_id"], last.step, shown, (), split)


def _only_answers(records: pl.DataFrame) -> pl.DataFrame:
    """Keep the targets that answer the prompt. The loss may cover the prompt and later turns."""
    starts, lengths = [], []
    for prompt, stops, positions, ids in records["prompt_ids", "stop_ids", *_TARGETS[:2]].rows():
        start = bisect_left(positions or [], len(prompt or ()))
        answer = (ids or [])[start:]
        ends = (at + 1 for at, token in enumerate(answer) if token in (stops or ()))
        starts.append(start)
        lengths.append(next(ends, len(answer)))
    start_at, length = (pl.lit(pl.Series(values, dtype=pl.Int64)) for values in (starts, lengths))
    return records.with_columns(pl.col(_TARGETS).list.slice(start_at, length))


def _prompt(dump: Dump, ids: list[int], messages: str | None) -> ExampleLine:
    """The end of the prompt. Of a chat, only the last message is shown, without the template."""
    text = dump.source_vocabulary.decode(ids).strip()
    with suppress(ValueError, RecursionError):
        match json.loads(messages or "null"):
            case {"conversation": [*_, {"content": str(content)}]}:
                text = content
    shown = "…" * (len(text) > _SHOWN_CHARACTERS) + text[-_SHOWN_CHARACTERS:]
    return ExampleLine("prompt", ((shown, False),) if text else ())


def _reference(dump: Dump, ids: list[int], marked: np.ndarray) -> ExampleLine:
    start = max(int(marked.argmax()) - _SHOWN_TOKENS // 2, 0)
    part = slice(start, start + _SHOWN_TOKENS)
    runs = list(zip(dump.vocabulary.spans(ids[part]), marked[part].tolist(), strict=True))
    dots = [("…", False)]
    return ExampleLine("reference", (*dots * (start > 0), *runs, *dots * (part.stop < len(ids))))
