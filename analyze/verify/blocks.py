"""The parts of a verification, as blocks of a document."""

import math
from collections.abc import Sequence

from analyze.verify.answers import AnswerPair
from analyze.verify.findings import Mismatch, Outcome
from analyze.verify.weights import Distance, WeightComparison, describe_difference
from reports.document import (
    Block,
    Bullets,
    Callout,
    Cell,
    Column,
    Paragraph,
    Piece,
    Public,
    Strong,
    Table,
    Verbatim,
)
from reports.locale import Phrase, join_list, join_sentences, tr

ANSWERS_ONLY = tr(
    "This server cannot score tokens, so only its answers and the lengths of its prompts were "
    "compared. That shows a missing fine-tune and most template mistakes. It does not show which "
    "checkpoint this is, a wrong adapter scale or the cost of quantization. For those, verify the "
    "file or the folder that the server loads."
)
UNKNOWN_PRECISION = tr(
    "The server does not tell its precision, so the limit is that of 4-bit quantization. If the "
    "model is not quantized, pass --dtype for a stricter test."
)
_PARTS = {
    "prompt": tr("Prompt: "),
    "stop_tokens": tr("Stop tokens: "),
    "weights": tr("Weights: "),
    "answers": tr("Answers: "),
}
_VISIBLE_DIFFERENCE = 0.005  # of a probability


def describe_match(weights: WeightComparison) -> Phrase:
    """The figures of an export that matches a checkpoint."""
    match, last = weights.reference, weights.distances[-1].weights.step
    figures = tr(
        "The export keeps {kept:.0%} of the fine-tune. Its log-probabilities differ from the "
        "recorded ones by {difference} on average, where rounding explains up to {limit:g}.",
        kept=match.kept.value,
        difference=describe_difference(match.mean_difference),
        limit=weights.limit,
    )
    earlier = tr("This is an earlier checkpoint: the run went on to step {step:,}.", step=last)
    alike = tr(
        "The scores cannot tell it from the checkpoints of these steps: {steps}.",
        steps=join_list(map(str, weights.alike)),
    )
    is_earlier = match.weights.step < last
    return join_sentences(
        [earlier if is_earlier else None, figures, alike if weights.alike else None]
    )


def parts(outcomes: dict[str, Outcome]) -> Bullets:
    """A line for each part that was compared, or could not be."""
    return Bullets(
        [
            (
                Strong(_PARTS[part]),
                one.summary if one.is_checked else tr("not checked: {why}", why=one.summary),
            )
            for part, one in outcomes.items()
        ]
    )


def callout(mismatch: Mismatch) -> Callout:
    """One finding: what was seen, the evidence and the fix."""
    fix = Paragraph((Strong(tr("Usual fix: ")), mismatch.fix))
    content = [Paragraph(mismatch.message), *mismatch.evidence, fix]
    return Callout("error", mismatch.title, content, Public(mismatch.code))


def weight_tables(weights: WeightComparison) -> list[Block]:
    """The export against each checkpoint, and the labels that differ most."""
    columns = [
        Column(tr("Compared with")),
        Column(tr("Mean difference"), "number"),
        Column(tr("Same top token"), "percent"),
        Column(tr("Saved at")),
    ]
    method = tr(
        "The mean is over {count:,} predictions, on fixed examples that were scored during "
        "training. Each is the log-probability of one answer token, or of the correct class.",
        count=weights.targets,
    )
    unscored = tr(
        "The engine could not score {count:,} more answer tokens.", count=weights.unscored
    )
    found: list[Block] = [
        Table(columns, [_distance_row(distance) for distance in weights.distances]),
        Paragraph(join_sentences([method, unscored if weights.unscored else None]), muted=True),
    ]
    rows = [
        (token.context, Piece(token.token), token.trained, token.exported)
        for token in weights.tokens
        if abs(token.trained - token.exported) > _VISIBLE_DIFFERENCE
    ]
    if rows:
        columns = [
            Column(tr("Context")),
            Column(tr("Correct answer")),
            Column(tr("Step {step:,}", step=weights.reference.weights.step), "percent"),
            Column(tr("Export"), "percent"),
        ]
        found.append(Table(columns, rows, tr("The predictions that differ most")))
    return found


def answers(pairs: Sequence[AnswerPair]) -> list[Block]:
    """Each prompt, with the trained model's answer and the export's."""
    found: list[Block] = []
    for pair in pairs:
        lines = (
            [(tr("Both: "), Verbatim(pair.trained))]
            if pair.is_same
            else [
                (tr("In training: "), Verbatim(pair.trained)),
                (tr("In the export: "), Verbatim(pair.exported)),
            ]
        )
        found.append(Bullets([(Strong(_PARTS["prompt"]), Verbatim(pair.prompt)), *lines]))
    return found


def _distance_row(distance: Distance) -> list[Cell]:
    weights = distance.weights
    name = tr("Base model") if weights.is_base else tr("Step {step:,}", step=weights.step)
    difference = round(distance.mean_difference, 4)
    figures = (difference, distance.same_top_token)
    return [name, *(None if math.isnan(value) else value for value in figures), weights.path or ""]
