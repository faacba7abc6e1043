"""A folder that CTranslate2's converter wrote, for a translator or a causal model."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from analyze.dump.vocabulary import Vocabulary
from analyze.errors import RanklensError
from analyze.models.engines.base import Score, ScoreRequest
from analyze.models.engines.local import LocalEngine
from reports.locale import tr


def is_ctranslate2(folder: Path) -> bool:
    """Whether this folder holds a CTranslate2 model."""
    return (folder / "model.bin").is_file() and any(folder.glob("*vocabulary.*"))


class CTranslate2Engine(LocalEngine):
    """CTranslate2 takes tokens as strings, so the dump's vocabulary spells the recorded ids.

    Args:
        folder: The converted model.
        tokenizer: A transformers tokenizer, or None. The converter saves none.
        task: "seq2seq" or "causal".
        source: The vocabulary of the inputs.
        target: The vocabulary of the labels.
    """

    name = "CTranslate2"

    def __init__(
        self, folder: Path, tokenizer: Any, task: str, source: Vocabulary, target: Vocabulary
    ) -> None:
        try:
            import ctranslate2
        except ImportError as error:
            raise RanklensError(
                tr("this model needs CTranslate2: pip install ctranslate2")
            ) from error
        if not target.known:
            raise RanklensError(
                tr("CTranslate2 needs tokens, and this run was recorded without a tokenizer")
            )
        self.tokenizer, self._translates = tokenizer, task == "seq2seq"
        self._source, self._target = (
            dict(side.table.drop_nulls("piece").select("id", "piece").rows())
            for side in (source, target)
        )
        self._ids = {piece: index for index, piece in self._target.items()}
        try:
            kind = ctranslate2.Translator if self._translates else ctranslate2.Generator
            self._model = kind(str(folder), device="auto")
            settings = json.loads((folder / "config.json").read_bytes())
            self._end = settings["eos_token"]
        except (RuntimeError, ValueError, KeyError, OSError) as error:
            raise RanklensError(
                tr("cannot load {name}: {cause}", name=folder, cause=str(error))
            ) from error
        # mBART's decoder starts with a language tag, which the caller has to give.
        self._needs_start = self._translates and settings.get("decoder_start_token") is None
        computed = self._model.compute_type
        self.precision = "int8" if computed.startswith("int") else computed
        # A CPU computes in float32 whatever the weights were rounded to, and does not tell.
        if computed == "float32":
            self.precision = "bfloat16"

    def stop_tokens(self, prompt: list[int], candidates: Collection[int]) -> set[int]:
        return {self._ids[self._end]} if self._end in self._ids else set()

    def score(self, request: ScoreRequest) -> Sequence[Score | None]:
        if self._translates:
            following = (request.labels or [])[: request.positions[-1] + 1]
            start = (request.decoder_input_ids or [])[:1] if self._needs_start else []
            batches = (
                [_spell(request.input_ids, self._source)],
                [_spell(start + following, self._target)],
            )
            result = self._model.score_batch(*batches, max_input_length=0)
        else:
            following = request.sequence[1:]
            tokens = _spell(request.sequence, self._target)
            result = self._model.score_batch([tokens], max_input_length=0)
        logprobs = result[0].log_probs
        return [
            Score(logprobs[at]) if following[at] == target else None
            for at, target in zip(request.positions, request.targets, strict=True)
        ]

    def generate(self, prompt: list[int], limit: int) -> list[int] | None:
        if self._needs_start:
            return None
        batch, greedy = [_spell(prompt, self._source)], {"beam_size": 1, "return_end_token": True}
        if self._translates:
            result = self._model.translate_batch(batch, max_decoding_length=limit, **greedy)
            tokens = result[0].hypotheses[0]
        else:
            result = self._model.generate_batch(
                batch, max_length=limit, include_prompt_in_result=False, **greedy
            )
            tokens = result[0].sequences[0]
        return [self._ids[token] for token in tokens if token in self._ids]


def _spell(ids: list[int], pieces: dict[int, str]) -> list[str]:
    return [pieces.get(index, "") for index in ids]
