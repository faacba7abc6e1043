"""A sentence encoder: the mean of a model's last hidden states. Importing this loads no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from analyze.errors import RanklensError
from analyze.models.options import require_transformers
from analyze.progress import track, working
from reports.locale import tr

DEFAULT_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_HUB_SECONDS = 5
_BATCH, _MAX_TOKENS = 128, 32


class EncoderUnavailableError(RanklensError):
    """The encoder cannot be loaded."""


@dataclass(frozen=True)
class Encoder:
    """Turns short texts into vectors. `prefix` is put before each text."""

    model: Any
    tokenizer: Any
    prefix: str = ""

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """A row of float32 for each of `texts`, which must not be empty."""
        import torch

        ids = self.tokenizer(
            [self.prefix + text for text in texts], truncation=True, max_length=_MAX_TOKENS
        )["input_ids"]
        # Texts of one length need no padding.
        lengths = np.array([len(own) for own in ids])
        groups = (np.flatnonzero(lengths == length) for length in np.unique(lengths))
        batches = [rows[at : at + _BATCH] for rows in groups for at in range(0, len(rows), _BATCH)]
        means = []
        for rows in track(batches, tr("embedding batches of terms")):
            with torch.inference_mode():
                batch = torch.tensor([ids[row] for row in rows], device=self.model.device)
                states = self.model(input_ids=batch, attention_mask=torch.ones_like(batch))[0]
                means.append(states.float().mean(1).cpu().numpy())
        return np.concatenate(means)[np.argsort(np.concatenate(batches))]


def load_encoder(
    name: str = DEFAULT_ENCODER,
    device: str | None = None,
    dtype: str | None = None,
    prefix: str | None = None,
) -> Encoder:
    """Load a sentence encoder. Code from its repository is never run.

    Args:
        name: A name on the Hugging Face Hub, or a folder. Of a translator, the encoder is used.
        device: The device, such as "cpu". By default a GPU if there is one.
        dtype: The precision, such as "bfloat16". By default it depends on the device.
        prefix: The text to put before each text, such as "query: " for E5.

    Raises:
        EncoderUnavailableError: torch is missing, the Hub is out of reach, or this is no model.
    """
    require_transformers(EncoderUnavailableError)
    try:
        with working(tr("loading {name}", name=name)):
            return Encoder(*_load(name, device, dtype), prefix or "")
    except RanklensError:
        raise
    except Exception as error:  # the hub, safetensors and each model raise their own kinds
        cause = (str(error).strip() or repr(error)).splitlines()[0][:300].rstrip(".")
        message = tr("cannot load {name}: {cause}", name=name, cause=cause)
        raise EncoderUnavailableError(message) from error


def _load(name: str, device: str | None, dtype: str | None) -> tuple[Any, Any]:
    settings = {"trust_remote_code": False, "local_files_only": _is_local(name)}
    import transformers

    from analyze.models.placement import placement

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, **settings)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, **settings)
    placed = placement(config, None, device, dtype)
    model = transformers.AutoModel.from_pretrained(name, **placed, **settings)
    return (model.get_encoder() if config.is_encoder_decoder else model).eval(), tokenizer


def _is_local(name: str) -> bool:
    """Whether the weights are on this machine. If not, raises unless the Hub answers at once.

    Without a network, transformers itself would retry each file for a long time.
    """
    import huggingface_hub as hub

    if Path(name).is_dir():
        return True
    weights = ("model.safetensors", "pytorch_model.bin")
    if any(isinstance(hub.try_to_load_from_cache(name, file), str) for file in weights):
        return True
    hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"), timeout=_HUB_SECONDS)
    return False
