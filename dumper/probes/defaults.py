"""The default probes: training rows, held-out rows and general prompts."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from dumper import format as fmt
from dumper.capture.batch import read_batch
from dumper.capture.host_batch import HostBatch, LabelSpec
from dumper.capture.model import unwrap
from dumper.capture.snapshot import Snapshot, take_scalars
from dumper.probes.examples import (
    Example,
    examples_of,
    has_other_inputs,
    shortened,
    within_budget,
)
from dumper.probes.passes import Passes, stop_ids
from dumper.probes.prompts import Prompts
from dumper.vocabulary.tokenizer import keeping_settings
from dumper.writing.tables import Call, records_table

ROWS = 32  # of each split
_MIN_ROWS, _SPLIT_TOKENS = 8, 3072  # long rows are left out to keep to this many tokens
_GENERATED_ROWS = 4  # of each split
_ANSWER_TOKENS, _MAX_NEW_TOKENS = 24, 64  # for a general prompt, and for any other
# All probes cost about 0.25% of 1,000 steps of this many tokens. Smaller steps get fewer probes.
_STEP_TOKENS, _MIN_SCALE, _MIN_QUESTIONS = 2560, 0.2, 10
# The size of one pass: its tokens, its logits, and the tokens in the cache of generation.
_PASS_TOKENS, _PASS_LOGITS, _CACHE_TOKENS = 512, 1 << 23, 3072
_SMALL_BATCH = 16  # generating from so many rows takes little longer than from one
# With random weights, both the NLL and the entropy are near log(vocabulary size), or above it.
_LEARNED = 0.8

Row = dict[str, Any]  # of the probes table
Item = TypeVar("Item")


@dataclass
class _Source:
    """The batches that one split's examples are taken from."""

    batches: list[Snapshot] = field(default_factory=list)
    rows: float = 0  # a chosen and a rejected answer are one row
    tokens: int = 0
    is_complete: bool = False


