"""Everything that the checks look at, each part worked out once and only if it is asked for."""

from collections import Counter, defaultdict
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from analyze.checks.findings import CannotRun
from analyze.checks.jobs import Experiments, Gradients, History, Modes, RowCounts, Updates
from analyze.checks.losses import read_batch_losses
from analyze.checks.targets import Targets, read_targets
from analyze.dump import Dump
from analyze.examples.alignment import RecordDecoder
from analyze.examples.chat import SampleChats
from analyze.examples.decoded import key_column
from analyze.examples.rows import Row, Rows
from analyze.scan import Job, scan, scan_many
from analyze.scan.sampling import BATCH_COLUMNS, batch_index, sample
from analyze.stats import learning
from dumper import format as fmt
from reports.locale import tr


def jobs(dump: Dump, targets: int) -> list[Job]:
    starts = tuple(attempt.first_step for attempt in dump.attempts)
    return [batch_index(dump, targets), History(starts), RowCounts(), Modes(), *learning.jobs(dump)]


class Evidence(Rows):
    """A sample of one split: the training batches, where there are any."""

    def __init__(self, dump: Dump, targets: int) -> None:
        self.header, self.unmasked = dump.header, dump.unmasked
        self.dump = dump
        self.restarts = [attempt.first_step for attempt in dump.attempts[1:]]
        index, self._history, row_counts, *_ = scan_many(dump, jobs(dump, targets))
        self._view, self.row_counts = RecordDecoder.of(dump), row_counts["rows"]
        trained = ~pl.col("split").is_in([fmt.PROBE, fmt.PROBE_TRAIN_MODE])
        sizes = index["batches"].filter(trained, reason=fmt.SCHEDULED)
        sizes = sizes.select(*BATCH_COLUMNS, "batch_targets", "batch_examples", "uncapped")
        self._sample = (
            sample(dump, targets).filter(reason=fmt.SCHEDULED).join(sizes, on=BATCH_COLUMNS)
        )
        counts = dict(index["counts"].filter(trained).sort("len", "split", descending=True).rows())
        self.split = next((s for s in (*fmt.TRAINING_SPLITS, *counts) if s in counts), fmt.TRAIN)
        self.recorded_examples = counts.get(self.split, 0)
        self.records = self._records_of(self.split)
        super().__init__(self._view, self.records)

    def _records_of(self, split: str) -> pl.DataFrame:
        records = self._sample.filter(split=split).sort(*BATCH_COLUMNS, "row", "offset")
        return records.with_columns(key_column(), call=pl.struct(BATCH_COLUMNS).rle_id())

    def rows_of(self, split: str) -> Rows:
        """The sample's rows of another split."""
        return Rows(self._view, self._records_of(split))

    @cached_property
    def rendered(self) -> SampleChats:
        return SampleChats.of(self.vocabulary)

    @property
    def examples(self) -> int:
        return len(self.all_rows)

    @property
    def trainer(self) -> str:
        """Whose words a remedy is in: loop, trainer, trl or lightning."""
        settings = self.header.settings
        name = str(settings.get("trainer") or "loop")
        if name in ("loop", "Lightning"):
            return name.lower()
        # A subclass has a name of its own, but only TRL's arguments have these.
        return "trl" if {"packing", "padding_free", "loss_type"} & set(settings) else "trainer"

    @cached_property
    def rows(self) -> list[Row]:
        """Those that hold more than padding."""
        if rows := [row for row in self.all_rows if row.length]:
            return rows
        raise CannotRun(tr("no batch with text was recorded"))

    def require_inputs(self) -> None:
        if not any(row.inputs for row in self.rows):
            raise CannotRun(tr("the batches had no input_ids"))

    def require_tokenizer(self) -> None:
        if not self.vocabulary.known:
            raise CannotRun(tr("the run was recorded without a tokenizer"), "tokenizer=")

    def require_training(self) -> None:
        if self.split != fmt.TRAIN:
            raise CannotRun(tr("there are no training steps"))

    def require_stop_token(self) -> None:
        if self.rows and not self.roles.stops:
            raise CannotRun(
                tr('no stop token is known: pass a tokenizer or special_ids={"eos": ...}'),
                "tokenizer=",
            )

    @cached_property
    def packed_edges(self) -> set[int]:
        """The numbers of the examples that end a packed row, and may be cut anywhere."""
        rows = self.all_rows
        if not any(row.offset for row in rows):
            return set()
        return {a.number for a, b in zip(rows, [*rows[1:], rows[0]], strict=True) if not b.offset}

    @cached_property
    def spans(self) -> list[list[str]]:
        self.require_tokenizer()
        return super().spans

    @cached_property
    def has_prompts(self) -> bool:
        """Whether causal rows open with text that is kept out of the loss."""
        prompted = sum(not any(row.supervised[row.start : row.start + 3]) for row in self.rows)
        return self.task == "causal" and prompted >= 0.3 * len(self.rows)

    @cached_property
    def calls(self) -> dict[int, list[Row]]:
        calls = defaultdict(list)
        for row in self.all_rows:
            calls[row.call].append(row)
        return calls

    @cached_property
    def is_stream(self) -> bool:
        """Whether rows are packed or chunked, so that their edges mean nothing."""
        rows, stops = self.rows, self.roles.stops
        if self.task == "seq2seq" or any(row.offset for row in rows):
            return False
        full = sum(row.length >= len(row.tokens) - 1 for row in rows)
        unfinished = sum(not self.is_finished(row) for row in rows)
        widths = Counter(len(row.tokens) for row in rows)
        even = widths.most_common(1)[0][1] > len(rows) / 2 or len(rows) >= 3 * len(self.calls)
        joined = sum(not stops.isdisjoint(row.labels[1:-4]) for row in rows)
        openings = Counter(row.tokens[row.start] for row in rows)
        anywhere = openings.most_common(1)[0][1] < len(rows) / 2 and not self.has_prompts
        return (
            even
            and full >= 0.9 * len(rows)
            and unfinished >= len(rows) / 2
            and (anywhere or joined >= len(rows) / 2)
        )

    @cached_property
    def _targets(self) -> Targets:
        return read_targets(self.aligned, self.all_rows)

    @cached_property
    def targets(self) -> Targets:
        """Without the padding that a faulty run has among them."""
        targets = self._targets[~self._is_padding]
        if not len(targets):
            raise CannotRun(tr("no target has finite logits"))
        return targets

    @cached_property
    def padding_targets(self) -> Targets:
        return self._targets[self._is_padding]

    @cached_property
    def _is_padding(self) -> np.ndarray:
        targets = self._targets
        edges = np.array([(r.start, r.end) for r in self.all_rows], np.int64).reshape(-1, 2)
        at = targets.index + self.aligned.lag[targets.row]
        outside = (at < edges[targets.row, 0]) | (at >= edges[targets.row, 1])
        return outside & np.isin(targets.label, list(self.roles.pads))

    @cached_property
    def batches(self) -> pl.DataFrame:
        """The micro-batches whose loss can be held against their NLL."""
        return read_batch_losses(self.records, self._targets, self._is_padding)

    @cached_property
    def hashes(self) -> pl.DataFrame:
        return self._history["hashes"].sort(BATCH_COLUMNS[:4])

    @cached_property
    def tensors(self) -> pl.DataFrame:
        return scan(self.dump, Updates(self.dump.first_step))["tensors"]

    @cached_property
    def experiments(self) -> pl.DataFrame:
        return scan(self.dump, Experiments())["experiments"]

    @cached_property
    def modes(self) -> pl.DataFrame:
        return scan(self.dump, Modes())["modes"]

    @cached_property
    def gradient_calls(self) -> pl.DataFrame:
        return scan(self.dump, Gradients())["calls"].sort(BATCH_COLUMNS[:4])

    @cached_property
    def gradients(self) -> pl.DataFrame:
        """A row for each position that was read, in the micro-batches that did not overflow."""
        calls = self.gradient_calls
        lists = [name for name, kind in calls.schema.items() if kind == pl.List]
        size = pl.col("weights").list.len()
        calls = calls.filter(size > 0, *(pl.col(name).list.len() == size for name in lists))
        frame = calls.explode(lists).filter(
            ~pl.col("weights").is_infinite().any().over(BATCH_COLUMNS)
        )
        return frame.filter(pl.col("weights").is_finite())

    def target_at(self, place: dict[str, Any], position: int) -> dict[str, Any]:
        """The arguments of a `Detection` that mark what a batch's row predicts at a position."""
        same = (pl.col(name).eq_missing(place[name]) for name in (*BATCH_COLUMNS, "row"))
        found = self.records.with_row_index().filter(*same, pl.col("offset") <= position)
        if found.is_empty():
            return {}
        row = self.all_rows[found["index"][-1]]
        return {"row": row, "marks": {"text": [position - row.offset + row.shift + self.lag(row)]}}

    @cached_property
    def learning(self) -> learning.Learning:
        """Whether the run has learned, from all of its steps and not only the sample."""
        return learning.assess_learning(self.dump)

    def scalar(self, name: str) -> pl.DataFrame:
        """A row for each step or, late in long runs, for each bin of steps."""
        return self._history["scalars"].filter(name=name).sort("process", "bin")
