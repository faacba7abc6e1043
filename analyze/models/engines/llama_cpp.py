"""llama.cpp's server: one that is running, or one that is started for a GGUF file."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from analyze.errors import RanklensError
from analyze.models.engines.base import Score, ScoreRequest
from analyze.models.engines.client import Client, reads_reply, token_ids
from analyze.models.engines.server import FORCING_BIAS, ServerEngine
from analyze.progress import working
from reports.locale import tr

# The fewest bits for each weight that a file of this precision has. Q8_0 has 8.5.
_BITS = {"float32": 30, "bfloat16": 15, "8-bit": 8.4, "4-bit": 0}
_CONTEXT_TOKENS = 8192  # a model's own context can need more memory than its weights
_START_SECONDS, _STOP_SECONDS = 600, 10


class LlamaCppEngine(ServerEngine):
    """The server scores no prompt. So each label is forced, and comes with its true probability."""

    name = "llama.cpp"

    @reads_reply
    def __init__(self, client: Client, card: dict[str, Any]) -> None:
        super().__init__(client, card)
        if facts := card.get("meta"):
            self.vocabulary_size = int(facts["n_vocab"])
            bits = 8 * facts["size"] / facts["n_params"]
            self.precision = max(
                (name for name in _BITS if _BITS[name] <= bits), key=_BITS.__getitem__
            )

    @reads_reply
    def encode(self, text: str) -> list[int]:
        return token_ids(self.post("/tokenize", content=text, add_special=True)["tokens"])

    def tokenize_chat(self, request: dict[str, Any]) -> list[int]:
        return self.encode(self.post("/apply-template", **request)["prompt"])

    @reads_reply
    def score(self, request: ScoreRequest) -> Sequence[Score | None]:
        return [
            self._force(request.input_ids[: at + 1], target)
            for at, target in zip(request.positions, request.targets, strict=True)
        ]

    def complete(
        self, prompt: list[int], limit: int, bias: dict[int, int]
    ) -> tuple[list[int], bool]:
        reply = self._completion(prompt, limit, bias)
        return token_ids(reply["tokens"]), reply["stop_type"] == "eos"

    def _force(self, prompt: list[int], target: int) -> Score | None:
        reply = self._completion(prompt, 1, {target: 10 * FORCING_BIAS}, n_probs=1)
        # The server gives no probability for a token that ends in the middle of a character.
        if reply["tokens"] != [target] or not reply.get("completion_probabilities"):
            return None
        entry = reply["completion_probabilities"][0]
        return Score.of(entry["logprob"], entry["top_logprobs"][0]["id"])

    def _completion(
        self, prompt: list[int], limit: int, bias: dict[int, int], **fields: Any
    ) -> Any:
        return self.post(
            "/completion",
            prompt=prompt,
            n_predict=limit,
            logit_bias=list(bias.items()),
            samplers=["top_k"],
            top_k=1,
            cache_prompt=True,
            return_tokens=True,
            **fields,
        )


@contextmanager
def serve(file: Path) -> Iterator[Client]:
    """Run `llama-server` on a GGUF file, for this computer only, until the block ends."""
    program = shutil.which("llama-server")
    if program is None:
        raise RanklensError(
            tr(
                "a GGUF file needs llama.cpp's llama-server on the PATH. Install llama.cpp, or "
                "start a server yourself and give its URL"
            )
        )
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    key = secrets.token_hex()  # keeps the computer's other users out
    client = Client(f"http://127.0.0.1:{port}", key)
    command = [program, "--model", str(file.absolute()), "--host", "127.0.0.1", "--port", str(port)]
    command += ["--ctx-size", str(_CONTEXT_TOKENS), "--parallel", "1", "--jinja", "--offline"]
    with tempfile.TemporaryFile() as log, _exiting_on_signals():
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=os.environ | {"LLAMA_API_KEY": key},
        )
        try:
            with working(tr("loading {name}", name=file)):
                is_ready = _wait_until_ready(process, client)
            if not is_ready:
                log.seek(0)
                lines = log.read().decode(errors="replace").splitlines() or [""]
                cause = next((line for line in lines if "error" in line.lower()), lines[-1])
                raise RanklensError(
                    tr("llama-server cannot load {name}: {cause}", name=file, cause=cause[:300])
                )
            yield client
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            process.kill()
            process.wait()


def _wait_until_ready(process: "subprocess.Popen[bytes]", client: Client) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(RanklensError):  # it is not listening yet, or still loading
            client.request("/health")
            return True
        time.sleep(0.1)
    return False


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """By default `kill` ends Python without running `finally`, which would leave the server."""
    with ExitStack() as stack:
        for number in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, lambda received, _: sys.exit(128 + received))
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
