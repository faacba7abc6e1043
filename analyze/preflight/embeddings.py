"""Find the added tokens whose embeddings the base model never trained, and that are frozen now."""

from typing import Any, NamedTuple

_SAMPLED_ROWS = 4_096
# `resize_token_embeddings` puts a new row at the mean of the others, and reserved rows are often 0.
_UNTRAINED_DISTANCE = 0.1  # a fraction of a usual row's distance from the mean


class FrozenTokens(NamedTuple):
    """The ids whose row cannot be trained in the `inputs` embeddings, and in the `outputs`."""

    inputs: frozenset[int] = frozenset()
    outputs: frozenset[int] = frozenset()


def frozen_new_tokens(model: Any, tokenizer: Any) -> FrozenTokens | None:
    """Return the new tokens that training cannot change, or None if that cannot be seen.

    Args:
        model: A transformers model, with or without PEFT adapters.
        tokenizer: Its transformers tokenizer.
    """
    model = getattr(model, "module", model)
    if not hasattr(model, "get_input_embeddings") or not hasattr(tokenizer, "init_kwargs"):
        return None
    layers = model.get_input_embeddings(), model.get_output_embeddings()
    added = set(tokenizer.added_tokens_decoder)
    inputs, outputs = (set() if layer is None else _frozen(layer, added) for layer in layers)
    if not inputs and not outputs:
        return FrozenTokens()
    new = _added_since_loading(tokenizer) | _untrained(layers[0].weight.detach(), inputs | outputs)
    return FrozenTokens(frozenset(inputs & new), frozenset(outputs & new))


def _frozen(layer: Any, ids: set[int]) -> set[int]:
    """Those of `ids` whose rows neither the layer's own weight nor an adapter can change."""
    if not any(parameter.requires_grad for parameter in layer.parameters()):
        return ids
    # PEFT's trainable_token_indices lists the only rows that it trains, for each adapter.
    listed = [vars(module).get("token_indices") for module in layer.modules()]
    trained = [rows for lists in listed if isinstance(lists, dict) for rows in lists.values()]
    return ids.difference(*trained) if trained else set()


def _added_since_loading(tokenizer: Any) -> set[int]:
    given = tokenizer.init_kwargs
    loaded = {int(id_) for id_ in given.get("added_tokens_decoder") or ()}
    values = (value if isinstance(value, list) else [value] for value in given.values())
    named = {str(item) for value in values for item in value}
    return {
        id_
        for id_, token in tokenizer.added_tokens_decoder.items()
        if id_ >= tokenizer.vocab_size and id_ not in loaded and str(token) not in named
    }


def _untrained(weight: Any, ids: set[int]) -> set[int]:
    """The rows that still look as they did when they were added."""
    listed = sorted(id_ for id_ in ids if id_ < len(weight))
    sample = weight[:: max(len(weight) // _SAMPLED_ROWS, 1)].float()
    rows, mean = weight[listed].float(), sample.mean(0)
    distance = (rows - mean).norm(dim=1).minimum(rows.norm(dim=1))
    is_near = distance < _UNTRAINED_DISTANCE * (sample - mean).norm(dim=1).median()
    return {id_ for id_, near in zip(listed, is_near.tolist(), strict=True) if near}
