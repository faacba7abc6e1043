"""What a model says of itself: its task, its alignment, its size."""

import re
from collections.abc import Sequence
from typing import Any

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from dumper.format import CLASS_TASKS, CLASSIFICATION, TAGGING, TASKS

# Decoders whose own loss expects labels that are already shifted.
_UNSHIFTED = {
    *("bart", "bigbird_pegasus", "blenderbot", "blenderbot-small", "marian", "mbart", "mvp"),
    *("pegasus", "plbart", "prophetnet", "trocr", "whisper", "xlnet"),
}
_CLASSIFIERS = {"ForSequenceClassification": CLASSIFICATION, "ForTokenClassification": TAGGING}
_EXPERTS = re.compile("Expert|Mo[eE](?![a-z])|MOE|Router|SparseMLP")


def unwrap(model: Any) -> Any:
    """The network inside torch.compile, DDP, FSDP and PEFT wrappers."""
    while isinstance(model, nn.Module):
        children = dict(model.named_children())
        names = ("_orig_mod", "_fsdp_wrapped_module", "module")
        inner = next((children[name] for name in names if name in children), None)
        if inner is None or len(children) > 1:
            inner = getattr(type(model), "get_base_model", lambda same: same)(model)
        if inner is model:
            break
        model = inner
    return model


def alignment(model: Any, task: str | None, shift: bool | None) -> tuple[str, bool]:
    """The task, and whether logits[t] is expected to be scored against labels[t + 1]."""
    tasks = (*TASKS, *CLASS_TASKS)
    if task is not None and task not in tasks:
        raise ValueError(f"task={task!r} is unknown: pass one of {', '.join(map(repr, tasks))}")
    own_task, own_shift = _declared(unwrap(model))
    task = task or own_task or ("causal" if shift else None)
    if task is None:
        source = "no model was given" if model is None else f"{type(model).__name__} does not say"
        raise ValueError(
            f"cannot tell the task, as {source}: pass a transformers "
            'model as model=, or task="seq2seq", "causal", "masked", "classification" or "tagging"'
        )
    if shift is None:
        shift = own_shift if task == own_task else task == "causal"
    return task, bool(shift)


def _declared(model: Any) -> tuple[str | None, bool]:
    config = getattr(model, "config", None)
    if not hasattr(model, "can_generate"):
        return None, False
    names = [cls.__name__ for cls in type(model).__mro__]
    if any(name.endswith(("ForMaskedLM", "ForPreTraining", "WithLMHeadModel")) for name in names):
        return "masked", False
    for ending, task in _CLASSIFIERS.items():
        if any(name.endswith(ending) for name in names):
            return task, False
    if not model.can_generate():
        return None, False
    if getattr(config, "is_encoder_decoder", False):
        return "seq2seq", False
    return "causal", getattr(config, "model_type", None) not in _UNSHIFTED


def is_classifier(model: Any, task: str | None) -> bool:
    return (task or _declared(unwrap(model))[0]) in CLASS_TASKS


def declares_shift(model: Any) -> bool:
    return _declared(unwrap(model))[0] is not None


def classes_of(model: Any, task: str, given: Sequence[str] | None) -> Sequence[str] | None:
    """The classes' names: none if they are unknown, and None for a language model."""
    if task in CLASS_TASKS:
        return (class_names(model) or []) if given is None else given
    if given is not None:
        raise ValueError(f'classes= is for task="classification" and "tagging", not {task!r}')
    return None


def class_names(model: Any) -> list[str] | None:
    """None where they are missing, or are transformers' stand-ins."""
    names = getattr(getattr(unwrap(model), "config", None), "id2label", None) or {}
    names = {int(number): str(name) for number, name in names.items()}
    if all(name == f"LABEL_{number}" for number, name in names.items()):
        return None
    return [names.get(number, str(number)) for number in range(max(names) + 1)]


def takes_ids(model: Any) -> bool:
    return getattr(unwrap(model), "main_input_name", "input_ids") == "input_ids"


