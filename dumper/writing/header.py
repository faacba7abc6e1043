"""What a writer knows at its first step."""

import hashlib
import time
from importlib import metadata
from typing import Any

import torch

from dumper.capture.rows import LabelSpec
from dumper.format import Header
from dumper.vocabulary.table import Vocabulary


def make_header(
    layout: LabelSpec, words: Vocabulary, model: dict[str, Any], **known: Any
) -> Header:
    identity = f"{words.digest} {layout.task} {model.get('class')}"
    return Header(
        task=layout.task,
        shift=layout.shift,
        ignore_index=layout.ignore_index,
        started=time.time(),
        signature=hashlib.sha256(identity.encode()).hexdigest()[:16],
        model=model,
        tokenizer=words.target.facts,
        source_tokenizer=words.source.facts if words.source else {},
        versions={"ranklens": _version(), "torch": str(torch.__version__)},
        **known,
    )


def _version() -> str:
    try:
        return metadata.version("ranklens")
    except metadata.PackageNotFoundError:
        return "unknown"
