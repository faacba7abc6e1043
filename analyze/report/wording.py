"""Names and small phrases that several sections share."""

from collections.abc import Iterable, Sequence

from reports.document import Format, Phrase, Text, say

STEP = Phrase("Step", "步数")
SPLIT = Phrase("Split", "数据划分")
TARGETS = Phrase("Targets", "目标数")
TOKEN = Phrase("Token", "词元")
COUNT = Phrase("Count", "次数")
RANK = Phrase("Rank", "排名")
MEAN_RANK = Phrase("Mean rank", "平均排名")
TOP1 = Phrase("Top-1 accuracy", "Top-1 准确率")
NLL = Phrase("NLL", "NLL")
MEDIAN_RANK = Phrase("Median rank", "排名中位数")
TEACHER_FORCED = Phrase("teacher-forced", "教师强制")
GENERATED = Phrase("generated", "自由生成")

UNITS = {
    "words": Phrase("words", "按词"),
    "characters": Phrase("characters", "按字"),
    "segmented words": Phrase("segmented words", "按分词"),
    "tokens": Phrase("tokens", "按词元"),
}
TASKS = {
    "seq2seq": Phrase("sequence-to-sequence", "序列到序列"),
    "causal": Phrase("causal language model", "因果语言模型"),
    "masked": Phrase("masked language model", "掩码语言模型"),
}


def figure_names(top_k: int, bleu_unit: str) -> dict[str, tuple[Phrase, Format]]:
    """The title and format of each column of the curves that is a figure."""
    unit = UNITS[bleu_unit]
    return {
        "top1": (TOP1, "percent"),
        "topk": (Phrase(f"Top-{top_k} accuracy", f"Top-{top_k} 准确率"), "percent"),
        "median_rank": (MEDIAN_RANK, "integer"),
        "p90_rank": (Phrase("90th-percentile rank", "排名 90 分位数"), "integer"),
        "mrr": (Phrase("Mean reciprocal rank", "平均倒数排名"), "number"),
        "nll": (NLL, "number"),
        "entropy": (Phrase("Entropy", "熵"), "number"),
        "bleu": (Phrase(f"BLEU ({unit.en})", f"BLEU（{unit.zh}）"), "number"),
    }


def counted(count: int, noun: str, plural: str = "") -> str:
    """An English count: "1 step", "2,500 steps"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def steps(first: int, last: int) -> Phrase:
    if first == last:
        return Phrase(f"step {last:,}", f"第 {last:,} 步")
    return Phrase(f"steps {first:,}–{last:,}", f"第 {first:,}–{last:,} 步")


def sentences(parts: Iterable[Text | None]) -> Phrase:
    """Sentences as one paragraph."""
    kept = [part for part in parts if part]
    return Phrase(" ".join(say(p, "en") for p in kept), "".join(say(p, "zh") for p in kept))


def evenly(items: Sequence[int], count: int) -> list[int]:
    """At most `count` of the items, evenly spaced, with the first and the last."""
    if len(items) <= count:
        return list(items)
    return [items[index * (len(items) - 1) // (count - 1)] for index in range(count)]
