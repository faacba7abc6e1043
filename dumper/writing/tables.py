"""Turn calls of `record` into Arrow tables, and tables into compact Parquet."""

import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dumper.capture.batch import Names
from dumper.capture.host_batch import HostBatch
from dumper.capture.ranking import Targets
from dumper.capture.snapshot import Measurement, Snapshot
from dumper.format import (
    EXCERPT_TOKENS,
    FOOTER_KEY,
    HEADER,
    LOSS,
    OUTCOMES,
    RECORDS,
    REJECTED,
    SCHEMAS,
    TRAIN,
    Footer,
    Header,
)

# Python objects around the tensors, so that a flood of tiny calls is bounded too.
_OVERHEAD = 4096


@dataclass
class Call:
    """One call of `record`, or of `log` where there is no batch."""

    step: int
    split: str
    scalars: Snapshot
    batch: Snapshot | None = None
    micro_batch: int | None = None
    training: bool | None = None
    dropouts: tuple[int, int] | None = None  # how many there are, and how many are on
    example_ids: Names | None = None
    groups: Names | None = None
    row_ids: list[str | None] | None = None
    generated_ids: list[list[int]] | None = None
    contrast: Snapshot | None = None
    outcomes: Snapshot | None = None
    reason: str | None = None  # why it is recorded. With None, only scalars and hashes are kept
    kept_rows: int | None = None
    targets: Targets | None = None
    tested_for_spike: bool = False
    replaces: bool = False  # it scores a batch of probes again, after the update of its step
    ends_step: bool = False  # the optimizer has stepped
    time: float = field(default_factory=time.time)

    @property
    def nbytes(self) -> int:
        parts = (self.batch, self.targets, self.contrast)
        return _OVERHEAD + sum(part.nbytes for part in parts if part)


_SPLIT_BYTES = [
    *(f"{name}.list.element" for name in ("input_ids", "label_rank", "label_logprob", "entropy")),
    *(f"{name}.list.element.list.element" for name in ("topk_ids", "topk_logprobs")),
]


def records_table(call: Call, batch: HostBatch) -> pa.Table:
    """A row for each example of a recorded call."""
    rows, offsets = batch.examples()
    ids, groups = _example_ids(call, batch, rows, offsets), _groups(call, batch, rows)
    count = len(rows) if call.kept_rows is None else int(np.searchsorted(rows, call.kept_rows))
    rows, offsets = rows[:count], offsets[:count]
    kept_rows = int(rows[-1]) + 1 if count else 0
    loss, targets = call.scalars.read().get(LOSS), call.targets
    shared = {
        "step": call.step,
        "split": call.split,
        "micro_batch": call.micro_batch,
        "reason": call.reason,
        "training": call.training,
        "shift": batch.shift,
        "batch_rows": len(batch.labels),
        "loss": None if loss is None else float(loss),
        **(targets.summary if targets else {}),
    }
    shared |= zip(("dropouts", "dropouts_on"), call.dropouts or (), strict=False)
    columns: dict[str, Any] = {name: [value] * count for name, value in shared.items()}
    columns |= {"row": rows, "offset": offsets, "example_id": ids[:count], "group": groups[:count]}
    for name, array in batch.arrays.items():
        values = array[:kept_rows].ravel()
        if values.dtype != bool:
            values = values.astype(np.int32)
        columns[name] = _lists(np.append(rows * array.shape[1] + offsets, len(values)), values)
    if call.outcomes and (chosen := call.outcomes.read().get("chosen")) is not None:
        columns["reason"] = [call.reason if chosen[row] else REJECTED for row in rows]
    if call.row_ids is not None:
        columns["row_id"] = [call.row_ids[row] for row in rows]
    if call.generated_ids is not None:
        columns["generated_ids"] = [call.generated_ids[row] for row in rows]
    if targets is not None:
        width = batch.labels.shape[1]
        places = targets.rows * width + targets.positions
        bounds = np.append(np.searchsorted(places, rows * width + offsets), len(places))
        columns |= {name: _lists(bounds, v) for name, v in _target_columns(targets).items()}
        if call.contrast:
            given = call.contrast.read()["logprobs"].astype(np.float32)
            # `shift_labels` stand one place before the labels that they are stored as.
            values = given[targets.rows, targets.positions - batch.moved]
            columns["contrast_logprob"] = _lists(bounds, rounded(values, 10, 13))
    return _table(RECORDS, columns, count)


