"""Learn from a sample what is usual in this data, then weigh any example against that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from analyze.dump.ragged import Array
from analyze.suspects import reasons
from analyze.suspects.model_signals import MODEL_SIGNALS, ModelNorms, unhelped
from analyze.suspects.occurrences import Occurrences, RecordSpec, read_occurrences
from analyze.suspects.scales import Scale
from analyze.suspects.text_signals import LEXICAL_SIGNALS, TextNorms
from analyze.suspects.threshold import fit_threshold
from analyze.suspects.truncation import LengthLimits
from analyze.suspects.word_signals import WordNorms
from analyze.text.defects import DEFECTS
from analyze.text.language import UNKNOWN
from dumper.format import SPIKE

# These constants are chosen, not fitted. The scales are learned from each dump.
# The least spread of each signal, in its own unit.
_FLOORS = {"copied": 0.15, "repetition": 0.05, "ending": 1.0, "length": 0.1}
_FLOORS |= {"unfinished": 0.7, "abrupt": 0.7, "surprise": 0.3, "doubt": 0.15}
_FLOORS |= {"unexpected_stop": 1.0, "unhelped": 0.3, "unrelated": 0.5, "dangling": 1.0, "loop": 0.2}
_FLOOR = 0.1
# Far out, a signal says no more. Being better than usual excuses only so much.
_LOWEST, _HIGHEST = -2.0, 10.0
# The skill at which a model's opinion starts to count, and at which it counts in full. A
# translator gets a long way as a mere language model; a language model has nothing else.
_SKILL = {"seq2seq": (0.25, 0.8), "causal": (0.05, 0.35), "masked": (0.05, 0.35)}
# Pair signals count in full where mismatched pairs lie this many deviations from real ones.
_SEPARATION = 2.5
_MISMATCHED_ROWS = 600
_HESITATIONS = ("doubt", "unfinished")
_MAX_SET_ASIDE = 0.25
# The most that a reason's log odds can be where the words speak against it.
_EXCUSED = -3.0
_FITTED = len(reasons.FAULTS) - len(DEFECTS)  # the defects come after so many faults
_DEFECT = 20.0  # the log odds of a defect, which is certain
# Below these, a model is too weak to judge.
_WEAK_TRUST = 0.45
WEAK_SOURCE_USE = 0.15
FEW_EXAMPLES = 200


@dataclass(frozen=True)
class SuspectScorer:
    layout: RecordSpec
    text: TextNorms
    model: ModelNorms
    scales: dict[str, Scale]
    reliability: dict[str, float]  # of the pair signals
    words: WordNorms
    limits: LengthLimits
    # The fraction of a frequency table's loss that the model saves at the first word of a
    # translation, which only the source can tell. None where that cannot be measured.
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
    ) -> SuspectScorer:
        """A refit leaves out the suspects, which would make their like seem usual."""
        ordinary = (seen.frame["reason"] != SPIKE).fill_null(True).to_numpy(writable=True)
        ordinary |= not ordinary.any()
        words = WordNorms.fit(seen)
        judge, odds = cls._fit(seen, ordinary, words, weights)
        if refit:
            scores = reasons.score(odds)
            limit = max(0.0, np.quantile(scores[ordinary], 1 - _MAX_SET_ASIDE))
            judge, odds = cls._fit(seen, ordinary & (scores <= limit), words, weights)
        # Defects say nothing about how common the other faults are.
        counted = ordinary & judge.model.best_sightings(seen) & (odds[:, _FITTED:].max(axis=1) < 0)
        odds, judged = odds[counted], judge.can_judge(seen.frame)[counted]
        # Nor do other faults make a free translation any likelier to be wrong.
        too_rare = tuple(
            name
            for name, limit in words.slip_limits.items()
            if limit <= fit_threshold(odds[:, reasons.FAULTS.index(name)])
        )
        judge = replace(judge, too_rare=too_rare)
        return replace(judge, threshold=fit_threshold(reasons.score(judge.supported(odds, judged))))

    @classmethod
    def _fit(
        cls, seen: Occurrences, sound: Array, words: WordNorms, weights: dict[str, reasons.Weights]
    ) -> tuple[SuspectScorer, Array]:
        """The judge, and its log odds for the sample."""
        once = seen.frame["example_id"].is_first_distinct().to_numpy()
        text, model = TextNorms.fit(seen, sound & once), ModelNorms.fit(seen, sound)
        length, stage = _length(text, seen), model.stages.of(seen.frame)
        scales, signals = {}, text.signals(seen) | model.signals(seen)
        for name, values in signals.items():
            staged = name in MODEL_SIGNALS
            scales[name] = Scale.fit(
                np.where(sound if staged else sound & once, values, np.nan),
                length,
                stage * staged,
                len(model.stages) if staged else 1,
                _FLOORS.get(name, _FLOOR),
            )
        reliability = {}
        if text.paired:
            some = seen.frame.filter(sound & once).head(_MISMATCHED_ROWS)
            reliability = _reliability(text, scales, some, seen.layout)
            z = {
                name: scales[name].z(signals[name], length, stage * (name in MODEL_SIGNALS))
                for name in (*LEXICAL_SIGNALS, *_HESITATIONS)
                if name in signals
            }
            reliability |= _agreement(z)
        best = model.best_sightings(seen)
        use = _source_use(seen, best) if seen.layout.task == "seq2seq" else None
        weak = np.median(_trust(model, seen.layout, seen.frame)[best]) < _WEAK_TRUST
        weak = bool(weak or (use is not None and use < WEAK_SOURCE_USE))
        limits = LengthLimits.fit(seen)
        judge = cls(
            seen.layout, text, model, scales, reliability, words, limits, use, weak, weights
        )
        return judge, judge.log_odds(seen, signals)

    @property
    def translates(self) -> bool:
        """Whether the targets are translations of their sources, and not answers to them."""
        source, target = self.words.languages
        if not self.text.paired or UNKNOWN not in (source, target):
            return self.text.paired and source != target
        mirrored = self.reliability["length"] > 0.2 and self.reliability["target_shortfall"] > 0.8
        return mirrored or self.layout.task == "seq2seq"

    @property
    def genre(self) -> str:
        return "answers" if self.text.paired and not self.translates else "texts"

    @property
    def weights(self) -> reasons.Weights:
        return self.weight_sets[self.genre]

    def trust(self, frame: pl.DataFrame) -> Array:
        """From 0 to 1: how far the model's opinion counts at each row's stage."""
        return _trust(self.model, self.layout, frame)

    def can_judge(self, frame: pl.DataFrame) -> Array:
        """Whether the model was strong enough, at each row's stage, to make the row a suspect."""
        return (self.trust(frame) >= _WEAK_TRUST) & (not self.weak)

    def supported(self, odds: Array, judged: Array) -> Array:
        """The log odds of only those reasons that may make each row a suspect.

        Args:
            odds: The result of `log_odds`.
            judged: The result of `can_judge`.
        """
        allowed = judged[:, None] | ~np.isin(reasons.FAULTS, reasons.NEED_MODEL)
        return np.where(allowed & ~np.isin(reasons.FAULTS, self.too_rare), odds, -np.inf)

    def evidence(
        self, seen: Occurrences, signals: dict[str, Array] | None = None
    ) -> dict[str, Array]:
        """Each signal's z-score, discounted by how far it can be relied on."""
        length, stage = _length(self.text, seen), self.model.stages.of(seen.frame)
        trust, found = self.trust(seen.frame), {}
        signals = signals or self.text.signals(seen) | self.model.signals(seen)
        for name, values in signals.items():
            staged = name in MODEL_SIGNALS
            z = self.scales[name].z(values, length, stage * staged)
            weight = self.reliability.get(name, 1.0) * (trust if staged else 1.0)
            if name == "length":
                found["long"] = weight * z.clip(0, _HIGHEST)
                found["short"] = weight * (-z).clip(0, _HIGHEST)
            else:
                found[name] = weight * z.clip(_LOWEST, _HIGHEST)
        # How a truncated text ends says nothing about the text.
        whole = ~self.limits.truncated(seen)[1]
        found |= {name: found[name] * whole for name in ("ending", "abrupt") if name in found}
        if self.translates:
            found |= self.words.of_translations(seen)
        elif self.text.paired:
            found |= self.words.of_answers(seen)
            # Here 0 has a meaning of its own, whatever the other answers gain.
            found["hindered"] = trust * np.nan_to_num(3 * unhelped(seen)).clip(0)
        return found

    def log_odds(self, seen: Occurrences, signals: dict[str, Array] | None = None) -> Array:
        """[row, fault]. `signals` are those of `seen`, if they have been computed already."""
        signals = signals or self.text.signals(seen) | self.model.signals(seen)
        odds = reasons.log_odds(self.evidence(seen, signals), seen.rows, self.weights)
        odds = odds.clip(max=[self.words.slip_limits.get(name, np.inf) for name in reasons.FAULTS])
        # Rare words look foreign to a count of trigrams, and an idiom looks wrong in every way.
        excused = np.zeros(odds.shape, bool)
        foreign = reasons.FAULTS.index("wrong-language")
        excused[:, foreign] = self.words.native(seen, odds[:, foreign] > _EXCUSED)
        if self.translates:
            idioms = self.words.idiomatic(seen, odds.max(axis=1) > _EXCUSED)
            excused[idioms, :_FITTED] = True
        # Length adds to the evidence for a loop, but is none on its own.
        repeats = self.words.expected_repeats(seen) if self.genre == "answers" else 1
        excused[:, reasons.FAULTS.index("loop")] |= signals["loop"] <= np.log(repeats)
        defects = self.words.defects(seen)
        for name in DEFECTS:
            odds[defects == name, reasons.FAULTS.index(name)] = _DEFECT
        for name, rows in self.limits.excuses(seen).items():
            excused[rows, reasons.FAULTS.index(name)] = True
        return np.where(excused, odds.clip(max=_EXCUSED), odds)


