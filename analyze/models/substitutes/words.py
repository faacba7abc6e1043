"""The words that a masked model can spell, and how likely it holds each of them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from analyze.models.loading import LoadedModel
from analyze.text import chinese

_RAREST_HAN = 20  # in the segmenter's dictionary
_PROBES, _NEIGHBOUR = 128, 10


@dataclass(frozen=True)
class Table:
    """Words of one length in tokens. `ids` is [words, tokens, spellings], padded with -1."""

    words: list[str]
    ids: np.ndarray

    @cached_property
    def index(self) -> dict[str, int]:
        return {word: number for number, word in enumerate(self.words)}

    @cached_property
    def commonness(self) -> np.ndarray:
        """Of Chinese words: the logarithm of their counts in the segmenter's dictionary."""
        return np.log1p([chinese.frequency(word) for word in self.words])

    def logprobs(self, logprobs: np.ndarray) -> np.ndarray:
        """Of each word, from those of the tokens. A word counts by its likeliest spelling."""
        padded = np.pad(logprobs, ((0, 0), (0, 1)), constant_values=-np.inf)
        return np.sum([row[self.ids[:, at].T].max(0) for at, row in enumerate(padded)], 0)


class Words:
    def __init__(self, loaded: LoadedModel) -> None:
        self._tokenizer = loaded.tokenizer
        self._embeddings = loaded.model.get_input_embeddings().weight.detach().float().cpu().numpy()

    @cached_property
    def spaced(self) -> Table:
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
        return Table(list(spellings), np.array(ids, int).reshape(-1, 1, 3))

    @cached_property
    def han(self) -> dict[int, Table]:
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
        return {n: Table(list(t), np.array(list(t.values()))[..., None]) for n, t in found.items()}

    def direction(self, word: str) -> np.ndarray:
        """A word's embedding, less what all words share, of length 1."""
        if (number := self.spaced.index.get(word.lower())) is not None:
            return self.directions[number]
        ids = self._tokenizer.encode(f" {word}", add_special_tokens=False)
        return unit(self._embeddings[ids].mean(0) - self._centre)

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
