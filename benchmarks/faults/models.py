"""Tiny models: transformers' own architectures, and one written with torch's layers."""

from typing import Any

import torch
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.faults.recipe import Kit

WIDTH, HEADS, LONGEST = 64, 4, 512


class Handwritten(nn.Module):
    """A decoder, with an encoder if asked. `masked` and `reads_source` can be switched off."""

    def __init__(self, size: int, dropout: float, encoder: bool, tied: bool) -> None:
        super().__init__()
        options: dict[str, Any] = {"dropout": dropout, "batch_first": True, "norm_first": True}
        self.embedding = nn.Embedding(size, WIDTH)
        self.place = nn.Embedding(LONGEST, WIDTH)
        self.first = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, **options)
        self.decoder = (
            nn.TransformerDecoderLayer(WIDTH, HEADS, 2 * WIDTH, **options) if encoder else None
        )
        self.norm = nn.LayerNorm(WIDTH)
        self.head = nn.Linear(WIDTH, size)
        if tied:
            self.head.weight = self.embedding.weight
        else:
            nn.init.normal_(self.embedding.weight, std=0.3)
        self.masked = self.reads_source = True

    def _embed(self, ids: torch.Tensor) -> torch.Tensor:
        return self.embedding(ids) + self.place.weight[: ids.shape[1]]

    def _future(self, ids: torch.Tensor) -> torch.Tensor | None:
        length = ids.shape[1]
        return torch.ones(length, length, dtype=torch.bool).triu(1) if self.masked else None

    def forward(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        decoder_input_ids: torch.Tensor | None = None,
    ) -> torch.Tensor:
        if self.decoder is None or decoder_input_ids is None:
            hidden = self.first(self._embed(input_ids), self._future(input_ids))
        else:
            padding = attention_mask == 0
            memory = self.first(self._embed(input_ids), src_key_padding_mask=padding)
            hidden = self.decoder(
                self._embed(decoder_input_ids),
                memory * self.reads_source,
                self._future(decoder_input_ids),
                memory_key_padding_mask=padding,
            )
        return self.head(self.norm(hidden))


class WideProducts(TorchDispatchMode):
    """Multiply bfloat16 matrices in float32 and round the result, as accelerators do.

    Without instructions for bfloat16, torch's own products take a minute for each backward pass.
    """

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        aten = torch.ops.aten
        if (
            func.overloadpacket in (aten.mm, aten.addmm, aten.bmm)
            and args[0].dtype == torch.bfloat16
        ):
            with torch.autocast("cpu", enabled=False):
                return func(*(arg.float() for arg in args), **kwargs or {}).bfloat16()
        return func(*args, **kwargs or {})


def with_lora(model: Any) -> Any:
    import peft

    return peft.get_peft_model(model, peft.LoraConfig(r=4, lora_dropout=0.05))


def new_model(kit: Kit) -> Any:
    recipe, size = kit.recipe, len(kit.tokenizer)
    dropout = recipe.dropout
    auto = {
        "causal": transformers.AutoModelForCausalLM,
        "seq2seq": transformers.AutoModelForSeq2SeqLM,
        "masked": transformers.AutoModelForMaskedLM,
    }[recipe.task]
    if recipe.pretrained:
        model = auto.from_pretrained(recipe.model, dtype=recipe.dtype, use_cache=False)
        return with_lora(model) if recipe.lora else model
    if recipe.model in ("torch", "torch-tied"):
        return Handwritten(size, dropout, recipe.task == "seq2seq", recipe.model == "torch-tied")
    common = {
        "hidden_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": HEADS,
        "intermediate_size": 2 * WIDTH, "max_position_embeddings": LONGEST,
    }  # fmt: skip
    settings: dict[str, dict[str, Any]] = {
        "gpt2": {
            "n_embd": WIDTH, "n_layer": 1, "n_head": HEADS, "n_positions": LONGEST,
            "resid_pdrop": dropout, "embd_pdrop": dropout, "attn_pdrop": dropout,
        },
        "llama": common,
        "bert": common | {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout},
        "bart": {
            "d_model": WIDTH, "dropout": dropout, "max_position_embeddings": LONGEST,
            **{f"{side}_layers": 1 for side in ("encoder", "decoder")},
            **{f"{side}_attention_heads": HEADS for side in ("encoder", "decoder")},
            **{f"{side}_ffn_dim": 2 * WIDTH for side in ("encoder", "decoder")},
        },
        "t5": {
            "d_model": WIDTH, "d_kv": WIDTH // HEADS, "d_ff": 2 * WIDTH, "num_layers": 1,
            "num_heads": HEADS, "dropout_rate": dropout,
        },
    }  # fmt: skip
    # No pad id for causal models: its embedding would be frozen, and it may also be EOS.
    ids = {"pad_token_id": None if recipe.task == "causal" else kit.id("pad")}
    ids |= {"bos_token_id": kit.id("bos"), "eos_token_id": kit.id("eos")}
    config = transformers.AutoConfig.for_model(
        recipe.model, vocab_size=size, **ids, **settings[recipe.model]
    )
    if recipe.task == "seq2seq":
        config.decoder_start_token_id = kit.id(kit.family.start)
    model = auto.from_config(config)
    if recipe.stop:
        model.generation_config.eos_token_id = [kit.id("eos"), *kit.encode(recipe.stop)]
    return model
