"""Find duplicate examples, and evaluation examples that are also in the training set."""

import numpy as np
import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.extent import Extent, significance
from analyze.checks.findings import Severity
from analyze.checks.jobs import MAX_COUNTED_ROWS
from analyze.checks.rule import Detection, Fix, check, in_any_row, in_rows
from analyze.text.defects import find_duplicates
from dumper import format as fmt
from reports.locale import tr, trn

ONE_EPOCH = "one_epoch"  # in the settings of a run that reads each row only once
_CHANCE_OVERLAP = 0.03  # of an eval split: short examples recur in any corpus
_FREQUENT = 6  # times as often as the median row


def _steps(rows: pl.DataFrame) -> tuple[int, int]:
    return rows.select(pl.col("first").min(), pl.col("last").max()).row(0)


def _overlaps(shared: int, total: int) -> bool:
    return shared > 1 and significance(shared, total, _CHANCE_OVERLAP) > 2


@check(
    "eval-in-train",
    tr("Evaluation examples are in the training set"),
    Fix(
        tr("Remove duplicates, then split the data once, before you repeat or augment it."),
        trainer=tr(
            "Take train_dataset and eval_dataset from one call of train_test_split. Remove "
            "duplicates before that call, and repeat or augment the data only after it."
        ),
    ),
)
def eval_in_train(evidence: Evidence) -> Detection | None:
    """More than 3% of the examples of an eval split are also training examples, so its metrics
    measure memorization. All rows are compared by their hashes. Packed examples, and prompts that
    return with another answer, are compared only among the sampled rows. It is also suspected if
    the optimizer takes extra steps during evaluation.

    Not reported for probes, or for a split with `train` in its name.
    """
    evidence.require_training()
    names = evidence.row_counts["split"].unique()
    if not (splits := sorted(n for n in names if fmt.TRAIN not in n and n != fmt.CORPUS)):
        raise CannotRun(tr("no evaluation was recorded"))
    finders = (_same_hashes, _same_sampled_text, _updated_during_eval)
    return next(filter(None, (find(evidence, split) for find in finders for split in splits)), None)


def _same_hashes(evidence: Evidence, split: str) -> Detection | None:
    trained = evidence.row_counts.filter(split=fmt.TRAIN)["hash"]
    held_out = evidence.row_counts.filter(split=split)
    if len(trained) >= MAX_COUNTED_ROWS:  # only the lowest hashes were kept
        held_out = held_out.filter(pl.col("hash") <= trained.sort()[MAX_COUNTED_ROWS - 1])
    shared = held_out.filter(pl.col("hash").is_in(trained.implode()))
    if not _overlaps(len(shared), len(held_out)):
        return None
    message = tr(
        "Examples of the {split} split are also training examples, so its metrics are better than "
        "they would be on new data.",
        split=split,
    )
    extent = Extent(*_steps(shared), len(shared), len(held_out))
    row = evidence.row_with_hash(shared["hash"], split) or evidence.row_with_hash(shared["hash"])
    severity: Severity = "error" if extent.fraction > 0.5 else "warning"
    return Detection(message, extent, severity, row=row)


def _same_sampled_text(evidence: Evidence, split: str) -> Detection | None:
    rows, held_out = evidence.rows, evidence.rows_of(split)
    texts = {row.content for row in held_out}
    shared = texts.intersection(row.content for row in rows)
    if _overlaps(len(shared), len(texts)):
        message = tr("Training examples also occur in the {split} split.", split=split)
        affected = {row for row in rows if row.content in shared}
    else:
        has_prompts = evidence.task == "seq2seq" or evidence.has_prompts
        prompts = {row.prompt for row in held_out if has_prompts} - {()}
        shared = prompts.intersection(row.prompt for row in rows)
        # A few prompts that serve many examples, as for images, are not a leak.
        if 2 * len(prompts) < len(texts) or significance(len(shared), len(prompts), 0.2) < 3:
            return None
        message = tr(
            "Prompts of the {split} split are also in the training set, with other answers.",
            split=split,
        )
        affected = {row for row in rows if row.prompt in shared}
    return in_rows(
        rows,
        lambda r: {"text": []} if r in affected else None,
        message,
        severity="warning",
        floor=1e-6,
    )


def _updated_during_eval(evidence: Evidence, split: str) -> Detection | None:
    """The optimizer's step count follows the training steps, except across evaluations."""
    step = pl.col("step")
    intervals = (
        evidence.tensors.filter(moment=fmt.UPDATE)
        .group_by("attempt", "step")
        .agg(pl.col("state_steps").max())
        .sort("attempt", "step")
        .select(
            first=step.shift().over("attempt"),
            last=step,
            extra=(pl.col("state_steps") - step).diff().over("attempt"),
        )
        .drop_nulls()
    )
    first, last = _steps(evidence.row_counts.filter(split=split))
    extra = intervals.filter(pl.col("extra") > 0)
    during_eval = ((extra["last"] >= first) & (extra["first"] <= last)).all()
    if extra.is_empty() or not during_eval or (intervals["extra"] == 0).sum() < 2:
        return None
    message = tr(
        "While the {split} split is evaluated, the optimizer makes more updates than there are "
        "training steps. The model seems to be trained on that split.",
        split=split,
    )
    fix = tr("Evaluate under torch.no_grad(), without backward() or optimizer.step().")
    extent = Extent(first, _steps(extra)[1], len(extra), len(intervals), "steps")
    return Detection(message, extent, "warning", False, fix=fix)


