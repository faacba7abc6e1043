"""The examples that moved most, twice each, with the tokens that gained and lost marked."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import polars as pl

from analyze.compare.contrast import Contrast
from analyze.compare.runs import Run
from analyze.examples.decoded import fetch_keys, key_column
from analyze.report.blocks.examples import display
from reports.document import (
    Block,
    Change,
    Details,
    Example,
    Excerpt,
    Paragraph,
    Public,
    Token,
    private,
)
from reports.locale import join_sentences, tr
from reports.text import format_number

_FACTOR = 1.5  # by which a label's probability must change
_MAX_TOKENS = 2_048


def token_by_token(
    runs: Sequence[Run], contrast: Contrast, segment: bool
) -> tuple[list[Block], list[Example]]:
    """Blocks, and the examples that they show. Takes paired examples and one vocabulary."""
    if not contrast.bands or contrast.changed.is_empty():
        return [], []
    baseline, run = runs[0], runs[contrast.run]
    earlier = _examples(baseline, contrast.changed["baseline_key"].to_list(), segment)
    later = _examples(run, contrast.changed["key"].to_list(), segment)
    blocks: list[Block] = []
    examples: list[Example] = []
    for number, row in enumerate(contrast.changed.to_dicts(), 1):
        before, after = earlier[row["baseline_key"]], later[row["key"]]
        changes = dict(_changes(_targets(before), _targets(after)))
        if not changes:
            continue
        key = Public(f"run-{contrast.run + 1}-{number}")
        after = _marked(after, changes)
        pair = _named(before, f"{key}-a", baseline), _named(after, f"{key}-b", run)
        examples += pair
        title = tr(
            "{example}: NLL {baseline} → {value}",
            example=private(row["example_id"], Public(f"#{number}")),
            baseline=format_number(row["baseline"]),
            value=format_number(row["value"]),
        )
        excerpts = [
            Excerpt(one.key, [_targets(one)[index].position or 0 for index in changes])
            for one in pair
        ]
        blocks.append(Details(title, excerpts))
    legend = tr(
        "Token by token, in {split}: ▲ marks a label that {name} finds at least {factor} times as "
        "likely as {baseline} does, and ▼ the reverse.",
        split=contrast.splits[1],
        name=run.name,
        baseline=baseline.name,
        factor=_FACTOR,
    )
    return [Paragraph(legend), *blocks] if blocks else [], examples


def _examples(run: Run, keys: list[str], segment: bool) -> dict[str, Example]:
    records = fetch_keys(run.dump, keys)
    # Of a long row, both runs must show the same part.
    starts = dict(records.select(key_column(), pl.col("position").list.first()).drop_nulls().rows())
    shown = display(run.dump, records, segment=segment, limit=_MAX_TOKENS, focus=starts)
    return {example.key: example for example in shown}


def _targets(example: Example) -> list[Token]:
    return [token for line in example.lines for token in line.tokens if token.score]


def _changes(before: list[Token], after: list[Token]) -> Iterator[tuple[int, Change]]:
    """By the target's index, since padding moves its position. None if the labels differ."""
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
    """Two runs' records may have one key."""
    note = join_sentences([tr("In {name}.", name=run.name), example.note or None])
    return replace(example, key=Public(key), note=note)
