"""DumperCallback records what Trainer trains on, and changes nothing."""

import copy
import warnings

import peft
import pytest
import torch
import transformers as tf
from torch.nn.functional import cross_entropy

import analyze
from dumper import DumperCallback, DumperWarning
from dumper.adapters.trainer import settings_of
from tests.dumper.adapters import helpers as h


def summed_loss(outputs, labels, num_items_in_batch):
    logits = outputs.logits[:, :-1].transpose(1, 2)
    return cross_entropy(logits, labels[:, 1:], reduction="sum") / num_items_in_batch


def loss_that_overwrites_logits(outputs, labels, num_items_in_batch):
    loss = summed_loss(outputs, labels, num_items_in_batch)
    outputs.logits.data.zero_()
    return loss


def lora():
    return peft.get_peft_model(h.causal(), peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1))


def prompt_tuned():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    return peft.get_peft_model(h.causal(), config)


SETUPS = {
    "causal": {},
    "seq2seq": {"task": "seq2seq"},
    "masked": {"task": "masked"},
    "accumulation": {"gradient_accumulation_steps": 2},
    "checkpointing": {"activation_checkpointing": True},
    "loss function": {
        "given": {"compute_loss_func": summed_loss},
        "gradient_accumulation_steps": 2,
    },
    "overwritten logits": {"given": {"compute_loss_func": loss_that_overwrites_logits}},
    "bf16": {"bf16": True},
    "compile": {"torch_compile": True, "torch_compile_backend": "eager"},
    "lora": {"model": lora},
}


def both_runs(folder, callback, model=lambda: None, **settings):
    plain = h.trained(h.trainer(folder, [], model=model(), **settings))
    recorded = h.trained(h.trainer(folder, [callback], model=model(), **settings))
    h.assert_same_weights(plain.model, recorded.model)
    return plain


@pytest.mark.parametrize("name", SETUPS)
def test_nll_is_the_trainers_loss_and_weights_are_identical(tmp_path, dump, name):
    settings = SETUPS[name]
    probes = [("w1 w2", " w3")] if settings.get("task") != "masked" else ["w1 w2 w3"]
    callback = DumperCallback(dump, every=1, probes=probes, id_column="uid", strict=True)
    plain = both_runs(tmp_path, callback, **settings)

    batches = h.micro_batches(dump)
    assert len(batches) == 3 * plain.args.gradient_accumulation_steps
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-5)
    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(plain), rel=1e-3)
    assert h.scalars(dump, "grad_norm") == pytest.approx(h.logged(plain, "grad_norm"))
    assert h.scalars(dump, "learning_rate") == pytest.approx(h.logged(plain, "learning_rate"))


def test_a_loss_that_ignores_the_count_of_targets_is_still_recorded_as_a_mean(tmp_path, dump):
    def mean_loss(outputs, labels, num_items_in_batch):
        return cross_entropy(outputs.logits[:, :-1].transpose(1, 2), labels[:, 1:])

    settings = {"given": {"compute_loss_func": mean_loss}, "gradient_accumulation_steps": 2}
    with pytest.warns(DumperWarning, match="2 times too large"):
        plain = both_runs(tmp_path, DumperCallback(dump, every=1), **settings)
    batches = h.micro_batches(dump)
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-5)
    assert batches["nll"].sum() == pytest.approx(sum(h.logged(plain)), rel=1e-5)


@pytest.mark.parametrize("task", ["seq2seq", "masked"])
def test_accumulation_with_models_whose_loss_is_always_a_mean(tmp_path, dump, task):
    trainer = h.trainer(tmp_path, [DumperCallback(dump)], task, gradient_accumulation_steps=2)
    with warnings.catch_warnings():  # whether Trainer allows for them depends on its version
        warnings.filterwarnings("ignore", ".*ignores num_items_in_batch")
        trainer.train()
    batches = h.micro_batches(dump)
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-5)


@pytest.mark.parametrize("task", ["causal", "seq2seq"])
def test_label_smoothing_keeps_the_loss_apart_from_the_nll(tmp_path, dump, task):
    callback = DumperCallback(dump, every=1, strict=True)
    plain = both_runs(tmp_path, callback, task=task, label_smoothing_factor=0.2)
    batches = h.micro_batches(dump)
    smoothed = 0.8 * batches["nll"] + 0.2 * batches["uniform_nll"]
    assert smoothed.to_list() == pytest.approx(h.logged(plain), rel=1e-5)
    assert batches["loss"].to_list() == pytest.approx(h.logged(plain), rel=1e-5)


def test_prompt_tuning_scores_the_first_label_too(tmp_path, dump):
    callback = DumperCallback(dump, every=1, probes=["w1 w2 w3"], strict=True)
    both_runs(tmp_path, callback, model=prompt_tuned)
    batches = h.micro_batches(dump)
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-5)
    row = h.records(dump).row(0, named=True)
    model = prompt_tuned().eval()
    assert row["label_id"] == [token for token in row["input_ids"] if token]
    probe = h.records(dump, "probe").row(0, named=True)
    ids = torch.tensor([probe["label_id"]])
    assert probe["nll"] == pytest.approx(model(input_ids=ids, labels=ids).loss.item(), rel=1e-5)


