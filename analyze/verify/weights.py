"""Which recorded checkpoint is the export, and is the rest of the difference only rounding?"""

import math
from dataclasses import dataclass

import numpy as np

from analyze.dump.ragged import Array
from analyze.models.engines.base import QUANTIZED, Engine, coarsest
from analyze.verify import causes
from analyze.verify.findings import Mismatch, Outcome
from analyze.verify.recording import Recording, Weights, added_ids
from analyze.verify.scores import Replay, Scores, Slope, mean, replay, same_top, slope
from dumper.format import CLASS_TASKS
from reports.locale import Phrase, join_sentences, tr

# The largest mean difference of the labels' log-probabilities that each precision explains.
# benchmarks/exports measures what right exports have.
LIMITS = {
    "float32": 0.005,
    "float16": 0.02,
    "bfloat16": 0.08,
    "8-bit": 0.1,
    "int8": 0.3,
    "4-bit": 0.45,
}
# How far from 1 the kept fraction of the fine-tune can be, beyond its standard errors. Rounding
# the weights to bfloat16 already removes the smallest updates.
_KEPT_TOLERANCE = 0.12
_ERRORS = 3.0  # standard errors that chance does not explain
# Two runs of one float32 model differ by this much on other hardware.
_NO_CHANGE = 1e-4
# With these causes, the nearest checkpoint is near only by accident.
_AGAINST_FINAL = ("base-model", "scaled-up", "scaled-down", "added-tokens")
_SHOWN_TOKENS, _CONTEXT_TOKENS = 5, 8


@dataclass(frozen=True)
class Distance:
    """The export against one recorded state of the weights, on the targets that both scored.

    Attributes:
        weights: The recorded state.
        mean_difference: The mean absolute difference of the labels' log-probabilities.
        same_top_token: The fraction of targets with the same top token. NaN if it is not known.
        kept: How much of the change from the base model to this state the export has.
        loss: The export's mean negative log-probability of the labels.
        recorded_loss: The same for this state.
    """

    weights: Weights
    mean_difference: float
    same_top_token: float
    kept: Slope
    loss: float
    recorded_loss: float


@dataclass(frozen=True)
class TokenDifference:
    """A label, the text before it, and its probability in the trained model and in the export."""

    context: str
    token: str
    trained: float
    exported: float


@dataclass(frozen=True)
class WeightComparison:
    """The result of scoring the probes with the export.

    Attributes:
        outcome: The mismatch or the summary. It is unchecked if the scores cannot decide.
        reference: The checkpoint that matches or, if none does, the one that was compared.
        distances: To the base model and to each checkpoint.
        alike: The steps of other checkpoints that the scores cannot tell from `reference`.
        tokens: The labels whose probabilities differ most.
        targets: How many targets were compared.
        unscored: How many more the engine could not score.
        limit: The largest mean difference that the precisions explain.
        is_same: Whether the export has the training's precision, or the very same scores.
    """

    outcome: Outcome
    reference: Distance
    distances: list[Distance]
    alike: list[int]
    tokens: list[TokenDifference]
    targets: int
    unscored: int
    limit: float
    is_same: bool


def find_small_vocabulary(engine: Engine, recording: Recording) -> Mismatch | None:
    """A model that lacks an embedding cannot even be run on the probes."""
    largest = max(max(probe.request.input_ids) for probe in recording.probes)
    if (
        recording.dump.task == "seq2seq"
        and recording.dump.source_vocabulary is recording.dump.vocabulary
    ):
        largest = max(largest, *(max(probe.request.targets) for probe in recording.probes))
    if engine.vocabulary_size is not None and largest >= engine.vocabulary_size:
        return causes.small_vocabulary(engine.vocabulary_size, largest)
    return None


def compare_weights(engine: Engine, recording: Recording) -> WeightComparison:
    """Score the probes with the export, and compare token by token."""
    return _Judge(engine, recording, replay(engine, recording)).compare()


