"""Slots to their substitutes, with either kind of model."""

from collections.abc import Iterator, Sequence

from analyze.errors import RanklensError
from analyze.models.loading import LoadedModel, load_model
from analyze.models.options import ScoreOptions
from analyze.models.substitutes import scoring
from analyze.models.substitutes.masked import Masked
from analyze.models.substitutes.slots import Candidate, Slot, Substitute
from analyze.models.substitutes.translator import Translator
from analyze.text.language import Language
from reports.locale import Phrase, tr

# Each slot holds a dozen vectors of the vocabulary's size.
_SLOTS_AT_ONCE = 64


class Finder:
    """`prefix` goes before each source of a translator. None picks one of T5's own."""

    def __init__(self, loaded: LoadedModel, prefix: str | None = None) -> None:
        if loaded.task == "causal":
            raise RanklensError(
                tr(
                    "a left-to-right model does not see what follows a word: give a masked model, "
                    "such as distilbert/distilroberta-base or google-bert/bert-base-chinese, or a "
                    "translator"
                )
            )
        self.model = Masked(loaded) if loaded.task == "masked" else Translator(loaded, prefix)

    @property
    def translates(self) -> bool:
        return isinstance(self.model, Translator)

    def doubts(self, words: Sequence[str], language: Language) -> list[Phrase]:
        """A warning, if these common words of a corpus are strange to the model."""
        if isinstance(self.model, Translator) or self.model.speaks(words):
            return []
        return [
            tr(
                "this model has few whole words of the text's language ({code}), so its scores "
                "mean little: choose one that knows it, or the other --side",
                code=language.code,
            )
        ]

    def candidates(
        self, slots: Sequence[Slot], count: int, phrases: bool = True
    ) -> Iterator[list[Candidate]]:
        """For each slot, with their signals. None where the model cannot read the word."""
        for first in range(0, len(slots), _SLOTS_AT_ONCE):
            chunk = slots[first : first + _SLOTS_AT_ONCE]
            readable = list(dict.fromkeys(filter(self.model.can_read, chunk)))
            found = dict(zip(readable, self.model.weigh(readable, count, phrases), strict=True))
            yield from (found.get(slot, []) for slot in chunk)

    def __call__(
        self, slots: Sequence[Slot], count: int, phrases: bool = True
    ) -> Iterator[list[Substitute]]:
        """The best `count` for each slot, best first. Without `phrases` it takes less time."""
        for slot, candidates in zip(slots, self.candidates(slots, count, phrases), strict=True):
            yield ranked(slot, candidates, self.model.kind(slot))[:count]


def ranked(slot: Slot, candidates: Sequence[Candidate], kind: str) -> list[Substitute]:
    """Best first, and each word in one form only."""
    weights = scoring.FITTED[kind]
    scored = [Substitute(c.text, scoring.score(c.signals, weights)) for c in candidates]
    best: dict[str, Substitute] = {}
    for substitute in sorted(scored, key=lambda one: -one.score):
        best.setdefault(slot.language.key(substitute.text), substitute)
    return list(best.values())


def open_finder(model: str, options: ScoreOptions) -> Finder:
    return Finder(load_model(model, options), options.prefix)