def _trust(model: ModelNorms, layout: RecordSpec, frame: pl.DataFrame) -> Array:
    low, high = _SKILL[layout.task]
    trust = ((model.skill[model.stages.of(frame)] - low) / (high - low)).clip(0, 1)
    # At a spike it may be the model that has gone wrong.
    return trust * np.where((frame["reason"] == SPIKE).fill_null(False).to_numpy(), 0.25, 1)


def _source_use(seen: Occurrences, rows: np.ndarray) -> float | None:
    """A decoder that ignores its source cannot beat a table of how targets begin."""
    labels = seen.labels
    words = np.flatnonzero(~seen.layout.target.is_marker(labels.values) & rows[labels.row])
    first = words[np.unique(labels.row[words], return_index=True)[1]]
    _, which, counts = np.unique(labels.values[first], return_inverse=True, return_counts=True)
    table = -np.log(counts[which] / max(len(first), 1))
    # Where nearly all targets begin alike, the first word tells nothing.
    if len(first) < FEW_EXAMPLES or table.mean() < 1:
        return None
    return float(1 - np.minimum(seen.surprise[first], table + 3).sum() / table.sum())


def _length(text: TextNorms, seen: Occurrences) -> Array:
    # A bad target is often too long or too short, and would be compared with its like.
    translation = text.paired and seen.layout.task == "seq2seq"
    return np.log1p((seen.source if translation else seen.text).lengths)


