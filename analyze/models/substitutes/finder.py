"""Find and score the substitutes for slots, with either kind of model.

The score is a logistic function of a candidate's signals, with fitted weights.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from analyze.errors import RanklensError
from analyze.models.loading import load_model
from analyze.models.options import ScoreOptions
from analyze.models.substitutes.masked import MaskedModel
from analyze.models.substitutes.slots import Candidate, Slot, Substitute
from analyze.models.substitutes.translator import TranslationModel
from analyze.text.language import Language
from reports.locale import Phrase, tr

WEIGHTS_FILE = Path(__file__).with_name("weights.json")  # written by `make fit-substitutes`
FITTED: dict[str, dict[str, float]] = json.loads(WEIGHTS_FILE.read_bytes())
_LOGARITHMS = ("twice", "twice_raw", "hidden", "apart", "akin", "expected", "own", "word")


def features(signals: Mapping[str, float]) -> dict[str, float]:
    """The signals, and the square roots of probabilities, which separate the likely words."""
    roots = {f"{name}_root": math.exp(signals[name] / 2) for name in _LOGARITHMS if name in signals}
    return {"bias": 1.0, **signals, **roots}


def score(signals: Mapping[str, float], weights: Mapping[str, float]) -> float:
    values = features(signals)
    total = sum(weight * values.get(name, 0) for name, weight in weights.items())
    return (1 + math.tanh(total / 2)) / 2


# Each slot holds a dozen vectors of the vocabulary's size.
_SLOTS_AT_ONCE = 64


class Finder:
    """Finds substitutes.

    Args:
        model: The name or folder of a masked model or a translation model.
        options: How to load and run it.
    """

    def __init__(self, model: str, options: ScoreOptions) -> None:
        loaded = load_model(model, options)
        if loaded.task == "causal":
            raise RanklensError(
                tr(
                    "a causal language model cannot see what follows a word. Use a masked model, "
                    "such as distilbert/distilroberta-base or google-bert/bert-base-chinese, or a "
                    "translation model"
                )
            )
        self.model = (
            MaskedModel(loaded)
            if loaded.task == "masked"
            else TranslationModel(loaded, options.prefix)
        )

    def language_warnings(self, words: Sequence[str], language: Language) -> list[Phrase]:
        """A warning, if these common words of a corpus are unknown to the model."""
        if isinstance(self.model, TranslationModel) or self.model.knows_language(words):
            return []
        return [
            tr(
                "the model's vocabulary has few whole words of the text's language ({code}), so "
                "its scores are unreliable. Use a model for that language, or the other --side",
                code=language.code,
            )
        ]

    def candidates(
        self, slots: Sequence[Slot], count: int, phrases: bool = True
    ) -> Iterator[list[Candidate]]:
        """The candidates for each slot, with their signals. Empty if the model cannot read it."""
        for first in range(0, len(slots), _SLOTS_AT_ONCE):
            chunk = slots[first : first + _SLOTS_AT_ONCE]
            readable = list(dict.fromkeys(filter(self.model.can_read, chunk)))
            found = dict(
                zip(readable, self.model.candidates(readable, count, phrases), strict=True)
            )
            yield from (found.get(slot, []) for slot in chunk)

    def __call__(
        self, slots: Sequence[Slot], count: int, phrases: bool = True
    ) -> Iterator[list[Substitute]]:
        """The best `count` for each slot, best first. Without `phrases` it takes less time."""
        for slot, candidates in zip(slots, self.candidates(slots, count, phrases), strict=True):
            yield ranked(slot, candidates, self.model.kind(slot))[:count]


def ranked(slot: Slot, candidates: Sequence[Candidate], kind: str) -> list[Substitute]:
    """Best first, and each word in one form only."""
    weights = FITTED[kind]
    scored = [Substitute(c.text, score(c.signals, weights)) for c in candidates]
    best: dict[str, Substitute] = {}
    for substitute in sorted(scored, key=lambda one: -one.score):
        best.setdefault(slot.language.key(substitute.text), substitute)
    return list(best.values())
