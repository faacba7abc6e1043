"""The two answers of a preference pair as one example, with rewards and the difference marked."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import groupby
from typing import Any, NamedTuple

import polars as pl

from analyze.dump import Dump
from analyze.examples.decoded import key_column
from analyze.objectives import kind_of
from analyze.objectives.curves import OutcomeCurves
from analyze.report.blocks import labels
from dumper.format import PREFERENCE, TRAIN
from reports.document import Example, Inline, Line, Marked, Text, Token
from reports.locale import Phrase, join_sentences, tr
from reports.text import format_number

CHOSEN, REJECTED = tr("Chosen"), tr("Rejected")
_CALL = ("step", "attempt", "process", "micro_batch", "split")
_MIN_SIMILARITY = 0.5  # below it, nearly every word would be marked
# A word, or a single character of anything else. Chinese and Japanese have no spaces to split at.
_WORD = re.compile(r"\s*(?:[^\W\u3040-\u9fff]+|.)", re.DOTALL)


class Outcome(NamedTuple):
    """What the trainer computed for one recorded answer."""

    chosen: bool
    reward: float | None
    margin: float | None
    partner: str | None  # the key of the other answer of its pair


def has_pairs(dump: Dump) -> bool:
    """Whether the run compares two answers, as DPO does and KTO does not."""
    return kind_of(dump) == PREFERENCE and "identical" in OutcomeCurves.of(dump).sums["name"]


def read_outcomes(dump: Dump, keys: Collection[str]) -> dict[str, Outcome]:
    """The answers with these keys and their partners, by key. Empty for any other kind of run."""
    steps = {int(step) for key in keys if (step := key.partition("-")[0]).isdecimal()}
    if kind_of(dump) != PREFERENCE or not steps:
        return {}
    files = [
        file
        for file in dump.files("outcomes")
        if any(file.name.first_step <= step <= file.name.last_step for step in steps)
    ]
    columns = (*_CALL, "row", "recorded", "chosen", "pair", "reward", "margin")
    found: dict[str, Outcome] = {}
    for frame in dump.read("outcomes", columns, files):
        rows = frame.filter("recorded").with_columns(offset=0).with_columns(key_column())
        others = rows.select(*_CALL, "pair", ~pl.col("chosen"), partner="key")
        rows = rows.join(others, on=[*_CALL, "pair", "chosen"], how="left")
        wanted = rows.filter(pl.col("key").is_in(keys) | pl.col("partner").is_in(keys))
        for key, *values in wanted.select("key", *Outcome._fields).rows():
            found[key] = Outcome(*values)
    return found


def join_pairs(
    examples: Sequence[Example], answers: Mapping[str, Outcome], linked: Collection[str]
) -> list[Example]:
    """Put each rejected answer into the example of its chosen answer, and add the rewards.

    Args:
        examples: One example for each record.
        answers: From `read_outcomes`.
        linked: The keys that links lead to. Such a rejected answer also stays on its own.
    """
    by_key = {example.key: example for example in examples}
    joined = []
    for example in examples:
        if not (answer := answers.get(example.key)):
            joined.append(example)
        elif answer.partner not in by_key:
            joined.append(_with_reward(example, answer))
        elif answer.chosen:
            rejected = _with_reward(by_key[answer.partner], answers[answer.partner])
            joined.append(_pair(_with_reward(example, answer), rejected, answer.margin))
        elif example.key in linked:
            joined.append(replace(_with_reward(example, answer), listed=False))
    return joined


def unrecorded_example(key: str, row: Mapping[str, Any]) -> Example:
    """An example from only the texts of a row of `analyze.objectives.answers`."""

    def alone(title: Text, text: str | None) -> Example:
        prompt = Line("source", [Token(row["source"] or "")], labels.PROMPT)
        answer = Line("labels", [Token(word) for word in _WORD.findall(text or "")], title)
        note = tr("The ranks of this example were not recorded.")
        lines = [prompt, answer]
        return Example(key, row["example_id"], row["step"], TRAIN, lines, note=note, listed=False)

    first = alone(CHOSEN if row["chosen"] else REJECTED, row["text"])
    return _pair(first, alone(REJECTED, row["rejected"]), row["margin"]) if row["paired"] else first


def marked_texts(chosen: str, rejected: str) -> list[Inline]:
    """Both answers for a table, with the words in which they differ marked."""
    words = _WORD.findall(chosen), _WORD.findall(rejected)
    texts: list[Inline] = []
    for own, differs in zip(words, _differences(*words), strict=True):
        spans: list[str | Marked] = []
        for marked, run in groupby(range(len(own)), differs.__contains__):
            text = "".join(own[index] for index in run)
            word = text.lstrip()
            spans += [text.removesuffix(word), Marked(word)] if marked and word else [text]
        texts.append(tuple(spans))
    return texts


def _differences(first: Sequence[str], second: Sequence[str]) -> tuple[set[int], set[int]]:
    """The indices at which each text differs from the other; none if they are little alike."""
    matcher = SequenceMatcher(None, first, second)
    changes = matcher.get_opcodes() if matcher.ratio() >= _MIN_SIMILARITY else []
    if "…" in (*first[-1:], *second[-1:]):
        # Texts that were cut end in different places, which is no difference between them.
        while changes and (changes[-1][0] != "equal" or first[changes[-1][1]] == "…"):
            changes.pop()
    spans = [places for kind, *places in changes if kind != "equal"]
    return (
        {index for start, end, _, _ in spans for index in range(start, end)},
        {index for _, _, start, end in spans for index in range(start, end)},
    )


def _with_reward(example: Example, answer: Outcome) -> Example:
    if answer.reward is None:
        return example
    note = tr("reward {value}", value=format_number(answer.reward, "change"))
    lines = [replace(line, note=note) if line.role == "labels" else line for line in example.lines]
    return replace(example, lines=lines)


def _pair(chosen: Example, rejected: Example, margin: float | None) -> Example:
    sides = [line for one in (chosen, rejected) for line in one.lines if line.role == "labels"]
    if len(sides) != 2:
        return chosen
    tokens = [[t for t in line.tokens if t.score or t.kind != "padding"] for line in sides]
    lines = [line for line in chosen.lines if line.role == "source"]
    start = next((index for index, token in enumerate(tokens[0]) if token.score), 0)
    texts = [[token.text for token in own] for own in tokens]
    if start and texts[0][:start] == texts[1][:start]:
        lines.append(Line("labels", tokens[0][:start], labels.PROMPT))
        tokens, texts = [own[start:] for own in tokens], [own[start:] for own in texts]
    differing = _differences(*texts)
    first, second = (
        [replace(t, change="differs") if i in differs else t for i, t in enumerate(own)]
        for own, differs in zip(tokens, differing, strict=True)
    )
    lines.append(Line("labels", first, CHOSEN, sides[0].note))
    lines.append(Line("rejected", second, REJECTED, sides[1].note))
    marked = tr("The marked tokens differ between the answers.") if any(differing) else None
    notes = [_describe_margin(margin), marked, chosen.note or None]
    return replace(chosen, lines=lines, note=join_sentences(notes) if any(notes) else "")


def _describe_margin(margin: float | None) -> Phrase | None:
    if margin is None:
        return None
    value = format_number(margin, "change")
    if margin > 0:
        return tr("Margin {value}: the chosen answer has the higher reward.", value=value)
    if margin < 0:
        return tr("Margin {value}: the rejected answer has the higher reward.", value=value)
    return tr("Margin {value}.", value=value)
