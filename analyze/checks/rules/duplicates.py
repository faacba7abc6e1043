"""Is each example there once, and in one split?"""

import numpy as np
import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.extent import Extent, significance
from analyze.checks.findings import CannotRun
from analyze.checks.jobs import MAX_COUNTED_ROWS
from analyze.checks.rule import Detection, Fix, check, in_rows
from analyze.checks.rules.corrupted_text import ANY_ROW
from analyze.checks.rules.data_order import is_preference_data
from analyze.examples.rows import Row, Rows
from analyze.text.defects import find_duplicates
from dumper import format as fmt
from reports.locale import tr

ONE_EPOCH = "one_epoch"  # in the settings of a run that reads each row only once
_BY_CHANCE = 0.03  # of a held-out split: short examples recur in any corpus
_HEAVY = 6  # times as often as the usual row


@check(
    "eval-in-train",
    tr("Evaluation examples are trained on"),
    Fix(
        tr("Remove duplicates, then split once, before any shuffling, repeating or augmenting."),
        trainer=tr(
            "Give train_dataset and eval_dataset the two halves of one train_test_split, made "
            "after removing duplicates and before any repeating or augmenting."
        ),
    ),
)
def eval_in_train(evidence: Evidence) -> Detection | None:
    """More than 3% of a held-out split's rows have the hash of a training row, so its figures
    measure memory. Packed examples, and prompts that recur with another answer, are compared
    among the recorded rows alone. It is a suspicion if the optimizer counts extra updates
    across evaluations, and only there.

    Silent on probes, and on a split with `train` in its name.
    """
    evidence.require_training()
    row_counts = evidence.row_counts
    splits = sorted(
        name
        for name in row_counts["split"].unique()
        if fmt.TRAIN not in name and name != fmt.CORPUS
    )
    if not splits:
        raise CannotRun(tr("no evaluation was recorded"))
    trained = row_counts.filter(split=fmt.TRAIN)["hash"]
    for split in splits:
        held = row_counts.filter(split=split)
        if len(trained) >= MAX_COUNTED_ROWS:
            held = held.filter(pl.col("hash") <= trained.sort()[MAX_COUNTED_ROWS - 1])
        shared = held.filter(pl.col("hash").is_in(trained.implode()))
        if len(shared) > 1 and significance(len(shared), len(held), _BY_CHANCE) > 2:
            message = tr(
                "Rows of the split {split} are also training rows, so its figures look better than "
                "the model is.",
                split=split,
            )
            spread = Extent(*_steps(shared), len(shared), len(held))
            return Detection(message, spread, "error" if spread.share > 0.5 else "warning")
    found = (find(evidence, split) for find in (_among_records, _updated_on) for split in splits)
    return next(filter(None, found), None)


