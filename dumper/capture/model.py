"""Read a model's task, size and parallelism through its wrappers, without importing frameworks."""

import re
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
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


def task_and_shift(model: Any, task: str | None, shift: bool | None) -> tuple[str, bool]:
    """The task, and whether `logits[t]` is expected to predict `labels[t + 1]`."""
    tasks = (*TASKS, *CLASS_TASKS)
    if task is not None and task not in tasks:
        raise ValueError(f"task={task!r} is not valid. Pass one of {', '.join(map(repr, tasks))}")
    own_task, own_shift = _declared(unwrap(model))
    task = task or own_task or ("causal" if shift else None)
    if task is None:
        why = "no model was given"
        if model is not None:
            why = f"{type(model).__name__} is not a transformers language model or classifier"
        raise ValueError(
            f"cannot tell the task, because {why}. Pass "
            'task="seq2seq", "causal", "masked", "classification" or "tagging"'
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
    """Whether the given task, or else the model's own, is classification or tagging."""
    return (task or _declared(unwrap(model))[0]) in CLASS_TASKS


def declares_shift(model: Any) -> bool:
    """Whether this is a transformers model whose class is known to shift the labels, or not to."""
    return _declared(unwrap(model))[0] is not None


def has_task(model: Any, task: str) -> bool:
    """Whether this is a transformers model whose class is made for this task."""
    return _declared(unwrap(model))[0] == task


def classes_of(model: Any, task: str, given: Sequence[str] | None) -> Sequence[str] | None:
    """The class names. They are empty if unknown, and None for a language model."""
    if task in CLASS_TASKS:
        return (class_names(model) or []) if given is None else given
    if given is not None:
        raise ValueError(f'classes= needs task="classification" or "tagging", not {task!r}')
    return None


def class_names(model: Any) -> list[str] | None:
    """The names in `id2label`, or None if there are only defaults such as LABEL_0."""
    names = getattr(getattr(unwrap(model), "config", None), "id2label", None) or {}
    names = {int(number): str(name) for number, name in names.items()}
    if all(name == f"LABEL_{number}" for number, name in names.items()):
        return None
    return [names.get(number, str(number)) for number in range(max(names) + 1)]


def takes_ids(model: Any) -> bool:
    """Whether the model's input is token ids, rather than audio or images."""
    return getattr(unwrap(model), "main_input_name", "input_ids") == "input_ids"


def describe(model: Any, outputs: Any, arguments: Any, partitioned: bool) -> dict[str, Any]:
    """The header's description of a model.

    Args:
        model: The model, or None.
        outputs: The output of its first forward pass.
        arguments: All arguments of that pass, or None if they are not known.
        partitioned: Whether DeepSpeed partitions its optimizer.
    """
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
        "parallel": _parallelism(model, inner, parameters) or ("data" if partitioned else None),
        "attention": getattr(getattr(inner, "config", None), "_attn_implementation", None),
        "id2label": class_names(inner),
        "position_table": _counts_padding(inner),
        "experts": any(_EXPERTS.search(type(module).__name__) for module in model.modules()),
        "batch_norm": any(isinstance(module, _BatchNorm) for module in model.modules()),
        "cache": _keeps_cache(inner, outputs, arguments),
    }


def _counts_padding(model: nn.Module) -> bool:
    """Whether the model looks positions up in a table, by their index in the padded row.

    RoBERTa's table has a padding index and OPT's is a subclass: both skip the padding.
    """
    return any(
        type(module) is nn.Embedding
        and module.padding_idx is None
        and name.endswith(("wpe", "position_embeddings"))
        and "vis" not in name
        for name, module in model.named_modules()
    )


def _keeps_cache(inner: Any, outputs: Any, arguments: Any) -> bool | None:
    """Whether a transformers model builds a cache of keys and values while it trains."""
    # transformers has renamed this field, and logs a warning if the old name is asked for.
    for name in {"cache", "past_key_values"} & getattr(outputs, "__dict__", {}).keys():
        return getattr(outputs, name) is not None
    if arguments is None or not hasattr(inner, "can_generate"):
        return None
    if any(getattr(module, "gradient_checkpointing", False) for module in inner.modules()):
        return False
    return bool(arguments.get("use_cache", getattr(inner.config, "use_cache", False)))


def _size(parameter: Any) -> int:
    """A ZeRO-3 parameter is empty outside a forward pass."""
    return getattr(parameter, "ds_numel", None) or parameter.numel()


def dropouts(model: Any) -> list[nn.Module]:
    """The modules that use dropout in train mode. Many hold only a rate, not an `nn.Dropout`."""

    def drops(module: nn.Module) -> bool:
        if isinstance(module, _DropoutNd):
            return module.p > 0
        rates = (value for name, value in vars(module).items() if "dropout" in name)
        return any(isinstance(rate, float) and 0 < rate < 1 for rate in rates)

    return list(filter(drops, model.modules())) if isinstance(model, nn.Module) else []


def is_tensor_parallel(model: nn.Module) -> bool:
    """Whether several processes share the work on each row."""
    return _parallelism(model, unwrap(model), list(model.parameters())) == "tensor"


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
    """The special token ids that only the model knows, and with `all_roles` PAD, BOS and EOS."""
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


_WRAPPERS = {
    "OptimizedModule": "_orig_mod",
    "DistributedDataParallel": "module",
    "DataParallel": "module",
}
_SHARDERS = {"FSDPModule", "FullyShardedDataParallel", "DeepSpeedEngine"}


def _class_names(thing: object) -> list[str]:
    return [kind.__name__ for kind in type(thing).__mro__]


def local_model(model: nn.Module) -> nn.Module:
    """The module inside torch.compile and data parallelism. PEFT stays: it is part of the model."""
    for name in _class_names(model):
        if name in _WRAPPERS:
            return local_model(getattr(model, _WRAPPERS[name]))
    return model


def virtual_tokens(model: Any) -> int:
    """How many positions PEFT's prompt learning may put before the real ones."""
    config = model.active_peft_config if "PeftModel" in _class_names(model) else None
    return getattr(config, "num_virtual_tokens", None) or 0


def is_shard(tensor: Tensor) -> bool:
    """Whether using this weight would take a collective. `ds_id` marks DeepSpeed's ZeRO-3."""
    return "DTensor" in _class_names(tensor) or hasattr(tensor, "ds_id")


def is_partitioned(model: Any, optimizer: Any) -> bool:
    """Whether DeepSpeed runs the optimizer on flat partitions of the weights."""
    chain = [model, optimizer, getattr(optimizer, "optimizer", None)]
    return any(name.startswith("DeepSpeed") for item in chain for name in _class_names(item))


def is_sharded(model: nn.Module) -> bool:
    """Whether FSDP, DeepSpeed or tensor parallelism may spread the model over processes."""
    return any(
        _SHARDERS.intersection(_class_names(module))
        or getattr(module, "_is_fsdp_managed_module", False)
        for module in model.modules()
    ) or any(is_shard(parameter) for parameter in model.parameters())
