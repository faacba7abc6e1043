"""`audit=True`: change one thing in a few rows of a real batch, and measure which logits change."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dumper.capture.host_batch import HostBatch, LabelSpec
from dumper.capture.model import is_sharded, local_model, unwrap, virtual_tokens
from dumper.capture.snapshot import Snapshot
from dumper.errors import Reporter
from dumper.format import AUDIT_OBSTACLES, EXPERIMENTS
from dumper.probes.precision import layers_mix_tokens, rounding_error
from dumper.probes.replay import TARGET_SIDE, CannotAudit, Key, ModelCall, Replayer
from dumper.vocabulary.table import Vocabulary

_ROWS, _TOKENS = 4, 4_096  # at most, though never fewer than two rows
_ADDED_PADDING = 8
# A config's ids for the tokens that an image or a sound is put in place of.
_PLACEHOLDER = re.compile("(image|video|audio)_token_i")

Result = dict[str, Any]


class Audit:
    """Captures the model's next forward pass, and then runs the experiments once."""

    def __init__(self, model: Any, vocabulary: Vocabulary, reporter: Reporter) -> None:
        if not isinstance(model, nn.Module) or next(model.parameters(), None) is None:
            raise ValueError("audit=True needs to run the model. Pass model= as well")
        self._model, self._vocabulary, self._reporter = model, vocabulary, reporter
        self._replayer = Replayer(local_model(model))

    def release(self) -> None:
        """Remove the hook from the model."""
        self._replayer.release()

    def run(self, batch: Mapping[str, Tensor], spec: LabelSpec) -> list[Result]:
        """Return a row of the audit table for each experiment."""
        rows = HostBatch(Snapshot(batch).read(), spec)
        results, obstacles = [], {}
        try:
            if is_sharded(self._model):
                raise CannotAudit("sharded")
            if layers_mix_tokens(self._replayer.model):
                raise CannotAudit("quantized")
            experiments = _Experiments(self._replayer, batch, rows, self._vocabulary)
        except Exception as error:
            obstacles = dict.fromkeys(EXPERIMENTS, error)
        else:
            for name in EXPERIMENTS:
                try:
                    found = getattr(experiments, name.replace("-", "_"))()
                except Exception as error:
                    obstacles[name] = error
                else:
                    results += [{"experiment": name, **found}] if found else []
        finally:
            self.release()
        for name, cause in obstacles.items():
            obstacle = cause.args[0] if isinstance(cause, CannotAudit) else "failed"
            results.append({"experiment": name, "obstacle": obstacle})
        if obstacles:
            self._reporter.warn("audit", _why(obstacles))
        return [result | {"passes": self._replayer.passes} for result in results]


def _why(obstacles: dict[str, Exception]) -> str:
    error = next(iter(obstacles.values()))
    cause = f"{AUDIT_OBSTACLES['failed']} ({str(error).partition(chr(10))[0] or repr(error)})"
    if isinstance(error, CannotAudit):
        cause = AUDIT_OBSTACLES[error.args[0]]
    what = "run" if len(obstacles) == len(EXPERIMENTS) else f"test {', '.join(obstacles)}"
    return f"the audit cannot {what}, because {cause}"


@dataclass(frozen=True)
class _Side:
    """One sequence of ids that the model is fed, for the chosen rows."""

    key: Key
    ids: np.ndarray
    real: np.ndarray  # not padding
    time_major: bool


