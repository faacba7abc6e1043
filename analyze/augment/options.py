"""The options of `analyze augment`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from analyze.models.substitutes import SAFE

if TYPE_CHECKING:
    from analyze.synonyms.files import ListedPair

ENTAILMENT_MODEL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
# A pair that the user listed only has to fit its sentence.
_FITS = 0.1
# The entailment model notices fewer changes of meaning in Chinese.
_SAFE_CHINESE = 0.55
_ROLES = {
    "target": ("target", "completion", "text", "assistant"),
    "source": ("source", "prompt", "user"),
}


@dataclass(frozen=True)
class AugmentOptions:
    """The command's options, under the same names."""

    copies: int = 1
    replacements: int = 1
    threshold: float | None = None  # None: the trusted pairs, or the score SAFE with a model
    min_probability: float = 0.02
    protect: tuple[str, ...] = ()
    pairs: "tuple[ListedPair, ...] | None" = None  # of --synonyms
    terms: tuple[str, ...] = ()
    language: str | None = None
    seed: int = 0
    skip_mismatches: bool = False
    rows: int | None = None
    side: str = "target"

    @property
    def roles(self) -> tuple[str, ...]:
        """The roles of the parts to edit."""
        return _ROLES[self.side]

    def min_score(self, language: str) -> float:
        """The minimum score of a replacement from a model, in the language with this code."""
        default = _FITS if self.pairs is not None else _SAFE_CHINESE if language == "zh" else SAFE
        return default if self.threshold is None else self.threshold
