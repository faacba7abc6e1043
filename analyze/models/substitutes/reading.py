"""Short texts through a masked model, in batches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from analyze.errors import RanklensError
from analyze.models.forward import logits_at
from analyze.models.loading import LoadedModel
from reports.locale import tr

_BATCH_TOKENS = {"cpu": 512}
_GPU_BATCH_TOKENS = 16_384
# Lower layers hold a word's spelling, and the last ones turn back to it.
_MEANING_DEPTH = 2 / 3


@dataclass(frozen=True)
class Query:
    """A text whose `middle` is asked about. `shown` is a sentence that the model reads first."""

    before: str
    middle: str
    after: str
    shown: str | None = None


@dataclass(frozen=True)
class Answer:
    ids: np.ndarray  # the middle's tokens
    logprobs: np.ndarray  # [tokens, vocabulary]
    vector: np.ndarray  # the middle's mean hidden state


@dataclass(frozen=True)
class _Encoded:
    query: Query
    inputs: dict[str, list[int]]
    middle: list[int]


class Reader:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._tokenizer = loaded, loaded.tokenizer
        if not self._tokenizer.is_fast or self._tokenizer.mask_token is None:
            raise RanklensError(
                tr("this tokenizer has no mask token, or cannot say where its words lie")
            )
        self._batch_tokens = _BATCH_TOKENS.get(loaded.model.device.type, _GPU_BATCH_TOKENS)
        if loaded.model.device.type == "cpu" and _has_bfloat16():
            loaded.model.bfloat16()  # twice as fast

    def masks(self, count: int) -> str:
        return str(self._tokenizer.mask_token) * count

    def tokens(self, query: Query) -> list[int]:
        """The middle's, as it is cut in this place."""
        encoded = self._encode(query)
        return [encoded.inputs["input_ids"][at] for at in encoded.middle]

    def __call__(self, queries: Iterable[Query]) -> dict[Query, Answer]:
        encoded = sorted(map(self._encode, dict.fromkeys(queries)), key=_length)
        return {
            item.query: answer
            for batch in self._batches(encoded)
            for item, answer in zip(batch, self._run(batch), strict=True)
        }

    def _encode(self, query: Query) -> _Encoded:
        text = query.before + query.middle + query.after
        texts = (text,) if query.shown is None else (query.shown, text)
        encoding = self._tokenizer(*texts, return_offsets_mapping=True, verbose=False)
        if len(encoding["input_ids"]) > (self._loaded.max_length or np.inf):
            return replace(self._encode(_halved(query)), query=query)
        start, end = len(query.before), len(query.before) + len(query.middle)
        places = zip(encoding.sequence_ids(), encoding.pop("offset_mapping"), strict=True)
        middle = [
            at
            for at, (sequence, (first, last)) in enumerate(places)
            if sequence == len(texts) - 1 and first < end and last > start
        ]
        # SentencePiece puts a lone space before a mask, or a word that it lacks.
        ids = encoding["input_ids"]
        middle = [at for at in middle if self._tokenizer.convert_ids_to_tokens(ids[at]) != "▁"]
        return _Encoded(query, dict(encoding), middle)

    def _batches(self, shortest_first: Sequence[_Encoded]) -> Iterator[list[_Encoded]]:
        batch: list[_Encoded] = []
        for item in shortest_first:
            if batch and (len(batch) + 1) * _length(item) > self._batch_tokens:
                yield batch
                batch = []
            batch.append(item)
        if batch:
            yield batch

    @torch.inference_mode()
    def _run(self, batch: list[_Encoded]) -> Iterator[Answer]:
        model = self._loaded.model
        inputs = self._tokenizer.pad(
            [item.inputs for item in batch], padding_side="right", return_tensors="pt"
        ).to(model.device)
        asked = np.zeros(inputs["input_ids"].shape, bool)
        for row, item in enumerate(batch):
            asked[row, item.middle] = True
        where = torch.from_numpy(asked).to(model.device)
        logits, outputs = logits_at(model, where, **inputs, output_hidden_states=True)
        states = outputs.hidden_states[round(_MEANING_DEPTH * (len(outputs.hidden_states) - 1))]
        found = (inputs["input_ids"][where], logits.float().log_softmax(-1), states[where].float())
        cuts = np.cumsum(asked.sum(1))[:-1]
        rows = zip(*(np.split(tensor.cpu().numpy(), cuts) for tensor in found), strict=True)
        return (Answer(ids, logprobs, vectors.mean(0)) for ids, logprobs, vectors in rows)


def _has_bfloat16() -> bool:
    """Whether the processor multiplies them itself. An older torch cannot say."""
    capabilities: dict[str, object] = getattr(torch.cpu, "get_capabilities", dict)()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))


def _length(item: _Encoded) -> int:
    return len(item.inputs["input_ids"])


def _halved(query: Query) -> Query:
    if not (query.before or query.after or query.shown):
        raise RanklensError(tr("the phrase is longer than the model can read"))
    before, after, shown = query.before, query.after, query.shown or ""
    shown = shown[(len(shown) + 3) // 4 : 3 * len(shown) // 4]
    return Query(
        before[(len(before) + 1) // 2 :], query.middle, after[: len(after) // 2], shown or None
    )
