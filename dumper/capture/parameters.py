"""Track each trainable parameter through an update: its gradient, optimizer state and change.

Nothing here waits for a device. Samples are copied to the CPU, and the writer thread reads them.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dumper import format as fmt
from dumper.capture.model import is_shard, is_sharded
from dumper.capture.optimizer import bit_sum
from dumper.capture.snapshot import Measurement, PackedSnapshot, local_shard

_SAMPLE = 256  # values of each tensor
_SKETCH = 4
_MAX_TENSORS = 2_000
_EARLY_STEPS = 64  # until then, the gap between two inspections doubles
_PERIOD = 100
_PATIENCE = 64  # steps that an inspection waits for an update


@dataclass
class _State:
    """The parameters at one moment. Each list and snapshot has an item for each parameter."""

    facts: list[dict[str, Any]]  # the columns that need no copy from a device
    numbers: dict[str, PackedSnapshot]  # the columns that do
    samples: PackedSnapshot
    moments: PackedSnapshot  # samples of the optimizer's first buffer


@dataclass
class _Inspection:
    """From the first record of a step until the optimizer has stepped, and one step more."""

    step: int
    tensors: dict[str, Tensor]
    held: Counter[int]
    before: PackedSnapshot
    steps: int = 0
    micro_batches: int = 1
    updates: int = 0
    norms: PackedSnapshot | None = None
    backwards: Counter[str] = field(default_factory=Counter)
    # At a tensor's last gradient: the micro-batch, and a number that changes with each update.
    last: dict[str, tuple[int, int]] = field(default_factory=dict)
    leftover: dict[str, Tensor] = field(default_factory=dict)
    accumulated: dict[str, Tensor] = field(default_factory=dict)
    hooks: list[Any] = field(default_factory=list)
    state: _State | None = None  # set once the update is over


class ParameterTracker:
    """Emits rows of the tensors table. After an error, it calls `fail` and stops tracking."""

    def __init__(
        self,
        model: nn.Module | None,
        optimizer: Any,
        every: int,
        emit: Callable[[Measurement], None],
        fail: Callable[[Exception], None],
        partitioned: bool = False,
    ) -> None:
        self._partitioned = partitioned
        self._model = model
        self._optimizer, self._emit, self._fail = optimizer, emit, fail
        self._period = max(every, _PERIOD)
        self._on = self._model is not None or optimizer is not None
        self._step: int | None = None
        self._age = 0
        self._wanted = self._stepping = False
        self._updates = self._updates_at_begin = 0
        self._unregistered: dict[str, Tensor] = {}
        self._start: _State | None = None
        self._open: list[_Inspection] = []
        self._hooks = []
        if optimizer is not None:
            self._hooks = [
                optimizer.register_step_pre_hook(self._before_update),
                optimizer.register_step_post_hook(self._after_update),
            ]

    def on_batch(self, step: int, logits: Any) -> None:
        """Call this for each training micro-batch."""
        if not self._on:
            return
        if step == self._step:
            for inspection in self._open:
                inspection.micro_batches += inspection.state is None
            return
        with self._catching_errors():
            self._begin(step, logits)

    def flush(self) -> None:
        """Emit an update that is over, without waiting to see its gradients cleared."""
        with self._catching_errors():
            for inspection in [item for item in self._open if item.updates or item.state]:
                self._finish(inspection)

    def close(self, abrupt: bool) -> None:
        if not abrupt and self._on and self._step is not None:
            with self._catching_errors():
                for inspection in list(self._open):
                    if inspection.updates or inspection.backwards or inspection.state:
                        self._finish(inspection)
                self._report(fmt.CLOSE, self._step, self._state(self._tensors()))
        self._stop()
        for hook in self._hooks:
            hook.remove()

    def _begin(self, step: int, logits: Any) -> None:
        last, self._step = self._step, step
        self._age += 1
        if last is None:
            self._unregistered = self._find_unregistered(logits)
            self._start = self._state(self._tensors())
            self._report(fmt.START, step, self._start)
        for inspection in list(self._open):
            inspection.steps += 1
            if inspection.state:
                self._finish(inspection)
            elif inspection.updates or self._optimizer is None or inspection.steps >= _PATIENCE:
                inspection.state = self._state(inspection.tensors)
            else:
                inspection.micro_batches += 1
        young = self._age <= _EARLY_STEPS and self._age & (self._age - 1) == 0
        self._wanted |= young or step // self._period != (last or 0) // self._period
        # A loop may number its micro-batches as steps. Then wait for the first of an update.
        midway = 0 < self._updates == self._updates_at_begin
        self._updates_at_begin = self._updates
        if self._wanted and not midway and all(item.state for item in self._open):
            self._wanted = False
            self._inspect(step)

    def _inspect(self, step: int) -> None:
        tensors = self._tensors()
        held = Counter(id(tensor) for tensor, _ in self._held())
        inspection = _Inspection(
            step, tensors, held, PackedSnapshot(map(_sample, tensors.values()))
        )
        self._open.append(inspection)
        # A sharder moves gradients elsewhere between two backward passes.
        if not self._is_sharded():
            inspection.hooks = [
                tensor.register_hook(partial(self._on_gradient, inspection, name))
                for name, tensor in tensors.items()
                if tensor.is_leaf and not is_shard(tensor)
            ]

    def _on_gradient(self, inspection: _Inspection, name: str, gradient: Tensor | None) -> None:
        """Runs before the gradient is added to `.grad`, wherever the loop clears that."""
        if gradient is None:
            return
        with self._catching_errors():
            tensor = inspection.tensors[name]
            is_held = id(tensor) in inspection.held
            now = inspection.micro_batches, self._updates if is_held else tensor._version
            last, inspection.last[name] = inspection.last.get(name), now
            inspection.backwards[name] += inspection.state is None
            if inspection.updates if last is None else last[1] != now[1]:
                if name not in inspection.leftover and (is_held or last):
                    inspection.leftover[name] = _holds_gradient(tensor)
            elif is_held and last and last[0] != now[0] and not inspection.updates:
                inspection.accumulated[name] = _holds_gradient(tensor)

    def _before_update(self, *_: Any) -> None:
        self._stepping = True

    def _after_update(self, *_: Any) -> None:
        # A subclass's step() that calls its parent's fires the hooks twice, nested.
        if not self._stepping:
            return
        self._stepping = False
        self._updates += 1
        for inspection in self._open:
            if inspection.state is None:
                inspection.updates += 1
                if inspection.norms is None:
                    with self._catching_errors():
                        inspection.norms = PackedSnapshot(map(_norm, inspection.tensors.values()))

    def _finish(self, inspection: _Inspection) -> None:
        self._open.remove(inspection)
        for hook in inspection.hooks:
            hook.remove()
        names = list(inspection.tensors)
        state = inspection.state or self._state(inspection.tensors)
        for name, facts in zip(names, state.facts, strict=True):
            facts |= {
                "updates": None if self._optimizer is None else inspection.updates,
                "micro_batches": inspection.micro_batches,
                "backwards": inspection.backwards[name] if inspection.hooks else None,
            }
        state.numbers |= {
            "gradient_norm": inspection.norms or PackedSnapshot([None] * len(names)),
            "leftover": PackedSnapshot(map(inspection.leftover.get, names)),
            "accumulated": PackedSnapshot(map(inspection.accumulated.get, names)),
        }
        self._report(fmt.UPDATE, inspection.step, state, inspection.before)

    def _report(
        self, moment: str, step: int, state: _State, before: PackedSnapshot | None = None
    ) -> None:
        rows = partial(_rows, moment, state, self._start, before)
        self._emit(Measurement("tensors", step, None, rows, len(state.facts) * _SAMPLE * 12))

    def _is_sharded(self) -> bool:
        return self._partitioned or (self._model is not None and is_sharded(self._model))

    def _held(self) -> list[tuple[Tensor, dict[str, Any]]]:
        groups = [] if self._optimizer is None else self._optimizer.param_groups
        return [(tensor, group) for group in groups for tensor in group["params"]]

    def _tensors(self) -> dict[str, Tensor]:
        named: dict[str, Tensor]
        if self._model is None:
            distinct = dict.fromkeys(tensor for tensor, _ in self._held())
            named = {f"optimizer.{at}": tensor for at, tensor in enumerate(distinct)}
        else:
            named = dict(self._model.named_parameters())
        trainable = [
            (name, tensor)
            for name, tensor in (named | self._unregistered).items()
            if tensor.requires_grad and tensor.is_floating_point() and not tensor.is_meta
        ]
        if len(trainable) > _MAX_TENSORS:
            chosen = np.linspace(0, len(trainable) - 1, _MAX_TENSORS).astype(int)
            trainable = [trainable[at] for at in chosen]
        return dict(trainable)

    def _find_unregistered(self, logits: Any) -> dict[str, Tensor]:
        """Weights behind the logits that the model does not list, as in a plain list of layers."""
        if self._is_sharded():
            return {}
        held = (tensor for tensor, _ in self._held())
        known = set(map(id, held if self._model is None else self._model.parameters()))
        found, seen, nodes = [], set(), [getattr(logits, "grad_fn", None)]
        while nodes:
            if (node := nodes.pop()) is None or node in seen:
                continue
            seen.add(node)
            nodes += [parent for parent, _ in node.next_functions]
            leaf = getattr(node, "variable", None)
            if isinstance(leaf, nn.Parameter) and id(leaf) not in known:
                found.append(leaf)
        return {f"{fmt.UNREGISTERED}.{at}": tensor for at, tensor in enumerate(found)}

    def _state(self, tensors: dict[str, Tensor]) -> _State:
        held = self._held()
        counts, groups = Counter(id(t) for t, _ in held), {id(t): group for t, group in held}
        sharded = self._is_sharded()
        facts, rates, steps, moments = [], [], [], []
        for name, tensor in tensors.items():
            group = groups.get(id(tensor))
            state = getattr(self._optimizer, "state", {}).get(tensor, {}) if group else {}
            buffers = [
                value
                for key, value in sorted(state.items(), key=lambda item: str(item[0]))
                if isinstance(value, Tensor) and key != "step"
            ]
            facts.append(
                {
                    "name": name,
                    "shape": list(getattr(tensor, "ds_shape", tensor.shape)),
                    "dtype": str(tensor.dtype).removeprefix("torch."),
                    "sharded": sharded or is_shard(tensor),
                    "in_optimizer": None if self._optimizer is None else counts[id(tensor)],
                    "state_tensors": len(buffers) if group else None,
                }
            )
            rates.append(_number(group and group.get("lr")))
            steps.append(_number(state.get("step")))
            moments.append(_sample_state(buffers[0]) if buffers else None)
        numbers = {
            "fingerprint": PackedSnapshot(map(bit_sum, tensors.values())),
            "learning_rate": PackedSnapshot(rates),
            "state_steps": PackedSnapshot(steps),
        }
        samples = PackedSnapshot(map(_sample, tensors.values()))
        return _State(facts, numbers, samples, PackedSnapshot(moments))

    @contextmanager
    def _catching_errors(self) -> Iterator[None]:
        """Hooks run inside the user's backward() and step(), which must not fail."""
        try:
            with torch.no_grad():
                yield
        except Exception as error:
            self._stop()
            self._fail(error)

    def _stop(self) -> None:
        """The optimizer's hooks go only on closing: it may be iterating over them now."""
        for inspection in self._open:
            for hook in inspection.hooks:
                hook.remove()
        self._on, self._open = False, []


