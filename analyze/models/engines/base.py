"""What `analyze verify` asks of an inference engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# From the finest to the coarsest. "int8" also rounds the activations, with one scale for a whole
# row. "4-bit" stands for every quantization below 8 bits.
PRECISIONS = ("float32", "float16", "bfloat16", "8-bit", "int8", "4-bit")
QUANTIZED = PRECISIONS[3:]


def coarsest(*precisions: str | None) -> str | None:
    """The coarsest of these precisions. Unknown ones are passed over."""
    return max((p for p in precisions if p in PRECISIONS), key=PRECISIONS.index, default=None)


@dataclass(frozen=True)
class ScoreRequest:
    """One unpadded example, and the targets in it to score.

    Attributes:
        input_ids: The model's input. For a seq2seq model, the source.
        positions: For each target, the position of the logits that predict it.
        targets: The id of each target: a token, or a class.
        labels: The whole target sequence of a seq2seq model.
        decoder_input_ids: The input of its decoder.
        token_type_ids: The segment of each token, if the training batch had them.
    """

    input_ids: list[int]
    positions: list[int]
    targets: list[int]
    labels: list[int] | None = None
    decoder_input_ids: list[int] | None = None
    token_type_ids: list[int] | None = None

    @property
    def sequence(self) -> list[int]:
        """A causal model's tokens, up to and including the last target."""
        return [*self.input_ids[: self.positions[-1] + 1], self.targets[-1]]


class Score(NamedTuple):
    """What a model gave at one target. A log-probability is NaN if the logits were not finite."""

    logprob: float
    top_id: int | None = None

    @classmethod
    def of(cls, logprob: Any, top_id: Any) -> "Score":
        """From a server's JSON, in which null stands for a number that is not finite."""
        return cls(math.nan if logprob is None else float(logprob), int(top_id))


class TemplateError(Exception):
    """The export has no chat template, or its template rejects a conversation."""


class Engine(ABC):
    """An exported model. A method returns None where the engine cannot give the answer.

    Attributes:
        name: The engine's name, such as "llama.cpp".
        precision: One of `PRECISIONS`, or None if the engine does not tell.
        vocabulary_size: How many token ids the model accepts, if that is known.
        random_weights: The weights that the export lacks, which were initialized at random.
        class_names: The values of a classifier's `id2label`, if the export should have them.
        decoder_start: The token with which a seq2seq model starts to generate, if that is known.
        lost_tokenizer: Whether the export should contain a tokenizer, and does not.
        max_new_tokens: The limit on an answer's length that was saved with the export, if any.
        max_length: The same for a limit that also counts the prompt, or a decoder's start token.
    """

    name: str
    precision: str | None = None
    vocabulary_size: int | None = None
    random_weights: Sequence[str] = ()
    class_names: Sequence[str] | None = None
    decoder_start: int | None = None
    lost_tokenizer: bool = False
    max_new_tokens: int | None = None
    max_length: int | None = None

    @abstractmethod
    def encode(self, text: str) -> list[int] | None:
        """Tokenize a plain prompt, with the special tokens that the tokenizer adds by default."""

    @abstractmethod
    def encode_chat(self, arguments: dict[str, Any]) -> list[int] | None:
        """Render and tokenize a chat prompt, given the arguments of `apply_chat_template`.

        Raises:
            TemplateError: The export cannot render it.
        """

    @abstractmethod
    def stop_tokens(self, prompt: list[int], candidates: Collection[int]) -> set[int] | None:
        """The tokens at which generation stops. A server is asked about `candidates` only."""

    @abstractmethod
    def score(self, request: ScoreRequest) -> Sequence[Score | None]:
        """Score each target, given the true tokens before it."""

    @abstractmethod
    def generate(self, prompt: list[int], limit: int) -> list[int] | None:
        """Continue a prompt, or translate a source, by greedy search for up to `limit` tokens."""
