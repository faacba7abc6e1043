"""Column titles and short phrases that several sections share."""

from collections.abc import Sequence
from pathlib import PureWindowsPath

from analyze.dump import Dump
from dumper.format import RECORD_COMMAND, RECORDED_BY, spell_option
from reports.document import Public
from reports.locale import Phrase, join_list, tr, trc

STEP = tr("Step")
GROUP = trc("data", "Group")
SPLIT = tr("Split")
EXAMPLE = tr("Example")
EXAMPLES = trc("count", "Examples")
TARGETS = tr("Target tokens")
TOKEN = tr("Token")
COUNT = tr("Count")
RANK = tr("Rank")
MEAN_RANK = tr("Mean rank")
MEDIAN_RANK = tr("Median rank of the correct token")
RANK_HISTORY = tr("Rank over time")
TOP1 = tr("Top-1 accuracy")
NLL = tr("Loss (NLL)")
PROMPT = tr("Prompt")

UNITS = {
    "words": tr("words"),
    "characters": tr("characters"),
    "segmented words": tr("segmented words"),
    "tokens": tr("tokens"),
}
TASKS = {
    "seq2seq": tr("sequence-to-sequence model"),
    "causal": tr("causal language model"),
    "masked": tr("masked language model"),
    "classification": tr("sequence classification"),
    "tagging": tr("token classification"),
}


def how_to_record(dump: Dump, *arguments: str) -> Phrase | None:
    """Return advice such as "pass audit=True to Dumper", in the terms of this run's user.

    Args:
        dump: The run.
        *arguments: Arguments of the recorder. If the user can set none of them, None is returned.
    """
    settings = dump.header.settings
    spelled = [option for argument in arguments if (option := spell_option(settings, argument))]
    if not spelled:
        return None
    options = join_list(map(Public, spelled))
    if settings.get(RECORDED_BY) == RECORD_COMMAND:
        return tr("record with {options}", options=options)
    recorder = "Dumper"
    if trainer := settings.get("trainer"):
        recorder = "LightningDumper" if trainer == "Lightning" else "DumperCallback"
    return tr("pass {options} to {recorder}", options=options, recorder=Public(recorder))


def steps(first: int, last: int) -> Phrase:
    """Return "step 5" or "steps 1–5"."""
    if first == last:
        return tr("step {last:,}", last=last)
    return tr("steps {first:,}–{last:,}", first=first, last=last)


def out_of(count: int, total: int) -> Phrase:
    """Return "3 of 8"."""
    return tr("{count:,} of {total:,}", count=count, total=total)


def last_folder(path: str) -> str:
    """Return the last part of a path that may have been written on another system."""
    return PureWindowsPath(path).name or path  # which splits at both kinds of slash


def quoted(names: Sequence[str], most: int = 3) -> Phrase:
    """Return the first `most` names in quotation marks, and how many more there are."""
    first = join_list(tr("“{name}”", name=name) for name in names[:most])
    if len(names) <= most:
        return first
    return tr("{names} and {more:,} more", names=first, more=len(names) - most)


def shortened(text: str, limit: int = 240, keep_end: bool = False) -> str:
    """Cut a text to `limit` characters, and mark the cut with an ellipsis."""
    if len(text) <= limit:
        return text
    return f"…{text[-limit:]}" if keep_end else f"{text[:limit]}…"


def evenly(items: Sequence[int], count: int) -> list[int]:
    """Return at most `count` evenly spaced items: the last, and the first if there is room."""
    if len(items) <= count or count == 1:
        return list(items[-count:])
    return [items[index * (len(items) - 1) // (count - 1)] for index in range(count)]
