"""`verify`: is the exported model the one that was trained? Importing it loads nothing else."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from analyze.dump import Dump
    from analyze.verify.result import Verification


def verify(
    model: Any,
    dump: Dump | str | os.PathLike[str] = "dumps",
    tokenizer: Any = None,
    *,
    served_model: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    lang: str = "en",
) -> Verification:
    """Check that a saved, converted or served model is the one that a run trained.

    The run's probes are replayed, to compare the prompts, the stop tokens and the weights.

    Args:
        model: A transformers folder, a PEFT adapter, a hub name, a CTranslate2 folder, a GGUF file,
            a server's URL, or a transformers model in memory, which is left as it was.
        dump: The path of a dump. To choose a run, pass `analyze.load(...)`.
        tokenizer: A transformers tokenizer, or its folder, to use in place of a local model's own.
            For a model in memory, the prompts are compared only if it is given.
        served_model: Which of a server's models to verify, if it has several.
        device: Where to load a transformers folder. By default on all GPUs, or on the CPU.
        dtype: "float32", "bfloat16" or "float16": the precision to load a transformers folder in.
            For vLLM and SGLang, which do not tell, the precision that the server runs in.
        lang: The language in which the result is printed, "en" or "zh".

    Returns:
        A result with `verdict` ("same", "close" or "different"), `step` and `findings`.

    Raises:
        RanklensError: The model cannot be loaded or reached, or the dump cannot decide.

    Example:
        >>> result = analyze.verify("merged", "dumps")
        >>> print(result)
        >>> assert result.verdict != "different"
    """
    from analyze.verify.comparison import verify_model

    return verify_model(model, dump, tokenizer, served_model, device, dtype, lang)
