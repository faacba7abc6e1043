"""The options of `analyze score`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ScoreOptions:
    """The command's options, under the same names. None leaves the choice to the model."""

    task: str | None = None
    prefix: str | None = None
    source_lang: str | None = None
    target_lang: str | None = None
    chat: bool | None = None
    contrast: bool = False
    mask: str = "word"
    mask_every: int = 7
    copies: int | None = None
    terms: tuple[str, ...] = ()
    rows: int | None = None
    seed: int = 0
    max_length: int | None = None
    batch_tokens: int = 2048
    top_k: int = 10
    device: str | None = None
    dtype: str | None = None
    chat_template: str | None = None  # its text
