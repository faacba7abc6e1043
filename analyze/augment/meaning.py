"""The last gate: an entailment model must find that a replacement keeps the meaning."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from analyze.augment.examples import Replacement
from analyze.augment.rewrite import replaced
from analyze.augment.texts import EditableText
from analyze.errors import RanklensError
from analyze.models.options import ScoreOptions, require_transformers
from analyze.progress import warn
from reports.locale import tr

if TYPE_CHECKING:
    from analyze.models.entailment import EntailmentModel

_MIN_ENTAILMENT = 0.99
# The model reads this much of the sentence on either side. In a longer text it overlooks one word.
_WORDS, _CHINESE_CHARACTERS = 7, 12


class MeaningCheck:
    """Compares a sentence before and after a replacement. The model is loaded on first use.

    Args:
        name: The name or folder of the entailment model.
        options: Gives its device and dtype.
    """

    def __init__(self, name: str, options: ScoreOptions) -> None:
        self._name, self._options = name, options

    @cached_property
    def model(self) -> "EntailmentModel | None":
        """The model, or None after a warning if it cannot be loaded."""
        try:
            require_transformers()
            from analyze.models.entailment import EntailmentModel

            return EntailmentModel(self._name, self._options)
        except RanklensError as error:
            warn(
                tr(
                    "only listed synonyms and trusted synonyms of terms are used, because the "
                    "entailment model that checks other replacements is not available: {problem}",
                    problem=error,
                )
            )
            return None

    def __call__(self, offers: Sequence[tuple[EditableText, Replacement]]) -> list[bool]:
        """Whether each replacement keeps the meaning of its sentence."""
        if not offers or self.model is None:
            return [False] * len(offers)
        return self.model.are_equivalent([_sentences(*offer) for offer in offers], _MIN_ENTAILMENT)


def _sentences(text: EditableText, swap: Replacement) -> tuple[str, str]:
    slot = text.slot(swap.start, swap.end)
    before, after = slot.around(_CHINESE_CHARACTERS if slot.is_han else _WORDS)
    old = before + swap.word + after
    return old, replaced(old, len(before), swap, slot.language)
