"""Loading a model in the right place, and running it without whole logits."""

from types import SimpleNamespace

import pytest
import torch
import transformers as tf

from analyze.errors import RanklensError
from analyze.models import placement as placing
from analyze.models.forward import forward
from analyze.models.loading import LoadedModel, load_model
from analyze.models.options import ScoreOptions
from tests.analyze.models.helpers import analyze, lossless_tokenizer, save_model

SIZES = {"vocab_size": 50, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
HEADS = {
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.5,
}
LAYERS = {
    "vocab_size": 50,
    "d_model": 16,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "pad_token_id": 0,
}
LAYERS |= {"decoder_start_token_id": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}


def biased():
    model = tf.MarianMTModel(tf.MarianConfig(**LAYERS))
    model.final_logits_bias.normal_()
    return model


MODELS = {
    "plain": ("causal", lambda: tf.LlamaForCausalLM(tf.LlamaConfig(**SIZES, **HEADS))),
    "capped": (
        "causal",
        lambda: tf.Gemma2ForCausalLM(
            tf.Gemma2Config(**SIZES, **HEADS, final_logit_softcapping=2.0)
        ),
    ),
    "biased": ("seq2seq", biased),
    "multilingual": (
        "seq2seq",
        lambda: tf.M2M100ForConditionalGeneration(tf.M2M100Config(**LAYERS)),
    ),
    "masked": ("masked", lambda: tf.BertForMaskedLM(tf.BertConfig(**SIZES, num_attention_heads=2))),
}


@pytest.mark.parametrize("name", MODELS)
@torch.no_grad()
def test_logits_are_the_models_own_and_never_whole(name):
    torch.manual_seed(0)
    task, make = MODELS[name]
    model, ids = make().eval(), torch.randint(3, 50, (3, 7))
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.flip(1)}
    whole, sizes = model(**batch).logits, []
    model.get_output_embeddings().register_forward_hook(lambda *seen: sizes.append(seen[2].numel()))
    logits = forward(LoadedModel(model, None, task, None), batch)
    where = torch.tensor([0, 2]), torch.tensor([6, 1])
    assert logits.shape == whole.shape
    torch.testing.assert_close(logits.compute(*where), whole[where])
    assert max(sizes) == 2 * 50


@pytest.mark.parametrize(
    ("saved", "has_bfloat16", "expected"),
    [
        (torch.float32, True, torch.bfloat16),
        (torch.float16, True, torch.float16),
        (torch.bfloat16, False, torch.float32),
    ],
)
def test_a_gpu_gets_half_precision_where_that_is_safe(monkeypatch, saved, has_bfloat16, expected):
    monkeypatch.setattr(placing, "_device", lambda name: torch.device(name or "cuda"))
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda _: has_bfloat16)
    config = SimpleNamespace(dtype=saved)
    assert placing.placement(config, tf.LlamaForCausalLM) == {
        "dtype": expected,
        "device_map": "auto",
    }
    assert placing.placement(config, tf.LlamaForCausalLM, "cuda:1", "float32") == {
        "dtype": torch.float32,
        "device_map": {"": torch.device("cuda:1")},
    }


def test_a_vision_language_model_is_loaded_for_its_text(tmp_path):
    tokenizer = lossless_tokenizer(["one two three"])
    text = tf.LlamaConfig(**SIZES | {"vocab_size": len(tokenizer)}, **HEADS)
    vision = tf.CLIPVisionConfig(**SIZES, num_attention_heads=2, image_size=8, patch_size=4)
    config = tf.LlavaConfig(text_config=text, vision_config=vision, vision_feature_layer=-1)
    tf.LlavaForConditionalGeneration(config).save_pretrained(tmp_path / "model")
    tokenizer.save_pretrained(tmp_path / "model")
    (tmp_path / "data.txt").write_text("one two three\ntwo three one\n")
    arguments = (tmp_path / "model", tmp_path / "data.txt", "-o", tmp_path / "dumps")
    result = analyze("score", *arguments, "--dtype", "bfloat16")
    assert "wrote 2 rows" in result.output


def test_running_out_of_memory_gives_advice(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

    save_model(tmp_path / "model", "causal", lossless_tokenizer(["one two three"]))
    (tmp_path / "data.txt").write_text("one two three\n")
    monkeypatch.setattr(tf.LlamaModel, "forward", fail)
    result = analyze("score", tmp_path / "model", tmp_path / "data.txt", "-o", tmp_path / "dumps")
    assert result.exit_code == 2
    assert "out of memory. Lower --batch-tokens" in result.output
    monkeypatch.setattr(tf.LlamaForCausalLM, "from_pretrained", fail)
    with pytest.raises(RanklensError, match="--dtype bfloat16"):
        load_model(str(tmp_path / "model"), ScoreOptions())