@pytest.mark.parametrize("style", ["last, cut labels", "last, whole labels", "positions", "mask"])
def test_logits_to_keep(tmp_path, dump, style):
    class Keeping(tf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels = inputs.pop("labels")
            if style == "last, cut labels":
                more = {"labels": labels[:, -6:], "num_items_in_batch": num_items_in_batch}
                return model(**inputs, **more, logits_to_keep=6).loss
            following = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=-100)
            keep, targets = {
                "last, whole labels": (6, following[:, -6:]),
                "positions": (torch.tensor([0, 2, 3]), following[:, [0, 2, 3]]),
                "mask": (following > 20, following[following > 20]),
            }[style]
            logits = model(**inputs, logits_to_keep=keep).logits.flatten(0, -2)
            return cross_entropy(logits, targets.flatten(), reduction="sum") / num_items_in_batch

    h.trained(h.trainer(tmp_path, [DumperCallback(dump, every=1, strict=True)], kind=Keeping))
    batches = h.micro_batches(dump)
    assert len(batches) == 3
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-5)


def test_whisper_has_no_input_ids(tmp_path, dump):
    def whisper():
        tf.set_seed(0)
        sizes = {"d_model": 16, "num_mel_bins": 4, "max_source_positions": 8}
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
        config = tf.WhisperConfig(**h.IDS, **sizes, decoder_start_token_id=4, init_std=0.3)
        return tf.WhisperForConditionalGeneration(config)

    audio = torch.randn(8, 4, 16, generator=torch.Generator().manual_seed(0))
    rows = [
        {"input_features": clip, "labels": torch.arange(5, 9) + n} for n, clip in enumerate(audio)
    ]
    given = {"train_dataset": rows, "data_collator": tf.default_data_collator}
    callback = DumperCallback(dump, every=1, probes=tf.default_data_collator(rows[:2]), strict=True)
    plain = both_runs(tmp_path, callback, whisper, task="seq2seq", given=given)

    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(plain), rel=1e-3)
    assert h.records(dump)["input_ids"].null_count() == 12
    assert h.records(dump)["example_id"].n_unique() == 8
    assert len(h.records(dump, "probe")) == 6


def test_the_backbone_runs_once_for_each_batch_and_no_hook_is_left(tmp_path, dump):
    trainer, calls = h.trainer(tmp_path, [DumperCallback(dump, every=1, probes=False)]), []
    trainer.model.model.layers[0].register_forward_hook(lambda *_: calls.append(1))
    trainer.train()
    assert len(calls) == 3
    assert not trainer.model._forward_hooks
    assert not trainer.model.model._forward_hooks


def test_the_unclipped_norm_and_the_loss_are_kept_on_every_step(tmp_path, dump):
    settings = {"max_steps": 7, "max_grad_norm": 0.01}
    expected = h.trained(h.trainer(tmp_path, [], **settings))
    h.trained(h.trainer(tmp_path, [DumperCallback(dump)], logging_steps=500, **settings))
    assert h.records(dump)["step"].unique().to_list() == [1, 2, 4, 7]
    assert h.scalars(dump, "loss") == pytest.approx(h.logged(expected))
    assert h.scalars(dump, "grad_norm") == pytest.approx(h.logged(expected, "grad_norm"))
    assert min(h.scalars(dump, "grad_norm")) > 0.1
    header = analyze.load(dump).header
    assert (header.optimizer["class"], header.settings["max_grad_norm"]) == ("AdamW", 0.01)


def test_a_resumed_run_counts_each_step_once(tmp_path, dump):
    settings = {"max_steps": 5, "save_strategy": "steps", "save_steps": 3}
    first = h.trained(h.trainer(tmp_path, [DumperCallback(dump, every=1)], **settings))
    files = set(dump.rglob("*.parquet"))
    second = h.trainer(tmp_path, [DumperCallback(dump, every=1)], **settings)
    second.train(resume_from_checkpoint=str(tmp_path / "checkpoints" / "checkpoint-3"))

    batches = h.micro_batches(dump)
    assert batches.select("step", "attempt").rows() == [(1, 1), (2, 1), (3, 1), (4, 2), (5, 2)]
    assert len(h.records(dump)) == 20
    assert h.scalars(dump, "loss") == pytest.approx(h.logged(first))
    assert files < set(dump.rglob("*.parquet"))
    h.assert_same_weights(first.model, second.model)


def test_a_trainer_can_be_copied_after_training_and_the_copy_records(tmp_path, dump):
    trainer = h.trainer(tmp_path, [DumperCallback(dump, probes=False)])
    trainer.train()
    twin = copy.deepcopy(trainer)
    with pytest.warns(DumperWarning, match="new run, 'run-002'") as said:
        twin.train()
    assert sum(item.category is DumperWarning for item in said) == 1
    assert h.records(dump).height == 12
    assert analyze.load(dump).run == "run-002"


def test_a_step_that_is_announced_as_the_last_is_recorded(tmp_path, dump):
    class Stops(tf.TrainerCallback):
        def on_step_begin(self, args, state, control, **kwargs):
            control.should_training_stop = state.global_step == 2

    h.trainer(tmp_path, [Stops(), DumperCallback(dump, probes=False)], max_steps=9).train()
    assert set(h.records(dump)["step"]) == {1, 2, 3}


def test_the_framework_that_made_the_trainer_is_recorded(tmp_path):
    own = type("Seq2SeqTrainer", (tf.Trainer,), {"__module__": "swift.trainers"})
    assert settings_of(h.trainer(tmp_path, [], kind=own))["framework"] == "ms-swift"
    assert "framework" not in settings_of(h.trainer(tmp_path, []))
