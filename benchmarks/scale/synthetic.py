"""A large dump without a long run: real sentences and tokens, with a simulated model's ranks.

The simulated model learns frequent tokens first. Its other candidates are partly tied to the
label and partly drawn by frequency, so the tables of tokens and pairs have their real tails.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dumper import format as fmt
from dumper.vocabulary.table import Vocabulary
from dumper.writing.tables import encode, rounded

ROWS, STEPS_PER_FILE, TOP_K, IGNORE = 256, 16, 10, -100
_NEIGHBOURS = 24
_STAMP = fmt.Footer("seq2seq", IGNORE)


def _lists(lengths: np.ndarray, values: Any) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.append(0, np.cumsum(lengths)).astype(np.int32), values)


def _padded(rows: pa.ListArray, pad: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pad each batch to its longest row: widths, flat values, and which of them are real."""
    lengths = np.diff(rows.offsets)
    widths = np.repeat(lengths.reshape(-1, ROWS).max(axis=1), ROWS)
    places = np.arange(widths.sum()) - np.repeat(np.cumsum(widths) - widths, widths)
    real = places < np.repeat(lengths, widths)
    values = np.full(len(real), pad, np.int32)
    values[real] = rows.values
    return widths, values, real


class SyntheticRun:
    def __init__(self, sources: Sequence[str], targets: Sequence[str], tokenizer: Any) -> None:
        self._pad = tokenizer.pad_token_id
        self._vocabulary = Vocabulary(tokenizer, None, {"decoder_start": self._pad}, {})
        self._sources, self._labels = (
            pa.array(tokenizer(list(texts))["input_ids"], pa.list_(pa.int32()))
            for texts in (sources, targets)
        )
        self._width = len(tokenizer)
        counts = np.bincount(self._labels.values, minlength=self._width) + 0.5
        self._rarity = np.log(counts.max() / counts) / np.log(counts.max() / counts.min())
        random = np.random.default_rng(0)
        self._draws = random.choice(self._width, 1 << 22, p=counts / counts.sum()).astype(np.int32)
        flatter = counts**0.5 / (counts**0.5).sum()
        self._neighbours = random.choice(self._width, (self._width, _NEIGHBOURS), p=flatter)

    def write(self, folder: Path, targets: int) -> None:
        """About `targets` targets, every step recorded. Files that exist already are kept."""
        per_file = len(self._labels.values) / len(self._labels) * ROWS * STEPS_PER_FILE
        files = max(round(targets / per_file), 1)
        writer = folder / "run-001" / str(fmt.WriterName(1, 0))
        writer.mkdir(parents=True, exist_ok=True)
        header = fmt.Header(
            task="seq2seq",
            shift=False,
            ignore_index=IGNORE,
            top_k=TOP_K,
            every=1,
            first_step=1,
            first_split=fmt.TRAIN,
            started=0.0,
            signature=self._vocabulary.digest,
            logit_width=self._width,
            tokenizer=self._vocabulary.target.facts,
        )
        _save(writer, "header", 0, (1, 1), pa.table([[header.to_json()]], schema=fmt.HEADER))
        _save(writer, "vocabulary", 0, (1, 1), self._vocabulary.table)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda number: self._write_steps(writer, number, files), range(files)))

    def _choose(self, first: int, count: int, random: np.random.Generator) -> np.ndarray:
        """The sentences of the examples from `first` on."""
        return random.integers(len(self._labels), size=count)

    def _write_steps(self, writer: Path, number: int, files: int) -> None:
        if any(writer.glob(f"steps-{number:06d}-*.parquet")):
            return
        random = np.random.default_rng(number)
        steps = number * STEPS_PER_FILE + 1 + np.arange(STEPS_PER_FILE)
        count = ROWS * STEPS_PER_FILE
        chosen = self._choose(number * count, count, random)
        labels = self._labels.take(chosen)
        lengths = np.diff(labels.offsets)
        progress = np.repeat(np.repeat(steps, ROWS), lengths) / (files * STEPS_PER_FILE)
        scores = self._score(labels.values.to_numpy(), progress, random)
        per_step = lengths.reshape(-1, ROWS).sum(axis=1)
        nll = -np.add.reduceat(scores["label_logprob"], np.cumsum(per_step) - per_step) / per_step
        widths, padded, real = _padded(labels, IGNORE)
        decoder = np.roll(np.where(real, padded, self._pad), 1)
        decoder[np.cumsum(widths) - widths] = self._pad
        input_widths, inputs, attended = _padded(self._sources.take(chosen), self._pad)
        # Each row counts as a new example, the worst case for whatever is kept per example.
        hashes = random.integers(2**62, size=count)
        shared = {"attempt": 1, "process": 0, "split": fmt.TRAIN, "micro_batch": 0}
        constant = {"reason": fmt.SCHEDULED, "training": True, "shift": False, "batch_rows": ROWS}
        records = {
            **{name: [value] * count for name, value in (shared | constant).items()},
            "step": np.repeat(steps, ROWS),
            **dict.fromkeys(("loss", "nll"), np.repeat(nll, ROWS)),
            **dict.fromkeys(("other_nll", "uniform_nll"), np.repeat(nll + 9, ROWS)),
            "row": np.arange(count) % ROWS,
            "offset": np.zeros(count, np.int32),
            "example_id": pc.cast(pa.array(number * count + np.arange(count)), pa.string()),
            "input_ids": _lists(input_widths, inputs),
            "attention_mask": _lists(input_widths, attended),
            "labels": _lists(widths, padded),
            "decoder_input_ids": _lists(widths, decoder),
            "position": _lists(
                lengths, np.arange(lengths.sum()) - np.repeat(labels.offsets[:-1], lengths)
            ),
            **{name: _lists(lengths, values) for name, values in scores.items()},
        }
        names = (fmt.LOSS, fmt.LEARNING_RATE, fmt.GRAD_NORM)
        rates = 1e-3 * np.minimum(steps / 100, (100 / steps) ** 0.5)
        values = zip(nll.tolist(), rates.tolist(), random.gamma(9, 0.1, len(steps)), strict=True)
        scalars = {
            **{name: [value] * len(steps) for name, value in shared.items()},
            "step": steps,
            "time": steps * 0.5,
            "row_hashes": _lists(np.full(len(steps), ROWS), hashes),
            "scalars": [list(zip(names, row, strict=True)) for row in values],
        }
        for kind, columns in (("records", records), ("steps", scalars)):
            schema, rows = fmt.SCHEMAS[kind], len(columns["step"])
            arrays = [pa.array(columns.get(f.name, [None] * rows), f.type) for f in schema]
            _save(writer, kind, number, (steps[0], steps[-1]), pa.table(arrays, schema=schema))

    def _score(
        self, labels: np.ndarray, progress: np.ndarray, random: np.random.Generator
    ) -> dict[str, Any]:
        count = len(labels)
        skill = progress**0.25
        noise = random.standard_normal(count) * (1.5 + 1.5 * skill)
        log_rank = (1 - skill) * 9 + 6 * self._rarity[labels] - 2 + noise
        rank = np.exp(log_rank.clip(0, np.log(self._width))).astype(np.int32)
        start = random.integers(len(self._draws) - count * TOP_K)
        ids = self._draws[start : start + count * TOP_K].reshape(count, TOP_K).copy()
        slots = (np.arange(TOP_K) + random.geometric(0.4, count)[:, None]) % _NEIGHBOURS
        tied = random.random((count, TOP_K), np.float32) < 0.7 * skill[:, None]
        ids = np.where(tied, self._neighbours[labels[:, None], slots], ids).astype(np.int32)
        ids = np.where(ids == labels[:, None], (ids + 1) % self._width, ids)
        gaps = random.standard_exponential((count, TOP_K), np.float32)
        gaps *= (2.5 / np.arange(1, TOP_K + 1)).astype(np.float32)
        gaps[:, 0] = 0
        logits = -np.cumsum(gaps, axis=1)
        spread = np.log(np.exp(logits).sum(axis=1) * (1.05 + 20 * (1 - skill) ** 3))
        logprobs = (logits - spread[:, None]).astype(np.float32)
        inside, place = np.flatnonzero(rank <= TOP_K), np.minimum(rank, TOP_K) - 1
        ids[inside, place[inside]] = labels[inside]
        own = logprobs[np.arange(count), place] - np.log(np.maximum(rank / TOP_K, 1))
        lengths = np.full(count, TOP_K)
        return {
            "label_rank": rank,
            "label_ties": np.zeros(count, np.int32),
            "label_logprob": rounded(own.astype(np.float32), 10, 13),
            "entropy": rounded(np.minimum(2 * spread, 10).astype(np.float32), 7, 7),
            "topk_ids": _lists(lengths, ids.ravel()),
            "topk_logprobs": _lists(lengths, rounded(logprobs, 7, 7).ravel()),
        }


def _save(writer: Path, kind: str, number: int, steps: tuple[int, int], table: pa.Table) -> None:
    data = encode(table, _STAMP)
    draft = writer / f".{kind}-{number}.tmp"
    draft.write_bytes(data)
    draft.rename(writer / str(fmt.FileName(kind, number, *steps, fmt.checksum(data))))
