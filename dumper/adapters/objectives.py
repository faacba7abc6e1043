"""Read the rewards and preferences that TRL's trainers do not pass to callbacks.

Subclasses are recognised too. Nothing here waits for a device.
"""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from dumper.adapters.columns import group_names, read_columns
from dumper.capture.host_batch import IGNORE_INDEX
from dumper.capture.logits import Batch
from dumper.errors import Reporter

Method = Callable[..., Any]
_CARRIED = "ranklens/"


@dataclass
class BatchInfo:
    """The inputs of one batch for the trainer, and the extra arguments for `record`."""

    inputs: Any
    names: dict[str, Any]  # by the callback's option
    skipped_passes: int = 0  # of the model, before the one that is trained on
    outcomes: dict[str, Any] = field(default_factory=dict)  # those known before the pass
    masks: Batch = field(default_factory=dict)


class Objective:
    """Supervised training, which needs nothing besides the batch."""

    is_supervised = True
    collates = True  # whether the data loader's batches are those that are trained on

    def __init__(self, trainer: Any, columns: Mapping[str, str], reporter: Reporter) -> None:
        self._trainer, self._columns, self._reporter = weakref.proxy(trainer), columns, reporter

    def wrappers(self) -> dict[str, Method]:
        """The trainer's methods that have to be wrapped, by name."""
        return {}

    def has_targets(self, inputs: Any) -> bool:
        """Whether an evaluation batch has anything to record."""
        if not self.is_supervised:
            return True  # GRPO's batch is still a list of prompts
        return inputs.get("labels") is not None or "shift_labels" in inputs

    def labelled(self, batch: Any) -> Batch:
        """A batch of the trainer's collator with its "labels" and, for preferences, "chosen"."""
        return dict(batch)

    @contextmanager
    def around_loss(self, inputs: Any, names: dict[str, Any]) -> Iterator[BatchInfo]:
        """A context around the trainer's `compute_loss`."""
        yield BatchInfo(inputs, names)

    def arguments(self, info: BatchInfo, output: Any) -> dict[str, Any]:
        """The extra arguments of `Dumper.record`, once the loss is computed."""
        return {}


class Preference(Objective):
    """DPO, whose batch is the chosen rows and then the rejected, and KTO, which labels each row."""

    is_supervised = False
    _reference: Tensor | None = None

    def labelled(self, batch: Any) -> Batch:
        labels = batch["input_ids"].masked_fill(batch["completion_mask"] == 0, IGNORE_INDEX)
        return {**batch, "labels": labels, "chosen": _sides(batch)["chosen"]}

    @contextmanager
    def around_loss(self, inputs: Any, names: dict[str, Any]) -> Iterator[BatchInfo]:
        trainer = self._trainer

        # The reference comes last. Under PEFT it is the model itself, without its adapter.
        def keep(module: Any, args: Any, output: Any) -> None:
            self._reference = getattr(output, "log_probs", None)

        model = trainer.model if trainer.ref_model is None else trainer.ref_model
        handle = model.register_forward_hook(keep)
        if "label" not in inputs:
            names = {option: given.repeated(2) for option, given in names.items()}
        try:
            yield BatchInfo(inputs, names, int(getattr(trainer, "calculate_KL", False)))
        finally:
            handle.remove()
            self._reference = None

    def arguments(self, info: BatchInfo, output: Any) -> dict[str, Any]:
        inputs, outcomes = info.inputs, _sides(info.inputs)
        own, reference = getattr(output, "log_probs", None), self._reference
        stored = [inputs[key] for key in _STORED_REFERENCES if key in inputs]
        if own is None or not (stored or (reference is not None and reference is not own)):
            self._reporter.warn(
                "rewards",
                "the answers are recorded without rewards, because the model's output has no "
                "log_probs. DPOTrainer and KTOTrainer of TRL 1.20 provide them",
            )
            return {"outcomes": outcomes}
        logprob = own.detach().float().sum(1)
        before = torch.cat(stored) if reference is None or stored else reference.float().sum(1)
        before = before.detach().to(logprob.device)
        reward = self._trainer.beta * (logprob - before)
        rewards = {"reward": reward, "logprob": logprob, "reference_logprob": before}
        return {"outcomes": outcomes | rewards}


