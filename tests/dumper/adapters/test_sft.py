"""TRL's SFTTrainer builds no logits: they come from the hidden states."""

import pytest
import torch

from dumper import DumperCallback, DumperWarning, Probes
from tests.dumper.adapters import helpers as h

MIXTURE = {"num_local_experts": 2, "num_experts_per_tok": 1, "router_aux_loss_coef": 0.0}
SETUPS = {
    "llama": {},
    "soft-capping": {"model": {"kind": "gemma2", "head_dim": 8, "final_logit_softcapping": 1.5}},
    "dividing": {"model": {"kind": "granite", "logits_scaling": 4.0}},
    "multiplying": {"model": {"kind": "cohere", "logit_scale": 0.3}},
    "opt": {"model": {"kind": "opt", "ffn_dim": 16, "word_embed_proj_dim": 8, "init_std": 0.3}},
    "mixture": {"model": {"kind": "mixtral", **MIXTURE}},
    "lora": {"lora": True, "gradient_accumulation_steps": 2, "activation_checkpointing": True},
    "bf16": {"bf16": True},
    "compile": {"torch_compile": True, "torch_compile_backend": "eager"},
    "packing": {"packing": True, "max_length": 32},
    "padding-free": {"padding_free": True, "max_length": None, "pad_to_multiple_of": 16},
}


def sft(folder, callbacks, model=None, **settings):
    return h.sft(folder, callbacks, h.causal(**(model or {})), **settings)


@pytest.mark.parametrize("name", SETUPS)
def test_nll_is_the_trainers_loss_and_weights_are_identical(tmp_path, dump, name):
    plain = h.trained(sft(tmp_path, [], **SETUPS[name]))
    probes = Probes([("w1 w2", " w3")], generate=True, max_new_tokens=2)
    callback = DumperCallback(dump, every=1, probes=probes, strict=True)
    torch.compiler.reset()  # code compiled for the first run would not see the hooks
    recorded = sft(tmp_path, [callback], **SETUPS[name])
    recorded.train()

    h.assert_same_weights(plain.model, recorded.model)
    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(plain), rel=2e-3)
    batches, tolerance = h.micro_batches(dump), 2e-3 if name == "bf16" else 1e-5
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=tolerance)


def test_the_backbone_runs_once_and_evaluation_is_recorded(tmp_path, dump):
    callback = DumperCallback(dump, every=1, probes=False)
    trainer = sft(tmp_path, [callback], eval_strategy="steps", eval_steps=3)
    calls, heads = [], []
    trainer.model.model.layers[0].register_forward_hook(lambda *_: calls.append(1))
    trainer.model.lm_head.register_forward_hook(lambda *_: heads.append(1))
    trainer.train()
    assert (len(calls), heads) == (3 + 2, [])
    evaluated = h.micro_batches(dump, "eval")
    assert [evaluated["nll"].mean()] == pytest.approx(h.logged(trainer, "eval_loss"), rel=1e-5)


def test_label_smoothing_records_the_pass_that_is_trained_on(tmp_path, dump):
    callback = DumperCallback(dump, every=1, strict=True)
    trainer = h.trained(sft(tmp_path, [callback], label_smoothing_factor=0.2, loss_type="nll"))
    batches = h.micro_batches(dump)
    smoothed = 0.8 * batches["nll"] + 0.2 * batches["uniform_nll"]
    assert smoothed.to_list() == pytest.approx(h.logged(trainer), rel=1e-5)


def test_a_padding_free_batch_is_split_into_its_examples_with_their_ids(tmp_path, dump):
    callback = DumperCallback(dump, every=1, id_column="uid", strict=True)
    trainer = h.trained(sft(tmp_path, [callback], **SETUPS["padding-free"]))
    rows = {str(row["uid"]): row["input_ids"] for row in trainer.train_dataset}
    recorded = h.records(dump).select("example_id", "input_ids").rows()
    assert len(recorded) == 12
    assert all([token for token in ids if token] == rows[name] for name, ids in recorded)


def test_packing_is_split_too_but_loses_the_ids(tmp_path, dump):
    trainer = sft(tmp_path, [DumperCallback(dump, id_column="uid")], **SETUPS["packing"])
    with pytest.warns(DumperWarning, match="packing drops the column 'uid'"):
        trainer.train()
    decode = trainer.processing_class.decode
    examples = [
        decode(ids, skip_special_tokens=True) for ids in h.records(dump)["input_ids"].to_list()
    ]
    assert len(examples) > 16
    assert set(examples) <= set(h.texts(48))
