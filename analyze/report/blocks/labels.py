"""Names and small phrases that several sections share."""

from collections.abc import Sequence

from analyze.stats.run_metrics import RunMetrics
from reports.document import Format
from reports.locale import Phrase, join_list, tr, trc

STEP = tr("Step")
GROUP = trc("data", "Group")
SPLIT = tr("Split")
TARGETS = tr("Targets")
TOKEN = tr("Token")
COUNT = tr("Count")
RANK = tr("Rank")
MEAN_RANK = tr("Mean rank")
TOP1 = tr("Top-1 accuracy")
NLL = tr("NLL")
MEDIAN_RANK = tr("Median rank")
TEACHER_FORCED = tr("teacher-forced")
GENERATED = tr("generated")

UNITS = {
    "words": tr("words"),
    "characters": tr("characters"),
    "segmented words": tr("segmented words"),
    "tokens": tr("tokens"),
}
TASKS = {
    "seq2seq": tr("sequence-to-sequence"),
    "causal": tr("causal language model"),
    "masked": tr("masked language model"),
    "classification": tr("classification"),
    "tagging": tr("tagging"),
}


def metric_names(top_k: int, bleu_unit: str) -> dict[str, tuple[Phrase, Format]]:
    """The title and format of each column of the curves that is a figure."""
    unit = UNITS[bleu_unit]
    return {
        "top1": (TOP1, "percent"),
        "topk": (tr("Top-{top_k} accuracy", top_k=top_k), "percent"),
        "median_rank": (MEDIAN_RANK, "integer"),
        "p90_rank": (tr("90th-percentile rank"), "integer"),
        "mrr": (tr("Mean reciprocal rank"), "number"),
        "nll": (NLL, "number"),
        "entropy": (tr("Entropy"), "number"),
        "bleu": (tr("BLEU ({unit})", unit=unit), "score"),
    }


def steps(first: int, last: int) -> Phrase:
    if first == last:
        return tr("step {last:,}", last=last)
    return tr("steps {first:,}–{last:,}", first=first, last=last)


def quoted(names: Sequence[str], most: int = 3) -> Phrase:
    """The first few names, and how many more there are."""
    first = join_list(tr("“{name}”", name=name) for name in names[:most])
    return (
        tr("{names} and {more:,} more", names=first, more=len(names) - most)
        if names[most:]
        else first
    )


def late_steps(run: RunMetrics) -> Phrase:
    """The window of the figures on tokens."""
    return steps(*run.stats.late.filter(split=run.split)["first_step", "step"].row(0))


def evenly(items: Sequence[int], count: int) -> list[int]:
    """At most `count` of the items, evenly spaced, with the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[index * (len(items) - 1) // (count - 1)] for index in range(count)]
