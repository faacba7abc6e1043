"""One real row, token by token, with its targets marked."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from analyze.checks.evidence import Evidence
from analyze.dump import Dump
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import IGNORED
from dumper.format import TRAIN
from reports.document import Block, Marked, Paragraph, Span, Strong
from reports.locale import tr

_EDGE = 40  # tokens shown at each end of a long stretch
_REPEATS = 4  # of one token, as of padding, are counted and not shown
_BAR = "│"


def show_row(dump: Dump) -> tuple[Block, ...]:
    """The first row that has a target, or else the first."""
    evidence = Evidence(dump.select(splits=TRAIN), 1_000)
    rows = evidence.all_rows
    row = next((row for row in rows if any(row.supervised)), rows[0])
    # Nothing comes before a row's first token to predict it.
    marks = [on and not (row.shift and at == row.lag == 0) for at, on in enumerate(row.supervised)]
    title = tr(
        "A training row, as the model gets it. Its {targets:,} targets are marked.",
        targets=sum(marks),
    )
    text = _tokens(evidence.vocabulary, row.tokens, marks)
    if evidence.task == "causal":
        return Paragraph(Strong(title)), Paragraph(text)
    fed = _tokens(evidence.source_vocabulary, row.inputs, [False] * len(row.inputs))
    return (
        Paragraph(Strong(title)),
        Paragraph((tr("Input: "), *fed)),
        Paragraph((tr("Labels: "), *text)),
    )


def _tokens(vocabulary: Vocabulary, ids: Sequence[int], marks: Sequence[bool]) -> tuple[Span, ...]:
    known = iter(vocabulary.tokens([id_ for id_ in ids if id_ != IGNORED]))
    pieces = ["·" if id_ == IGNORED else next(known) for id_ in ids]
    spans: list[Span] = []
    for marked, stretch in groupby(zip(pieces, marks, strict=True), lambda pair: pair[1]):
        shown = list(_counted([piece for piece, _ in stretch]))
        if len(shown) > 3 * _EDGE:
            shown[_EDGE:-_EDGE] = [f" … {len(shown) - 2 * _EDGE:,} … "]
        # A real space, so that a line can break before a word.
        text = _BAR.join(shown).replace(f"{_BAR}␣", f"{_BAR} ")
        spans.append(Marked(text) if marked else text)
    return tuple(spans)


def _counted(pieces: list[str]) -> Iterator[str]:
    for piece, same in groupby(pieces):
        count = len(list(same))
        yield from [f"{piece}×{count:,}"] if count >= _REPEATS else [piece] * count
