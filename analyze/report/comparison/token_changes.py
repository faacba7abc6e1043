"""The examples that changed most, in both runs, with marks on the tokens that changed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from analyze.compare.differences import SplitComparison
from analyze.compare.runs import Run
from analyze.examples.decoded import fetch_keys, key_column
from analyze.report.blocks.examples import display
from reports.document import (
    Change,
    Columns,
    Example,
    Excerpt,
    Paragraph,
    Public,
    Section,
    Token,
    private,
)
from reports.locale import join_sentences, tr
from reports.text import format_number

_FACTOR = 1.5  # by which a label's probability must change
_MAX_TOKENS = 2_048


def token_by_token(
    runs: Sequence[Run], result: SplitComparison, segment: bool
) -> tuple[dict[str, Section], list[Example]]:
    """Sections by key, and their examples. Needs paired examples and one vocabulary."""
    if not result.bands or result.changed.is_empty():
        return {}, []
    baseline, run = runs[0], runs[result.run]
    earlier = _examples(baseline, result.changed["baseline_key"].to_list(), segment)
    later = _examples(run, result.changed["key"].to_list(), segment)
    sections = {}
    examples: list[Example] = []
    for number, row in enumerate(result.changed.to_dicts(), 1):
        before, after = earlier[row["baseline_key"]], later[row["key"]]
        changes = dict(_changes(_targets(before), _targets(after)))
        if not changes:
            continue
        key = Public(f"run-{result.run + 1}-{number}")
        after = _marked(after, changes)
        pair = _named(before, f"{key}-a", baseline), _named(after, f"{key}-b", run)
        examples += pair
        title = tr(
            "{example}: loss {baseline} → {value}",
            example=private(row["example_id"], Public(f"#{number}")),
            baseline=format_number(row["baseline"]),
            value=format_number(row["value"]),
        )
        columns = [
            [Excerpt(one.key, [_targets(one)[index].position or 0 for index in changes])]
            for one in pair
        ]
        sections[row["key"]] = Section(key, title, [Columns(columns)])
    return sections, examples


def legend(runs: Sequence[Run], result: SplitComparison) -> Paragraph:
    """What the signs on the tokens mean."""
    text = tr(
        "The examples of “{split}” that changed most. ▲ marks a label whose probability is at "
        "least {factor} times as high in {name} as in {baseline}. ▼ marks the opposite.",
        split=result.splits[1],
        name=runs[result.run].name,
        baseline=runs[0].name,
        factor=_FACTOR,
    )
    return Paragraph(text)


def _examples(run: Run, keys: list[str], segment: bool) -> dict[str, Example]:
    records = fetch_keys(run.dump, keys)
    # Of a long row, both runs must show the same part.
    starts = dict(records.select(key_column(), pl.col("position").list.first()).drop_nulls().rows())
    shown = display(run.dump, records, segment=segment, limit=_MAX_TOKENS, focus=starts)
    return {example.key: example for example in shown}


def _targets(example: Example) -> list[Token]:
    return [token for line in example.lines for token in line.tokens if token.score]


def _changes(before: list[Token], after: list[Token]) -> Iterator[tuple[int, Change]]:
    """By the target's index, since padding moves its position. Empty if the labels differ."""
    if [token.text for token in before] != [token.text for token in after]:
        return
    for index, tokens in enumerate(zip(before, after, strict=True)):
        old, new = (token.score.probability if token.score else math.nan for token in tokens)
        if new > _FACTOR * old:
            yield index, "gained"
        elif old > _FACTOR * new:
            yield index, "lost"


def _marked(example: Example, changes: dict[int, Change]) -> Example:
    targets = _targets(example)
    marked = {id(targets[i]): replace(targets[i], change=kind) for i, kind in changes.items()}
    lines = [
        replace(line, tokens=[marked.get(id(token), token) for token in line.tokens])
        for line in example.lines
    ]
    return replace(example, lines=lines)


def _named(example: Example, key: str, run: Run) -> Example:
    """Give an example a new key, because records of two runs can have the same one."""
    note = join_sentences([tr("Run: {name}.", name=run.name), example.note or None])
    return replace(example, key=Public(key), note=note, listed=False)
