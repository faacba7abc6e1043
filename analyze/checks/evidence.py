"""The data that the checks read. Each part is computed once, when a check first needs it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from analyze.checks.exchanges import Exchange, SentencePairs, read_exchanges
from analyze.checks.jobs import History, Modes, RowCounts, Updates, inspected_files
from analyze.checks.losses import read_batch_losses
from analyze.checks.targets import Targets, read_targets
from analyze.dump import Dump
from analyze.dump.frames import empty_frame
from analyze.dump.ragged import Ragged
from analyze.examples.alignment import RecordDecoder
from analyze.examples.chat import SampleChats
from analyze.examples.decoded import key_column
from analyze.examples.rows import Row, Rows
from analyze.scan import Job, scan, scan_many
from analyze.scan.sampling import BATCH_COLUMNS, batch_index, sample
from analyze.stats import learning
from dumper import format as fmt
from reports.document import Public
from reports.locale import Phrase, tr

NO_TRAINING = tr("no training step was recorded")


class CannotRun(Exception):
    """Raised by a check if the dump lacks what it needs. That does not count as a pass.

    Args:
        reason: Completes the sentence "not checked, because ...".
        option: The recorder's argument that would let the check run, such as "audit=True".
    """

    def __init__(self, reason: Phrase, option: str = "") -> None:
        super().__init__(reason.en)
        self.reason, self.option = reason, option


def require_steps(count: int, least: int) -> None:
    """Raise `CannotRun` if a check has `count` steps to read, but needs at `least` this many."""
    if count < least:
        raise CannotRun(tr("fewer than {count} steps were recorded", count=least))


def jobs(dump: Dump, targets: int) -> list[Job]:
    """The jobs that the checks need from a pass over the whole dump."""
    starts = tuple(attempt.first_step for attempt in dump.attempts)
    return [batch_index(dump, targets), History(starts), RowCounts(), Modes(), *learning.jobs(dump)]


class Evidence(Rows):
    """A sample of one split, with the run's history. It is the training split if there is one.

    Args:
        dump: The run.
        targets: About how many targets to sample.
        ignored: The codes that the user ignores.
    """

    def __init__(self, dump: Dump, targets: int, ignored: Collection[str] = ()) -> None:
        self.dump, self.header, self._ignored = dump, dump.header, ignored
        index, self._history, row_counts, modes, *_ = scan_many(dump, jobs(dump, targets))
        self._decoder, self.row_counts = RecordDecoder.of(dump), row_counts["rows"]
        self.modes = modes["modes"]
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
        super().__init__(self._decoder, self.records)
        self.decode()

    def _records_of(self, split: str) -> pl.DataFrame:
        records = self._sample.filter(split=split).sort(*BATCH_COLUMNS, "row", "offset")
        return records.with_columns(key_column(), call=pl.struct(BATCH_COLUMNS).rle_id())

    def rows_of(self, split: str) -> list[Row]:
        """The sample's rows of any split. Those of another split are not decoded."""
        if split == self.split:
            return self.all_rows
        return Rows(self._decoder, self._records_of(split)).all_rows

    def rows_matching(
        self, kind: str, columns: list[str] | None, condition: pl.Expr, split: str
    ) -> list[Row]:
        """The sampled rows whose entry in another table meets a condition.

        Args:
            kind: The table. If it has no column `row`, each entry is about a whole micro-batch.
            columns: The columns to read, or None for all.
            condition: It may use the table's columns, and `row`.
            split: The split to look in.
        """
        key, numbers = [*BATCH_COLUMNS, "row"], set[int]()
        sampled = self._records_of(split).select(key).with_row_index("number")
        for frame in self.dump.read(kind, columns):
            joined = sampled.join(frame, [name for name in key if name in frame.columns])
            numbers.update(joined.filter(condition)["number"])
        return [row for row in self.rows_of(split) if row.number in numbers]

    def row_with_hash(self, hashes: Iterable[int], split: str = fmt.TRAIN) -> Row | None:
        """The first sampled row of a split that has one of these hashes."""
        wanted = pl.col("row_hashes").list.get("row", null_on_oob=True).is_in(list(hashes))
        rows = self.rows_matching("steps", [*BATCH_COLUMNS, "row_hashes"], wanted, split)
        return rows[0] if rows else None

    @cached_property
    def sample_chats(self) -> SampleChats:
        return SampleChats.of(self.vocabulary)

    @property
    def examples(self) -> int:
        return len(self.all_rows)

    @property
    def calls(self) -> int:
        """The number of sampled micro-batches."""
        return self.records["call"].n_unique()

    @property
    def trainer(self) -> str:
        """Selects the wording of a fix: loop, trainer, trl or lightning."""
        settings = self.header.settings
        name = str(settings.get("trainer") or "loop")
        if name in ("loop", "Lightning"):
            return name.lower()
        if self.framework:  # it may build on TRL, but its user does not call TRL
            return "trainer"
        # A subclass has a name of its own, but only TRL's arguments have these.
        return "trl" if {"packing", "padding_free", "loss_type"} & set(settings) else "trainer"

    @property
    def framework(self) -> str:
        """The framework that made the trainer, such as "ms-swift", or ""."""
        return str(self.header.settings.get(fmt.FRAMEWORK) or "")

    def option(self, argument: str) -> Public:
        """How this run's user sets an argument of the recorder, such as "audit=True"."""
        return Public(fmt.spell_option(self.header.settings, argument))

    def missing_option(self, name: str) -> str:
        """The argument `name=` if a plain loop left it out. A callback passes it by itself."""
        return f"{name}=" if self.trainer == "loop" and not getattr(self.header, name, None) else ""

    @cached_property
    def rows(self) -> list[Row]:
        """The rows that are not only padding."""
        if rows := [row for row in self.all_rows if row.length]:
            return rows
        raise CannotRun(tr("no batch with text was recorded"))

    def require_inputs(self) -> None:
        if not any(row.inputs for row in self.rows):
            raise CannotRun(tr("the recorded batches have no input_ids"))

    def require_tokenizer(self) -> None:
        if not self.vocabulary.known:
            raise CannotRun(tr("the run was recorded without a tokenizer"), "tokenizer=")

    def require_training(self) -> None:
        if self.split != fmt.TRAIN:
            raise CannotRun(NO_TRAINING)

    def require_stop_token(self) -> None:
        if self.rows and not self.roles.stops:
            raise CannotRun(tr("the EOS token is not known"), "tokenizer=")

    @cached_property
    def whole_rows(self) -> list[Row]:
        """The rows without the examples that end a packed row, which may be cut anywhere."""
        rows = self.all_rows
        followed = {a for a, b in pairwise(rows) if b.offset}
        return [row for row in self.rows if row in followed or not followed]

    @cached_property
    def has_prompts(self) -> bool:
        """Whether the rows of a causal model start with text that has no labels."""
        prompted = sum(not any(row.supervised[row.start : row.start + 3]) for row in self.rows)
        return self.task == "causal" and prompted >= 0.3 * len(self.rows)

    @cached_property
    def has_dialogue(self) -> bool:
        return any(row.dialogue for row in self.all_rows)

    @cached_property
    def has_preference_pairs(self) -> bool:
        """Whether batches have each prompt more than once, with different answers."""
        groups = defaultdict(list)
        for row in self.all_rows:
            if len(prompt := row.prompt) > 2 and True in row.supervised:
                groups[row.call, prompt].append(row.text)
        paired = sum(len(texts) for texts in groups.values() if texts.count(texts[0]) < len(texts))
        return paired > 0.7 * self.examples

    @cached_property
    def exchanges(self) -> list[Exchange]:
        return list(read_exchanges(self.all_rows, self.has_prompts, self.is_stream))

    @cached_property
    def pairs(self) -> SentencePairs:
        return SentencePairs(self)

    @cached_property
    def is_stream(self) -> bool:
        """Whether rows are chunks of concatenated text, which start and end anywhere."""
        rows, stops = self.rows, self.roles.stops
        if self.task == "seq2seq" or any(row.offset for row in rows):
            return False
        full = sum(row.length >= len(row.tokens) - 1 for row in rows)
        unfinished = sum(not row.finished for row in rows)
        widths = Counter(len(row.tokens) for row in rows)
        even = widths.most_common(1)[0][1] > len(rows) / 2 or len(rows) >= 3 * self.calls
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
        """The targets that are not padding."""
        targets = self._targets[~self._is_padding]
        if not len(targets):
            raise CannotRun(tr("no target has finite logits"))
        return targets

    @property
    def row_nll(self) -> np.ndarray:
        """The mean NLL of each row's targets, without padding. NaN for a row that has none."""
        targets = self._targets[~self._is_padding]
        return Ragged(targets.nll, targets.row, self.examples).mean(targets.nll)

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
        """The micro-batches whose loss can be compared with their NLL."""
        return read_batch_losses(self.records, self._targets, self._is_padding)

    @cached_property
    def hashes(self) -> pl.DataFrame:
        return self._history["hashes"].sort(BATCH_COLUMNS[:4])

    @cached_property
    def tensors(self) -> pl.DataFrame:
        return scan(self.dump, Updates(self.dump.first_step))["tensors"]

    @cached_property
    def experiments(self) -> pl.DataFrame:
        frames = self.dump.read("audit", files=inspected_files(self.dump, "audit"))
        return pl.concat([empty_frame("audit"), *frames])

    @cached_property
    def gradient_calls(self) -> pl.DataFrame:
        """The gradients table, of the first attempt and of the last."""
        files = inspected_files(self.dump, "gradients")
        last = max((file.writer.attempt for file in files), default=1)
        frames = self.dump.read(
            "gradients", files=[f for f in files if f.writer.attempt in (1, last)]
        )
        return pl.concat([empty_frame("gradients"), *frames]).sort(BATCH_COLUMNS[:4])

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
        """The arguments of a `Detection` that mark the target at a position of a batch's row."""
        same = (pl.col(name).eq_missing(place[name]) for name in (*BATCH_COLUMNS, "row"))
        found = self.records.with_row_index().filter(*same, pl.col("offset") <= position)
        if found.is_empty():
            return {}
        row = self.all_rows[found["index"][-1]]
        return {
            "row": row,
            "marks": {"text": [position - row.offset + row.shift + row.label_offset]},
        }

    @cached_property
    def learning(self) -> learning.Learning:
        """Whether the run has learned, from all of its steps and not only the sample."""
        return learning.assess_learning(self.dump, ignore=self._ignored)

    def scalar(self, name: str) -> pl.DataFrame:
        """A row for each step or, late in long runs, for each bin of steps."""
        return self._history["scalars"].filter(name=name).sort("process", "bin")
