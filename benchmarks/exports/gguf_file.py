"""Write a Llama model with a byte-level tokenizer as a GGUF file, and quantize the file.

conda-forge's llama.cpp has no converter. This one covers only what the benchmark and the tests use.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import gguf


def write_gguf(path: Path, model: Any, tokenizer: Any, pre_tokenizer: str = "gpt-2") -> Path:
    """Write the model in float16. `pre_tokenizer` is llama.cpp's name for how text is split."""
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    rope = getattr(config, "rope_parameters", None) or vars(config)  # as in transformers 4
    writer.add_rope_freq_base(rope["rope_theta"])
    _add_tokenizer(writer, tokenizer, pre_tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for name, parameter in model.named_parameters():
        weight = parameter.detach().float()
        if count := heads.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring values, and transformers the two halves of a head.
            weight = weight.view(count, 2, -1, weight.shape[1]).transpose(1, 2).flatten(0, 2)
        weight = weight.half() if weight.ndim == 2 else weight
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]) or name, weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def quantize(path: Path, kind: str) -> Path:
    """Replace the file by its quantization of this kind, such as "Q4_K_M"."""
    smaller = path.with_suffix(".quantized")
    subprocess.run(["llama-quantize", path, smaller, kind, "1"], check=True, capture_output=True)
    return smaller.replace(path)


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: Any, pre_tokenizer: str) -> None:
    ids = range(len(tokenizer))
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    added = tokenizer.added_tokens_decoder
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    writer.add_token_types(
        [gguf.TokenType.CONTROL if index in added else gguf.TokenType.NORMAL for index in ids]
    )
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_bos_token_id(tokenizer.bos_token_id or 0)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)
