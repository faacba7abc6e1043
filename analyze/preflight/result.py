"""The result of `preflight`, and how it is shown in a terminal and in a notebook."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from analyze.checks.evidence import Evidence
from analyze.checks.findings import Diagnosis
from analyze.dump import Dump
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import IGNORED
from analyze.report.sections import findings
from dumper.dry_run import DryRun
from dumper.format import TRAIN
from reports.document import Block, Bullets, Marked, Paragraph, Span, Strong
from reports.html.body import Body
from reports.locale import Phrase, join_sentences, tr
from reports.terminal import print_blocks

_EDGE = 40  # tokens that are shown at each end of a long stretch
_REPEATS = 4  # this many repeats of one token, such as padding, are shown as a count
_BAR = "│"


@dataclass(frozen=True, repr=False, kw_only=True)
class Preflight(Diagnosis):
    """A `Diagnosis` from before training. In its findings, a step is a batch of the loader."""

    row: tuple[Block, ...]
    coverage: Phrase  # what was read and run
    remarks: tuple[str, ...]  # the recorder's warnings
    lang: str

    def __repr__(self) -> str:
        text = io.StringIO()
        print_blocks(self._blocks(), language=self.lang, file=text)
        return text.getvalue().rstrip()

    def _repr_html_(self) -> str:
        markup = Body(self.lang, ()).blocks(self._blocks(), 3)
        # Without it, a notebook takes the text between two dollar signs for a formula.
        return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'

    def _blocks(self) -> list[Block]:
        blocks = [*self.row, *map(findings.callout, self.findings)]
        if self.remarks:
            blocks += [Paragraph(tr("Warnings while recording:")), Bullets(self.remarks)]
        blocks.append(findings.categories(self))
        if not_run := findings.count_not_run(self):
            hint = tr("The result's attribute skipped lists them.")
            blocks.append(Paragraph(join_sentences([not_run, hint])))
        verdict = Paragraph(Strong(findings.verdict(self)))
        return [*blocks, Paragraph(self.coverage, muted=True), verdict]


def describe_coverage(done: DryRun, diagnosis: Diagnosis) -> Phrase:
    """How many rows the dry run read, and how many it passed through the model."""
    rows = done.rows[TRAIN]
    held_out = sum(done.rows.values()) - rows
    return join_sentences(
        [
            tr("Read all {rows:,} training rows.", rows=rows)
            if done.whole
            else tr("Read the first {rows:,} training rows.", rows=rows),
            tr("Compared them with {rows:,} evaluation rows.", rows=held_out) if held_out else None,
            tr("The text of {count:,} examples was checked.", count=diagnosis.examples)
            if diagnosis.examples < diagnosis.recorded_examples
            else None,
            tr("Rows passed through the model: {rows:,}.", rows=done.model_rows)
            if done.model_rows
            else None,
            tr("Long rows were shortened for the model.") if done.shortened else None,
        ]
    )


def show_row(dump: Dump) -> tuple[Block, ...]:
    """The first row that has a target, token by token, with its targets marked."""
    evidence = Evidence(dump.select(splits=TRAIN), 1_000)
    rows = evidence.all_rows
    row = next((row for row in rows if any(row.supervised)), rows[0])
    # Nothing comes before a row's first token to predict it.
    marks = [on and not (row.shift and at == row.lag == 0) for at, on in enumerate(row.supervised)]
    title = tr(
        "A training row as the model receives it. The {targets:,} tokens in the loss are marked.",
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