def _updated_on(evidence: Evidence, split: str) -> Detection | None:
    """The optimizer's own count keeps pace with the steps, except across evaluations."""
    step = pl.col("step")
    spans = (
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
    hits = spans.filter(pl.col("extra") > 0)
    across = ((hits["last"] >= first) & (hits["first"] <= last)).all()
    if hits.is_empty() or not across or (spans["extra"] == 0).sum() < 2:
        return None
    message = tr(
        "Around the evaluations of the split {split}, the optimizer makes more updates than there "
        "are training steps, so it seems to learn from that split.",
        split=split,
    )
    fix = tr("Evaluate under torch.no_grad(), without backward() or optimizer.step().")
    spread = Extent(first, _steps(hits)[1], len(hits), len(spans), "steps")
    return Detection(message, spread, "warning", False, fix=fix)


def _steps(rows: pl.DataFrame) -> tuple[int, int]:
    return rows.select(pl.col("first").min(), pl.col("last").max()).row(0)


def _among_records(evidence: Evidence, split: str) -> Detection | None:
    def question(rows: Rows, row: Row) -> tuple[int, ...]:
        return tuple(rows.prompt(row)) if evidence.task == "seq2seq" or evidence.has_prompts else ()

    other = evidence.rows_of(split)
    texts = {(*other.source(row), *row.text) for row in other.all_rows}
    questions = {question(other, row) for row in other.all_rows} - {()}
    found = in_rows(
        evidence.rows,
        lambda row: {"text": []} if (*evidence.source(row), *row.text) in texts else None,
        tr("Examples of the split {split} are also among the training examples.", split=split),
        severity="warning",
        floor=1e-6,
    )
    common = texts & {(*evidence.source(row), *row.text) for row in evidence.rows}
    if significance(len(common), len(texts), _BY_CHANCE) > 2 and len(common) > 1:
        return found
    common = questions & {question(evidence, row) for row in evidence.rows}
    # A few prompts that serve many examples, as for pictures, are no leak.
    if 2 * len(questions) < len(texts) or significance(len(common), len(questions), 0.2) < 3:
        return None
    return in_rows(
        evidence.rows,
        lambda row: {"text": []} if question(evidence, row) in common else None,
        tr("Prompts of the split {split} are also trained on, with other answers.", split=split),
        severity="warning",
        floor=1e-6,
    )


@check(
    "rows-duplicated",
    tr("The data holds the same rows many times"),
    tr(
        "Count the distinct examples after preprocessing. Look for a file that is listed twice, a "
        "join, a fallback for rows that fail to load, or one object that is appended again and "
        "again."
    ),
)
def rows_duplicated(evidence: Evidence) -> Detection | None:
    """By the hashes of all training rows: a few rows come six times as often as the usual one, or
    many come again, a fixed number of times, while new rows still arrive. A run that trains on
    one batch throughout is a note, as that is also a way to test a model. So are a few
    exact copies, which show in `preflight`, in a scored corpus, and by their `example_ids`.

    Silent on epochs, on sampling with replacement, and on preference pairs.
    """
    if evidence.split == fmt.CORPUS:
        return _exact_copies(evidence)
    evidence.require_training()
    rows = evidence.row_counts.filter(split=fmt.TRAIN)
    counts = rows["count"].to_numpy()
    if counts.sum() < 16:
        raise CannotRun(tr("fewer than 16 training rows were seen"))
    if is_preference_data(evidence):
        return None
    total, usual = int(counts.sum()), float(np.median(counts))
    heavy = rows.filter(pl.col("count") >= _HEAVY * usual)
    if len(rows) == 1 and max(map(len, evidence.calls.values())) > 1:
        heavy = rows
    if (count := int(heavy["count"].sum())) >= 0.05 * total and len(rows) < MAX_COUNTED_ROWS:
        message = tr(
            "{rows:,} of the {distinct:,} distinct rows make up {share:.0%} of what is trained on. "
            "The commonest comes {most:,} times.",
            rows=len(heavy),
            distinct=len(rows),
            share=count / total,
            most=counts.max(),
        )
        # Many such rows are a small source that is drawn more often, which may be meant.
        few = len(heavy) <= 10
        spread = Extent(*_steps(heavy), count, total)
        return Detection(message, spread, "warning" if few else "note", True, *_commonest(evidence))
    first, last = _steps(rows)
    if rows["first"].max() == first and last - first >= 20:
        message = tr("Every step trains on the same {rows:,} rows.", rows=len(rows))
        fix = tr("Unless that is meant, make the loader's iterator once, and not in every step.")
        return Detection(message, Extent(first, last, total, total), "note", fix=fix)
    return _copies(evidence, rows) or _exact_copies(evidence)


def _exact_copies(evidence: Evidence) -> Detection | None:
    """A row that occurs twice may be in its second epoch, unless its id is another."""
    rows = [row for row in evidence.rows if evidence.is_finished(row) and not evidence.is_stream]
    one_epoch = evidence.header.settings.get(ONE_EPOCH)
    names = {row.number: str(row.number) if one_epoch else row.example_id for row in rows}
    examples = pl.DataFrame(
        [(names[row.number], hash((*evidence.source(row), *row.text))) for row in rows],
        {"example_id": pl.String, "content": pl.Int64},
        orient="row",
    )
    copies = set(find_duplicates(examples))
    return in_rows(
        evidence.rows,
        lambda row: {"text": []} if names.get(row.number) in copies else None,
        tr("Some examples are exact copies of other examples."),
        severity="note",
        fix=tr("Unless that is intended, remove them with analyze clean --reason duplicate."),
        **ANY_ROW,
    )


def _commonest(evidence: Evidence) -> tuple[Row, dict]:
    alike: dict[tuple[int, ...], list[Row]] = {}
    for row in evidence.rows:
        alike.setdefault((*evidence.source(row), *row.text), []).append(row)
    return max(alike.values(), key=len)[0], {"text": []}


def _copies(evidence: Evidence, rows: pl.DataFrame) -> Detection | None:
    """An epoch shows every row once before any twice, and chance gives counts of all sizes."""
    arrived = np.quantile(rows["first"].to_numpy(), 0.85)
    early = rows.filter(pl.col("second") < arrived, pl.col("second") > pl.col("first"))
    if len(early) < max(8, 0.05 * len(rows)):
        return None
    sizes = np.bincount(rows["count"].to_numpy(), minlength=5).astype(float)
    mode = int(np.bincount(early["count"].to_numpy()).argmax())
    sizes = np.append(sizes, 0)
    # Under Poisson's law, neighbouring counts are about as common as this has it.
    above = sizes[mode] ** 2 / max(sizes[mode - 1], 1) * mode / (mode + 1)
    if min(above, sizes[mode]) < 10 or sizes[mode + 1] > min(above, sizes[mode]) / 8:
        return None
    copies = rows.filter(pl.col("count") >= mode)
    message = tr(
        "Rows come again while new ones still arrive, each {times:,} times in all, as when the "
        "data holds copies of them.",
        times=mode,
    )
    spread = Extent(*_steps(early), len(copies), len(rows))
    return Detection(message, spread, "warning", False, *_commonest(evidence))