@check(
    "rows-duplicated",
    tr("The training set has duplicate examples"),
    tr(
        "Count the distinct examples after preprocessing. Look for a file that is listed twice, a "
        "join, a default example for rows that fail to load, or one object that is appended in a "
        "loop."
    ),
)
def rows_duplicated(evidence: Evidence) -> Detection | None:
    """Counts the hashes of all training rows. A few examples occur six times as often as the
    median, or many examples repeat a fixed number of times while new ones still arrive. Training on
    one batch throughout is a note, because that is also a way to test a model. A few exact copies
    are a note too. They are found by `preflight`, in a scored corpus, and by `example_ids`.

    Not reported for epochs, for sampling with replacement, or for preference pairs.
    """
    if evidence.split == fmt.CORPUS:
        return _exact_copies(evidence)
    evidence.require_training()
    rows = evidence.row_counts.filter(split=fmt.TRAIN).sort("count", "hash", descending=True)
    counts = rows["count"].to_numpy()
    if (total := int(counts.sum())) < 16:
        raise CannotRun(tr("fewer than 16 training examples were recorded"))
    if evidence.has_preference_pairs:
        return None
    frequent = rows.filter(pl.col("count") >= _FREQUENT * float(np.median(counts)))
    if len(rows) == 1 and evidence.examples > evidence.calls:
        frequent = rows
    if (count := int(frequent["count"].sum())) >= 0.05 * total and len(rows) < MAX_COUNTED_ROWS:
        message = trn(
            "{n:,} of the {distinct:,} distinct examples makes up {fraction:.0%} of the training "
            "data. The most frequent example occurs {most:,} times.",
            "{n:,} of the {distinct:,} distinct examples make up {fraction:.0%} of the training "
            "data. The most frequent example occurs {most:,} times.",
            len(frequent),
            distinct=len(rows),
            fraction=count / total,
            most=counts.max(),
        )
        # Many such rows are a small dataset that is oversampled, which may be intended.
        severity: Severity = "warning" if len(frequent) <= 10 else "note"
        extent, row = (
            Extent(*_steps(frequent), count, total),
            evidence.row_with_hash(frequent["hash"]),
        )
        return Detection(message, extent, severity, row=row)
    first, last = _steps(rows)
    if rows["first"].max() == first and last - first >= 20:
        message = tr("Every step trains on the same {rows:,} examples.", rows=len(rows))
        fix = Fix(
            tr("Unless this is intended, call iter(dataloader) once, not in every step."),
            trainer=tr("Unless this is intended, check the length of train_dataset."),
            lightning=tr("Unless this is intended, check overfit_batches and limit_train_batches."),
        )
        extent, row = Extent(first, last, total, total), evidence.row_with_hash(rows["hash"])
        return Detection(message, extent, "note", row=row, fix=fix)
    return _repeated_within_epoch(evidence, rows) or _exact_copies(evidence)


def _repeated_within_epoch(evidence: Evidence, rows: pl.DataFrame) -> Detection | None:
    """An epoch has every row once before any row twice, and random sampling gives varied counts."""
    is_part = evidence.dump.first_step > evidence.dump.attempts[0].first_step
    if is_part and not evidence.header.settings.get(ONE_EPOCH):
        return None  # a selection of steps may begin in the middle of an epoch
    mostly_seen = np.quantile(rows["first"].to_numpy(), 0.85)
    early = rows.filter(pl.col("second") < mostly_seen, pl.col("second") > pl.col("first"))
    if len(early) < max(8, 0.05 * len(rows)):
        return None
    rows_by_count = np.append(np.bincount(rows["count"].to_numpy(), minlength=5), 0.0)
    times = int(np.bincount(early["count"].to_numpy()).argmax())
    fewer, same, more = rows_by_count[times - 1 : times + 2]
    # How many rows would occur once more, if the counts followed a Poisson distribution.
    expected = min(same, same**2 / max(fewer, 1) * times / (times + 1))
    if expected < 10 or more > expected / 8:
        return None
    message = tr(
        "Examples repeat while new ones still arrive, and each occurs {times:,} times in total. "
        "The dataset seems to contain copies.",
        times=times,
    )
    extent = Extent(*_steps(early), int(rows_by_count[times:].sum()), len(rows))
    row = evidence.row_with_hash(early["hash"])
    return Detection(message, extent, "warning", False, row)


def _exact_copies(evidence: Evidence) -> Detection | None:
    """A row that occurs twice may be in its second epoch, unless the two have different ids."""
    one_epoch = evidence.header.settings.get(ONE_EPOCH)
    names = {
        row: str(row.number) if one_epoch else row.example_id
        for row in evidence.rows
        if row.finished and not evidence.is_stream
    }
    examples = pl.DataFrame(
        {"example_id": list(names.values()), "content": [hash(row.content) for row in names]},
        {"example_id": pl.String, "content": pl.Int64},
    )
    copies = set(find_duplicates(examples))
    return in_any_row(
        evidence.rows,
        lambda row: {"text": []} if names.get(row) in copies else None,
        tr("Some examples are exact copies of other examples."),
        severity="note",
        fix=tr("Unless this is intended, remove them with analyze clean --reason duplicate."),
    )