class DefaultProbes:
    """Collects the default probes of a transformers model, and scores them.

    Attributes:
        examples: The probes so far. Later batches can add to them.
    """

    def __init__(self, model: nn.Module, tokenizer: Any, spec: LabelSpec, top_k: int) -> None:
        self._model, self._tokenizer, self._spec, self._top_k = model, tokenizer, spec, top_k
        self._prompts = Prompts(tokenizer)
        self._sources: dict[str, _Source] = defaultdict(_Source)
        self._seen: set[tuple[str, str]] = set()
        self._is_pretrained: bool | None = None
        self._width = getattr(unwrap(model).config.get_text_config(), "vocab_size", None) or 1
        self._fraction = 1.0  # of the usual size of a pass
        self._scale = 1.0  # of the usual number of probes
        self.examples: list[Example] = []

    def wants(self, split: str) -> bool:
        """Whether this split needs more batches."""
        return not self._sources[split].is_complete

    def add(self, split: str, batch: Mapping[str, Any], chosen: Any = None) -> bool:
        """Keep a batch, without waiting for its device. Return False if it holds more than ids."""
        source = self._sources[split]
        if has_other_inputs(batch):
            source.is_complete = True
            return False
        tensors = read_batch(batch, self._spec.task)
        if isinstance(types := batch.get("token_type_ids"), Tensor):
            tensors["token_type_ids"] = types
        if chosen is not None:
            tensors["chosen"] = torch.as_tensor(chosen)
        source.batches.append(Snapshot(tensors))
        source.rows += len(tensors["input_ids"]) / (1 if chosen is None else 2)
        source.tokens += tensors["input_ids"].numel()
        source.is_complete = source.rows >= ROWS
        return True

    def add_all(self, split: str, batches: Iterable[Mapping[str, Any]]) -> None:
        """Take a split's examples from these batches alone, unless that gives none."""
        for batch in batches:
            self.add(split, batch, batch.get("chosen"))
            if not self.wants(split):
                break
        self._sources[split].is_complete = bool(self._sources[split].batches)

    def scale_to(self, rows_per_step: int) -> None:
        """Take fewer probes if steps of so many training rows are small."""
        if (source := self._sources[fmt.TRAIN]).rows:
            tokens = rows_per_step * source.tokens / source.rows
            self._scale = min(max(tokens / _STEP_TOKENS, _MIN_SCALE), 1.0)

    def use(self, spec: LabelSpec) -> bool:
        """Read the labels as the loss does. Return whether the examples have to be chosen again."""
        changed, self._spec = spec.shift != self._spec.shift, spec
        changed |= spec.ignore_index >= 0 and any(
            spec.ignore_index in example.labels for example in self.examples
        )
        if changed:
            self.examples, self._seen, self._is_pretrained = [], set(), None
        return changed

    def restore(self, rows: list[Row]) -> None:
        """Continue with the probes of these rows, which were written before a restart."""
        names = [item.name for item in fields(Example) if item.name != "rejected"]
        self.examples = [
            Example(rejected=row["reason"] == fmt.REJECTED, **{name: row[name] for name in names})
            for row in {(row["split"], row["example_id"]): row for row in rows}.values()
        ]
        self._is_pretrained = any(example.split == fmt.GENERAL for example in self.examples)
        for split in {example.split for example in self.examples}:
            self._sources[split] = _Source(is_complete=True)

    def choose(self) -> None:
        """Add the examples of the batches that are new, and at first the general prompts."""
        with keeping_settings(self._tokenizer):
            for split, source in self._sources.items():
                found = list(self._new_examples(split, source))
                self._extend(split, False, found, 1.0)
                self._extend(split, True, found, 0.5)
            is_first = all(example.split != fmt.GENERAL for example in self.examples)
            if is_first and self._is_pretrained is None and self._spec.task == "causal":
                trained = [example for example in self.examples if example.split == fmt.TRAIN]
                general = self._prompts.general(trained)
                self.examples += general[: max(round(len(general) * self._scale), _MIN_QUESTIONS)]

    def _new_examples(self, split: str, source: _Source) -> Iterator[Example]:
        for snapshot in source.batches:
            arrays = snapshot.read()
            chosen = arrays.pop("chosen", None)
            for example in examples_of(HostBatch(arrays, self._spec), split, chosen):
                if (split, example.example_id) not in self._seen:
                    self._seen.add((split, example.example_id))
                    yield example

    def _extend(self, split: str, rejected: bool, found: list[Example], fraction: float) -> None:
        held = [e for e in self.examples if (e.split, e.rejected) == (split, rejected)]
        found = [e for e in found if e.rejected == rejected][: int(ROWS * fraction) - len(held)]
        found = [example for example in map(self._prepared, found) if example.targets]
        # In a causal model, half of the work is for the general prompts.
        scale = self._scale if self._spec.task == "causal" else min(2 * self._scale, 1.0)
        tokens = int(_SPLIT_TOKENS * fraction * scale) - sum(example.size for example in held)
        self.examples += within_budget(found, tokens, int(_MIN_ROWS * fraction) - len(held))

    def _prepared(self, example: Example) -> Example:
        """Shorten an example, and add what is needed to run it here and elsewhere."""
        task = self._spec.task
        if task == "causal":
            return shortened(self._prompts.with_prompt(example), task)
        if task == "seq2seq" and example.decoder_input_ids is None:
            example = replace(example, decoder_input_ids=self._decoder_inputs(example.labels))
        example = shortened(example, task)
        ids = example.input_ids
        return replace(example, prompt_ids=ids, text=self._prompts.text_of(ids))

    def _decoder_inputs(self, labels: list[int]) -> list[int]:
        model = unwrap(self._model)
        if hasattr(model, "prepare_decoder_input_ids_from_labels"):
            given = torch.tensor([labels], device="cpu")
            return model.prepare_decoder_input_ids_from_labels(labels=given)[0].tolist()
        start, pad = model.config.decoder_start_token_id, model.config.pad_token_id
        return [start, *(pad if label < 0 else label for label in labels[:-1])]

    def try_one(self, examples: Sequence[Example], device: torch.device) -> None:
        """Run the model on the first of these examples, to see whether that raises."""
        self._score(Passes(self._model, self._spec, self._top_k, device), examples[:1])

    def score(self, examples: Sequence[Example], device: torch.device) -> list[Row]:
        """Score some of the `examples`. A model that is not pretrained gets no general prompts."""
        passes = Passes(self._model, self._spec, self._top_k, device)
        general = [example for example in examples if example.split == fmt.GENERAL]
        rows = self._score(passes, [e for e in examples if e.split != fmt.GENERAL])
        if general and self._is_pretrained is None:
            few = general[:_GENERATED_ROWS]
            self._is_pretrained = self._knows(rows) or self._knows(self._score(passes, few))
            if not self._is_pretrained:
                self.examples = [e for e in self.examples if e.split != fmt.GENERAL]
                general = []
        rows += self._score(passes, general)
        if self._spec.task in ("causal", "seq2seq"):
            stops = stop_ids(self._model, self._tokenizer)
            rows = [row | {"stop_ids": stops} for row in rows]
        return rows

    def generate(self, rows: list[Row], in_step: bool, device: torch.device) -> None:
        """Add the model's answers to the scored general prompts, and to a few other rows.

        With `in_step`, a training batch's activations are in memory, so the cache stays smaller.
        """
        general = [row for row in rows if row["split"] == fmt.GENERAL]
        if self._spec.task not in ("causal", "seq2seq") or not (general or self._knows(rows)):
            return
        keys = {(example.split, example.example_id) for example in self._few()}
        few = [row for row in rows if (row["split"], row["example_id"]) in keys]
        longest = max((len(row["position"]) for row in few), default=0)
        limit = min(2 * longest + 8, int(_MAX_NEW_TOKENS * max(self._scale, 0.5)))
        parts = [(general, _ANSWER_TOKENS), (few, limit)]
        if len(general + few) <= _SMALL_BATCH:
            parts = [(general + few, max(limit, _ANSWER_TOKENS))]
        passes = Passes(self._model, self._spec, self._top_k, device)
        cache = _CACHE_TOKENS * self._fraction / (3 if in_step else 1)
        for part, new_tokens in parts:
            _generate(passes, part, new_tokens, cache)

    def shrink(self) -> bool:
        """Use smaller passes from now on. Return False if they have one example already."""
        could, self._fraction = self._fraction > 1 / 64, self._fraction / 4
        return could

    def _knows(self, rows: list[Row]) -> bool:
        """Whether the model has learned anything. Its entropy shows that on unfamiliar rows too."""
        nll = [-value for row in rows for value in row["label_logprob"]]
        entropy = [value for row in rows for value in row["entropy"]]
        return bool(nll) and min(np.mean(nll), np.mean(entropy)) < _LEARNED * math.log(self._width)

    def _few(self) -> list[Example]:
        """The examples to generate from: the first of each split that are not very long."""
        few, count = [], max(round(_GENERATED_ROWS * self._scale), _GENERATED_ROWS // 2)
        for split in (fmt.TRAIN, fmt.EVAL):
            first = [e for e in self.examples if e.split == split and not e.rejected]
            few += sorted(first, key=lambda example: example.size > _PASS_TOKENS // 2)[:count]
        return few

    def _score(self, passes: Passes, examples: Sequence[Example]) -> list[Row]:
        def fits(group: list[Example]) -> bool:
            tokens, targets = len(group) * group[-1].size, sum(len(e.targets) for e in group)
            size = max(tokens / _PASS_TOKENS, targets * self._width / _PASS_LOGITS)
            return passes.can_pad and size <= self._fraction

        rows = {}
        for group in _groups(sorted(examples, key=lambda example: example.size), fits):
            batch, targets, self._width = passes.score(group)
            call = Call(0, "", take_scalars({}), targets=targets, training=False)
            bounds = np.searchsorted(targets.rows, np.arange(1, len(group)))
            exact = np.split(targets.scores.logprob, bounds)
            table = records_table(call, batch).select(_SCORES).to_pylist()
            for example, scores, logprobs in zip(group, table, exact, strict=True):
                rows[id(example)] = _row(example, scores, logprobs) | {
                    "precision": passes.precision
                }
        return [rows[id(example)] for example in examples]


def _generate(passes: Passes, rows: list[Row], limit: int, cache_tokens: float) -> None:
    def fits(group: list[Row]) -> bool:
        return len(group) * (len(group[-1]["prompt_ids"]) + limit) <= cache_tokens

    for group in _groups(sorted(rows, key=lambda row: len(row["prompt_ids"])), fits):
        answers = passes.generate([row["prompt_ids"] for row in group], limit, group[0]["stop_ids"])
        for row, answer in zip(group, answers, strict=True):
            row["generated_ids"] = answer


_SCORES = [
    *("training", "shift", "position", "label_rank", "label_ties", "entropy"),
    *("topk_ids", "topk_logprobs"),
]


def _row(example: Example, scores: Row, logprobs: np.ndarray) -> Row:
    """Each example is stored as a batch of its own, so that it has no padding."""
    return {
        **vars(example),
        **scores,
        "reason": fmt.REJECTED if example.rejected else fmt.SCHEDULED,
        "batch_rows": 1,
        "row": 0,
        "offset": 0,
        "attention_mask": [True] * len(example.input_ids),
        "label_logprob": logprobs.tolist(),
        "nll": -float(logprobs.mean()),
    }


def _groups(examples: Sequence[Item], fits: Callable[[list[Item]], bool]) -> list[list[Item]]:
    groups: list[list[Item]] = []
    for example in examples:
        if groups and fits([*groups[-1], example]):
            groups[-1].append(example)
        else:
            groups.append([example])
    return groups
