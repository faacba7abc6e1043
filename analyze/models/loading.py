"""Load a model and its tokenizer by hub name or folder, and learn their task and limits."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

from analyze.errors import RanklensError
from analyze.models.memory import memory_advice
from analyze.models.options import ScoreOptions
from analyze.models.placement import placement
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
_TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model")
_NO_REMOTE_CODE = {"trust_remote_code": False}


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
    """Load a model in eval mode, with its tokenizer. Code from its repository is never run.

    Args:
        name: A name on the Hugging Face Hub, or a folder, which may hold a PEFT adapter.
        options: Gives the task, the device, the dtype, the languages and the maximum length.
    """
    model, missing = load_weights(name, options)
    task = options.task or _task_of(model.config)
    if missing:
        raise RanklensError(
            tr(
                "{name} has no trained weights for the task {task}: {missing} is missing. Try "
                "another --task",
                name=name,
                task=task,
                missing=missing[0],
            )
        )
    if (tokenizer := load_tokenizer(name)) is None:
        cause = tr("the folder has no tokenizer. Save one with save_pretrained")
        raise RanklensError(tr("cannot load {name}: {cause}", name=name, cause=cause))
    _set_languages(tokenizer, options)
    limit = _max_length(model.config, tokenizer, options.max_length)
    return LoadedModel(model, tokenizer, task, limit)


def load_weights(name: str, options: ScoreOptions, **keywords: Any) -> tuple[Any, list[str]]:
    """Return a model in eval mode, and the names of the weights that its files lack.

    Args:
        name: As for `load_model`.
        options: Gives the task, the device and the dtype.
        **keywords: Passed to `from_pretrained`.
    """
    with loading(name):
        config = transformers.AutoConfig.from_pretrained(base_of(name), **_NO_REMOTE_CODE)
        auto_class = _class_of(config, options.task or _task_of(config))
        model_class = auto_class._model_mapping[type(config)]
        keywords |= placement(config, model_class, options.device, options.dtype)
        with working(tr("loading {name}", name=name)):
            model, report = auto_class.from_pretrained(
                name, output_loading_info=True, **keywords, **_NO_REMOTE_CODE
            )
    return model.eval(), sorted(report["missing_keys"])


def load_tokenizer(name: str) -> Any:
    """The tokenizer of a model, or of an adapter's base model. None if a folder has none."""
    with loading(name):
        # Without its files, transformers may go on with a tokenizer of special tokens alone.
        if Path(name).is_dir():
            has_files = any(any(Path(name).glob(files)) for files in _TOKENIZER_FILES)
        else:
            has_files = base_of(name) == name or bool(_find_file(name, "tokenizer_config.json"))
        if has_files:
            return transformers.AutoTokenizer.from_pretrained(name, **_NO_REMOTE_CODE)
        return None if base_of(name) == name else load_tokenizer(base_of(name))


def base_of(name: str) -> str:
    """The base model that a PEFT adapter names. For any other model, `name` itself."""
    with loading(name):
        if _find_file(name, "config.json") or not (file := _find_file(name, "adapter_config.json")):
            return name
        return str(json.loads(Path(file).read_bytes())["base_model_name_or_path"])


@contextmanager
def loading(name: str) -> Iterator[None]:
    """A context in which transformers is quiet, and any failure becomes "cannot load NAME"."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    path = Path(name)
    if not path.is_dir() and (path.exists() or path.is_absolute() or name.startswith(".")):
        raise RanklensError(
            tr("{name} is not a model's folder. The first argument is MODEL", name=name)
        )
    try:
        with memory_advice():
            yield
    except RanklensError:
        raise
    except Exception as error:  # the hub, safetensors and each model raise their own kinds
        cause = (str(error).strip() or repr(error)).splitlines()[0][:300].rstrip(".")
        raise RanklensError(tr("cannot load {name}: {cause}", name=name, cause=cause)) from error


def _find_file(name: str, file: str) -> str | None:
    return transformers.utils.cached_file(name, file, _raise_exceptions_for_missing_entries=False)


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