def describe(model: Any) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        return {}
    inner, parameters = unwrap(model), list(model.parameters())
    return {
        # fully_shard swaps the class for a subclass with this prefix.
        "class": type(inner).__name__.removeprefix("FSDP"),
        "name": str(getattr(inner, "name_or_path", "")),
        "parameters": sum(map(_size, parameters)),
        "trainable_parameters": sum(_size(p) for p in parameters if p.requires_grad),
        "dtype": str(parameters[0].dtype).removeprefix("torch.") if parameters else None,
        "parallel": _parallelism(model, inner, parameters),
        "attention": getattr(getattr(inner, "config", None), "_attn_implementation", None),
        "position_table": _counts_padding(inner),
        "experts": any(_EXPERTS.search(type(module).__name__) for module in model.modules()),
        "batch_norm": any(isinstance(module, _BatchNorm) for module in model.modules()),
    }


def _counts_padding(model: nn.Module) -> bool:
    """Whether it looks positions up in a table, by their index in the padded row.

    RoBERTa's table has a padding index and OPT's is a subclass: both skip the padding.
    """
    return any(
        type(module) is nn.Embedding
        and module.padding_idx is None
        and name.endswith(("wpe", "position_embeddings"))
        and "vis" not in name
        for name, module in model.named_modules()
    )


def keeps_cache(model: Any, outputs: Any, arguments: Any) -> bool | None:
    """Whether a transformers model builds a cache of keys and values while it trains."""
    if hasattr(outputs, "past_key_values"):
        return outputs.past_key_values is not None
    inner = unwrap(model)
    if arguments is None or not hasattr(inner, "can_generate"):
        return None
    if any(getattr(module, "gradient_checkpointing", False) for module in inner.modules()):
        return False
    return bool(arguments.get("use_cache", getattr(inner.config, "use_cache", False)))


def _size(parameter: Any) -> int:
    """A ZeRO-3 parameter is empty outside a forward pass."""
    return getattr(parameter, "ds_numel", None) or parameter.numel()


def dropouts(model: Any) -> list[nn.Module]:
    """The modules that drop something in train mode. Many hold a rate and no `nn.Dropout`."""

    def drops(module: nn.Module) -> bool:
        if isinstance(module, _DropoutNd):
            return module.p > 0
        rates = (value for name, value in vars(module).items() if "dropout" in name)
        return any(isinstance(rate, float) and 0 < rate < 1 for rate in rates)

    return list(filter(drops, model.modules())) if isinstance(model, nn.Module) else []


def _parallelism(model: nn.Module, inner: nn.Module, parameters: list[Any]) -> str | None:
    """Whether processes are meant to share their rows ("tensor") or to split them ("data")."""
    meshes = [p.device_mesh for p in parameters if hasattr(p, "device_mesh")]
    if (
        (getattr(inner, "_tp_size", None) or 1) > 1
        or any("tp" in (mesh.mesh_dim_names or ()) for mesh in meshes)
        or any(getattr(p, "tensor_model_parallel", False) for p in parameters)
    ):
        return "tensor"
    wrappers = ("FSDP", "FullyShardedDataParallel", "DistributedDataParallel", "DeepSpeedEngine")
    if any(hasattr(p, "ds_id") for p in parameters):
        return "data"
    return "data" if any(type(m).__name__.startswith(wrappers) for m in model.modules()) else None


def special_ids(model: Any, all_roles: bool) -> dict[str, list[int]]:
    """Roles that only the model knows, and with `all_roles` those a tokenizer would give."""
    model = unwrap(model)
    config, generation = getattr(model, "config", None), getattr(model, "generation_config", None)
    found = {"stop": getattr(generation, "eos_token_id", None)}
    if getattr(config, "is_encoder_decoder", False):
        found["decoder_start"] = getattr(config, "decoder_start_token_id", None)
    if all_roles:
        found |= {role: getattr(config, f"{role}_token_id", None) for role in ("pad", "bos", "eos")}
    size = getattr(config, "vocab_size", None) or float("inf")
    lists = {role: ids if isinstance(ids, list) else [ids] for role, ids in found.items()}
    return {
        role: [i for i in ids if isinstance(i, int) and 0 <= i < size]
        for role, ids in lists.items()
    }
