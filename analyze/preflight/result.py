"""A diagnosis that shows itself: in a terminal, and in a notebook."""

import io
from dataclasses import dataclass

from analyze.checks.findings import Diagnosis
from analyze.report.sections import findings
from dumper.dry_run import DryRun
from dumper.format import TRAIN
from reports.document import Block, Bullets, Paragraph, Strong
from reports.html.body import Body
from reports.locale import Phrase, join_sentences, tr
from reports.terminal import print_blocks


@dataclass(frozen=True, repr=False, kw_only=True)
class Preflight(Diagnosis):
    """In its findings, a step is a batch of the loader."""

    row: tuple[Block, ...]
    extent: Phrase  # what was read and run
    remarks: tuple[str, ...]  # of the recorder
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
            blocks += [Paragraph(tr("The recorder says:")), Bullets(self.remarks)]
        blocks.append(findings.categories(self))
        if not_run := findings.count_not_run(self):
            hint = tr("The result's `skipped` lists them.")
            blocks.append(Paragraph(join_sentences([not_run, hint])))
        verdict = Paragraph(Strong(findings.verdict(self)))
        return [*blocks, Paragraph(self.extent, muted=True), verdict]


def extent(done: DryRun, diagnosis: Diagnosis) -> Phrase:
    rows = done.rows[TRAIN]
    held_out = sum(done.rows.values()) - rows
    return join_sentences(
        [
            tr("Read all {rows:,} training rows.", rows=rows)
            if done.whole
            else tr("Read the first {rows:,} training rows.", rows=rows),
            tr("Held them against {rows:,} evaluation rows.", rows=held_out) if held_out else None,
            tr("The checks of the text read {count:,} examples.", count=diagnosis.examples)
            if diagnosis.examples < diagnosis.recorded_examples
            else None,
            tr("Rows that the model was run on: {rows:,}.", rows=done.model_rows)
            if done.model_rows
            else None,
            tr("Long ones were shortened for it.") if done.shortened else None,
        ]
    )
