"""A batch as NumPy arrays: where its targets are, where its examples start, and their hashes."""

from dataclasses import dataclass

import numpy as np

from dumper.format import TWO_SIDED_TASKS

IGNORE_INDEX = -100  # torch's default. Other negative labels are ignored too


@dataclass(frozen=True)
class LabelSpec:
    """How to read the labels of a run: its task, its shift, and the ids that are not targets."""

    task: str
    shift: bool
    ignore_index: int
    pad: int | None
    source_pad: int | None


class HostBatch:
    """A batch on the CPU. `arrays` holds its `[batch, length]` columns of the records table."""

    def __init__(self, arrays: dict[str, np.ndarray], spec: LabelSpec) -> None:
        self.spec, self.shift = spec, spec.shift
        self._given = arrays
        self.arrays = arrays = dict(arrays)
        self.moved = int("shift_labels" in arrays and spec.task == "causal")
        for key in ("attention_mask", "loss_mask"):
            if key in arrays:
                arrays[key] = arrays[key] != 0
        if "shift_labels" in arrays:
            self._unshift(arrays.pop("shift_labels"))
        self.labels = arrays["labels"] = arrays["labels"].astype(np.int64, copy=False)
        self._labelled = (self.labels >= 0) & (self.labels != spec.ignore_index)
        self.supervised = self._labelled.copy()
        if "loss_mask" in arrays:
            self.supervised &= arrays["loss_mask"]

    def under(self, spec: LabelSpec) -> "HostBatch":
        """The same batch, read with another spec."""
        return HostBatch(self._given, spec)

    def attended_only(self) -> "HostBatch":
        """The same batch, with targets only where its `attention_mask` is set."""
        return HostBatch(self._given | {"loss_mask": self._given["attention_mask"]}, self.spec)

    def _unshift(self, shifted: np.ndarray) -> None:
        """Store `shift_labels` as the labels that they stand for."""
        arrays, ignore = self.arrays, self.spec.ignore_index
        if self.spec.task != "causal":
            arrays["labels"], self.shift = shifted, False
            return
        labels = np.pad(shifted.astype(np.int64), ((0, 0), (1, 0)), constant_values=ignore)
        # A slice of a longer sequence has a last label beyond its inputs.
        extra = int(((labels[:, -1] != ignore) & (labels[:, -1] >= 0)).any())
        arrays["labels"], self.shift = labels[:, : shifted.shape[1] + extra], True
        if "loss_mask" in arrays:
            mask = np.pad(arrays["loss_mask"], ((0, 0), (0, extra)), constant_values=True)
            arrays["loss_mask"] = mask

    def aligned(self, shift: bool, length: int) -> tuple[np.ndarray, np.ndarray]:
        """For logits `[B, length]`: each position's label under `shift`, and whether it counts."""
        labels = np.zeros((len(self.labels), length), np.int64)
        counts = np.zeros(labels.shape, bool)
        part = np.s_[:, int(shift) : int(shift) + length]
        width = self.labels[part].shape[1]
        labels[:, :width], counts[:, :width] = self.labels[part], self.supervised[part]
        return labels, counts

    def sides(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each side's tokens as they were before masking, and which of them are not padding."""
        spec, inputs = self.spec, self.arrays.get("input_ids")
        labelled = self._labelled
        target = self.labels, labelled & (self.labels != spec.pad)
        if inputs is None:
            return [target]
        if spec.task == "masked":
            inputs = np.where(labelled, self.labels, inputs)
        real = self.arrays.get("attention_mask", True) & (inputs != spec.source_pad)
        return [(inputs, real), target] if spec.task in TWO_SIDED_TASKS else [(inputs, real)]

    def examples(self) -> tuple[np.ndarray, np.ndarray]:
        """The row and offset of each example. Packed ones start where positions count from 0."""
        positions = self.arrays.get("position_ids")
        if positions is None or self.spec.task in TWO_SIDED_TASKS or positions.size == 0:
            return np.arange(len(self.labels)), np.zeros(len(self.labels), np.int64)
        attended = self.arrays.get("attention_mask", True)
        counting = (positions > 0) & attended
        starts = (positions == 0) & attended
        # Padding may be numbered from 0 too: a start has an example before it and one after it.
        starts &= np.cumsum(counting, 1) > 0
        for ahead in (counting, self.sides()[0][1] | self.supervised[:, : positions.shape[1]]):
            starts &= np.cumsum(ahead[:, ::-1], 1)[:, ::-1] > 0
        starts[:, 0] = True
        rows, offsets = starts.nonzero()
        return rows, offsets

    def target_counts(self, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """How many targets each example has."""
        counts = self.supervised.copy()
        counts[:, : int(self.shift)] = False
        sums = np.append(0, counts.cumsum())
        return np.diff(sums[np.append(rows * counts.shape[1] + offsets, counts.size)])

    def hashes(self, rows: np.ndarray, offsets: np.ndarray, answers: bool = True) -> np.ndarray:
        """A uint64 for each example, or for its prompt, from the tokens and their order alone."""
        total = np.zeros(len(rows), np.uint64)
        sides = self.sides()
        if not answers:
            ids, real = sides[0]
            later = self.supervised.cumsum(1)[:, : ids.shape[1]] > 0
            sides = [(ids, real & ~later if len(sides) == 1 else real)]
        for side, (ids, real) in enumerate(sides):
            flat = np.flatnonzero(real)
            bounds = np.append(np.searchsorted(flat, rows * ids.shape[1] + offsets), len(flat))
            place = np.arange(len(flat)) - np.repeat(bounds[:-1], np.diff(bounds))
            keys = ids.ravel()[flat].astype(np.int64) + ((2 * place + side + 1) << 32)
            sums = np.zeros(len(flat) + 1, np.uint64)
            np.cumsum(_mix(keys.view(np.uint64)), out=sums[1:])
            total += np.diff(sums[bounds])
        return total

    def row_hashes(self) -> np.ndarray:
        """An int64 hash for each whole row."""
        count = len(self.labels)
        return self.hashes(np.arange(count), np.zeros(count, np.int64)).view(np.int64)


def _mix(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser, so that sums of near keys do not collide."""
    keys = (keys ^ (keys >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> 27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> 31)
