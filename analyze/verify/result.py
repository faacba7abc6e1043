"""The result of `analyze.verify`, as Python values, as JSON and as a document."""

import io
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from analyze.verify import blocks
from analyze.verify.answers import AnswerPair
from analyze.verify.findings import Mismatch, Outcome
from analyze.verify.weights import Distance, WeightComparison
from reports.document import Block, Document, Overview, Paragraph, Section, Strong
from reports.locale import Phrase, join_list, join_sentences, tr
from reports.terminal import print_blocks


@dataclass(frozen=True, repr=False, kw_only=True)
class Verification:
    """Whether an export is the trained model. Printing it shows what `analyze verify` prints.

    Attributes:
        model: What was verified: a path, a URL, or the class of a model in memory.
        run: The name of the run that it was compared with.
        engine: What ran the model, such as "transformers" or "llama.cpp".
        precision: The export's precision, or None if the engine does not tell.
        training_precision: The precision in which the run scored its probes.
        outcomes: What was seen for "prompt", "stop_tokens" and "weights", and for "answers" if
            they have a finding.
        weights: The comparison of the scores. None if the engine cannot score.
        answers: A few greedy answers, beside the recorded ones.
        lang: The language in which it is printed.
    """

    model: str
    run: str
    engine: str
    precision: str | None = None
    training_precision: str
    outcomes: dict[str, Outcome]
    weights: WeightComparison | None = None
    answers: Sequence[AnswerPair] = ()
    lang: str = "en"

    @property
    def findings(self) -> list[Mismatch]:
        """The differences, in the order in which a request is served."""
        return [outcome.mismatch for outcome in self.outcomes.values() if outcome.mismatch]

    @property
    def verdict(self) -> Literal["same", "close", "different"]:
        """The verdict. "close" means a difference that the export's precision explains."""
        if self.findings:
            return "different"
        return "same" if self.weights and self.weights.is_same else "close"

    @property
    def step(self) -> int | None:
        """The step of the checkpoint whose weights the export has, or None if none matches."""
        outcome = self.outcomes["weights"]
        matches = self.weights and outcome.is_checked and not outcome.mismatch
        return self.weights.reference.weights.step if self.weights and matches else None

    def to_data(self) -> dict[str, Any]:
        """The result as in `analyze verify --json`."""
        weights = self.weights
        return {
            "verdict": self.verdict,
            "step": self.step,
            "findings": [finding.to_data() for finding in self.findings],
            "model": self.model,
            "run": self.run,
            "engine": self.engine,
            "precision": self.precision,
            "training_precision": self.training_precision,
            "not_checked": {
                part: outcome.summary.en
                for part, outcome in self.outcomes.items()
                if not outcome.is_checked
            },
            "weights": weights
            and _distance_data(weights.reference)
            | {"targets": weights.targets, "unscored": weights.unscored, "limit": weights.limit}
            | {"alike_steps": weights.alike},
            "checkpoints": [_distance_data(one) for one in weights.distances] if weights else [],
            "tokens": [_finite(asdict(token)) for token in weights.tokens] if weights else [],
            "answers": [asdict(pair) for pair in self.answers],
        }

    def to_document(self) -> Document:
        """The result for `reports` to render."""
        level: Any = "error" if self.findings else "ok"
        return Document(
            tr("Verification of {model}", model=self.model),
            self._sections(),
            self._subtitle(),
            language=self.lang,
            data=self.to_data(),
            overview=Overview(self._headline(), level, self._explanation()),
        )

    def to_blocks(self, details: bool = True) -> list[Block]:
        """The result for a terminal, with the verdict first. `details` adds the tables."""
        findings, *others = self._sections()
        opening = [Paragraph(Strong(self._headline())), *self._explanation(), *findings.blocks]
        return [*opening, *(others if details else ()), Paragraph(self._subtitle(), muted=True)]

    def __repr__(self) -> str:
        text = io.StringIO()
        print_blocks(self.to_blocks(), language=self.lang, file=text)
        return text.getvalue().rstrip()

    def _headline(self) -> Phrase:
        if self.findings:
            return tr("Different: {title}", title=self.findings[0].title)
        if self.step is None:
            return tr("Close: the server passes. It answers like the trained model")
        if self.verdict == "same":
            return tr("Same: this is the trained model of step {step:,}", step=self.step)
        return tr(
            "Close: the export passes. It is the trained model of step {step:,}, after rounding",
            step=self.step,
        )

    def _subtitle(self) -> Phrase:
        return tr(
            "{model} ({engine}) against run {run} ({precision})",
            model=self.model,
            engine=join_list([self.engine, self.precision]),
            run=self.run,
            precision=self.training_precision,
        )

    def _explanation(self) -> list[Block]:
        if self.weights is None:
            return [] if self.findings else [Paragraph(blocks.ANSWERS_ONLY)]
        if self.findings:
            return []
        unknown = None if self.precision else blocks.UNKNOWN_PRECISION
        return [Paragraph(join_sentences([blocks.describe_match(self.weights), unknown]))]

    def _sections(self) -> list[Section]:
        found: list[Block] = [blocks.parts(self.outcomes), *map(blocks.callout, self.findings)]
        sections = [Section("findings", tr("Findings"), found)]
        if self.weights:
            sections.append(Section("weights", tr("Weights"), blocks.weight_tables(self.weights)))
        if self.answers:
            sections.append(Section("answers", tr("Greedy answers"), blocks.answers(self.answers)))
        return sections


def _distance_data(distance: Distance) -> dict[str, Any]:
    weights = distance.weights
    figures = ("mean_difference", "same_top_token", "loss", "recorded_loss")
    data: dict[str, Any] = {"step": weights.step, "is_base": weights.is_base, "path": weights.path}
    data |= {"kept": distance.kept.value} | {name: getattr(distance, name) for name in figures}
    return _finite(data)


def _finite(data: dict[str, Any]) -> dict[str, Any]:
    """JSON has no NaN."""
    return {
        k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in data.items()
    }
