"""What the dump knows about the trained model: its probes, and how each checkpoint scored them."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np

from analyze.dump import Dump
from analyze.dump.probes import ProbeScores, read_probes
from analyze.dump.ragged import Array
from analyze.dump.vocabulary import Vocabulary
from analyze.errors import RanklensError
from analyze.models.engines.base import ScoreRequest, coarsest
from dumper.format import CLASS_TASKS, PROBE_SETS
from reports.locale import tr

# A server may need a request for each target, and a CPU a second for each 200 input tokens.
_TARGETS, _INPUT_TOKENS, _TARGETS_PER_PROBE = 640, 6000, 24
_MIN_PROBES = 8

_WHY_NO_PROBES = {
    None: tr("Older releases did not record them. Record a run with this release"),
    "off": tr("They were turned off (probes=False, or --no-probes). Record a run with them"),
    "no-model": tr("They need a transformers model, which Dumper takes as model="),
    "inputs": tr("They need a model that reads only token ids"),
}
_SEE_WARNINGS = tr("They could not be scored during training, where a warning said why")

Key = tuple[str, str]  # a probe's split and example id


@dataclass(frozen=True)
class Probe:
    """A fixed example that the run scored at each checkpoint.

    Attributes:
        key: Its split and its example id.
        request: Its ids and all its targets.
        prompt: The source, or the ids that come before the first target.
        chat: The arguments of `apply_chat_template` that gave `prompt`, if they are known.
        text: For other prompts, the text that gave `prompt`, if it is known.
        stop_ids: The tokens at which generation stopped during training.
    """

    key: Key
    request: ScoreRequest
    prompt: list[int]
    chat: dict[str, Any] | None
    text: str | None
    stop_ids: list[int]

    @property
    def answer(self) -> list[int]:
        """The true tokens that follow the prompt, for a model that generates."""
        return self.request.labels or self.request.input_ids[len(self.prompt) :]


@dataclass(frozen=True, eq=False)
class Weights:
    """One recorded state of the weights: the base model, a checkpoint or a step between them.

    Attributes:
        step: The last update that the weights had.
        is_base: Whether these are the weights before training.
        path: Where they were saved, if they were.
        rows: For each probe, its row of the probes table.
    """

    step: int
    is_base: bool
    path: str | None
    rows: dict[Key, dict[str, Any]]

    def values(self, column: str, targets: Sequence[tuple[Probe, int]]) -> Array:
        """A column's value at each of these targets. NaN where there is none."""
        lists = [(self.rows.get(probe.key, {}).get(column) or (), at) for probe, at in targets]
        found = [items[at] if at < len(items) else None for items, at in lists]
        return np.array(found, float)

    def answer(self, probe: Probe) -> list[int] | None:
        """The greedy answer that these weights gave, if one was recorded."""
        return self.rows.get(probe.key, {}).get("generated_ids")


@dataclass(frozen=True)
class Recording:
    """The probes that can be replayed, and each recorded state of the weights.

    Attributes:
        dump: The run.
        probes: In turn a training row, a held-out row and a general prompt.
        base: The weights before training.
        trained: The later weights, earliest first.
        precision: The precision in which the probes were scored.
    """

    dump: Dump
    probes: list[Probe]
    base: Weights
    trained: list[Weights]
    precision: str

    @property
    def generates(self) -> bool:
        return self.dump.task in ("causal", "seq2seq")

    def sample(self) -> list[tuple[Probe, list[int]]]:
        """The probes to score, each with the indices of its targets to score."""
        added = frozenset() if self.dump.task in CLASS_TASKS else added_ids(self.dump.vocabulary)
        sample: list[tuple[Probe, list[int]]] = []
        seen: set[int] = set()
        targets = tokens = 0
        for probe in self.probes:
            labels = probe.request.targets
            is_full = len(sample) >= _MIN_PROBES and (targets > _TARGETS or tokens > _INPUT_TOKENS)
            # Added tokens are rare, and are what a wrong export gets wrong most often.
            if is_full and not added.intersection(labels) - seen:
                continue
            last = {label: at for at, label in enumerate(labels) if label in added}
            chosen = sorted({*range(min(len(labels), _TARGETS_PER_PROBE)), *last.values()})
            sample.append((probe, chosen))
            seen.update(last)
            targets += len(chosen)
            tokens += len(probe.request.input_ids)
        return sample


