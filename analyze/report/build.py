"""Build the report: read the dump once, then make each section and the first screen."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from analyze import stats
from analyze.checks.diagnosis import known_codes
from analyze.dump import Dump, load
from analyze.errors import RanklensError
from analyze.output import check_output, output_format, write_atomic
from analyze.progress import printable, track, working
from analyze.report.privacy import for_sharing
from analyze.report.section import ReportContext, ReportOptions, SectionResult, require_language
from analyze.report.sections import (
    about,
    checkpoints,
    classes,
    convergence,
    examples,
    findings,
    groups,
    optimizer,
    outcomes,
    probes,
    suspects,
    synonyms,
    terms,
    tokens,
)
from analyze.report.summary import plain_lines, summarize
from analyze.scan import scan_many
from analyze.scan.sampling import batch_index
from analyze.stats import learning
from reports.document import (
    Document,
    Language,
    Public,
    Section,
    say,
)
from reports.files import SUFFIXES, is_report, render_files
from reports.html.page import to_notebook
from reports.locale import tr

# In the order of the page. A module's name is its section's id and its key in the JSON.
SECTIONS = (
    findings,
    checkpoints,
    outcomes,
    classes,
    probes,
    convergence,
    groups,
    optimizer,
    examples,
    tokens,
    terms,
    suspects,
    synonyms,
    about,
)
# Increased when a key of the JSON report changes its meaning or goes away.
_JSON_VERSION = 1


@dataclass(frozen=True, repr=False)
class Report:
    """A finished report, from `analyze.build_report`. A notebook displays it as a page."""

    _document: Document
    _inputs: tuple[str, ...]

    @property
    def data(self) -> Mapping[str, Any]:
        """The report's metrics as plain values, under the keys of the JSON report."""
        return self._document.data

    def save(
        self,
        path: str | os.PathLike[str] = "report.html",
        *,
        live: bool = False,
        overwrite: bool = False,
    ) -> None:
        """Write the report to a file.

        Args:
            path: Ends in `.html`, `.json`, or `.md`, which puts its charts in a folder beside it.
            live: Whether an open page reloads when a later report is saved to its file.
            overwrite: Whether to replace a file that is not an earlier report.
        """
        save_document(replace(self._document, live=live), path, self._inputs, overwrite)

    def __repr__(self) -> str:
        """The first screen, as plain text."""
        return "\n".join(map(printable, plain_lines(self._document)))

    def _repr_html_(self) -> str:
        return to_notebook(self._document)


def check_destination(
    path: str | os.PathLike[str], inputs: Iterable[str], overwrite: bool = False
) -> None:
    """A report replaces an earlier report or an empty file, and any other only with `overwrite`."""
    output_format(path, SUFFIXES)
    if not is_report(Path(path)):
        is_empty = os.path.isfile(path) and not os.path.getsize(path)
        check_output(path, inputs, overwrite or is_empty)


def save_document(
    document: Document, path: str | os.PathLike[str], inputs: Sequence[str], overwrite: bool = False
) -> None:
    """Write a report or a comparison. `inputs` are the paths that must not be overwritten."""
    check_destination(path, inputs, overwrite)
    for file, content in render_files(document, Path(path)).items():
        write_atomic(file, content)


def build_report(
    dump: Dump | str | os.PathLike[str] = "dumps",
    *,
    lang: Language = "en",
    text: bool = True,
    terms: Iterable[str] = (),
    bleu_unit: Literal["characters", "words"] = "characters",
    ignore: Iterable[str] = (),
) -> Report:
    """Build the report of a training run, as `analyze report` does.

    Args:
        dump: The path of a dump. To choose a run, steps or splits, pass `analyze.load(...)`.
        lang: "en" or "zh".
        text: If False, the report holds no text, token or example id, so it can be shared.
        terms: Words or phrases whose ranks the report follows over steps.
        bleu_unit: Whether BLEU counts Chinese in "characters" or "words".
        ignore: Codes of findings to leave out.

    Example:
        >>> report = analyze.build_report("dumps")
        >>> report.save("report.html")
        >>> report.data["summary"]["learning"]
        'learning'
    """
    require_language(lang)
    if bleu_unit not in ("characters", "words"):
        raise RanklensError(
            tr("bleu_unit must be 'characters' or 'words', not {unit!r}", unit=bleu_unit)
        )
    options = ReportOptions(_listed(terms), bleu_unit == "words", known_codes(ignore), text)
    run = _read(dump if isinstance(dump, Dump) else load(dump), options)
    document = _document(run, lang)
    if not text:
        document = for_sharing(document, [run.stats], groups=[g.name for g in run.groups.each])
    # These stay phrases until here, so that `for_sharing` can hide the names in them.
    for finding in document.data["findings"]:
        finding.update({name: say(finding[name], "en") for name in findings.PHRASE_KEYS})
    summary = document.data["summary"]
    summary["verdict"] = say(summary["verdict"], lang)
    for entry in (summary, *summary["story"]):
        entry["text"] = say(entry["text"], lang)
    return Report(document, (run.dump.path,))


def _listed(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def _read(dump: Dump, options: ReportOptions) -> ReportContext:
    jobs = [*stats.jobs(dump), *learning.jobs(dump), batch_index(dump)]
    for module in SECTIONS:
        jobs += module.jobs(dump, options) if hasattr(module, "jobs") else []
    scan_many(dump, jobs)
    with working(tr("computing the metrics")):
        return ReportContext(dump, stats.statistics(dump, options.segment), options)


def _document(run: ReportContext, language: Language) -> Document:
    modules = track(SECTIONS, tr("writing the sections"))
    made = ((module.__name__.rpartition(".")[2], module.section(run)) for module in modules)
    parts = {part.name or name: part for name, part in made if part}
    overview, summary = summarize(run, parts)
    sections = [Section(Public(name), part.title, part.blocks) for name, part in parts.items()]
    return Document(
        title=about.title(run),
        blocks=sections,
        subtitle=about.subtitle(run),
        overview=overview,
        examples=examples.page_examples(run, [SectionResult("", overview.blocks), *parts.values()]),
        language=language,
        data=_data(run, parts, summary),
    )


def _data(
    run: ReportContext, parts: Mapping[str, SectionResult], summary: dict[str, Any]
) -> dict[str, Any]:
    data = {"version": _JSON_VERSION, "run": about.facts(run), "curves": {}, "totals": {}}
    data |= {"checkpoints": [], "best_checkpoint": None}
    for name, part in parts.items():
        data |= {**part.top_data, **({name: part.data} if part.data else {})}
    return data | {"summary": summary}
