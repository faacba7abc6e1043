"""vLLM's OpenAI-compatible server."""

from collections.abc import Sequence
from typing import Any

from analyze.models.engines.base import Score, ScoreRequest
from analyze.models.engines.client import reads_reply, token_ids
from analyze.models.engines.server import ServerEngine


class VllmEngine(ServerEngine):
    """Scores with `prompt_logprobs`. The server does not tell its precision."""

    name = "vLLM"

    @reads_reply
    def score(self, request: ScoreRequest) -> Sequence[Score | None]:
        sequence = request.sequence
        entries = self._choice(sequence, 1, prompt_logprobs=1)["prompt_logprobs"]
        return [
            _score(entries[at + 1], target) if sequence[at + 1] == target else None
            for at, target in zip(request.positions, request.targets, strict=True)
        ]

    def complete(
        self, prompt: list[int], limit: int, bias: dict[int, int]
    ) -> tuple[list[int], bool]:
        choice = self._choice(
            prompt, limit, logit_bias=bias or None, logprobs=0, return_tokens_as_token_ids=True
        )
        ids = [int(token.removeprefix("token_id:")) for token in choice["logprobs"]["tokens"]]
        return token_ids(ids), choice["finish_reason"] == "stop"

    def _choice(self, prompt: list[int], limit: int, **fields: Any) -> Any:
        greedy = {"temperature": 0, "repetition_penalty": 1.0}
        reply = self.post("/v1/completions", prompt=prompt, max_tokens=limit, **greedy, **fields)
        return reply["choices"][0]


def _score(entry: dict[str, Any], target: int) -> Score:
    """`entry` has the prompt's own token and the top token, by id."""
    return Score.of(entry[str(target)]["logprob"], min(entry, key=lambda id_: entry[id_]["rank"]))
