"""Run a masked model on short texts in batches, and list the words that its tokens can spell."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from analyze.errors import RanklensError
from analyze.models.forward import logits_at
from analyze.models.loading import LoadedModel
from analyze.text import chinese
from reports.locale import tr

_BATCH_TOKENS = {"cpu": 512}
_GPU_BATCH_TOKENS = 16_384
# Lower layers hold a word's spelling, and the last ones turn back to it.
_MEANING_DEPTH = 2 / 3


@dataclass(frozen=True)
class Query:
    """A text whose `middle` is scored. `shown` is a sentence that the model reads before it."""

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


class QueryRunner:
    def __init__(self, loaded: LoadedModel) -> None:
        self._loaded, self._tokenizer = loaded, loaded.tokenizer
        if not self._tokenizer.is_fast or self._tokenizer.mask_token is None:
            raise RanklensError(tr("the model needs a fast tokenizer with a mask token"))
        self._batch_tokens = _BATCH_TOKENS.get(loaded.model.device.type, _GPU_BATCH_TOKENS)

    def masks(self, count: int) -> str:
        return str(self._tokenizer.mask_token) * count

    def tokens(self, query: Query) -> list[int]:
        """The middle's, as it is cut in this place."""
        encoded = self._encode(query)
        return [encoded.inputs["input_ids"][at] for at in encoded.middle]

    def __call__(self, queries: Iterable[Query]) -> dict[Query, Answer]:
        batches: list[list[_Encoded]] = []
        for item in sorted(map(self._encode, dict.fromkeys(queries)), key=_length):
            if not batches or (len(batches[-1]) + 1) * _length(item) > self._batch_tokens:
                batches.append([])
            batches[-1].append(item)
        return {
            item.query: answer
            for batch in batches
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


def _length(item: _Encoded) -> int:
    return len(item.inputs["input_ids"])


def _halved(query: Query) -> Query:
    if not (query.before or query.after or query.shown):
        raise RanklensError(tr("the phrase is longer than the model's maximum input length"))
    before, after, shown = query.before, query.after, query.shown or ""
    shown = shown[(len(shown) + 3) // 4 : 3 * len(shown) // 4]
    return Query(
        before[(len(before) + 1) // 2 :], query.middle, after[: len(after) // 2], shown or None
    )


_RAREST_HAN = 20  # in the segmenter's dictionary
_PROBES, _NEIGHBOUR = 128, 10


@dataclass(frozen=True)
class WordTable:
    """Words of one length in tokens. `ids` is [words, tokens, spellings], padded with -1."""

    words: list[str]
    ids: np.ndarray

    @cached_property
    def index(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def log_counts(self) -> np.ndarray:
        """Of Chinese words: the logarithm of their counts in the segmenter's dictionary."""
        return np.log1p([chinese.frequency(word) for word in self.words])

    def logprobs(self, logprobs: np.ndarray) -> np.ndarray:
        """Of each word, from those of the tokens. A word counts by its likeliest spelling."""
        padded = np.pad(logprobs, ((0, 0), (0, 1)), constant_values=-np.inf)
        return np.sum([row[self.ids[:, at].T].max(0) for at, row in enumerate(padded)], 0)


class ModelWords:
    def __init__(self, loaded: LoadedModel) -> None:
        self._tokenizer = loaded.tokenizer
        self._embeddings = loaded.model.get_input_embeddings().weight.detach().float().cpu().numpy()

    @cached_property
    def spaced(self) -> WordTable:
        """Words of one token, in lower case, each with its spellings: " big", "Big", " Big"."""
        # After another token, so that a piece which continues a word shows no space.
        first = self._tokenizer.encode("a", add_special_tokens=False)[:1]
        size = min(len(self._tokenizer), len(self._embeddings))
        skipped = len(self._tokenizer.decode(first))
        texts = self._tokenizer.batch_decode([[*first, token] for token in range(size)])
        pieces = [text[skipped:] for text in texts]
        spellings: dict[str, list[int]] = defaultdict(list)
        for token, piece in enumerate(pieces):
            word = piece[1:]
            if piece[:1] == " " and word.isalpha() and not (word.isupper() or chinese.is_han(word)):
                spellings[word.lower()].insert(0 if word.islower() else 1, token)
        for token, piece in enumerate(pieces):
            if piece.istitle() and piece.lower() in spellings:
                spellings[piece.lower()].append(token)
        ids = [[[*tokens, -1, -1][:3]] for tokens in spellings.values()]
        return WordTable(list(spellings), np.array(ids, int).reshape(-1, 1, 3))

    @cached_property
    def han(self) -> dict[int, WordTable]:
        """The segmenter's dictionary, by length in tokens."""
        words = chinese.dictionary(_RAREST_HAN)
        space = self._tokenizer.get_vocab().get("▁")
        found: dict[int, dict[str, list[int]]] = defaultdict(dict)
        encoded = self._tokenizer(words, add_special_tokens=False)["input_ids"]
        unknown = self._tokenizer.unk_token_id
        for word, tokens in zip(words, encoded, strict=True):
            ids = [token for token in tokens if token != space]
            if 0 < len(ids) <= len(word) and unknown not in ids:
                found[len(ids)][word] = ids
        return {
            n: WordTable(list(t), np.array(list(t.values()))[..., None]) for n, t in found.items()
        }

    def direction(self, word: str) -> np.ndarray:
        """A word's embedding, less what all words share, of length 1."""
        if (number := self.spaced.index.get(word.lower())) is not None:
            return self.directions[number]
        ids = self._tokenizer.encode(f" {word}", add_special_tokens=False)
        return unit(self._embeddings[ids].mean(0) - self._centre)

    def cosines(self, word: str) -> np.ndarray:
        """Between `word` and each word of `spaced`, as multiples of `usual_cosine`."""
        return self.directions @ self.direction(word) / self.usual_cosine

    @cached_property
    def directions(self) -> np.ndarray:
        """Those of `spaced`."""
        return unit(self._embeddings[self.spaced.ids[:, 0, 0]] - self._centre)

    @cached_property
    def usual_cosine(self) -> float:
        """Between a word and a near neighbour. Models differ in it threefold."""
        probes = self.directions[:: len(self.directions) // _PROBES + 1]
        nearest = np.sort(probes @ self.directions.T)[:, -_NEIGHBOUR:]
        return max(float(np.median(nearest[:, 0])), 0.05)

    @cached_property
    def _centre(self) -> np.ndarray:
        return self._embeddings[self.spaced.ids[:, 0, 0]].mean(0)


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
