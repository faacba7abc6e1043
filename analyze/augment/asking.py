"""Swaps from a model that is at hand.

Each question costs several passes, so a row is asked about its most promising word first, and no
further once it has a sure swap. What a word gave in earlier rows tells how promising it is.
"""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from analyze.augment.examples import Example, Swap
from analyze.augment.options import Options
from analyze.augment.outcome import NOT_NEEDED
from analyze.augment.places import Place, Places
from analyze.models.substitutes import SURE
from analyze.models.substitutes.finder import Finder
from analyze.progress import track
from reports.locale import Phrase, tr

_ROWS_AT_ONCE = 128
_CANDIDATES = 4
_TRIES = 4  # words, for each swap that a row needs
_PATIENCE, _HOPELESS = 3, 0.7  # a word is given up if so many tries stay under this share of safe
_WEAR = 0.02  # keeps a few sure words from serving in every row
_CHOICE = 3  # for --rows N, this many times N safe rows are enough to choose from

NO_PLACE = tr("every word is guarded: a function word, name, number, negation, code or set phrase")
NOT_LISTED = tr("no word that may change is in the --synonyms list")
UNREADABLE = tr("the model cannot read their words")
UNSAFE = tr("no substitute scored high enough (--threshold, --rows)")


class Asker:
    def __init__(self, finder: Finder, places: Places, options: Options) -> None:
        self._finder, self._places, self._options = finder, places, options
        self._guesses: dict[str, float] = {}
        self._scores: dict[str, list[float]] = defaultdict(list)
        self.unchanged: Counter[Phrase] = Counter()

    def __call__(self, examples: Sequence[Example]) -> list[Example]:
        """The examples that can change, in their order, with their swaps."""
        options, order = self._options, list(range(len(examples)))
        copies = options.copies
        if options.rows:
            random.Random(options.seed).shuffle(order)
            copies = min(copies, math.ceil(options.rows / len(examples)))
        needed = copies * options.replacements
        found: dict[int, Example] = {}
        safe = 0
        for first in track(range(0, len(order), _ROWS_AT_ONCE), tr("asking about batches of rows")):
            if options.rows and safe >= _CHOICE * options.rows:
                self.unchanged[NOT_NEEDED] += len(order) - first
                break
            chunk = order[first : first + _ROWS_AT_ONCE]
            answers = self._ask([examples[index] for index in chunk], needed)
            for index, swaps in zip(chunk, answers, strict=True):
                if swaps:
                    found[index] = replace(examples[index], swaps=tuple(swaps))
                    safe += _places_from(swaps, options.safe) > 0
        return [example for _, example in sorted(found.items())]

    def _ask(self, examples: list[Example], needed: int) -> list[list[Swap]]:
        waiting = self._places(examples)
        self._guess([place for places in waiting for place in places])
        swaps: list[list[Swap]] = [[] for _ in examples]
        reasons = [self._reason(places) for places in waiting]
        content = (
            max(self._options.safe, SURE) if self._options.pairs is None else self._options.safe
        )
        for _ in range(_TRIES * needed):
            asked = [
                (index, place)
                for index, places in enumerate(waiting)
                if _places_from(swaps[index], content) < needed and (place := self._take(places))
            ]
            if not asked:
                break
            answers = self._finder([place.slot for _, place in asked], _CANDIDATES, phrases=False)
            for (index, place), substitutes in zip(asked, answers, strict=True):
                slot = place.slot
                offered = (
                    Swap(place.part, slot.start, slot.word, s.text, s.score) for s in substitutes
                )
                allowed = [swap for swap in offered if self._places.guards.allows(slot.text, swap)]
                self._scores[place.key].append(allowed[0].score if allowed else 0.0)
                swaps[index] += [swap for swap in allowed if swap.score >= self._options.safe]
        self.unchanged.update(reason for reason, own in zip(reasons, swaps, strict=True) if not own)
        return swaps

    def _reason(self, places: list[Place]) -> Phrase:
        """Why a row will have stayed as it is, if it does."""
        if not places:
            return NO_PLACE if self._options.pairs is None else NOT_LISTED
        return UNSAFE if any(self._finder.model.can_read(p.slot) for p in places) else UNREADABLE

    def _guess(self, places: list[Place]) -> None:
        new = {place.key: place.slot for place in places if place.key not in self._guesses}
        self._guesses |= zip(new, self._finder.model.promise(list(new.values())), strict=True)

    def _take(self, places: list[Place]) -> Place | None:
        """Remove the most promising place, with the word's other places in this row."""
        best = max(places, key=lambda place: self._promise(place.key), default=None)
        if best is None or self._promise(best.key) == -math.inf:
            return None
        places[:] = [place for place in places if place.key != best.key]
        return best

    def _promise(self, key: str) -> float:
        scores = self._scores[key][-20:]
        hopeless = _HOPELESS * self._options.safe
        if len(scores) >= _PATIENCE and max(scores) < hopeless and self._options.pairs is None:
            return -math.inf
        mean = (self._guesses[key] + sum(scores)) / (1 + len(scores))
        return mean - _WEAR * math.log1p(len(self._scores[key]))


def _places_from(swaps: list[Swap], score: float) -> int:
    return len({(swap.part, swap.start) for swap in swaps if swap.score >= score})
