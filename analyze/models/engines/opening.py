"""Choose the engine for what the user names. Only local models load torch."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.models.engines.base import Engine
from analyze.models.engines.chat_server import ChatServer
from analyze.models.engines.client import Client, reads_reply
from analyze.models.engines.ctranslate import CTranslate2Engine, is_ctranslate2
from analyze.models.engines.llama_cpp import LlamaCppEngine, serve
from analyze.models.engines.sglang import SglangEngine
from analyze.models.engines.vllm import VllmEngine
from analyze.models.options import ScoreOptions, require_transformers
from reports.locale import tr

# Each server gives its own name as the owner of its models.
_SERVERS: dict[str, Any] = {"llamacpp": LlamaCppEngine, "vllm": VllmEngine, "sglang": SglangEngine}


@contextmanager
def open_engine(
    model: Any, dump: Dump, tokenizer: Any, options: ScoreOptions, served_model: str | None = None
) -> Iterator[Engine | ChatServer]:
    """Open an exported model. A server that was started for it is stopped when the block ends.

    Args:
        model: A folder, a hub name, a GGUF file, a server's URL, or a model in memory.
        dump: The run that the model should come from.
        tokenizer: A tokenizer, or its folder or hub name, to use in place of a local model's own.
        options: The device and the dtype of a transformers model.
        served_model: Which of a server's models is meant.
    """
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
    is_url = name.lower().startswith(("http://", "https://"))
    if served_model and not is_url:
        raise RanklensError(tr("--served-model needs a server's URL"))
    if not is_url and Path(name).suffix.lower() != ".gguf":
        yield _open_local(name or model, dump, tokenizer, options)
        return
    if dump.task != "causal":
        raise RanklensError(
            tr(
                "a server or a GGUF file can be verified only for a causal model, and this run's "
                "task is {task}",
                task=dump.task,
            )
        )
    if tokenizer is not None:
        raise RanklensError(tr("a server or a GGUF file has its own tokenizer: do not pass one"))
    if is_url:
        yield _connect(Client(name), served_model)
    elif Path(name).is_file():
        with serve(Path(name)) as client:
            yield _connect(client, None)
    else:
        raise RanklensError(tr("{path} does not exist", path=name))


@reads_reply
def _connect(client: Client, served_model: str | None) -> Engine | ChatServer:
    cards = {card["id"]: card for card in client.request("/v1/models")["data"] or ()}
    if not cards:
        raise RanklensError(tr("{url} serves no model", url=client.url))
    # Ollama lists a name without a tag as NAME:latest.
    wanted = (served_model, f"{served_model}:latest")
    chosen = [card for name, card in cards.items() if served_model is None or name in wanted]
    if len(chosen) != 1:
        raise RanklensError(
            tr(
                "choose one of the models of {url} with --served-model: {names}",
                url=client.url,
                names=", ".join(list(cards)[:30]),
            )
        )
    return _SERVERS.get(chosen[0].get("owned_by"), ChatServer)(client, chosen[0])


def _open_local(model: Any, dump: Dump, tokenizer: Any, options: ScoreOptions) -> Engine:
    if isinstance(tokenizer, str | os.PathLike):
        name, tokenizer = os.fspath(tokenizer), _load_tokenizer(os.fspath(tokenizer))
        if tokenizer is None:
            raise RanklensError(tr("{name} has no tokenizer", name=name))
    else:
        # Calling a tokenizer resets its padding and truncation. A processor holds one.
        tokenizer = copy.deepcopy(getattr(tokenizer, "tokenizer", tokenizer))
    if tokenizer is not None and not hasattr(tokenizer, "apply_chat_template"):
        raise RanklensError(
            tr(
                "the tokenizer must be one of transformers, not {kind}. Without a tokenizer, "
                "everything but the prompts is compared",
                kind=type(tokenizer).__name__,
            )
        )
    if isinstance(model, str) and is_ctranslate2(folder := Path(model)):
        if tokenizer is None and (folder / "tokenizer_config.json").is_file():
            tokenizer = _load_tokenizer(model)
        vocabularies = dump.source_vocabulary, dump.vocabulary
        return CTranslate2Engine(folder, tokenizer, dump.task, *vocabularies)
    require_transformers()
    from analyze.models.engines.pytorch import PyTorchEngine

    if isinstance(model, str):
        return PyTorchEngine.load(model, tokenizer, options, dump.header.logit_width)
    return PyTorchEngine(model, tokenizer, dump.task)


def _load_tokenizer(name: str) -> Any:
    require_transformers()
    from analyze.models.loading import load_tokenizer

    return load_tokenizer(name)
