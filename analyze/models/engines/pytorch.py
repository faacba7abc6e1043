"""A transformers folder, a hub name, a PEFT adapter, or such a model in memory."""

import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from analyze.errors import RanklensError
from analyze.models.engines.base import Score, ScoreRequest, coarsest
from analyze.models.engines.local import LocalEngine
from analyze.models.forward import logits_at
from analyze.models.loading import base_of, load_tokenizer, load_weights, loading
from analyze.models.memory import memory_advice
from analyze.models.options import ScoreOptions
from dumper.format import CLASS_TASKS, CLASSIFICATION
from dumper.probes.isolation import isolated
from dumper.probes.passes import greedy
from reports.locale import tr

_SAMPLED_VALUES = 4096  # of each weight matrix, to see which dtype they fit in


class PyTorchEngine(LocalEngine):
    """Runs a model in eval mode, and leaves it and the random state as they were.

    Args:
        model: A transformers or PEFT model.
        tokenizer: A transformers tokenizer, or None.
        task: The dump's task.
    """

    name = "transformers"

    def __init__(self, model: Any, tokenizer: Any, task: str) -> None:
        while isinstance(model, torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel):
            model = model.module
        if not hasattr(model, "get_input_embeddings"):
            raise RanklensError(
                tr(
                    "the model must be a path, a URL or a transformers model, not {kind}",
                    kind=type(model).__name__,
                )
            )
        self.model, self.tokenizer, self.task = model, tokenizer, task
        self.precision = _precision(model)
        self.vocabulary_size = len(model.get_input_embeddings().weight)
        self._generation = getattr(model, "generation_config", None)
        self.decoder_start = getattr(self._generation, "decoder_start_token_id", None)
        # Only what was set: transformers 4 has a max_length of 20 by default.
        saved = self._generation.to_diff_dict() if self._generation else {}
        self.max_new_tokens, self.max_length = saved.get("max_new_tokens"), saved.get("max_length")
        # An adapter does not store the names: they are given when it is loaded.
        if task in CLASS_TASKS and not hasattr(model, "peft_config"):
            self.class_names = [name for _, name in sorted(model.config.id2label.items())]

    @classmethod
    def load(
        cls, name: str, tokenizer: Any, options: ScoreOptions, width: int | None
    ) -> "PyTorchEngine":
        """Load an export as its user would.

        Args:
            name: A folder or a hub name, of a model or of an adapter.
            tokenizer: A tokenizer to use in place of the export's, or None.
            options: The task, the device and the dtype.
            width: How many logits the trained model had.
        """
        assert options.task
        if tokenizer is None:
            tokenizer = load_tokenizer(name)
        if base_of(name) == name:
            model, missing = load_weights(name, options)
        else:
            model, missing = _load_adapter(name, tokenizer, options, width)
        engine = cls(model, tokenizer, options.task)
        engine.random_weights, engine.lost_tokenizer = missing, tokenizer is None
        return engine

    def stop_tokens(self, prompt: list[int], candidates: Collection[int]) -> set[int] | None:
        if self._generation is None:
            return None
        ids = self._generation.eos_token_id
        return {ids} if isinstance(ids, int) else set(ids or ())

    def score(self, request: ScoreRequest) -> Sequence[Score]:
        with self._running():
            logprobs = self._logits(request).float().log_softmax(-1).cpu()
        # A class or a token that the head lacks can never be predicted.
        return [
            Score(row[target].item() if target < len(row) else -torch.inf, int(row.argmax()))
            for row, target in zip(logprobs, request.targets, strict=True)
        ]

    def generate(self, prompt: list[int], limit: int) -> list[int] | None:
        if self._generation is None:
            return None
        ids = self._batch(prompt)
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        stops = sorted(self.stop_tokens(prompt, ()) or ())
        with self._running():
            return greedy(self.model, inputs, limit, 0, stops)[0]  # one row needs no padding

    def _logits(self, request: ScoreRequest) -> torch.Tensor:
        """A row of logits for each target."""
        ids = request.sequence[:-1] if self.task == "causal" else request.input_ids
        inputs = {"input_ids": self._batch(ids)}
        if request.token_type_ids:
            inputs["token_type_ids"] = self._batch(request.token_type_ids[: len(ids)])
        if request.decoder_input_ids:
            inputs["decoder_input_ids"] = self._batch(request.decoder_input_ids)
        length = len(request.decoder_input_ids or ids)
        if self.task in CLASS_TASKS:
            logits = self.model(**inputs).logits
            if self.task == CLASSIFICATION:
                return logits
            return logits[0, -length:][request.positions]
        where = torch.zeros(1, length, dtype=torch.bool)
        where[0, request.positions] = True
        logits, _ = logits_at(self.model, where, **inputs)
        # Prompt tuning puts positions of its own first, and then all logits are returned.
        return logits[-length:][request.positions] if len(logits) > length else logits

    def _batch(self, ids: list[int]) -> torch.Tensor:
        return torch.tensor([ids], device=self.model.device)

    @contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with memory_advice(), isolated(self.model, dropout=False):
                yield
        except (RuntimeError, TypeError, ValueError, IndexError, AttributeError) as error:
            raise RanklensError(
                tr(
                    "the model cannot run the probes of this {task} run: {cause}",
                    task=self.task,
                    cause=" ".join(str(error).split())[:300],
                )
            ) from error


