"""The options of `analyze augment`."""

from dataclasses import dataclass

from analyze.models.substitutes import SAFE

# A pair that the user listed only has to fit its sentence.
_FITS = 0.1


@dataclass(frozen=True)
class AugmentOptions:
    """The command's options, under the same names."""

    copies: int = 1
    replacements: int = 1
    threshold: float | None = (
        None  # None: the pairs that mining trusts, or the score SAFE with a model
    )
    min_probability: float = 0.02
    protect: tuple[str, ...] = ()
    pairs: tuple[tuple[str, str], ...] | None = None  # instead of the mined ones
    terms: tuple[str, ...] = ()
    language: str | None = None
    seed: int = 0
    skip_mismatches: bool = False
    rows: int | None = None
    side: str = "target"

    @property
    def min_score(self) -> float:
        """The minimum score of a replacement from a model."""
        default = SAFE if self.pairs is None else _FITS
        return default if self.threshold is None else self.threshold
