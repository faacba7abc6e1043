"""A server that cannot score given tokens, such as Ollama: all it gives is answers."""

from dataclasses import dataclass
from typing import Any

from analyze.models.engines.client import Client, chat_request, reads_reply


@dataclass(frozen=True)
class Reply:
    """A greedy answer.

    Attributes:
        text: The answer, after any reasoning.
        prompt_tokens: The length of the prompt that the server made, or 0 if it does not tell.
        stopped: Whether the answer ended before the limit.
    """

    text: str
    prompt_tokens: int
    stopped: bool


class ChatServer:
    """Asks for answers through OpenAI's interface.

    Args:
        client: The connection.
        card: The model's entry in the server's /v1/models.
    """

    name = "OpenAI API"

    def __init__(self, client: Client, card: dict[str, Any]) -> None:
        self.client, self.card = client, card

    @reads_reply
    def answer(self, prompt: dict[str, Any] | str, limit: int) -> Reply:
        """Answer with up to `limit` tokens.

        Args:
            prompt: The arguments of `apply_chat_template`, or a plain text.
            limit: The most tokens to generate.
        """
        request = {"model": self.card["id"], "temperature": 0, "max_tokens": limit}
        if isinstance(prompt, str):
            reply = self.client.request("/v1/completions", request | {"prompt": prompt})
            parts = [reply["choices"][0]["text"]]
        else:
            reply = self.client.request("/v1/chat/completions", request | chat_request(prompt))
            message = reply["choices"][0]["message"]
            parts = [message.get(key) for key in ("reasoning", "reasoning_content", "content")]
        return Reply(
            text="".join(part or "" for part in parts),
            prompt_tokens=int((reply.get("usage") or {}).get("prompt_tokens") or 0),
            stopped=reply["choices"][0]["finish_reason"] != "length",
        )
