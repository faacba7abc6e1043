"""The base of engines that are reached over HTTP and can score given tokens."""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

from analyze.models.engines.base import Engine, TemplateError
from analyze.models.engines.client import Client, RefusedError, chat_request, reads_reply, token_ids

FORCING_BIAS = 100  # the most that OpenAI's interface allows


class ServerEngine(Engine):
    """The defaults are the requests that vLLM and SGLang share.

    Args:
        client: The connection.
        card: The model's entry in the server's /v1/models.
    """

    def __init__(self, client: Client, card: dict[str, Any]) -> None:
        self.client, self.card = client, card

    def post(self, path: str, **fields: Any) -> Any:
        """Send a request for this model."""
        return self.client.request(path, {"model": self.card["id"], **fields})

    @abstractmethod
    def complete(
        self, prompt: list[int], limit: int, bias: dict[int, int]
    ) -> tuple[list[int], bool]:
        """Generate greedily. Return the new tokens, and whether a stop token ended them."""

    @reads_reply
    def encode(self, text: str) -> list[int] | None:
        return token_ids(self.post("/tokenize", prompt=text)["tokens"])

    @reads_reply
    def encode_chat(self, arguments: dict[str, Any]) -> list[int] | None:
        try:
            return self.tokenize_chat(chat_request(arguments))
        except RefusedError as error:
            if error.status in (400, 500) and "template" in error.reason.lower():
                raise TemplateError(error.reason) from error
            raise

    def tokenize_chat(self, request: dict[str, Any]) -> list[int] | None:
        """The prompt that the server's chat endpoint would make of this request."""
        return token_ids(self.post("/tokenize", **request)["tokens"])

    @reads_reply
    def stop_tokens(self, prompt: list[int], candidates: Collection[int]) -> set[int] | None:
        # No server lists its stop tokens. Force each candidate, and see whether generation ends.
        stops = set()
        for token in candidates:
            try:
                tokens, stopped = self.complete(prompt, 2, {token: FORCING_BIAS})
            except RefusedError:  # some releases and settings allow no logit_bias
                return None
            if tokens and tokens[0] != token:
                return None  # the server ignores the bias
            if stopped:
                stops.add(token)
        return stops

    @reads_reply
    def generate(self, prompt: list[int], limit: int) -> list[int] | None:
        return self.complete(prompt, limit, {})[0]
