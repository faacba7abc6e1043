"""Learn from a sample what is usual in a dataset, and compute any example's log odds from that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from analyze.dump.ragged import Array
from analyze.suspects import reasons
from analyze.suspects.model_signals import MODEL_SIGNALS, ModelBaseline, prompt_unused
from analyze.suspects.occurrences import ExampleDecoder, Occurrences, read_occurrences
from analyze.suspects.reasons import fit_threshold
from analyze.suspects.text_signals import LEXICAL_SIGNALS, TextBaseline
from analyze.suspects.truncation import LengthLimits
from analyze.suspects.word_signals import WordBaseline
from analyze.text.defects import DEFECTS
from analyze.text.language import UNKNOWN
from dumper.format import SPIKE

LENGTH_BINS = 6
MIN_BIN = 100
# A stage's own spread counts as much as the whole run's once it has this many examples.
SHRINK = 30


@dataclass(frozen=True)
class Scale:
    """Turns a signal into a robust z-score among examples of similar length and stage."""

    stage_centre: Array
    stage_spread: Array
    lengths: Array  # where the two below were measured
    centre: Array
    spread: Array

    @classmethod
    def fit(cls, values: Array, length: Array, stage: Array, stages: int, floor: float) -> Scale:
        """`floor` is the least spread, so that a signal that hardly varies is not blown up."""
        known = np.isfinite(values)
        values, length, stage = values[known], length[known], stage[known]
        centres, spreads = np.array([_middle(values[stage == s]) for s in range(stages)]).T
        pooled = _middle(values - centres[stage])[1]
        count = np.bincount(stage, minlength=stages)
        spreads = ((count * spreads + SHRINK * pooled) / (count + SHRINK)).clip(floor)
        values = (values - centres[stage]) / spreads[stage]

        cuts = np.linspace(0, 1, min(LENGTH_BINS, len(values) // MIN_BIN) + 1)[1:-1]
        group = np.searchsorted(np.quantile(length, cuts) if len(cuts) else [], length)
        members = [group == g for g in np.unique(group)] or [known[:0]]
        lengths, centre, spread = np.array(
            [(_middle(length[member])[0], *_middle(values[member])) for member in members]
        ).T
        least = max(0.5, floor / max(pooled, floor))
        return cls(centres, spreads, lengths, centre, spread.clip(least))

    def z(self, values: Array, length: Array, stage: Array) -> Array:
        """0 where the signal is missing."""
        staged = (values - self.stage_centre[stage]) / self.stage_spread[stage]
        centre, spread = (np.interp(length, self.lengths, y) for y in (self.centre, self.spread))
        return np.nan_to_num((staged - centre) / spread)


def _middle(values: Array) -> tuple[float, float]:
    """The median, and the spread above it: signals are skewed, and only high values matter."""
    if not len(values):
        return 0.0, 0.0
    median, high = np.sort(values)[(np.array([0.5, 0.85]) * len(values)).astype(int)]
    return median, high - median


# These constants are chosen, not fitted. The scales are learned from each dump.
# The least spread of each signal, in its own unit.
_FLOORS = {
    **{"copied": 0.15, "repetition": 0.05, "loop": 0.2, "unrelated": 0.5, "prompt_unused": 0.3},
    **{"rare_last_byte": 1.0, "rare_last_token": 1.0, "excess_loss": 0.3, "final_loss": 0.7},
    **{"stop_loss": 1.0, "log_stop_loss": 0.7},
}
_FLOOR = 0.1
# The range of a z-score. Being much better than usual in one signal does not cancel the others.
_LOWEST, _HIGHEST = -2.0, 10.0
# Pair signals count in full where mismatched pairs lie this many deviations from real ones.
_SEPARATION = 2.5
_MISMATCHED_ROWS = 600
_MAX_SET_ASIDE = 0.25
# The highest log odds of a reason that the words of the example rule out.
_RULED_OUT = -3.0
_FITTED = len(reasons.FAULTS) - len(DEFECTS)  # the defects come after so many faults
_DEFECT = 20.0  # the log odds of a defect, which is certain
# Below these, a model is too weak to judge.
_WEAK_TRUST = 0.45
WEAK_SOURCE_USE = 0.15
FEW_EXAMPLES = 200


@dataclass(frozen=True)
class SuspectScorer:
    """The log odds that an example is wrong, for each reason. Make one with `fit`."""

    decoder: ExampleDecoder
    text: TextBaseline
    model: ModelBaseline
    scales: dict[str, Scale]
    signal_weights: dict[str, float]  # from 0 to 1: how well a signal finds misaligned pairs
    words: WordBaseline
    limits: LengthLimits
    # The model's skill at the first word of a translation, which it can predict only from the
    # source. None where that cannot be measured.
    source_use: float | None
    weak: bool  # the model is too weak to judge
    weight_sets: dict[str, reasons.Weights] = field(repr=False)
    threshold: float = 0.0  # the log odds above which an example is a suspect
    too_rare: tuple[str, ...] = ()  # reasons that occur no more often than their false alarms

    @classmethod
    def fit(
        cls,
        seen: Occurrences,
        refit: bool = True,
        weights: dict[str, reasons.Weights] = reasons.WEIGHTS,
    ) -> tuple[SuspectScorer, Array]:
        """Fit a scorer, and return it with its `log_odds` for the sample.

        Args:
            seen: A sample of the training records, in random order.
            refit: Fit again without the suspects, which would make similar faults look usual.
            weights: The weights of the signals, for each kind of pair.
        """
        ordinary = seen.frame["reason"].ne_missing(SPIKE).to_numpy(writable=True)
        ordinary |= not ordinary.any()
        words = WordBaseline.fit(seen)
        scorer, odds = cls._fit(seen, ordinary, words, weights)
        if refit:
            scores = reasons.score(odds)
            limit = max(0.0, np.quantile(scores[ordinary], 1 - _MAX_SET_ASIDE))
            scorer, odds = cls._fit(seen, ordinary & (scores <= limit), words, weights)
        # Defects say nothing about how common the other faults are.
        counted = (
            ordinary & scorer.model.best_occurrences(seen) & (odds[:, _FITTED:].max(axis=1) < 0)
        )
        some, usable = odds[counted], scorer.is_model_usable(seen)[counted]
        # Nor do other faults make a free translation any likelier to be wrong.
        too_rare = tuple(
            name
            for name, limit in words.max_log_odds.items()
            if limit <= fit_threshold(some[:, reasons.FAULTS.index(name)])
        )
        scorer = replace(scorer, too_rare=too_rare)
        threshold = fit_threshold(reasons.score(scorer.supported(some, usable)))
        return replace(scorer, threshold=threshold), odds

    @classmethod
    def _fit(
        cls,
        seen: Occurrences,
        usual: Array,
        words: WordBaseline,
        weights: dict[str, reasons.Weights],
    ) -> tuple[SuspectScorer, Array]:
        once = seen.frame["example_id"].is_first_distinct().to_numpy()
        text, model = TextBaseline.fit(seen, usual & once), ModelBaseline.fit(seen, usual)
        length, stage = _length(text, seen), model.stages.of(seen.frame)
        scales, signals = {}, text.signals(seen) | model.signals(seen)
        for name, values in signals.items():
            staged = name in MODEL_SIGNALS
            scales[name] = Scale.fit(
                np.where(usual if staged else usual & once, values, np.nan),
                length,
                stage * staged,
                len(model.stages) if staged else 1,
                _FLOORS.get(name, _FLOOR),
            )
        signal_weights = {}
        if text.paired:
            some = seen.frame.filter(usual & once).head(_MISMATCHED_ROWS)
            signal_weights = _pair_weights(text, scales, some, seen.decoder)
            if "log_stop_loss" in signals:
                misfit = sum(scales[n].z(signals[n], length, 0 * stage) for n in LEXICAL_SIGNALS)
                unsure = scales["log_stop_loss"].z(signals["log_stop_loss"], length, stage)
                # Only some models are unsure of the stop token where the words are aligned worst.
                gap = np.median(unsure[misfit >= np.quantile(misfit, 0.98)])
                signal_weights["log_stop_loss"] = float(np.clip(gap / _SEPARATION, 0, 1))
        best = model.best_occurrences(seen)
        use = _source_use(seen, best) if seen.decoder.task == "seq2seq" else None
        weak = np.median(model.trust(seen)[best]) < _WEAK_TRUST
        weak = bool(weak or (use is not None and use < WEAK_SOURCE_USE))
        limits = LengthLimits.fit(seen)
        scorer = cls(
            seen.decoder, text, model, scales, signal_weights, words, limits, use, weak, weights
        )
        return scorer, scorer.log_odds(seen, signals)

    @property
    def translates(self) -> bool:
        """Whether the targets are translations of their sources, and not answers to them."""
        source, target = self.words.languages
        if not self.text.paired or source == target != UNKNOWN:
            return False
        # An answer can be in another language too, but its length does not follow its prompt's.
        mirrored = self.signal_weights["length"] > 0.2 and (
            UNKNOWN not in (source, target) or self.signal_weights["target_shortfall"] > 0.8
        )
        return mirrored or self.decoder.task == "seq2seq"

    @property
    def pair_kind(self) -> str:
        return "answers" if self.text.paired and not self.translates else "texts"

    @property
    def weights(self) -> reasons.Weights:
        return self.weight_sets[self.pair_kind]

    def is_model_usable(self, seen: Occurrences) -> Array:
        """Whether the model was strong enough, at each row's stage, to make the row a suspect."""
        return (self.model.trust(seen) >= _WEAK_TRUST) & (not self.weak)

    def supported(self, odds: Array, usable: Array) -> Array:
        """The log odds of only those reasons that may make each row a suspect.

        Args:
            odds: The result of `log_odds`.
            usable: The result of `is_model_usable`.
        """
        allowed = usable[:, None] | ~np.isin(reasons.FAULTS, reasons.NEED_MODEL)
        return np.where(allowed & ~np.isin(reasons.FAULTS, self.too_rare), odds, -np.inf)

    def evidence(
        self, seen: Occurrences, signals: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        """Each signal's z-score, discounted by how far it can be relied on."""
        length, stage = _length(self.text, seen), self.model.stages.of(seen.frame)
        trust, found = self.model.trust(seen), {}
        signals = signals or self.text.signals(seen) | self.model.signals(seen)
        for name, values in signals.items():
            staged = name in MODEL_SIGNALS
            z = self.scales[name].z(values, length, stage * staged)
            weight = self.signal_weights.get(name, 1.0) * (trust if staged else 1.0)
            if name == "length":
                found["long"] = weight * z.clip(0, _HIGHEST)
                found["short"] = weight * (-z).clip(0, _HIGHEST)
            else:
                found[name] = weight * z.clip(_LOWEST, _HIGHEST)
        # How a truncated text ends says nothing about the text.
        whole = ~self.limits.truncated(seen)[1]
        found |= {
            name: found[name] * whole for name in ("rare_last_byte", "final_loss") if name in found
        }
        if self.translates:
            found |= self.words.of_translations(seen)
        elif self.text.paired:
            found |= self.words.of_answers(seen)
            # Here 0 has a meaning of its own, whatever the other answers gain.
            found["prompt_harmful"] = trust * np.nan_to_num(3 * prompt_unused(seen)).clip(0)
        return found

    def log_odds(self, seen: Occurrences, signals: dict[str, Array] | None = None) -> Array:
        """[row, fault]. `signals` are those of `seen`, if they have been computed already."""
        signals = signals or self.text.signals(seen) | self.model.signals(seen)
        odds = reasons.log_odds(self.evidence(seen, signals), seen.rows, self.weights)
        odds = odds.clip(max=[self.words.max_log_odds.get(name, np.inf) for name in reasons.FAULTS])
        # Rare words look foreign to a count of trigrams, and an idiom looks wrong in every way.
        ruled_out = np.zeros(odds.shape, bool)
        foreign = reasons.FAULTS.index("wrong-language")
        ruled_out[:, foreign] = self.words.native(seen, odds[:, foreign] > _RULED_OUT)
        if self.translates:
            idioms = self.words.idiomatic(seen, odds.max(axis=1) > _RULED_OUT)
            ruled_out[idioms | self.words.untranslatable(seen), :_FITTED] = True
            ruled_out[:, foreign] |= self.words.other_direction(seen, odds[:, foreign] > _RULED_OUT)
        # Length adds to the evidence for a loop, but is none on its own.
        repeats = self.words.expected_repeats(seen) if self.pair_kind == "answers" else 1
        ruled_out[:, reasons.FAULTS.index("loop")] |= signals["loop"] <= np.log(repeats)
        defects = self.words.defects(seen)
        for name in DEFECTS:
            odds[defects == name, reasons.FAULTS.index(name)] = _DEFECT
        for name, rows in self.limits.explained_reasons(seen).items():
            ruled_out[rows, reasons.FAULTS.index(name)] = True
        return np.where(ruled_out, odds.clip(max=_RULED_OUT), odds)


def _source_use(seen: Occurrences, rows: np.ndarray) -> float | None:
    """A decoder that ignores its source predicts a first word no better than its frequency does."""
    labels = seen.labels
    words = np.flatnonzero(~seen.decoder.target.is_marker(labels.values) & rows[labels.row])
    first = words[np.unique(labels.row[words], return_index=True)[1]]
    _, which, counts = np.unique(labels.values[first], return_inverse=True, return_counts=True)
    table = -np.log(counts[which] / max(len(first), 1))
    # Where nearly all targets begin alike, the first word tells nothing.
    if len(first) < FEW_EXAMPLES or table.mean() < 1:
        return None
    return float(1 - np.minimum(seen.loss[first], table + 3).sum() / table.sum())


def _length(text: TextBaseline, seen: Occurrences) -> Array:
    # A wrong target is often too long or too short, so translations are grouped by the source.
    translation = text.paired and seen.decoder.task == "seq2seq"
    return np.log1p((seen.source if translation else seen.text).lengths)


def _pair_weights(
    text: TextBaseline, scales: dict[str, Scale], frame: pl.DataFrame, decoder: ExampleDecoder
) -> dict[str, float]:
    """Misalign some pairs on purpose, and measure how well each signal notices it."""
    seen = read_occurrences(frame, decoder)
    length, stage = _length(text, seen), np.zeros(seen.rows, int)
    z = {
        name: scales[name].z(values, length, stage)
        for name, values in text.pair_signals(seen, shift=1).items()
    }
    gaps = {name: z[name].mean() for name in LEXICAL_SIGNALS}
    # Real pairs have a mean |z| of 0.8.
    gaps["length"] = 3 * (np.abs(z["length"]).mean() - 0.8)
    return {name: float(np.clip(value / _SEPARATION, 0, 1)) for name, value in gaps.items()}
