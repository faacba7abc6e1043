"""The options of a command that runs a model, and what it needs installed. Loads no torch."""

from dataclasses import dataclass
from importlib.util import find_spec

from analyze.errors import RanklensError
from reports.locale import tr


def require_transformers(error: type[RanklensError] = RanklensError) -> None:
    """Raise `error` unless torch and transformers are installed."""
    if not (find_spec("torch") and find_spec("transformers")):
        raise error(
            tr("a model needs torch and transformers: pip install 'ranklens[transformers]'")
        )


@dataclass(frozen=True)
class ScoreOptions:
    """The options of `analyze score`, under the same names. None lets the model decide."""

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
