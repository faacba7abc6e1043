"""Two or more runs as one document. The first is the baseline."""

import os
from collections.abc import Sequence
from typing import Literal

from analyze.compare.comparison import compare
from analyze.compare.contrast import Contrast
from analyze.compare.runs import Run
from analyze.dump import Dump, load
from analyze.errors import RanklensError
from analyze.report.blocks import labels
from analyze.report.comparison import changes, charts, tables, verdicts
from analyze.report.privacy import for_sharing
from reports.document import (
    Block,
    Callout,
    Document,
    Example,
    Language,
    Paragraph,
    Section,
)
from reports.locale import join_list, join_sentences, tr

# Raised when a key of the JSON changes its meaning or goes away.
_JSON_VERSION = 1


def build_comparison(
    dumps: Sequence[Dump | str | os.PathLike[str]],
    *,
    lang: Language = "en",
    text: bool = True,
    bleu_unit: Literal["characters", "words"] = "characters",
) -> Document:
    if isinstance(dumps, str) or len(dumps) < 2:
        raise RanklensError(tr("a comparison takes two or more dumps, the baseline first"))
    loaded = [dump if isinstance(dump, Dump) else load(dump) for dump in dumps]
    segment = bleu_unit == "words"
    found = compare(loaded, segment)
    runs, figures, by_run = found.runs, found.figures, found.contrasts
    blocks: list[Block] = [verdicts.verdict(runs, own[0]) for own in by_run]
    if "nll" not in figures:
        why = Paragraph(verdicts.VOCABULARIES if figures else verdicts.INCOMPARABLE)
        blocks.append(Callout("note", tr("Not all is comparable"), [why]))
    if figures and not all(map(runs[0].is_same_run, runs)):
        blocks.append(Paragraph(verdicts.SEEDS))
    if drawn := charts.curves(runs, figures, found.splits):
        blocks.append(Section("curves", tr("Curves"), drawn))
    examples: list[Example] = []
    for own in by_run:
        paired = next((one for one in own if one.paired), own[0])
        moved, shown = changes.token_by_token(runs, paired, segment) if text else ([], [])
        blocks.append(_section(runs, own, moved))
        examples += shown
    blocks += [
        Section("settings", tr("Settings"), [tables.settings(runs, found.settings)]),
        Section("findings", tr("Findings"), [tables.findings(runs)]),
    ]
    if figures:
        blocks.append(Paragraph(verdicts.method(found.bleu_unit), muted=True))
    data = {"version": _JSON_VERSION, **found.to_data(), "caveat": verdicts.SEEDS.say(lang)}
    names = [run.name for run in runs]
    title = tr("{others} against {name}", others=join_list(names[1:]), name=names[0])
    chosen = loaded[0].groups
    subtitle = tr("only {groups}", groups=labels.quoted(chosen)) if chosen else ""
    document = Document(title, blocks, subtitle, examples=examples, language=lang, data=data)
    if text:
        return document
    return for_sharing(document, [run.statistics for run in runs], names, chosen or ())


def _section(runs: list[Run], contrasts: list[Contrast], moved: list[Block]) -> Section:
    main = contrasts[0]
    names = runs[0].name, runs[main.run].name
    blocks: list[Block] = []
    for one in contrasts:
        split = verdicts.splits(one)
        note = join_sentences([verdicts.basis(one), *verdicts.non_finite(runs, one)])
        blocks += [tables.differences(names, one.differences, split), Paragraph(note, muted=True)]
    if any(band.outcome != "same" for band in main.bands):
        split = main.splits[0]
        title = tr("By token frequency, commonest first, {split}", split=split)
        blocks.append(tables.differences(names, main.bands, title))
    blocks += [*tables.tokens(names, main, runs[0]), *tables.examples(names, main), *moved]
    heading = tr("Differences") if len(runs) == 2 else names[1]
    return Section(f"run-{main.run + 1}", heading, blocks)