def added_ids(vocabulary: Vocabulary) -> frozenset[int]:
    """The ids of the added tokens and the special tokens."""
    return vocabulary.special_ids | frozenset(vocabulary.table.filter("added")["id"])


def marker_ids(vocabulary: Vocabulary) -> frozenset[int]:
    """The special tokens that stand for no text, which are all but the unknown token."""
    return vocabulary.special_ids - ({*vocabulary.role_ids("unk")} - {*vocabulary.role_ids("eos")})


def narrowed(request: ScoreRequest, chosen: Sequence[int]) -> ScoreRequest:
    """The request for only these of its targets."""
    positions, targets = (
        [items[at] for at in chosen] for items in (request.positions, request.targets)
    )
    return replace(request, positions=positions, targets=targets)


def read_recording(dump: Dump) -> Recording:
    """Read the probes of a run.

    Raises:
        RanklensError: The dump lacks what is needed to tell the trained model from others.
    """
    states = [_weights(scores) for scores in read_probes(dump)]
    if not states:
        reasons = (frame["reason"] for frame in dump.read("skipped_probes", ["reason"]))
        raise RanklensError(
            tr(
                "cannot verify: run {run} has no default probes, the fixed examples that show what "
                "the trained model did. {why}",
                run=dump.run,
                why=_WHY_NO_PROBES.get(next(reasons, [None])[0], _SEE_WARNINGS),
            )
        )
    base, *trained = states
    if not base.is_base:
        raise RanklensError(
            tr(
                "cannot verify: run {run} has no scores from before its first update, so the "
                "trained model cannot be told from the base model",
                run=dump.run,
            )
        )
    if not trained:
        raise RanklensError(
            tr(
                "cannot verify: run {run} has scored its probes only before training. Wait for a "
                "checkpoint or for the end of the run. In a plain loop, call dump.checkpoint(step, "
                "path) on saving",
                run=dump.run,
            )
        )
    rows = trained[-1].rows
    probes = [_probe(key, row, dump.task) for key, row in rows.items() if row["position"]]
    if not probes:
        raise RanklensError(
            tr("cannot verify: the probes of run {run} have no labels", run=dump.run)
        )
    splits = ([probe for probe in probes if probe.key[0] == split] for split in PROBE_SETS)
    in_turn = [probe for turn in zip_longest(*splits) for probe in turn if probe]
    precision = coarsest(*(row["precision"] for row in rows.values())) or "float32"
    # Training in 8 bits is bitsandbytes' LLM.int8, which rounds the activations too.
    return Recording(dump, in_turn, base, trained, precision.replace("8-bit", "int8"))


def _weights(scores: ProbeScores) -> Weights:
    records = scores.records.drop("topk_ids", "topk_logprobs").iter_rows(named=True)
    rows = {(row["split"], row["example_id"]): row for row in records}
    return Weights(scores.step, scores.is_base, scores.path, rows)


def _probe(key: Key, row: dict[str, Any], task: str) -> Probe:
    # A causal model's label is predicted one position earlier.
    positions = [at - row["shift"] for at in row["position"]]
    request = ScoreRequest(
        input_ids=row["input_ids"],
        positions=positions,
        targets=row["label_id"],
        labels=row["labels"] if task == "seq2seq" else None,
        decoder_input_ids=row["decoder_input_ids"],
        token_type_ids=row["token_type_ids"],
    )
    prompt = row["prompt_ids"] or row["input_ids"]
    return Probe(key, request, prompt, _chat(row), row["text"], row["stop_ids"] or [])


def _chat(row: dict[str, Any]) -> dict[str, Any] | None:
    try:
        arguments = json.loads(row["messages"] or "null")
    except (ValueError, RecursionError):
        return None
    match arguments:
        case {"conversation": [*_, {"content": _}]}:
            return arguments
    return None