def _table(schema: pa.Schema, columns: dict[str, Any], count: int) -> pa.Table:
    """A table of `count` rows, with nulls for the columns that are not given."""
    arrays = [
        pa.array(columns[f.name], f.type) if f.name in columns else pa.nulls(count, f.type)
        for f in schema
    ]
    return pa.table(arrays, schema=schema)


def _example_ids(call: Call, batch: HostBatch, rows: np.ndarray, offsets: np.ndarray) -> list[str]:
    given = [str(name) for name in call.example_ids.read()] if call.example_ids else None
    if given is not None and len(given) == len(rows):
        return given
    if given is not None and len(given) == len(batch.labels):
        places = np.arange(len(rows)) - np.searchsorted(rows, rows)
        return [f"{given[row]}#{place}" for row, place in zip(rows, places, strict=True)]
    # The example behind a sampled answer is its prompt.
    sampled = call.outcomes is not None and "chosen" not in call.outcomes.read()
    return [f"{value:016x}" for value in batch.hashes(rows, offsets, not sampled).tolist()]


def _groups(call: Call, batch: HostBatch, rows: np.ndarray) -> list[str | None]:
    """Each example's group. A packed row may have one for all of its examples."""
    given = call.groups.read() if call.groups else []
    if len(given) == len(rows):
        return given
    return [given[row] if len(given) == len(batch.labels) else None for row in rows]


def _group_counts(call: Call, batch: HostBatch) -> list[tuple[str | None, int, int]]:
    """Each group's examples and targets."""
    rows, offsets = batch.examples()
    groups = _groups(call, batch, rows)
    targets: Counter[str | None] = Counter()
    for group, count in zip(groups, batch.target_counts(rows, offsets).tolist(), strict=True):
        targets[group] += count
    return [(group, examples, targets[group]) for group, examples in Counter(groups).items()]


def _target_columns(targets: Targets) -> dict[str, Any]:
    scores = targets.scores
    invalid = scores.rank == 0
    count, k = scores.topk_ids.shape
    bounds = np.arange(count + 1) * k
    return {
        "position": targets.positions.astype(np.int32),
        "label_rank": pa.array(scores.rank, mask=invalid),
        "label_ties": pa.array(scores.ties, mask=invalid),
        "label_logprob": rounded(scores.logprob, 10, 13),
        "entropy": rounded(scores.entropy, 7, 7),
        "topk_ids": _lists(bounds, scores.topk_ids.ravel()),
        "topk_logprobs": _lists(bounds, rounded(scores.topk_logprobs, 7, 7).ravel()),
    }


def rounded(values: np.ndarray, mantissa_bits: int, fraction_bits: int) -> np.ndarray:
    """Round to so many mantissa bits, and no finer than 2**-fraction_bits. Zero bits compress.

    With 7 and 7 the error is under 0.004 or 0.4%.
    """
    with np.errstate(invalid="ignore", over="ignore"):
        exponent = np.maximum(np.frexp(values)[1] - 1 - mantissa_bits, -fraction_bits)
        result = np.ldexp(np.rint(np.ldexp(values, -exponent)), exponent)
    return np.where(np.isfinite(result), result, values)


def _lists(bounds: np.ndarray, values: Any) -> pa.ListArray:
    return pa.ListArray.from_arrays(bounds.astype(np.int32), values)


def steps_row(call: Call, batch: HostBatch | None) -> dict[str, Any]:
    """A call's row of the steps table."""
    return {
        "step": call.step,
        "split": call.split,
        "micro_batch": call.micro_batch,
        "time": call.time,
        "row_hashes": None if batch is None else batch.row_hashes(),
        "groups": _group_counts(call, batch) if batch and call.groups else None,
        "scalars": [(name, float(value)) for name, value in call.scalars.read().items()],
    }


def measured_table(measured: Measurement) -> pa.Table:
    """The rows of a measurement, as part of the tensors, gradients or audit table."""
    call = {"step": measured.step, "split": TRAIN, "micro_batch": measured.micro_batch}
    return pa.Table.from_pylist([call | row for row in measured.rows()], SCHEMAS[measured.kind])


