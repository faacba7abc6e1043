"""SGLang's server."""

from collections.abc import Sequence
from typing import Any

from analyze.models.engines.base import Score, ScoreRequest
from analyze.models.engines.client import RefusedError, reads_reply, token_ids
from analyze.models.engines.server import ServerEngine


class SglangEngine(ServerEngine):
    """Scores with the native /generate, whose log-probabilities are lists of [value, id, text]."""

    name = "SGLang"

    def encode(self, text: str) -> list[int] | None:
        try:
            return super().encode(text)
        except RefusedError as error:
            if error.status == 404:  # an older release
                return None
            raise

    def tokenize_chat(self, request: dict[str, Any]) -> list[int] | None:
        try:
            return super().tokenize_chat(request)
        except RefusedError as error:
            # Older releases lack /tokenize, or require a `prompt` in it.
            if error.status in (400, 404, 422) and "template" not in error.reason.lower():
                return None
            raise

    @reads_reply
    def score(self, request: ScoreRequest) -> Sequence[Score | None]:
        info = self._generate(request.sequence, 1, {}, logprob_start_len=0, top_logprobs_num=1)
        given, top = info["input_token_logprobs"], info["input_top_logprobs"]
        return [
            Score.of(given[at + 1][0], top[at + 1][0][1]) if given[at + 1][1] == target else None
            for at, target in zip(request.positions, request.targets, strict=True)
        ]

    def complete(
        self, prompt: list[int], limit: int, bias: dict[int, int]
    ) -> tuple[list[int], bool]:
        info = self._generate(prompt, limit, bias)
        ids = token_ids([entry[1] for entry in info["output_token_logprobs"]])
        return ids, info["finish_reason"]["type"] == "stop"

    def _generate(self, prompt: list[int], limit: int, bias: dict[int, int], **fields: Any) -> Any:
        sampling = {"temperature": 0, "repetition_penalty": 1.0, "max_new_tokens": limit}
        request = {
            "input_ids": prompt,
            "sampling_params": sampling | ({"logit_bias": bias} if bias else {}),
            "return_logprob": True,
            # An adapter is listed as a model whose parent is its base.
            "lora_path": self.card["id"] if self.card.get("parent") else None,
        }
        return self.client.request("/generate", request | fields)["meta_info"]
