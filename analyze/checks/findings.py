"""The results of the checks: findings, categories and the whole diagnosis."""

from dataclasses import dataclass
from typing import Any, Literal

from reports.locale import Phrase, tr

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
Side = Literal[
    "source", "text", "input", "decoder_input", "labels", "prompt", "reference", "before", "after"
]  # fmt: skip
CategoryState = Literal["broken", "proven", "watched", "unchecked"]
CATEGORY_TITLES: dict[str, Phrase] = {
    "context": tr("Attention"),
    "loss": tr("Loss computation"),
    "updates": tr("Weight updates"),
    "resume": tr("Resuming"),
    "format": tr("Input format"),
    "turns": tr("Loss mask"),
    "data": tr("Data"),
    "steadiness": tr("Stability"),
    "objective": tr("Training signal"),
    "results": tr("Training results"),
}


@dataclass(frozen=True)
class ExampleLine:
    """One side of an example as text, in pieces that are marked or not."""

    side: Side
    runs: tuple[tuple[str, bool], ...]

    def __str__(self) -> str:
        return "".join(f"⟦{text}⟧" if marked else text for text, marked in self.runs)


@dataclass(frozen=True)
class FindingExample:
    """A recorded row, or a default probe, that shows a finding."""

    key: str  # the record's. A default probe has an empty key, and a `split`
    example_id: str
    step: int
    lines: tuple[ExampleLine, ...]
    positions: tuple[int, ...]  # the marked places in the row's labels
    split: str = ""


@dataclass(frozen=True)
class Finding:
    """One problem that a check has found. Only `example` holds any of the user's text.

    Attributes:
        code: The check's name, such as "eos-masked".
        severity: "error", "warning" or "note".
        title: The problem in a few words. `str(title)` gives the text.
        message: What was seen in this run.
        fix: The usual fix, in the terms of the trainer that was used.
        confirmed: False if what was seen could also have another cause.
        first_step: The first step that shows the problem.
        last_step: The last step that shows it.
        affected: How many of the `examined` items show it.
        examined: How many items were checked in those steps.
        unit: What the items are: "examples", "tokens", "batches" or "steps".
        example: A row that shows the problem, if it is about rows.
        symptoms: The codes of other checks that failed because of this problem.
    """

    code: str
    severity: Severity
    title: Phrase
    message: Phrase
    fix: Phrase
    confirmed: bool
    first_step: int
    last_step: int
    affected: int
    examined: int
    unit: str
    example: FindingExample | None
    symptoms: tuple[str, ...] = ()

    @property
    def certainty(self) -> str:
        """The JSON's word for `confirmed`: "proof" or "suspicion"."""
        return "proof" if self.confirmed else "suspicion"

    def to_data(self, text: bool = True) -> dict[str, Any]:
        """The finding as in `analyze check --json`. With `text=False`, without its example."""
        example = self.example if text else None
        return {
            "code": self.code,
            "severity": self.severity,
            "message": self.message.en,
            "title": self.title.en,
            "certainty": self.certainty,
            "first_step": self.first_step,
            "last_step": self.last_step,
            "affected": self.affected,
            "examined": self.examined,
            "unit": self.unit,
            "example": example
            and {"example_id": example.example_id, "step": example.step}
            | {line.side: str(line) for line in example.lines},
            "fix": self.fix.en,
            "symptoms": list(self.symptoms),
        }


@dataclass(frozen=True)
class Skipped:
    """A check that could not run, with the arguments of its `CannotRun`."""

    code: str
    reason: Phrase
    option: str = ""


@dataclass(frozen=True)
class Category:
    """The codes of a category of checks, by outcome. The names are those of the JSON."""

    name: str  # a key of CATEGORY_TITLES
    proven: tuple[str, ...]  # passed an experiment that would have shown the fault
    watched: tuple[str, ...]  # found nothing, or only made a note
    broken: tuple[str, ...]  # found an error or a warning
    skipped: tuple[str, ...]
    options: tuple[str, ...]  # the recorder's arguments that would check more
    state: CategoryState
    applies: bool = True  # False for "resume" without a resume, or "updates" in a scored corpus

    @property
    def title(self) -> Phrase:
        return CATEGORY_TITLES[self.name]

    def to_data(self) -> dict[str, Any]:
        lists = ("proven", "watched", "broken", "skipped", "options")
        head = {"name": self.name, "title": self.title.en, "state": self.state}
        return head | {name: list(getattr(self, name)) for name in lists}


@dataclass(frozen=True)
class Diagnosis:
    """The result of `analyze.diagnose`. Checks for other tasks are in none of its lists.

    Attributes:
        findings: What was found, the most severe first.
        skipped: The checks that could not run.
        passed: The codes of the checks that found nothing.
        ignored: The codes that were found, but that the caller asked to ignore.
        split: The split whose examples were checked.
        examples: How many of its examples the checks read.
        recorded_examples: How many of its examples the dump has.
        promises: The outcomes by category of checks.
        lost_files: How many of the dump's files are corrupted or missing.
        readable: False if there are no records, or if most of a table is lost.
        scored_fraction: Below 1 if `analyze score` has not finished. None for a training run.
        limits: Sentences about what the checks did not cover, and about poor generated text.
        best_checkpoint: Sentences that name the best checkpoint, if one could be chosen.
    """

    findings: tuple[Finding, ...]
    skipped: tuple[Skipped, ...]
    passed: tuple[str, ...]
    ignored: tuple[str, ...]
    split: str
    examples: int
    recorded_examples: int
    promises: tuple[Category, ...] = ()
    lost_files: int = 0
    readable: bool = True
    scored_fraction: float | None = None
    limits: tuple[Phrase, ...] = ()
    best_checkpoint: Phrase | None = None

    @property
    def problems(self) -> list[Finding]:
        """The errors and the warnings."""
        return [finding for finding in self.findings if finding.severity != "note"]

    @property
    def not_run(self) -> list[Skipped]:
        """The skipped checks of the categories that apply to the run."""
        codes = {code for item in self.promises if item.applies for code in item.skipped}
        return [item for item in self.skipped if item.code in codes]

    def has_fault(self, strict: bool = False) -> bool:
        """Whether there is an error or, with `strict`, a warning."""
        return any(finding.severity in SEVERITIES[: 1 + strict] for finding in self.findings)

    def fails(self, strict: bool = False) -> bool:
        """Whether there is a fault, or too much of the dump is lost to rule one out."""
        return self.exit_status(strict) > 0

    def exit_status(self, strict: bool = False) -> int:
        """The exit status of `analyze check`: 1 for a fault, 2 for a damaged dump, else 0."""
        if self.has_fault(strict):
            return 1
        return 0 if self.readable and not self.lost_files else 2

    def to_data(self, text: bool = True) -> dict[str, Any]:
        """The result as in `analyze check --json`. With `text=False`, without examples."""
        return {
            "findings": [finding.to_data(text) for finding in self.findings],
            "skipped": [
                {"code": item.code, "reason": item.reason.en, "option": item.option or None}
                for item in self.skipped
            ],
            "passed": list(self.passed),
            "ignored": list(self.ignored),
            "split": self.split,
            "examples": self.examples,
            "recorded_examples": self.recorded_examples,
            "promises": [category.to_data() for category in self.promises],
            "lost_files": self.lost_files,
            "readable": self.readable,
            "scored_fraction": self.scored_fraction,
            "limits": [sentence.en for sentence in self.limits],
        }