def _load_adapter(
    name: str, tokenizer: Any, options: ScoreOptions, width: int | None
) -> tuple[Any, list[str]]:
    """The adapter on its base model, and the weights that neither of them has."""
    try:
        import peft
    except ImportError as error:
        raise RanklensError(tr("an adapter needs peft: pip install peft")) from error
    is_classifier = options.task in CLASS_TASKS
    head = {"num_labels": width, "ignore_mismatched_sizes": True} if is_classifier and width else {}
    model, missing = load_weights(base_of(name), options, **head)
    with loading(name):
        saved = peft.load_peft_weights(name, device="cpu")
        # An adapter with its own embeddings loads only on a base model that is resized to them.
        embeddings = model.get_input_embeddings()
        prefix = next(key for key, module in model.named_modules() if module is embeddings)
        own = [value for key, value in saved.items() if key.endswith(_weights_of(prefix))]
        if own or len(tokenizer or ()) > len(embeddings.weight):
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(0)  # rows that were not saved are then the same on every run
                model.resize_token_embeddings(len(own[0] if own else tokenizer))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the comparison shows what missing keys do
            model = peft.PeftModel.from_pretrained(model, name)
    return model, [key for key in missing if not any(own.endswith(key) for own in saved)]


def _weights_of(module: str) -> tuple[str, ...]:
    """The endings of the keys under which peft saves a whole module's weight."""
    return f"{module}.weight", f"{module}.base_layer.weight"


def _precision(model: Any) -> str | None:
    """The coarsest precision that the model computes in, or that its weights were rounded to."""
    if quantization := getattr(model.config, "quantization_config", None):
        settings = quantization if isinstance(quantization, dict) else quantization.to_dict()
        has_8_bits = settings.get("load_in_8bit") or settings.get("bits") == 8
        return "int8" if has_8_bits or "fp8" in str(settings.get("quant_method")) else "4-bit"
    if any(".quantized." in type(module).__module__ for module in model.modules()):
        return "int8"
    matrices = {name: p for name, p in model.named_parameters() if p.ndim == 2 and not p.is_meta}
    computed = coarsest(*(str(p.dtype).removeprefix("torch.") for p in matrices.values()))
    # Weights that were saved in half precision may have been loaded in float32.
    trained = [p for name, p in matrices.items() if "lora_" in name] or matrices.values()
    samples = [p.detach().flatten()[:_SAMPLED_VALUES].float() for p in trained]
    for dtype in ("bfloat16", "float16"):
        if all(torch.equal(values, values.to(getattr(torch, dtype)).float()) for values in samples):
            return coarsest(computed, dtype)
    return computed
