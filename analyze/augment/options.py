"""What `analyze augment` can be asked for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    """The command's options, under the same names."""

    copies: int = 1
    replacements: int = 1
    threshold: float | None = None  # None: the pairs that mining trusts
    min_probability: float = 0.02
    protect: tuple[str, ...] = ()
    pairs: tuple[tuple[str, str], ...] | None = None  # instead of the mined ones
    terms: tuple[str, ...] = ()
    language: str | None = None
    seed: int = 0
    skip_mismatches: bool = False
