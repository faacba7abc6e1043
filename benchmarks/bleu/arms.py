"""What is trained. An arm's corpus and lists are named as in the folder."""

from dataclasses import dataclass

SEEDS = (1, 2, 3)


@dataclass(frozen=True)
class Arm:
    name: str
    corpus: str  # {seed} stands for the run's seed
    lists: str | None = None
    weight: float = 0.5  # of the lists
    seeds: tuple[int, ...] = SEEDS
    keeps_model: bool = False
    keeps_dump: bool = False
    twice: str | None = None  # the name of the same run, carried on to twice its steps


TEACHER = Arm("teacher", "large", seeds=(1,), keeps_model=True)
BASELINE = Arm("smoothing", "small", keeps_dump=True, twice="smoothing-twice")
NOISY = Arm("noisy", "noisy", keeps_model=True)

# Those that others are derived from come first.
ARMS = (
    TEACHER,
    BASELINE,
    NOISY,
    Arm("teacher-lists", "small", lists="teacher"),
    Arm("own-lists", "small", lists="own-{seed}"),
    Arm("cleaned", "cleaned-{seed}"),
    Arm("random-removal", "random-removal-{seed}"),
    Arm("unspoiled", "unspoiled"),
)