def _reliability(
    text: TextNorms, scales: dict[str, Scale], frame: pl.DataFrame, layout: RecordSpec
) -> dict[str, float]:
    """A translation mirrors its source; a chat's answer hardly does. Mismatch some and see."""
    seen = read_occurrences(frame, layout)
    length, stage = _length(text, seen), np.zeros(seen.rows, int)
    z = {
        name: scales[name].z(values, length, stage)
        for name, values in text.pair_signals(seen, shift=1).items()
    }
    gaps = {name: z[name].mean() for name in LEXICAL_SIGNALS}
    # Real pairs have a mean |z| of 0.8.
    gaps["length"] = 3 * (np.abs(z["length"]).mean() - 0.8)
    return {name: float(np.clip(value / _SEPARATION, 0, 1)) for name, value in gaps.items()}


def _agreement(z: dict[str, Array]) -> dict[str, float]:
    """Some models hesitate over a misaligned pair and others do not. Look at how this one takes
    the pairs whose words fit worst."""
    misfit = np.sum([z[name] for name in LEXICAL_SIGNALS], axis=0)
    worst = misfit >= np.quantile(misfit, 0.98)
    return {
        name: float(np.clip(np.median(z[name][worst]) / _SEPARATION, 0, 1))
        for name in _HESITATIONS
        if name in z
    }
