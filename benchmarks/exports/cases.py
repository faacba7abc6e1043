"""The exports. Each writes a model at a path, and returns what to give to `analyze verify`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2
import peft
import torch
import transformers
from safetensors.torch import load_file, save_file
from tokenizers import processors

from benchmarks.exports.gguf_file import quantize, write_gguf
from benchmarks.exports.training import CHAT_MODEL, EARLIER_STEP, LAST_STEP, TRANSLATOR, Run

Edit = Callable[[Any, Any], Any]  # changes a model or its tokenizer in place
PROMPT, STOP = "prompt-differs", "stop-tokens-differ"
MISSING, WEIGHTS = "finetune-missing", "weights-differ"


@dataclass(frozen=True)
class Case:
    """`code` is the finding that is right: "" for none, and None where either verdict is fair."""

    name: str
    code: str | None
    export: Callable[[Run, Path], Path]
    step: int = LAST_STEP


def _save(model: Any, tokenizer: Any, path: Path, form: str) -> Path:
    """`form` is a dtype, "GGUF KIND" or "CT2 KIND"."""
    engine, _, kind = form.partition(" ")
    if engine == "GGUF":
        file = write_gguf(path / "model.gguf", model, tokenizer, "smollm")
        return file if kind == "f16" else quantize(file, kind)
    model.to(torch.float32 if kind else getattr(torch, form)).save_pretrained(path)
    tokenizer.save_pretrained(path)
    if not kind:
        return path
    converter = ctranslate2.converters.TransformersConverter(str(path))
    return Path(converter.convert(str(path / "converted"), quantization=kind))


def _with_adapter(run: Run, step: int, scale: float) -> Any:
    base = transformers.AutoModelForCausalLM.from_pretrained(run.folder / "base")
    model = peft.PeftModel.from_pretrained(base, run.checkpoint(step))
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.scaling["default"] *= scale
    return model if scale else model.unload()


def _merged(
    run: Run, path: Path, form: str, step: int, scale: float = 1, edit: Edit | None = None
) -> Path:
    model, tokenizer = _with_adapter(run, step, scale), run.tokenizer()
    model = model.merge_and_unload() if scale else model
    if edit:
        with torch.no_grad():
            edit(model, tokenizer)
    return _save(model, tokenizer, path, form)


def _empty_adapter(run: Run, path: Path) -> Path:
    _with_adapter(run, LAST_STEP, 1).save_pretrained(path, save_embedding_layers=False)
    run.tokenizer().save_pretrained(path)
    file = path / "adapter_model.safetensors"
    save_file({key: value for key, value in load_file(file).items() if "lora" not in key}, file)
    return path


def _translator(
    run: Run, path: Path, form: str, step: int, scale: float = 1, edit: Edit | None = None
) -> Path:
    load = transformers.AutoModelForSeq2SeqLM.from_pretrained
    model, tokenizer = load(run.checkpoint(step)), run.tokenizer()
    with torch.no_grad():
        for trained, base in zip(model.parameters(), load(TRANSLATOR).parameters(), strict=True):
            trained.copy_(base.lerp(trained, scale))
        if edit:
            edit(model, tokenizer)
    return _save(model, tokenizer, path, form)


def _base_template(model: Any, tokenizer: Any) -> None:
    tokenizer.chat_template = transformers.AutoTokenizer.from_pretrained(CHAT_MODEL).chat_template


def _appends_eos(model: Any, tokenizer: Any) -> None:
    end = tokenizer.eos_token, tokenizer.eos_token_id
    processor = processors.TemplateProcessing(single=f"$A {end[0]}", special_tokens=[end])
    tokenizer.backend_tokenizer.post_processor = processor


def _other_stop(model: Any, tokenizer: Any) -> None:
    model.config.eos_token_id = model.generation_config.eos_token_id = 0


def _new_token_reset(model: Any, tokenizer: Any) -> None:
    weight = model.get_input_embeddings().weight
    weight[-1] = weight[:-1].mean(0)


def _other_rope(model: Any, tokenizer: Any) -> None:
    model.config.rope_parameters["rope_theta"] = 10_000.0


def _base_encoder(model: Any, tokenizer: Any) -> None:
    base = transformers.AutoModelForSeq2SeqLM.from_pretrained(TRANSLATOR)
    model.encoder.block.load_state_dict(base.encoder.block.state_dict())


def _other_start(model: Any, tokenizer: Any) -> None:
    model.config.decoder_start_token_id = model.generation_config.decoder_start_token_id = 1


def _case(
    export: Any, form: str, what: str = "", code: str | None = "", step: int = LAST_STEP, **how: Any
) -> Case:
    name = f"{form}, {what}" if what else form
    return Case(name, code, partial(export, form=form, step=step, **how), step)


_chat, _t5 = partial(_case, _merged), partial(_case, _translator)
CHAT_CASES = [
    Case("adapter", "", lambda run, path: run.checkpoint()),
    *map(_chat, ("float32", "bfloat16", "GGUF f16", "GGUF Q8_0", "GGUF Q4_K_M", "CT2 int8")),
    _chat("GGUF Q4_0", code=None),
    _chat("GGUF Q2_K", code=None),
    _chat("GGUF Q4_K_M", "earlier checkpoint", step=EARLIER_STEP),
    Case("adapter, saved without its LoRA weights", MISSING, _empty_adapter),
    _chat("GGUF Q4_K_M", "adapter not merged", MISSING, scale=0),
    _chat("bfloat16", "merged twice", WEIGHTS, scale=2),
    _chat("GGUF Q4_K_M", "merged twice", WEIGHTS, scale=2),
    _chat("float32", "half the scale", WEIGHTS, scale=0.5),
    _chat("GGUF Q4_K_M", "half the scale", WEIGHTS, scale=0.5),
    _chat("float32", "new token not saved", WEIGHTS, edit=_new_token_reset),
    _chat("GGUF Q4_K_M", "new token not saved", WEIGHTS, edit=_new_token_reset),
    _chat("GGUF Q8_0", "default rope_theta", WEIGHTS, edit=_other_rope),
    _chat("GGUF Q4_K_M", "base model's template", PROMPT, edit=_base_template),
    _chat("float32", "EOS added to prompts", PROMPT, edit=_appends_eos),
    _chat("float32", "another stop token", STOP, edit=_other_stop),
]
TRANSLATOR_CASES = [
    *map(_t5, ("float32", "bfloat16", "CT2 float32", "CT2 int8")),
    _t5("CT2 int8", "earlier checkpoint", step=EARLIER_STEP),
    _t5("CT2 int8", "base model", MISSING, scale=0),
    _t5("CT2 int8", "averaged with the base model", WEIGHTS, scale=0.5),
    _t5("CT2 int8", "base model's encoder", WEIGHTS, edit=_base_encoder),
    _t5("CT2 int8", "another decoder start token", WEIGHTS, edit=_other_start),
    _t5("float32", "another stop token", STOP, edit=_other_stop),
]
