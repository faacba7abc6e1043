"""Choose the records, pool them a part at a time, and write the file."""

import json
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from analyze.checks.catalog import CODES
from analyze.checks.diagnosis import diagnose
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.alignment import RecordDecoder
from analyze.output import atomic_path
from analyze.scan import scan, stream
from analyze.soft_labels.pooling import pool
from analyze.soft_labels.sightings import SightingsJob
from analyze.suspects.spill import Spill
from analyze.synonyms.learning import AccuracyJob, judge_learning
from dumper.format import MAX_TOP_K, TASKS
from reports.locale import tr

SCHEMA = pa.schema(
    [
        ("example_id", pa.string()),
        ("input_ids", pa.list_(pa.int32())),
        ("labels", pa.list_(pa.int32())),
        ("topk_ids", pa.list_(pa.list_(pa.int32()))),
        ("topk_logprobs", pa.list_(pa.list_(pa.float32()))),
    ]
)
_PART_BYTES, _MOST_PARTS = 10_000_000, 500  # of the dump; each part is an open file
_SAMPLE_PIECES = 200
_USEFUL_ACCURACY = 0.5  # top-1, of a model that is still improving
_LEAST_JUDGED = 30  # targets
_MISALIGNED = ("labels-shifted-twice", "labels-not-shifted")


@dataclass(frozen=True)
class Written:
    rows: int
    examples: int  # fewer than the rows where one id had several maskings or texts
    targets: int
    sightings: int
    first_step: int
    last_step: int
    shift: bool
    listed: float  # the mean probability in a list
    on_label: float  # and of the label alone


def since_learned(dump: Dump) -> Dump:
    """The steps at which the model was near its best."""
    if dump.task not in TASKS:
        return dump
    learning = judge_learning(scan(dump, AccuracyJob(dump.first_step)), dump.task)
    if learning.rising and learning.top1 < _USEFUL_ACCURACY:
        raise RanklensError(
            tr(
                "the model had not learned yet: its top-1 accuracy was {accuracy:.0%} and still "
                "rising fast at the end. Train it longer, or choose the steps with --steps",
                accuracy=learning.top1,
            )
        )
    return dump.select(steps=(learning.first_step, None))


def write_soft_labels(dump: Dump, path: Path, top_k: int | None = None) -> Written:
    """Pool every record of `dump`. Memory holds about 10 MB of it at a time."""
    _refuse_unfit(dump)
    with tempfile.TemporaryDirectory() as folder, atomic_path(path, [dump.path]) as temporary:
        size = sum(file.entry.size for file in dump.files())
        parts = min(size // _PART_BYTES + 1, _MOST_PARTS)
        spills = {name: Spill(Path(folder), name, parts) for name in ("examples", "targets")}
        steps, shifts, sightings = set[int](), set[bool](), 0
        by_label: list[pl.DataFrame] = []
        for frames in stream(dump, SightingsJob(RecordDecoder.of(dump))):
            for name, spill in spills.items():
                spill.add(frames[name], pl.col("example_id").hash() % parts)
            steps.update(frames["examples"]["step"].unique())
            shifts.update(frames["examples"]["shift"].unique())
            sightings += frames["examples"].height
            by_label = [_by_label(frames["targets"], by_label)]
        if not sightings:
            raise RanklensError(
                tr("run {run} has no top-k lists in these steps and splits", run=dump.run)
            )
        if len(shifts) > 1:
            raise RanklensError(tr("the run's labels are shifted in some steps only: pass --steps"))
        _refuse_unlearned(by_label[0])
        (shift,) = shifts
        sums = Counter[str]()
        schema = SCHEMA.with_metadata({"soft_labels": _describe(dump, shift)})
        with pq.ParquetWriter(temporary, schema, compression="zstd") as writer:
            for examples, targets in zip(*(s.drain() for s in spills.values()), strict=True):
                rows = pool(examples, targets, top_k or dump.header.top_k or MAX_TOP_K)
                writer.write_table(rows.select(SCHEMA.names).to_arrow().cast(schema))
                sums.update(_sums(rows))
        if not sums["listed"]:
            raise RanklensError(
                tr("the logits of run {run} are not finite in these steps", run=dump.run)
            )
    counts = sums["rows"], sums["examples"], sums["targets"]
    means = sums["listed"] / sums["targets"], sums["on_label"] / sums["targets"]
    return Written(*counts, sightings, min(steps), max(steps), shift, *means)


def _refuse_unfit(dump: Dump) -> None:
    if dump.task not in TASKS:
        raise RanklensError(
            tr("soft labels need a language model's dump, and this is {task}", task=dump.task)
        )
    if dump.unmasked:
        raise RanklensError(
            tr("this dump was scored with --mask none, so the model saw each label: score it again")
        )


def refuse_misaligned(dump: Dump) -> None:
    """A student would learn the same wrong task as the teacher."""
    others = dict.fromkeys(set(CODES) - set(_MISALIGNED), tr("soft labels do not depend on it"))
    for finding in diagnose(dump, withheld=others).findings:
        if finding.code in _MISALIGNED:
            raise RanklensError(
                tr(
                    "the lists of run {run} are for the wrong tokens: `analyze check` finds {code}",
                    run=dump.run,
                    code=finding.code,
                )
            )


def _by_label(targets: pl.DataFrame, earlier: list[pl.DataFrame]) -> pl.DataFrame:
    """For each label so far: how often it was a target, how often ranked first, and its NLL."""
    rows = targets.filter(pl.col("label_logprob").is_not_nan()).select(
        "label_id",
        count=pl.lit(1, pl.Int64),
        hits=(pl.col("topk_ids").list.first() == pl.col("label_id")).cast(pl.Int64),
        nll=-pl.col("label_logprob").cast(pl.Float64),
    )
    return pl.concat([rows, *earlier]).group_by("label_id").sum()


def _refuse_unlearned(labels: pl.DataFrame) -> None:
    """Compare the model with one that knows only how frequent each label is."""
    counts = labels["count"].to_numpy()
    if (total := counts.sum()) < _LEAST_JUDGED:
        return
    nll, baseline = labels["nll"].sum() / total, -(counts * np.log(counts / total)).sum() / total
    # A confident model can have a high loss and still rank well.
    if nll >= baseline and labels["hits"].sum() <= 2 * counts.max():
        raise RanklensError(
            tr(
                "the model had not learned: its loss in these steps is {loss:.2f}, and token "
                "frequencies alone give {baseline:.2f}. Use a trained model",
                loss=nll,
                baseline=baseline,
            )
        )


def _describe(dump: Dump, shift: bool) -> str:
    """The footer. Some pieces of the vocabulary let a reader see that its own is another."""
    known = dump.vocabulary.table.filter(~pl.col("added"), pl.col("piece").is_not_null())
    some = known.gather_every(known.height // _SAMPLE_PIECES + 1).select("id", "piece")
    return json.dumps({"task": dump.task, "shift": shift, "pieces": some.rows()})


def _sums(rows: pl.DataFrame) -> dict[str, float]:
    return rows.select(
        pl.sum("listed", "on_label"),
        rows=pl.len(),
        examples=pl.col("example_id").n_unique(),
        targets=pl.col("topk_ids").list.len().sum(),
    ).row(0, named=True)