def _sample(tensor: Tensor) -> Tensor | None:
    """Evenly spaced values. An odd stride does not stay in one column."""
    flat = local_shard(tensor).reshape(-1)
    return flat[:: len(flat) // _SAMPLE | 1][:_SAMPLE].float() if len(flat) else None


def _sample_state(state: Tensor) -> Tensor | None:
    # A paged optimizer of bitsandbytes uses managed memory, which WSL cannot read during a kernel.
    if getattr(state, "is_paged", False):
        return None
    local: Any = local_shard(state)
    # A quantized state of torchao cannot be sliced, but the codes that it holds can.
    if hasattr(local, "__tensor_flatten__"):
        local = getattr(local, local.__tensor_flatten__()[0][0])
    return _sample(local)


def _norm(tensor: Tensor) -> Tensor | None:
    gradient = tensor.grad
    return None if gradient is None else torch.linalg.vector_norm(local_shard(gradient)).float()


def _holds_gradient(tensor: Tensor) -> Tensor:
    norm = _norm(tensor)
    return torch.zeros((), dtype=torch.bool, device="cpu") if norm is None else norm != 0


def _number(value: Any) -> Tensor | None:
    if isinstance(value, Tensor):
        return local_shard(value).float()
    return torch.tensor(float(value), device="cpu") if isinstance(value, int | float) else None


def _rows(
    moment: str, state: _State, start: _State | None, before: PackedSnapshot | None
) -> list[dict[str, Any]]:
    """Rows of the tensors table. `before` holds the samples from before an update."""
    samples, names = state.samples.read(), [facts["name"] for facts in state.facts]
    firsts = {}
    if start and moment != fmt.START:
        firsts = dict(zip((f["name"] for f in start.facts), start.samples.read(), strict=True))
    columns: dict[str, Any] = {
        **{name: snapshot.numbers() for name, snapshot in state.numbers.items()},
        "rms": map(_rms, samples),
        "sketch": map(_sketch, samples),
        "state_rms": map(_rms, state.moments.read()),
        "moved_since_start": map(_moved, map(firsts.get, names), samples),
    }
    if before:
        columns["moved"] = map(_moved, before.read(), samples)
    return [
        facts | dict(zip(columns, values, strict=True), moment=moment)
        for facts, *values in zip(state.facts, *columns.values(), strict=True)
    ]


def _rms(sample: np.ndarray | None) -> float | None:
    return None if sample is None else float(np.sqrt(np.mean(np.square(sample, dtype=float))))


def _sketch(sample: np.ndarray | None) -> list[float] | None:
    """A fixed projection, so that the distance between two sketches estimates the RMS change."""
    if sample is None:
        return None
    with np.errstate(invalid="ignore"):
        return (_SIGNS[:, : len(sample)] @ sample / np.sqrt(_SKETCH * len(sample))).tolist()


# The legacy generator's stream is fixed for all releases of NumPy.
_SIGNS = np.random.RandomState(0).choice([-1.0, 1.0], (_SKETCH, _SAMPLE))


def _moved(before: np.ndarray | None, after: np.ndarray | None) -> float | None:
    if before is None or after is None or before.shape != after.shape:
        return None
    return float(np.mean(before != after))
