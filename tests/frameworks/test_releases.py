"""From the preflight to `verify`, on whichever torch and transformers the environment has."""

import json

import polars as pl
import pytest
import torch
import transformers as tf
from click.testing import CliRunner

import analyze
from analyze.cli import main
from dumper import DumperCallback
from tests.frameworks import helpers


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return helpers.save_model(tmp_path_factory.mktemp("model"))


def trainer(folder, output, callbacks, **settings):
    tokenizer = tf.AutoTokenizer.from_pretrained(folder)
    rows = [
        tokenizer.apply_chat_template(c["messages"], return_dict=False) for c in helpers.chats()
    ]
    arguments = tf.TrainingArguments(
        str(output), max_steps=4, per_device_train_batch_size=3, gradient_accumulation_steps=2,
        save_strategy="no", report_to="none", use_cpu=True, **settings,
    )  # fmt: skip
    return tf.Trainer(
        tf.AutoModelForCausalLM.from_pretrained(folder, attention_dropout=0.1),
        arguments,
        data_collator=tf.DataCollatorForSeq2Seq(tokenizer),
        train_dataset=[{"input_ids": ids, "labels": ids} for ids in rows],
        processing_class=tokenizer,
        callbacks=callbacks,
    )


def test_a_trainer_is_recorded_untouched_and_reported(folder, tmp_path):
    weights = []
    for callbacks in ([], [DumperCallback(tmp_path / "dumps", audit=True, strict=True)]):
        run = trainer(folder, tmp_path, callbacks)
        run.train()
        weights.append(torch.cat([weight.flatten() for weight in run.model.parameters()]))
    assert torch.equal(*weights)
    report = analyze.build_report(tmp_path / "dumps")
    report.save(tmp_path / "report.html")
    assert [f["code"] for f in report.data["findings"] if f["severity"] != "note"] == []
    assert report.data["totals"]["train"]["examples"] >= 18


def test_the_preflight_runs_the_model_as_training_would(folder, tmp_path):
    name = "gradient" if hasattr(tf.TrainingArguments, "gradient_checkpointing") else "activation"
    run = trainer(folder, tmp_path, [], **{f"{name}_checkpointing": True})
    # The preflight restores whatever the trainer can reach, so the hook writes to a file.
    seen = tmp_path / "seen"
    run.model.register_forward_pre_hook(
        lambda model, _: seen.write_text(str(getattr(model, f"is_{name}_checkpointing"))) and None
    )
    result = analyze.preflight(run)
    assert seen.read_text() == "True"
    assert [f.code for f in result.findings if f.severity != "note"] == []
    assert not getattr(run.model, f"is_{name}_checkpointing")


def test_an_export_is_verified_against_the_probes(folder, tmp_path):
    run = trainer(folder, tmp_path, [DumperCallback(tmp_path / "dumps")], learning_rate=1e-2)
    run.train()
    run.save_model(tmp_path / "export")
    assert analyze.verify(tmp_path / "export", tmp_path / "dumps").verdict == "same"
    base = analyze.verify(folder, tmp_path / "dumps")
    assert [finding.code for finding in base.findings] == ["finetune-missing"]


def test_score_gives_the_models_own_loss(folder, tmp_path):
    text = "The kettle is in the old shed."
    (tmp_path / "text.jsonl").write_text(json.dumps({"text": text}) + "\n")
    command = ["score", str(folder), str(tmp_path / "text.jsonl"), "-o", str(tmp_path / "dumps")]
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 0, result.output
    dump = analyze.load(tmp_path / "dumps")
    ids = torch.tensor(dump.records.collect()["input_ids"].to_list())
    loss = tf.AutoModelForCausalLM.from_pretrained(folder)(ids, labels=ids).loss.item()
    stored = dump.tokens.select(-pl.mean("label_logprob")).collect().item()
    assert stored == pytest.approx(loss, rel=1e-3)
