"""Write a dump's top-k lists to a training file, if its model is good enough as a teacher."""

import json
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from analyze.checks.catalog import CODES
from analyze.checks.diagnosis import diagnose
from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.alignment import RecordDecoder
from analyze.objectives import require_text
from analyze.output import atomic_path
from analyze.progress import track
from analyze.scan import stream
from analyze.soft_labels.pooling import OccurrencesJob, pool, targets_of
from analyze.stats.learning import beats_unigram, learned_steps, unigram_loss
from analyze.suspects.spill import Spill
from dumper.format import MAX_TOP_K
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
_PART_BYTES = 10_000_000  # of the dump
_SAMPLE_PIECES = 200
_USEFUL_ACCURACY = 0.5  # top-1, of a model that is still improving
# A teacher needs this top-1 accuracy, or at most this fraction of the loss of token frequencies.
_LEAST_ACCURACY, _MOST_LOSS = 0.3, 0.85
_LEAST_TARGETS = 30  # targets
_MISALIGNED = ("labels-shifted-twice", "labels-not-shifted")


@dataclass(frozen=True)
class ExportResult:
    rows: int
    examples: int  # fewer than the rows where one id had several maskings or texts
    targets: int
    occurrences: int
    first_step: int
    last_step: int
    shift: bool
    listed: float  # the mean probability in a list
    on_label: float  # and of the label alone


def since_learned(dump: Dump) -> Dump:
    """The steps of `dump` at which the model was near its best."""
    learning = learned_steps(dump)
    if learning.rising and learning.top1 < _USEFUL_ACCURACY:
        raise RanklensError(
            tr(
                "the model had not finished learning: its top-1 accuracy was {accuracy:.0%} and "
                "still rising fast at the end. Train it longer, or choose the steps with --steps",
                accuracy=learning.top1,
            )
        )
    return dump.select(steps=(learning.first_step, None))


def write_soft_labels(dump: Dump, path: Path, top_k: int | None = None) -> ExportResult:
    """Write one row for each example, with about 10 MB of the dump in memory at a time.

    Args:
        dump: The records to average.
        path: The Parquet file to write.
        top_k: The most tokens in a list. By default, as many as the dump has.
    """
    with Spill(dump, _PART_BYTES) as spill, atomic_path(path, [dump.path]) as temporary:
        steps, shifts = Counter[int](), set[bool]()  # how many records each step has
        by_label: list[pl.DataFrame] = []
        for frames in stream(dump, OccurrencesJob(RecordDecoder.of(dump))):
            spill.add(records := frames["records"], pl.col("example_id").hash() % spill.parts)
            steps.update(records["step"])
            shifts.update(records["shift"].unique())
            by_label = [_by_label(records, by_label)]
        if not steps:
            raise RanklensError(
                tr("run {run} has no top-k lists in these steps and splits", run=dump.run)
            )
        if len(shifts) > 1:
            raise RanklensError(
                tr(
                    "the run recorded some steps with shift=True and others with shift=False. "
                    "Choose steps of one kind with --steps"
                )
            )
        _refuse_unlearned(by_label[0])
        (shift,) = shifts
        sums = Counter[str]()
        schema = SCHEMA.with_metadata({"soft_labels": _describe(dump, shift)})
        with pq.ParquetWriter(temporary, schema, compression="zstd") as writer:
            for records in track(spill.drain(), tr("averaging the top-k lists"), spill.parts):
                rows = pool(records, top_k or dump.header.top_k or MAX_TOP_K)
                writer.write_table(rows.select(SCHEMA.names).to_arrow().cast(schema))
                sums.update(_sums(rows))
        if not sums["listed"]:
            raise RanklensError(
                tr("the logits of run {run} are not finite in these steps", run=dump.run)
            )
    counts = sums["rows"], sums["examples"], sums["targets"]
    means = sums["listed"] / sums["targets"], sums["on_label"] / sums["targets"]
    return ExportResult(*counts, steps.total(), min(steps), max(steps), shift, *means)


def check_teacher(dump: Dump) -> None:
    """Refuse a `dump` from which a student would learn the wrong task."""
    require_text(dump)
    if dump.unmasked:
        raise RanklensError(
            tr(
                "the dump was scored with --mask none, so the model saw each label. Run analyze "
                "score again without that option"
            )
        )
    others = dict.fromkeys(set(CODES) - set(_MISALIGNED), tr("soft labels do not depend on it"))
    for finding in diagnose(dump, withheld=others).findings:
        if finding.code in _MISALIGNED:
            raise RanklensError(
                tr(
                    "the predictions of run {run} are not aligned with its labels: analyze check "
                    "reports {code}",
                    run=dump.run,
                    code=finding.code,
                )
            )


def _by_label(records: pl.DataFrame, earlier: list[pl.DataFrame]) -> pl.DataFrame:
    """For each label so far: how often it was a target, how often ranked first, and its NLL."""
    rows = (
        targets_of(records)
        .filter(pl.col("label_logprob").is_not_nan())
        .select(
            "label_id",
            count=pl.lit(1, pl.Int64),
            hits=(pl.col("topk_ids").list.first() == pl.col("label_id")).cast(pl.Int64),
            nll=-pl.col("label_logprob").cast(pl.Float64),
        )
    )
    return pl.concat([rows.collect(), *earlier]).group_by("label_id").sum()


def _refuse_unlearned(labels: pl.DataFrame) -> None:
    """Compare the model with one that knows only how frequent each label is."""
    counts = labels["count"].to_numpy()
    if (total := counts.sum()) < _LEAST_TARGETS:
        return
    nll, top1 = float(labels["nll"].sum() / total), labels["hits"].sum() / total
    is_weak = top1 < _LEAST_ACCURACY and nll > _MOST_LOSS * unigram_loss(counts)
    if is_weak or not beats_unigram(counts, nll, top1):
        raise RanklensError(
            tr(
                "the model had not learned: its loss in these steps is {loss:.2f}, and guessing by "
                "token frequency gives {baseline:.2f}. Use a trained model",
                loss=nll,
                baseline=unigram_loss(counts),
            )
        )


def _describe(dump: Dump, shift: bool) -> str:
    """The footer. It has some tokens, so that `SoftLabels` can refuse another tokenizer."""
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
