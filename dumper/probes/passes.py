"""Score examples with a transformers model, and generate from them, in little memory."""

import inspect
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dumper.capture.head import before_head
from dumper.capture.host_batch import IGNORE_INDEX, HostBatch, LabelSpec
from dumper.capture.logits import Batch, LazyLogits, logits_of
from dumper.capture.model import special_ids, unwrap
from dumper.capture.ranking import Targets, check_labels, score_targets
from dumper.format import CLASS_TASKS, CLASSIFICATION
from dumper.probes.examples import Example

_COLUMNS = ("input_ids", "labels", "decoder_input_ids", "token_type_ids")


def padded(rows: Sequence[Sequence[int]], fill: int, side: str = "right") -> Tensor:
    """Stack rows of ids."""
    tensors = [torch.tensor(row, dtype=torch.long, device="cpu") for row in rows]
    return pad_sequence(tensors, True, fill, padding_side=side)


def greedy(model: Any, inputs: Batch, limit: int, pad_id: int, stops: list[int]) -> list[list[int]]:
    """Each row's new tokens, up to and including its first stop token."""
    with _quiet():
        output = model.generate(
            **inputs,
            max_new_tokens=limit,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            # A model's own generation_config may have these, and they change the greedy choice.
            repetition_penalty=1.0,
            no_repeat_ngram_size=0,
            min_length=0,
            use_cache=True,
            pad_token_id=pad_id,
            eos_token_id=stops or None,
            synced_gpus=False,
            return_dict_in_generate=True,
        )
    is_seq2seq = getattr(getattr(model, "config", None), "is_encoder_decoder", False)
    rows = output.sequences[:, 1 if is_seq2seq else inputs["input_ids"].shape[1] :].tolist()
    return [row[: next((n for n, i in enumerate(row, 1) if i in stops), None)] for row in rows]


def stop_ids(model: Any, tokenizer: Any) -> list[int]:
    """The tokens at which the model's generation stops, or else the tokenizer's EOS."""
    eos = getattr(tokenizer, "eos_token_id", None)
    return special_ids(model, all_roles=False)["stop"] or ([] if eos is None else [eos])


@contextmanager
def _quiet() -> Iterator[None]:
    """transformers comments on settings that the user has not chosen, and cannot change."""
    logger = logging.getLogger("transformers")
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.ERROR))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


class Passes:
    """Runs a transformers model on examples. Call its methods inside `isolated`.

    Attributes:
        precision: The lowest precision that the last scoring pass used.
    """

    def __init__(self, model: nn.Module, spec: LabelSpec, top_k: int, device: torch.device) -> None:
        self._model, self._inner, self._top_k, self._device = model, unwrap(model), top_k, device
        self._spec = replace(spec, shift=spec.task == "causal", ignore_index=IGNORE_INDEX)
        self._config = self._inner.config
        # A decoder finds the token to classify by the model's own padding id.
        own_pad = getattr(self._config, "pad_token_id", None)
        self._pad_id = (own_pad if spec.task in CLASS_TASKS else spec.source_pad) or 0
        self.can_pad = spec.task != CLASSIFICATION or own_pad is not None
        self.precision: str | None = None

    def score(self, examples: Sequence[Example]) -> tuple[HostBatch, Targets, int]:
        """Rank the examples' labels. Return their batch, the ranks and the vocabulary size."""
        tensors = {"attention_mask": padded([[1] * len(e.input_ids) for e in examples], 0)}
        for name in _COLUMNS:
            if None not in (rows := [getattr(example, name) for example in examples]):
                fill = {"labels": IGNORE_INDEX, "input_ids": self._pad_id}.get(name, 0)
                tensors[name] = padded(rows, fill)
        batch = HostBatch({name: tensor.numpy() for name, tensor in tensors.items()}, self._spec)
        length = tensors.pop("labels").shape[1]
        wanted = batch.aligned(batch.shift, length)[1]
        inputs: Batch = {name: tensor.to(self._device) for name, tensor in tensors.items()}
        if "use_cache" in inspect.signature(type(self._inner).forward).parameters:
            inputs["use_cache"] = False
        logits = self._logits(inputs, torch.from_numpy(wanted))
        check_labels(batch, *logits.shape[1:])
        return batch, score_targets(batch, logits, None, self._top_k), logits.shape[2]

    def generate(self, prompts: list[list[int]], limit: int, stops: list[int]) -> list[list[int]]:
        """Continue each prompt greedily, for at most `limit` tokens."""
        side = "left" if self._spec.task == "causal" else "right"
        inputs = {
            "input_ids": padded(prompts, self._pad_id, side).to(self._device),
            "attention_mask": padded([[1] * len(p) for p in prompts], 0, side).to(self._device),
        }
        if positions := getattr(self._config, "max_position_embeddings", None):
            limit = min(limit, positions - (max(map(len, prompts)) if side == "left" else 1))
        if limit < 1:
            return [[] for _ in prompts]
        # Only the last position is needed, and some models compute the logits of all.
        with before_head(self._inner, lambda hidden: hidden[:, -1:]):
            return greedy(self._model, inputs, limit, self._pad_id, stops)

    def _logits(self, inputs: Mapping[str, Any], wanted: Tensor) -> LazyLogits:
        """The logits at the `wanted` positions. The output head is given no other position."""
        size, length = wanted.shape
        rows, positions = wanted.nonzero(as_tuple=True)
        selected = False

        def select(hidden: Tensor) -> Tensor:
            nonlocal selected
            selected = True
            # Prompt tuning puts positions of its own first.
            return hidden[rows, positions + hidden.shape[1] - length][None]

        with_head = None if self._spec.task in CLASS_TASKS else self._inner
        with before_head(with_head, select), self._noting_precision(), _quiet():
            found = logits_of(self._model(**inputs))
        if found is None:
            raise ValueError("the model returned no logits")
        if selected:
            table = found[0]
        else:
            table = found if found.ndim == 2 else found[rows, positions + found.shape[1] - length]
        lines = (wanted.flatten().cumsum(0) - 1).view(size, length).to(table.device)
        shape = size, length, table.shape[1]
        return LazyLogits(shape, lambda *where: table[lines[where]], device=table.device)

    @contextmanager
    def _noting_precision(self) -> Iterator[None]:
        """Autocast and FSDP's mixed precision show only in what the layers return."""
        dtypes = {weight.dtype for weight in self._model.parameters() if weight.is_floating_point()}
        layers = [module for module in self._model.modules() if isinstance(module, nn.Linear)]
        with ExitStack() as stack:
            for layer in layers[:1] + layers[-1:]:
                hook = layer.register_forward_hook(lambda _, args, out: dtypes.add(out.dtype))
                stack.enter_context(hook)
            yield
        coarsest = max(dtypes, key=lambda dtype: torch.finfo(dtype).eps)
        bits = getattr(getattr(self._config, "quantization_config", None), "bits", None)
        bits = next((n for n in (4, 8) if getattr(self._inner, f"is_loaded_in_{n}bit", 0)), bits)
        self.precision = f"{bits}-bit" if bits else str(coarsest).removeprefix("torch.")
