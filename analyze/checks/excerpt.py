"""A finding's example: a row decoded as it was fed, cut down to the marked place."""

from itertools import groupby

from analyze.checks.evidence import Evidence
from analyze.checks.findings import ExampleLine, FindingExample, Side
from analyze.checks.rule import Marks
from analyze.examples.alignment import IGNORED
from analyze.examples.rows import Row

_BEFORE, _SHOWN = 16, 44  # tokens
_NO_LABEL = " ·"


def excerpt(evidence: Evidence, row: Row, marks: Marks) -> FindingExample:
    """Decode the sides of `row` that `marks` names, around the first marked position."""
    places = {side: {int(at) for at in found} for side, found in marks.items()}
    if evidence.task == "seq2seq" and "input" not in places:
        places = {"source": set(), **places}
    lines = tuple(_line(evidence, row, side, marked) for side, marked in places.items())
    positions = {at - row.label_offset for at in places.get("text", ())} | places.get(
        "labels", set()
    )
    return FindingExample(
        row.key,
        row.example_id,
        row.step,
        tuple(line for line in lines if line.runs),
        tuple(sorted(at + row.offset for at in positions)),
    )


def _line(evidence: Evidence, row: Row, side: Side, marked: set[int]) -> ExampleLine:
    fed = side in ("source", "input")
    vocabulary = evidence.source_vocabulary if fed else evidence.vocabulary
    by_side = {"text": row.tokens, "labels": row.labels, "decoder_input": row.decoder or []}
    ids = row.inputs if fed else by_side[side]
    marked = {at for at in marked if 0 <= at < len(ids)}
    start, end = (evidence.source_roles if fed else evidence.roles).trim(ids)
    # One pad stays on each side, as it may be BOS or EOS.
    pads = (evidence.source_roles if fed else evidence.roles).fillers | {IGNORED}
    start -= start > 0 and ids[start - 1] not in pads
    end += end < len(ids) and ids[end] not in pads
    start, end = min([start, *marked]), max([end, *(at + 1 for at in marked)])
    first = max(start, min(marked, default=0) - _BEFORE)
    shown = range(first, min(end, first + _SHOWN))
    texts = iter(vocabulary.spans([ids[at] for at in shown if ids[at] != IGNORED]))
    spans = [(_NO_LABEL if ids[at] == IGNORED else next(texts), at in marked) for at in shown]
    # The first token of a split character holds its text, so a mark on the others moves there.
    for at in reversed(range(1, len(spans))):
        if spans[at] == ("", True):
            spans[at - 1] = (spans[at - 1][0], True)
    spans = [("…", False)] * (first > start) + spans + [("…", False)] * (shown.stop < end)
    runs = groupby((span for span in spans if span[0]), lambda span: span[1])
    return ExampleLine(side, tuple(("".join(text for text, _ in run), mark) for mark, run in runs))