class _Experiments:
    """Each experiment is a method. It returns None if it does not apply to the batch."""

    def __init__(
        self,
        replayer: Replayer,
        batch: Mapping[str, Tensor],
        rows: HostBatch,
        vocabulary: Vocabulary,
    ) -> None:
        self._replayer, self._task = replayer, rows.spec.task
        self._pad, self._stops = vocabulary.pad, vocabulary.target.roles.get("eos", [])
        config = getattr(unwrap(replayer.model), "config", None)
        settings = getattr(config, "__dict__", {}).items()
        named = {k: v for k, v in settings if "_token_i" in k and isinstance(v, int)}
        # Special tokens are never edited, because a model may build its masks from them.
        self._specials = [*vocabulary.special_ids(), *named.values()]
        seq2seq = self._task == "seq2seq"
        call = replayer.real_call(batch, keeps_labels=seq2seq and "decoder_input_ids" not in batch)
        given = {name: tensor.cpu().long() for name, tensor in batch.items()}
        size, length = given["shift_labels" if "shift_labels" in given else "labels"].shape
        self._inputs = self._side(call, given, "input_ids", rows.spec.source_pad)
        # A decoder that is given only labels is fed each of them one place later.
        self._delay = int(seq2seq and "decoder_input_ids" not in given)
        name = "labels" if self._delay else "decoder_input_ids"
        self._fed = self._side(call, given, name, self._pad) if seq2seq else self._inputs
        if self._fed is None and self._inputs is None:
            raise CannotAudit("no-ids")
        self._targets = rows.aligned(rows.shift, length)[1]
        self._examples = np.zeros((size, length), int)
        if not seq2seq:
            self._examples = _number_examples(rows, call, (size, length))
        self._call, self._chosen = call, list(range(size))
        placeholders = [id_ for name, id_ in named.items() if _PLACEHOLDER.match(name)]
        self._has_rows = self._can_split(call, placeholders)
        if self._has_rows:
            self._keep_few_rows(call)
        self._bases: dict[tuple[bool, bool], tuple[Tensor, Tensor]] = {}
        self._base(True)

    def _side(
        self, call: ModelCall, given: dict[str, Tensor], name: str, pad: int | None
    ) -> _Side | None:
        if name not in given or (key := call.find(given[name], name)) is None:
            return None
        ids, value = given[name].numpy(), call.tensors()[key]
        real = ids >= 0
        if name == "input_ids" and "attention_mask" in given:
            real &= given["attention_mask"].numpy() != 0
        elif pad is not None:
            # Padding stands at the edges. The same id inside a row is a stop token.
            text = ids != pad
            real &= (text.cumsum(1) > 0) & (text[:, ::-1].cumsum(1)[:, ::-1] > 0)
        return _Side(key, ids, real, not torch.equal(value.cpu().long(), given[name]))

    def _can_split(self, call: ModelCall, placeholders: list[int]) -> bool:
        """Whether it is known which part of each argument belongs to which row."""
        sides = [side for side in (self._inputs, self._fed) if side]
        # A batch's images fill its placeholders in order, however many each row has.
        if any(np.isin(side.ids, placeholders).any() for side in sides):
            return False
        known = {1, len(self._targets), *(side.ids.shape[1] for side in sides)}
        return all(
            value.ndim < 2 or value.shape[_batch_axis(key, value)] in known
            for key, value in call.tensors().items()
        )

    def _keep_few_rows(self, call: ModelCall) -> None:
        size, length = self._targets.shape
        count = min(size, max(2, min(_ROWS, _TOKENS // length)))
        sides = [side for side in (self._inputs, self._fed) if side]
        # The most padded row with a target, then those with the most targets.
        lengths = np.where(self._targets.any(1), sides[0].real.sum(1), 1 << 40)
        order = [int(lengths.argmin()), *np.argsort(-self._targets.sum(1), kind="stable").tolist()]
        self._chosen = chosen = list(dict.fromkeys(order))[:count]
        self._call = self._rows(call, chosen, size)
        self._inputs, self._fed = (
            side and replace(side, ids=side.ids[chosen], real=side.real[chosen])
            for side in (self._inputs, self._fed)
        )
        self._targets, self._examples = self._targets[chosen], self._examples[chosen]

    def _rows(self, call: ModelCall, chosen: list[int], size: int) -> ModelCall:
        if not self._has_rows:
            raise CannotAudit("no-batch-axis")
        sides = [side for side in (self._inputs, self._fed) if side]
        across = {side.key for side in sides if side.time_major}
        lengths = {side.ids.shape[1] for side in sides}

        def take(key: Key, value: Tensor) -> Tensor:
            if key in across or _batch_axis(key, value):
                return value[:, chosen]
            # A mask over pairs of positions, in a batch that has as many rows as positions.
            square = value.shape == (size, size) and size in lengths and _is_triangular(value)
            return value[chosen] if value.ndim and len(value) == size and not square else value

        return call.changed(take)

    def _run(self, call: ModelCall, training: bool, shape: tuple[int, ...] | None = None) -> Tensor:
        output, (size, length) = (
            self._replayer(call, training=training),
            shape or self._targets.shape,
        )
        side = self._fed or self._inputs
        time_major = side is not None and side.time_major
        if output.shape[:2] == (length, size) and (size != length or time_major):
            output = output.transpose(0, 1)
        virtual = virtual_tokens(self._replayer.model)
        if len(output) != size or output.shape[1] not in (length, length + virtual):
            raise CannotAudit("no-output")
        return output[:, -length:]

    def _base(self, training: bool, first_row: bool = False) -> tuple[Tensor, Tensor]:
        """The outputs as they are, twice: their difference is the noise."""
        if (key := (training, first_row)) not in self._bases:
            call, shape = self._call, self._targets.shape
            if first_row:
                call, shape = self._rows(call, [0], shape[0]), (1, shape[1])
            self._bases[key] = self._run(call, training, shape), self._run(call, training, shape)
        return self._bases[key]

    def _edit(self, where: np.ndarray, watched: np.ndarray, *sides: _Side | None) -> Result | None:
        """Replace the ordinary tokens at `where`. The shapes stay, and so does the dropout."""
        new, touched = {}, np.zeros(len(watched), bool)
        for side in sides:
            if side is None:
                raise CannotAudit("no-ids")
            ordinary = side.real & ~np.isin(side.ids, self._specials)
            pool = np.unique(side.ids[ordinary])
            if len(pool) < 2:
                continue
            others = pool[(np.searchsorted(pool, side.ids) + len(pool) // 2) % len(pool)]
            ids = torch.from_numpy(np.where(where & ordinary, others, side.ids))
            new[side.key] = ids.T.contiguous() if side.time_major else ids
            touched |= (where & ordinary).any(1)
        if not touched.any() or not (watched := watched & self._targets).any():
            return None
        if touched[watched.any(1)].any():
            watched = watched & touched[:, None]
        call = self._call.changed(lambda key, old: new[key].to(old) if key in new else old)
        return self._compare(*self._base(True), self._run(call, True), watched)

    def _compare(self, base: Tensor, again: Tensor, after: Tensor, watched: np.ndarray) -> Result:
        rows, positions = watched.nonzero()
        base, again, after = (output[rows, positions] for output in (base, again, after))
        usable = base.isfinite().all(0)  # banned ids are -inf
        if not usable.any() or not (spread := base[:, usable].std(1).mean()) > 0:
            raise CannotAudit("flat")

        def change(other: Tensor) -> Tensor:
            difference = (other - base)[:, usable]
            # Softmax does not see a shift of all logits alike.
            return (difference.std(1) / spread).nan_to_num(1e9, 1e9)

        moved = change(after)
        worst = int(moved.argmax())
        return {
            "watched": len(moved),
            "largest": float(moved[worst]),
            "median": float(moved.median()),
            "noise": float(change(again).max()),
            "epsilon": rounding_error(self._replayer.model, self._replayer.dtype),
            "row": self._chosen[rows[worst]],
            "position": int(positions[worst]),
        }

    def _middles(self) -> tuple[np.ndarray, np.ndarray]:
        """Each position's distance from its row's middle target, and if they share an example."""
        count = self._targets.cumsum(1)
        middle = (count >= (count[:, -1:] + 1) // 2).argmax(1)[:, None]
        same = self._examples == np.take_along_axis(self._examples, middle, 1)
        return np.arange(count.shape[1]) - middle, same

    def later_token(self) -> Result | None:
        distance, same = self._middles()
        return self._edit(same & (distance + self._delay > 0), same & (distance <= 0), self._fed)

    def earlier_token(self) -> Result | None:
        distance, same = self._middles()
        return self._edit(same & (distance + self._delay < 0), same & (distance >= 0), self._fed)

    def source(self) -> Result | None:
        if self._task != "seq2seq":
            return None
        return self._edit(np.array(True), self._targets, self._inputs)

    def neighbour(self) -> Result | None:
        return self._edit_parts(self._examples)

    def earlier_document(self) -> Result | None:
        """Documents that only a stop token divides."""
        if self._task == "seq2seq" or self._fed is None or self._examples.any():
            return None
        stops = np.isin(self._fed.ids, self._stops) & self._fed.real
        return self._edit_parts(stops.cumsum(1) - stops)

    def _edit_parts(self, parts: np.ndarray) -> Result | None:
        if self._fed is None or not parts.any():
            return None
        first = np.take_along_axis(parts, self._fed.real.argmax(1)[:, None], 1)
        # Every other one, so that each that is watched has an edited neighbour.
        edited = (parts - first) % 2 == 0
        return self._edit(edited, ~edited & self._fed.real, self._fed)

    def other_row(self) -> Result | None:
        # A causal mask over the wrong axis lets a row see only the rows before it.
        watched = np.flatnonzero(self._targets.any(1)).max(initial=0)
        last = np.arange(len(self._chosen))[:, None] == watched
        sides = {side.key: side for side in (self._inputs, self._fed) if side}
        return self._edit(~last, last & self._targets, *sides.values())

    def row_order(self) -> Result | None:
        size = len(self._chosen)
        if size < 2 or not self._targets.any():
            return None
        turned = self._run(self._rows(self._call, list(range(size))[::-1], size), False)
        return self._compare(*self._base(False), turned.flip(0), self._targets)

    def padding_amount(self) -> Result | None:
        """The most padded row without its padding or, if it has none, with some."""
        side = self._padded_side()
        if side is None:
            return None
        real = np.flatnonzero(side.real[0])
        if len(real) < side.ids.shape[1]:
            return self._rearranged(side, real)
        if not self._has_plain_mask():
            return None
        return self._rearranged(side, np.append(real, [-1] * _ADDED_PADDING))

    def padding_side(self) -> Result | None:
        """Padding on the left is moved to the right. A causal model's is moved to the left, with
        the positions that generation would give it."""
        side = self._padded_side()
        if side is None or side.real[0].all():
            return None
        real, padding = np.flatnonzero(side.real[0]), np.flatnonzero(~side.real[0])
        if not side.real[0, 0]:
            return self._rearranged(side, np.append(real, padding))
        if self._task == "causal" and self._has_plain_mask() and self._replayer.takes_positions:
            return self._rearranged(side, np.append(padding, real), count_positions=True)
        return None

    def _padded_side(self) -> _Side | None:
        if self._inputs is None or self._examples.any() or not self._targets[0].any():
            return None
        if self._fed and self._task == "seq2seq":
            unnamed = self._call.unnamed(self._inputs.key, self._fed.key)
            if unnamed and self._fed.ids.shape == self._inputs.ids.shape:
                raise CannotAudit("ambiguous")
        return self._inputs

    def _has_plain_mask(self) -> bool:
        mask = self._call.tensors().get("attention_mask")
        return mask is not None and mask.ndim == 2 and not self._call.unnamed()

    def _rearranged(
        self, side: _Side, order: np.ndarray, count_positions: bool = False
    ) -> Result | None:
        """The first row with its input positions in this order. -1 is new padding."""
        length, size = side.ids.shape[1], len(self._chosen)
        alone = self._rows(self._call, [0], size)
        places = torch.from_numpy(order % length)
        decoder = (*TARGET_SIDE, *([self._fed.key] if self._fed else []))
        call = alone.columns(places, length, fixed=decoder if self._task == "seq2seq" else ())
        fill = {"attention_mask": 0, side.key: self._pad or 0}
        added = torch.from_numpy(order < 0)
        if added.any():
            call = call.changed(
                lambda key, old: (
                    old.masked_fill(added.to(old.device), fill[key]) if key in fill else old
                )
            )
        if count_positions and "position_ids" not in call.arguments:
            positions = (call.arguments["attention_mask"].long().cumsum(1) - 1).clamp(min=0)
            call = replace(call, arguments=call.arguments | {"position_ids": positions})
        shape = (1, self._targets.shape[1])
        # Alone in both passes, so that rows which interfere are not taken for padding.
        base, again = self._base(False, first_row=True)
        if self._task == "seq2seq":
            return self._compare(base, again, self._run(call, False, shape), self._targets[:1])
        watched = self._targets[:1] & side.real[:1]
        if not watched.any():
            return None
        after = torch.zeros_like(base)
        after[:, places[~added]] = self._run(call, False, (1, len(order)))[:, ~added]
        return self._compare(base, again, after, watched)


def _batch_axis(key: Key, value: Tensor) -> int:
    """Qwen-VL has a position for time, height and width: `[3, batch, length]`."""
    return int(key == "position_ids" and value.ndim == 3)


def _is_triangular(mask: Tensor) -> bool:
    above = torch.ones_like(mask, dtype=torch.bool).triu(1)
    return len(mask) > 1 and all(len(mask[part].unique()) == 1 for part in (above, ~above))


def _number_examples(rows: HostBatch, call: ModelCall, shape: tuple[int, int]) -> np.ndarray:
    """Each position's example within its row, by whatever the batch marks its examples with."""
    starts = np.zeros(shape, bool)
    row, offset = rows.examples()
    starts[row, offset] = offset > 0
    for key, tensor in call.tensors().items():
        if key in ("cu_seq_lens_q", "cu_seqlens") and shape[0] == 1:
            starts |= np.isin(np.arange(shape[1]), tensor.flatten()[1:].tolist())
        elif key in ("attention_mask", "seq_idx") and tensor.shape == shape:
            # Some packers number the examples in the mask: 1, 1, 2, 2, 2, 0.
            numbers = tensor.long().cpu().numpy()
            rises = np.diff(numbers, prepend=numbers[:, :1]) > 0
            starts |= rises & (numbers > (key == "attention_mask"))
    return starts.cumsum(1)
