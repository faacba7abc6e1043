"""`preflight` names the added tokens that training cannot change."""

import peft
import pytest
import torch
import transformers as tf

import analyze
from tests.dumper.adapters import helpers as h

NEW = [h.SIZE, h.SIZE + 1]
SETUPS = {
    "LoRA alone": ({}, False, True),
    "LoRA alone, tied": ({}, True, True),
    "only the input is saved": ({"modules_to_save": ["embed_tokens"]}, False, True),
    "only the input is saved, which unties": ({"modules_to_save": ["embed_tokens"]}, True, True),
    "both are saved": ({"modules_to_save": ["embed_tokens", "lm_head"]}, False, False),
    "trainable rows, tied": ({"trainable_token_indices": NEW}, True, False),
    "trainable rows of the input": ({"trainable_token_indices": NEW}, False, True),
    "another token's rows": ({"trainable_token_indices": NEW[1:]}, True, True),
    "full fine-tuning": (None, False, False),
}


def frozen(model, tokenizer):
    """The finding about rows that use the first added token, and never the second."""
    rows = tokenizer([f"w1 <tool> {text}" for text in h.texts(8)], padding=True)
    batch = {key: torch.tensor(value) for key, value in rows.items()}
    batch["labels"] = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
    findings = analyze.preflight([batch], tokenizer, model).findings
    return next((item for item in findings if item.code == "token-not-learned"), None)


def with_lora(model, **settings):
    return peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"], **settings))


def extended():
    tokenizer = h.tokenizer()
    tokenizer.add_tokens(["<tool>", "<unused>"])
    return tokenizer


@pytest.mark.filterwarnings("ignore:.*tie")
@pytest.mark.parametrize("name", SETUPS)
def test_a_new_token_needs_trainable_rows_on_both_sides(name):
    settings, tied, is_frozen = SETUPS[name]
    model = h.causal(tie_word_embeddings=tied)
    model.resize_token_embeddings(h.SIZE + 2, mean_resizing=False)
    finding = frozen(model if settings is None else with_lora(model, **settings), extended())
    assert bool(finding) == is_frozen
    if finding:
        assert finding.severity == "warning" and finding.message.en.endswith(": <tool>.")
        assert "⟦" in str(finding.example.lines[0])


@pytest.mark.parametrize("base_knows_it", [True, False])
def test_a_token_of_a_saved_tokenizer_is_new_only_if_its_row_is(tmp_path, base_knows_it):
    extended().save_pretrained(tmp_path)
    model = h.causal(vocab_size=h.SIZE + 2 * base_knows_it)
    model.resize_token_embeddings(h.SIZE + 2)
    finding = frozen(with_lora(model), tf.AutoTokenizer.from_pretrained(tmp_path))
    assert bool(finding) != base_knows_it
