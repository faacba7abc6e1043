"""Load a model and its tokenizer by hub name or folder, and learn their task and limits."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from analyze.errors import RanklensError
from analyze.models.memory import is_out_of_memory, memory_advice
from analyze.models.options import ScoreOptions
from analyze.models.placement import placement, saved_dtype
from analyze.progress import working
from reports.locale import tr

# A vision-language model is run on text alone.
_CLASSES = {
    "seq2seq": ("AutoModelForSeq2SeqLM",),
    "causal": ("AutoModelForCausalLM", "AutoModelForImageTextToText"),
    "masked": ("AutoModelForMaskedLM",),
    "classification": ("AutoModelForSequenceClassification",),
    "tagging": ("AutoModelForTokenClassification",),
}


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    tokenizer: Any
    task: str
    max_length: int | None
    saved_dtype: str = "float32"  # of the files, which may differ from that of the loaded model
    missing_weights: tuple[str, ...] = ()  # those that were initialized at random

    @property
    def pad_id(self) -> int:
        ids = (self.tokenizer.pad_token_id, self.tokenizer.eos_token_id, 0)
        return int(next(id_ for id_ in ids if id_ is not None))

    def fingerprint(self) -> list[float]:
        """Tells two checkpoints under one name apart, whatever the device."""
        samples = (p.detach().flatten()[:: p.numel() // 64 + 1] for p in self.model.parameters())
        return [value for sample in samples for value in sample.bfloat16().tolist()]


@memory_advice()
def load_model(name: str, options: ScoreOptions, allow_missing: bool = False) -> LoadedModel:
    """Load a model in eval mode. Code from its repository is never run.

    Args:
        name: A name on the Hugging Face Hub, or a folder, which may hold a PEFT adapter.
        options: Gives the task, the device, the dtype, the languages and the maximum length.
        allow_missing: Load the model even if its files lack some weights.
    """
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
        auto_class, saved = _class_of(config, task), saved_dtype(config)
        model_class = auto_class._model_mapping[type(config)]
        place = placement(config, model_class, options.device, options.dtype)
        with working(tr("loading {name}", name=name)):
            model, loading = auto_class.from_pretrained(
                name, output_loading_info=True, **place, **safe
            )
        tokenizer = transformers.AutoTokenizer.from_pretrained(_tokenizer_of(name), **safe)
    except Exception as error:  # the hub, safetensors and each model raise their own kinds
        if isinstance(error, RanklensError) or is_out_of_memory(error):
            raise
        cause = (str(error).strip() or repr(error)).splitlines()[0][:300].rstrip(".")
        raise RanklensError(
            tr(
                "cannot load {name}: {cause}",
                name=name,
                cause=cause,
            )
        ) from error
    missing = tuple(sorted(loading["missing_keys"]))
    if missing and not allow_missing:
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
    return LoadedModel(model.eval(), tokenizer, task, limit, saved, missing)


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


def _class_of(config: Any, task: str) -> Any:
    for name in _CLASSES[task]:
        if type(config) in (auto_class := getattr(transformers, name))._model_mapping:
            return auto_class
    raise ValueError(
        tr("transformers has no {task} model of the type {kind}", task=task, kind=config.model_type)
    )


def _task_of(config: Any) -> str:
    if config.is_encoder_decoder:
        return "seq2seq"
    encoder = not getattr(config, "is_decoder", False)
    masked = encoder and type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    return "masked" if masked else "causal"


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