def encode_header(header: Header) -> bytes:
    """Encode a header as a Parquet file with one row."""
    table = pa.table([[header.to_json()]], schema=HEADER)
    return encode(table, Footer(header.task, header.ignore_index))


def encode(table: pa.Table, footer: Footer) -> bytes:
    """Encode a table as Parquet, without statistics or an Arrow schema, as the files are small."""
    sink, is_records = pa.BufferOutputStream(), "topk_ids" in table.column_names
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression="zstd",
        compression_level=6,
        use_dictionary=False,
        column_encoding=dict.fromkeys(_SPLIT_BYTES, "BYTE_STREAM_SPLIT") if is_records else None,
        # Version 2 leaves the lists' structure uncompressed, which costs 6 bytes a target.
        data_page_version="1.0",
        write_statistics=False,
        store_schema=False,
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata({FOOTER_KEY: footer.to_json()})
    return bytes(sink.getvalue())


def outcomes_table(call: Call, batch: HostBatch) -> pa.Table:
    """A call's rows of the outcomes table."""
    assert call.outcomes
    given = call.outcomes.read()
    count = len(batch.labels)
    rows, offsets = np.arange(count), np.zeros(count, np.int64)
    columns: dict[str, Any] = {
        name: values.astype(OUTCOMES.field(name).type.to_pandas_dtype()).tolist()
        for name, values in given.items()
    }
    columns |= {name: [getattr(call, name)] * count for name in ("step", "split", "micro_batch")}
    recorded = rows < (call.kept_rows or 0 if call.reason else 0)
    columns |= {
        "row": rows,
        "example_id": _example_ids(call, batch, rows, offsets),
        "group": _groups(call, batch, rows),
        "recorded": recorded,
        "targets": batch.target_counts(rows, offsets),
    }
    if "pair" in columns:
        columns |= _compared(columns, batch.row_hashes())
    shown = recorded | _is_reversed(columns, count)
    # Of completions that tie, the prompt alone is of interest.
    tied = np.array(columns.get("spread", columns.get("advantage", np.ones(count)))) == 0
    excerpts = [
        _excerpts(batch, row) if shown[row] or tied[row] else (None, None) for row in range(count)
    ]
    columns["prompt_ids"] = [prompt for prompt, _ in excerpts]
    columns["answer_ids"] = [excerpts[row][1] if shown[row] else None for row in rows]
    return _table(OUTCOMES, columns, count)


def _compared(columns: dict[str, Any], hashes: np.ndarray) -> dict[str, list[Any]]:
    """What both rows of a pair share. A pair is one chosen row and one rejected."""
    members = defaultdict(list)
    for row, pair in enumerate(columns["pair"]):
        members[pair].append(row)
    found: dict[str, list[Any]] = {name: [None] * len(hashes) for name in ("margin", "identical")}
    chosen, rewards = columns["chosen"], columns.get("reward")
    for rows in members.values():
        if sorted(chosen[row] for row in rows) != [False, True]:
            continue
        loser, winner = sorted(rows, key=chosen.__getitem__)
        for row in rows:
            found["identical"][row] = bool(hashes[winner] == hashes[loser])
            found["margin"][row] = rewards[winner] - rewards[loser] if rewards else None
    return found


def _is_reversed(columns: dict[str, Any], count: int) -> np.ndarray:
    if "margin" in columns:
        return np.array(columns["margin"], float) < 0
    if "chosen" in columns and "reward" in columns:
        return np.where(columns["chosen"], 1, -1) * np.array(columns["reward"]) < 0
    return np.zeros(count, bool)


def _excerpts(batch: HostBatch, row: int) -> tuple[list[int], list[int]]:
    """The prompt's end and the answer's start."""
    targets = np.flatnonzero(batch.supervised[row])
    ids, real = batch.sides()[0]
    prompt = ids[row][real[row]]
    if batch.spec.task == "causal" and len(targets):
        end = targets[0] + (not batch.shift)
        prompt = ids[row, :end][batch.arrays.get("attention_mask", real)[row, :end]]
    return prompt[-EXCERPT_TOKENS:].tolist(), batch.labels[row, targets[:EXCERPT_TOKENS]].tolist()
