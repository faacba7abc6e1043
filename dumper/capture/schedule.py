"""Decide which batches are recorded: those of scheduled steps, and loss spikes."""

from dataclasses import dataclass

from dumper.format import TRAIN, RecentLosses


@dataclass
class _Cursor:
    first: int
    step: int
    calls: int = 0  # within this step
    rows: int = 0  # recorded within this step


class Schedule:
    """Tracks the current step of each split."""

    def __init__(self, every: int, max_examples: int | None) -> None:
        self.every, self._max_examples = every, max_examples
        self._cursors: dict[str, _Cursor] = {}
        self.last_step: int | None = None  # a step at which training may end, if one is known

    def is_due(self, step: int, split: str = TRAIN) -> bool:
        """Whether this step is recorded."""
        cursor = self._cursors.get(TRAIN)
        if split != TRAIN or cursor is None or step in (cursor.first, self.last_step):
            return True
        return step % self.every == 0 or (step < self.every and step & (step - 1) == 0)

    def check_order(self, step: int, split: str) -> None:
        """Raise if the split is not a name, or if its step goes back."""
        if not isinstance(split, str) or not split:
            raise TypeError(f'split must be a name such as "train" or "eval", not {split!r}')
        if (cursor := self._cursors.get(split)) and step < cursor.step:
            raise ValueError(
                f"step went back from {cursor.step} to {step}. Pass the global optimizer step, "
                "not a counter that restarts with each epoch"
            )

    def repeat(self, step: int, split: str) -> bool:
        """Count this step's batches from the start. Return whether there were any."""
        cursor = self._cursors.get(split)
        if cursor is None or cursor.step != step:
            return False
        cursor.calls = cursor.rows = 0
        return True

    def advance(self, step: int, split: str, rows: int) -> tuple[int, int]:
        """Count a batch. Return its micro-batch number, and how many rows `max_examples` allows."""
        cursor = self._cursors.get(split)
        if cursor is None or step > cursor.step:
            cursor = self._cursors[split] = _Cursor(cursor.first if cursor else step, step)
        if self._max_examples:
            rows = min(rows, self._max_examples - cursor.rows)
        cursor.calls += 1
        cursor.rows += rows
        return cursor.calls - 1, rows


_MAX_IN_A_ROW = 3
_STEPS_PER_REFILL = 1000


class SpikeDetector:
    """Finds loss spikes. Saves up to `budget` of them, and one more every thousand steps."""

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._left = float(budget)
        self._recent = RecentLosses()
        self._in_a_row = 0
        self._step = 0

    def should_save(self, step: int, loss: float, skip: bool) -> bool:
        """Take the next loss. With `skip`, it only joins the history."""
        self._left = min(self._budget, self._left + max(0, step - self._step) / _STEPS_PER_REFILL)
        self._step = step
        self._in_a_row = self._in_a_row + 1 if self._recent.add(loss) else 0
        if skip or self._left < 1 or not 0 < self._in_a_row <= _MAX_IN_A_ROW:
            return False
        self._left -= 1
        return True