def _sides(inputs: Any) -> dict[str, Any]:
    """Which rows are chosen answers and, in DPO, which rows are compared."""
    if "label" in inputs:
        return {"chosen": inputs["label"]}
    rows = torch.arange(count := len(inputs["input_ids"]))
    return {"chosen": rows < count // 2, "pair": rows % (count // 2)}


_STORED_REFERENCES = ("ref_chosen_logps", "ref_rejected_logps", "ref_logps")


class Reward(Objective):
    """GRPO and RLOO. They shuffle and split what they generated, so our columns travel with it."""

    is_supervised = collates = False
    _scored: tuple[Any, Any] | None = None

    def wrappers(self) -> dict[str, Method]:
        wanted: dict[str, Method] = {
            "_calculate_rewards": self._calculate_rewards,
            "_generate_and_score_completions": self._generate,
        }
        return {name: around for name, around in wanted.items() if hasattr(self._trainer, name)}

    def _calculate_rewards(self, calculate: Method, *args: Any, **kwargs: Any) -> Any:
        rewards = calculate(*args, **kwargs)
        self._scored = rewards, kwargs.get("completion_ids_list", args[3] if args[3:] else None)
        return rewards

    def _generate(self, generate: Method, rows: Any, *args: Any, **kwargs: Any) -> Any:
        batch = generate(rows, *args, **kwargs)
        with self._reporter.catching("rewards", "read the trainer's rewards"):
            batch |= {_CARRIED + name: value for name, value in self._columns_of(rows).items()}
        self._scored = None
        return batch

    def _columns_of(self, rows: list[Mapping[str, Any]]) -> dict[str, Any]:
        assert self._scored, "the trainer never called _calculate_rewards"
        trainer, (parts, completions) = self._trainer, self._scored
        # `parts` is [rows of all processes, reward functions], NaN where one had no answer.
        weights = trainer.reward_weights.to(parts.device, non_blocking=True)
        reward = (parts * weights).nansum(1).masked_fill(parts.isnan().all(1), torch.nan)
        size = trainer.num_generations if trainer.model.training else trainer.num_generations_eval
        peers = reward.view(-1, size)
        spread = (peers - peers.nanmean(1, keepdim=True)).square().nanmean(1, keepdim=True).sqrt()
        first = trainer.accelerator.process_index * len(rows)
        own = slice(first, first + len(rows))
        tokenizer = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
        stops = {*getattr(trainer, "eos_token_ids", ()), tokenizer.eos_token_id}
        stops.add(tokenizer.pad_token_id)
        names = read_columns(rows, self._columns, group_names(trainer, self._columns))
        return names | {
            "reward": reward[own],
            "spread": spread.expand_as(peers).flatten()[own],
            "cut": [bool(ids) and ids[-1] not in stops for ids in completions],
            "parts": parts[own],
        }

    @contextmanager
    def around_loss(self, inputs: Any, names: dict[str, Any]) -> Iterator[BatchInfo]:
        """The trainer keeps `inputs` for its next iteration, so they stay whole."""
        ours = {k.removeprefix(_CARRIED): v for k, v in inputs.items() if k.startswith(_CARRIED)}
        names = {option: ours.pop(option) for option in self._columns if option in ours}
        yield BatchInfo(
            {k: v for k, v in inputs.items() if not k.startswith(_CARRIED)}, names, 0, ours
        )

    def arguments(self, info: BatchInfo, output: Any) -> dict[str, Any]:
        inputs, outcomes, metrics = info.inputs, info.outcomes, {}
        parts, functions = outcomes.pop("parts", None), self._trainer.reward_func_names
        if parts is not None and len(functions) > 1:
            means = zip(functions, parts.nanmean(0), strict=True)
            metrics = {f"reward/{name}": mean for name, mean in means}
        mask = inputs["completion_mask"]
        if "tool_mask" in inputs:
            mask = mask * inputs["tool_mask"]
            info.masks = {"loss_mask": pad(mask, (inputs["prompt_ids"].shape[1], 0))}
        advantages = inputs["advantages"]
        outcomes["advantage"] = advantages if advantages.ndim == 1 else _mean(advantages, mask)
        if (entropy := getattr(output, "entropy", None)) is not None:
            outcomes["entropy"] = _mean(entropy.detach()[:, -mask.shape[1] :], mask)
        return {"outcomes": outcomes, "metrics": metrics}


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values.float() * mask).sum(1) / mask.sum(1)


def objective_class(trainer: Any) -> type[Objective]:
    """The class that reads this trainer's batches."""
    if {"DPOTrainer", "KTOTrainer"} & {kind.__name__ for kind in type(trainer).__mro__}:
        return Preference
    return Reward if hasattr(trainer, "_generate_and_score_completions") else Objective