class _Judge:
    def __init__(self, engine: Engine, recording: Recording, replayed: Replay) -> None:
        self.engine, self.recording, self.replayed = engine, recording, replayed
        self.exported = replayed.exported
        # A server that does not tell its precision may be quantized.
        self.precision = coarsest(engine.precision or "4-bit", recording.precision) or "4-bit"
        self.limit = LIMITS[self.precision]
        self.is_quantized = self.precision in QUANTIZED
        # Under rounding errors, a weak adapter could pass for some step that was never saved.
        self.checkpoints = [
            weights
            for weights in recording.trained
            if weights.path or weights is recording.trained[-1] or self.precision == "float32"
        ]
        self.scores = {w: replayed.recorded(w) for w in (recording.base, *self.checkpoints)}
        added = () if recording.dump.task in CLASS_TASKS else added_ids(recording.dump.vocabulary)
        self.is_added = np.isin(replayed.labels, list(added))
        # A new token changes so much that it would outweigh everything else that was learned.
        self.ordinary = ~self.is_added | (self.is_added.mean() > 0.5)

    def compare(self) -> WeightComparison:
        distances = {weights: self._distance(weights) for weights in self.scores}
        nearest, alike = self._nearest()
        reference = distances[nearest]
        mismatch = self._mismatch(reference, distances[self.recording.base])
        if mismatch and mismatch.cause in _AGAINST_FINAL:
            reference = distances[self.checkpoints[-1]]
        mismatch = mismatch or self._class_names()
        has_same_rounding = self.precision == self.recording.precision and not self.is_quantized
        return WeightComparison(
            outcome=Outcome.of(mismatch) if mismatch else self._without_mismatch(reference),
            reference=reference,
            distances=[
                distance
                for weights, distance in distances.items()
                if weights.is_base or weights.path or weights in (nearest, self.checkpoints[-1])
            ],
            alike=[] if mismatch else alike,
            tokens=self._most_different(self.scores[reference.weights]),
            targets=len(self.replayed.targets),
            unscored=self.replayed.unscored,
            limit=self.limit,
            is_same=has_same_rounding or reference.mean_difference <= _NO_CHANGE,
        )

    def _distance(self, weights: Weights) -> Distance:
        scores, base = self.scores[weights], self.scores[self.recording.base]
        change = self.exported.logprobs - scores.logprobs
        return Distance(
            weights,
            mean_difference=mean(np.abs(change)),
            same_top_token=same_top(self.exported, scores),
            kept=slope(self.exported, base, scores, self.ordinary),
            loss=-mean(scores.logprobs + change),
            recorded_loss=-mean(self.exported.logprobs - change),
        )

    def _nearest(self) -> tuple[Weights, list[int]]:
        """The checkpoint that fits best, and the steps of the saved ones that tie with it."""
        # On all labels: late checkpoints may differ in little but a new token.
        best, *others = self._best_of(np.ones_like(self.ordinary))
        return best, sorted(weights.step for weights in others if weights.path)

    def _best_of(self, where: Array) -> list[Weights]:
        """The latest checkpoint that no earlier one beats clearly, then those that tie with it.

        They are compared in pairs, since not every step scored the same probes.
        """

        def beats(one: Weights, other: Weights) -> bool:
            found = slope(self.exported, self.scores[other], self.scores[one], where)
            # Coarse rounding raises the loss, which alone can look like an earlier checkpoint.
            ours, theirs = (
                np.abs(self.exported.logprobs - self.scores[own].logprobs) for own in (one, other)
            )
            return found.value - 2 * found.error > 0.5 and mean((ours - theirs)[where]) < 0

        best, *earlier = self.checkpoints[::-1]
        for other in earlier:
            best = other if beats(other, best) else best
        return [
            best,
            *(one for one in self.checkpoints if one is not best and not beats(best, one)),
        ]

    def _mismatch(self, nearest: Distance, base: Distance) -> Mismatch | None:
        scores, final = self.scores[nearest.weights], self._distance(self.checkpoints[-1])
        broken = np.isnan(self.exported.logprobs) & ~np.isnan(scores.logprobs)
        if broken.any():
            return causes.not_finite(int(broken.sum()), len(broken))
        is_near = nearest.mean_difference <= self.limit
        if self.engine.random_weights and nearest.mean_difference > LIMITS["float32"]:
            return causes.random_weights(self.engine.random_weights, _figures(final, self.limit))
        has_changed = self._change(final.weights) > _NO_CHANGE
        is_scaled = has_changed and self._is_scaled(nearest)
        if is_near and not is_scaled and self._is_told_from_base(nearest):
            return self._at_added_tokens(scores)
        if has_changed and self._is_base(base, final):
            if self.recording.dump.task in CLASS_TASKS:
                return causes.untrained_classifier(final.mean_difference)
            return causes.finetune_missing(
                tr(
                    "The export keeps {kept:.0%} of the fine-tune. Its log-probabilities differ "
                    "from the base model's by {base} on average, and from the trained model's "
                    "by {trained:.3f}.",
                    kept=max(final.kept.value, 0),
                    base=describe_difference(base.mean_difference),
                    trained=final.mean_difference,
                )
            )
        if is_near and not is_scaled:
            return self._at_added_tokens(scores)
        if has_changed and self._scale_explains(final):
            cause = causes.scaled_up if final.kept.value > 1 else causes.scaled_down
            return cause(_figures(final, self.limit))
        # A token that was lost makes an earlier checkpoint seem nearer than it is.
        if mismatch := self._at_added_tokens(self.scores[self._best_of(self.ordinary)[0]]):
            return mismatch
        is_noise = self.is_quantized and not is_scaled and self.engine.precision is not None
        cause = causes.coarse_quantization if is_noise else causes.other_weights
        return cause(_figures(nearest, self.limit))

    def _change(self, weights: Weights) -> float:
        """The mean difference between these weights and the base model."""
        return mean(
            np.abs(self.scores[weights].logprobs - self.scores[self.recording.base].logprobs)
        )

    def _is_scaled(self, distance: Distance) -> bool:
        return abs(distance.kept.value - 1) > _KEPT_TOLERANCE + _ERRORS * distance.kept.error

    def _is_told_from_base(self, distance: Distance) -> bool:
        at_least = distance.kept.value - _ERRORS * distance.kept.error
        return self._change(distance.weights) > _NO_CHANGE and at_least > 0.5

    def _is_base(self, base: Distance, final: Distance) -> bool:
        keeps_nothing = abs(final.kept.value) < 0.05 + _ERRORS * final.kept.error
        is_nearer = base.mean_difference < max(self.limit, final.mean_difference / 2)
        return keeps_nothing and is_nearer and self._is_scaled(final)

    def _scale_explains(self, distance: Distance) -> bool:
        """Whether a wrong scale accounts for a good part of a difference that is too large."""
        kept = distance.kept
        if not (0 < kept.value < 4 and abs(kept.value - 1) > 0.05 + 2 * kept.error):
            return False
        trained, base = (self.scores[w].log_odds for w in (distance.weights, self.recording.base))
        by_scale = np.abs((kept.value - 1) * (trained - base))[self.ordinary]
        whole = np.abs(self.exported.log_odds - trained)[self.ordinary]
        # Another run on the same data also keeps less than all. Beyond the trained weights the
        # model is far from linear, so a scale that is too high explains less.
        return mean(by_scale) > mean(whole) * (0.6 if kept.value < 1 else 0.3)

    def _at_added_tokens(self, scores: Scores) -> Mismatch | None:
        errors = np.abs(self.exported.logprobs - scores.logprobs)
        elsewhere, labels = mean(errors[~self.is_added]), self.replayed.labels
        wrong = []
        for token in np.unique(labels[self.is_added]):
            own = errors[labels == token]
            # One token's mean is noisier than that of all, the more so the rarer it is.
            if mean(own) > max(self.limit, elsewhere) * (3 + 6 / math.sqrt(len(own))):
                wrong.append(int(token))
        if not wrong:
            return None
        names = [self.recording.dump.vocabulary.token(token) for token in wrong]
        return causes.added_tokens(names, mean(errors[np.isin(labels, wrong)]), elsewhere)

    def _class_names(self) -> Mismatch | None:
        trained = self.recording.dump.header.model.get("id2label") or []
        given = self.recording.dump.vocabulary.table["piece"].drop_nulls().to_list()
        exported = self.engine.class_names or []
        # Names that only the recorder was given count where the export has them in another order.
        if not trained and sorted(given) == sorted(exported):
            trained = given
        for index, names in enumerate(zip(trained, exported, strict=False)):
            if names[0] != names[1]:
                return causes.class_names(index, *names)
        return None

    def _without_mismatch(self, reference: Distance) -> Outcome:
        """A match counts only if the base model would not have matched as well."""
        if self._is_told_from_base(reference):
            return Outcome(
                tr(
                    "those of step {step:,}, compared on {count:,} predictions",
                    step=reference.weights.step,
                    count=len(self.replayed.targets),
                )
            )
        return Outcome.unchecked(
            tr(
                "the run changed the model too little to tell the trained model from the base "
                "model. Training moved the log-probabilities by {change:.2g} on average, and the "
                "export differs by {difference:.2g}. Run analyze check to see whether the model "
                "learned, or verify an export of higher precision",
                change=self._change(reference.weights),
                difference=reference.mean_difference,
            )
        )

    def _most_different(self, scores: Scores) -> list[TokenDifference]:
        dump, found = self.recording.dump, []
        trained, exported = np.exp(scores.logprobs), np.exp(self.exported.logprobs)
        errors: Array = np.nan_to_num(np.abs(trained - exported))
        for index in np.argsort(-errors, kind="stable")[:_SHOWN_TOKENS]:
            probe, at = self.replayed.targets[index]
            request, position = probe.request, probe.request.positions[at]
            if dump.task == "seq2seq":
                context = dump.vocabulary.decode(request.targets[:at][-_CONTEXT_TOKENS:])
            else:
                end = 2 * _CONTEXT_TOKENS if dump.task == "classification" else position + 1
                ids = request.input_ids[:end][-2 * _CONTEXT_TOKENS :]
                context = dump.source_vocabulary.decode(ids, special=True)
            token = dump.vocabulary.token(request.targets[at])
            found.append(
                TokenDifference(context, token, float(trained[index]), float(exported[index]))
            )
        return found


def describe_difference(difference: float) -> Phrase | str:
    """A mean difference for a sentence, which never reads "0.000"."""
    return tr("less than 0.001") if difference < 0.001 else f"{difference:.3f}"


def _figures(distance: Distance, limit: float) -> Phrase:
    difference = tr(
        "Against step {step:,}, the log-probabilities differ by {difference} on "
        "average, where rounding explains up to {limit:g}.",
        step=distance.weights.step,
        difference=describe_difference(distance.mean_difference),
        limit=limit,
    )
    kept = tr(
        "The export has {kept:.0%} of the change that training made.", kept=distance.kept.value
    )
    return join_sentences([difference, None if math.isnan(distance.kept.value) else kept])
