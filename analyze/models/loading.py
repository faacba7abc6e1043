"""Load a model and its tokenizer by hub name or folder, and learn their task and limits."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from analyze.errors import RanklensError
from analyze.models.options import ScoreOptions
from analyze.progress import working
from reports.locale import tr

_CLASSES = {
    "seq2seq": "AutoModelForSeq2SeqLM",
    "causal": "AutoModelForCausalLM",
    "masked": "AutoModelForMaskedLM",
}
_DTYPE = "torch_dtype" if transformers.__version__.startswith("4.") else "dtype"


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    tokenizer: Any
    task: str
    max_length: int | None

    @property
    def pad_id(self) -> int:
        ids = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0)
        return int(next(id_ for id_ in ids if id_ is not None))

    def fingerprint(self) -> list[float]:
        """Tells two checkpoints under one name apart, whatever the device."""
        samples = (p.detach().flatten()[:: p.numel() // 64 + 1] for p in self.model.parameters())
        return [value for sample in samples for value in sample.bfloat16().tolist()]


def load_model(name: str, options: ScoreOptions) -> LoadedModel:
    """Load a model in eval mode. Code from its repository is never run.

    Args:
        name: A name on the Hugging Face Hub, or a folder, which may hold a PEFT adapter.
        options: Gives the task, the device, the languages and the maximum length.
    """
    device = _device(options.device)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    path = Path(name)
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise RanklensError(
            tr("{name} is not a model's folder. The arguments are MODEL, then DATA", name=name)
        )
    safe = {"trust_remote_code": False}
    try:
        config = transformers.AutoConfig.from_pretrained(_base_of(name), **safe)
        task = options.task or _task_of(config)
        dtype = torch.float32 if device.type == "cpu" else "auto"
        with working(tr("loading {name}", name=name)):
            model, loading = getattr(transformers, _CLASSES[task]).from_pretrained(
                name, output_loading_info=True, **{_DTYPE: dtype}, **safe
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(_tokenizer_of(name), **safe)
    except Exception as error:  # the hub, safetensors and each model raise their own kinds
        cause = (str(error).strip() or repr(error)).splitlines()[0][:300].rstrip(".")
        raise RanklensError(
            tr(
                "cannot load {name}: {cause}. To score with a model that you load yourself, see "
                "docs/corpus.md",
                name=name,
                cause=cause,
            )
        ) from error
    if missing := sorted(loading["missing_keys"]):
        raise RanklensError(
            tr(
                "{name} has no trained weights for the task {task}: {missing} is missing. Try "
                "another --task",
                name=name,
                task=task,
                missing=missing[0],
            )
        )
    _set_languages(tokenizer, options)
    limit = _max_length(model.config, tokenizer, options.max_length)
    return LoadedModel(model.to(device).eval(), tokenizer, task, limit)


def _base_of(name: str) -> str:
    """A PEFT adapter's folder names the model that has the configuration."""
    adapter = Path(name) / "adapter_config.json"
    if adapter.is_file() and not adapter.with_name("config.json").exists():
        return str(json.loads(adapter.read_bytes())["base_model_name_or_path"])
    return name


def _tokenizer_of(name: str) -> str:
    path = Path(name)
    if not path.is_dir() or any(any(path.glob(f)) for f in ("tokenizer*", "vocab*", "*.model")):
        return name
    if _base_of(name) == name:
        # For some models transformers would go on with a tokenizer of special tokens alone.
        raise FileNotFoundError(tr("the folder has no tokenizer. Save one with save_pretrained"))
    return _base_of(name)


def _task_of(config: Any) -> str:
    if config.is_encoder_decoder:
        return "seq2seq"
    encoder = not getattr(config, "is_decoder", False)
    masked = encoder and type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return "masked" if masked else "causal"


def _device(name: str | None) -> torch.device:
    if name is None:
        found = torch.accelerator.is_available() and torch.accelerator.current_accelerator()
        return found or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise RanklensError(tr("--device {name} is not available", name=name)) from error


def _set_languages(tokenizer: Any, options: ScoreOptions) -> None:
    codes = {"src_lang": options.source_lang, "tgt_lang": options.target_lang}
    if not hasattr(tokenizer, "src_lang"):
        if any(codes.values()):
            raise RanklensError(
                tr("this tokenizer has no language tags: remove --source-lang and --target-lang")
            )
        return
    for attribute, code in codes.items():
        if code is None:
            continue
        unknown = tokenizer.convert_tokens_to_ids(code) == tokenizer.unk_token_id
        if unknown and code not in getattr(tokenizer, "lang_code_to_id", ()):
            raise RanklensError(tr("this tokenizer has no language {code!r}", code=code))
        setattr(tokenizer, attribute, code)
    if not getattr(tokenizer, "tgt_lang", None):
        raise RanklensError(tr("this model is multilingual: pass --source-lang and --target-lang"))


def _max_length(config: Any, tokenizer: Any, asked: int | None) -> int | None:
    positions = getattr(config.get_text_config(), "max_position_embeddings", None)
    # Without a limit, a tokenizer holds 1e30.
    limits = [asked or tokenizer.model_max_length, positions]
    return min((limit for limit in limits if limit and 0 < limit < 1e9), default=None)
