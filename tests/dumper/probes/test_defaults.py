"""The default probes: which examples they are, when they are scored, and what they cost."""

import json
import os

import lightning
import peft
import polars as pl
import pytest
import torch
import transformers as tf
import trl
from datasets import Dataset

import analyze
from dumper import Dumper, DumperCallback, DumperWarning, LightningDumper
from dumper.probes import defaults
from tests.dumper.adapters import helpers as h

SAVING = {"save_strategy": "steps", "save_steps": 2}


def ids(scores, split="train"):
    return set(scores.records.filter(split=split)["example_id"])


def loop(dump, model, batches, first=1, after=lambda out, step: None, **options):
    optimizer = torch.optim.SGD(model.train().parameters(), lr=0.1)
    with Dumper(dump, h.tokenizer(), model=model, optimizer=optimizer, **options) as out:
        for step, batch in enumerate(batches, first):
            outputs = model(**batch)
            out.record(step, batch, outputs)
            outputs.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            after(out, step)
    return model


def test_a_trainer_scores_the_base_each_checkpoint_and_the_final_weights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"max_steps": 5, "neftune_noise_alpha": 50, **SAVING}
    h.trainer(tmp_path.relative_to(tmp_path), [DumperCallback()], **settings).train()
    base, *saved = found = h.probes("dumps")
    assert [(s.step, s.is_base) for s in found] == [(0, True), (2, False), (4, False), (5, False)]
    assert (len(ids(base)), len(ids(base, "eval"))) == (24, 12)
    h.assert_scored_by(h.causal(), base.records)
    for scores in saved:
        assert os.path.isabs(scores.path)
        assert scores.records["example_id"].equals(base.records["example_id"])
        h.assert_scored_by(tf.AutoModelForCausalLM.from_pretrained(scores.path), scores.records[:3])
    assert saved[-1].records["moment"][0] == "close"
    dump = analyze.load("dumps")
    assert (dump.first_step, dump.last_step) == (1, 5)
    assert set(dump.steps.collect()["split"]) == {"train"}
    assert h.records("dumps")["step"].unique().to_list() == [1, 2, 4, 5]


def test_the_best_model_is_not_taken_for_the_final_one(tmp_path, dump):
    evaluating = {"eval_strategy": "steps", "eval_steps": 3, "save_strategy": "steps"}
    best = {"load_best_model_at_end": True, "metric_for_best_model": "falling", "save_steps": 3}
    values = iter(range(9, 0, -1))
    given = {"compute_metrics": lambda _: {"falling": next(values)}}
    callbacks = [DumperCallback(dump), tf.EarlyStoppingCallback(1)]
    trainer = h.trainer(tmp_path, callbacks, given=given, max_steps=30, **evaluating, **best)
    trainer.train()
    _, first, last = h.probes(dump)
    assert (first.step, last.step, h.records(dump)["step"].max()) == (3, 6, 6)
    h.assert_scored_by(trainer.model, first.records[:2])
    h.assert_scored_by(tf.AutoModelForCausalLM.from_pretrained(last.path), last.records[:2])
    losses = analyze.load(dump).scalars.filter(name="eval_loss").collect()["value"]
    assert losses.to_list() == pytest.approx(h.logged(trainer, "eval_loss"))


def test_reading_the_datasets_changes_nothing_and_masks_are_fixed(tmp_path, dump):
    def train(callbacks):
        collator = tf.DataCollatorForLanguageModeling(h.tokenizer(), mlm_probability=0.5, seed=3)
        return h.trained(
            h.trainer(tmp_path, callbacks, "masked", given={"data_collator": collator})
        )

    model = train([DumperCallback(dump)]).model
    h.assert_same_weights(train([]).model, model)
    base, final = h.probes(dump)
    assert base.records["input_ids"].equals(final.records["input_ids"])
    h.assert_scored_by(model, final.records)


def test_a_stream_is_not_read_ahead(tmp_path, dump):
    class Stream(torch.utils.data.IterableDataset):
        rows = iter(h.dataset("causal").remove_columns("uid"))

        def __iter__(self):
            return self.rows

    h.trainer(tmp_path, [DumperCallback(dump)], given={"train_dataset": Stream()}).train()
    base, final = h.probes(dump)
    assert ids(base) == set(h.records(dump).filter(step=1)["example_id"])
    assert ids(final) == set(h.records(dump)["example_id"])
    assert len(ids(base, "eval")) == 12


def test_a_loop_takes_its_first_batches_and_its_first_evaluation(dump):
    model = h.causal()

    def after(out, step):
        if step == 3:
            out.checkpoint(step, "s3://bucket/step-3")
            for batch in h.batches("causal", 2, seed=1):
                out.record(step, batch, model(**batch), split="eval")

    loop(dump, model, h.batches("causal", 45), after=after)
    found = h.probes(dump)
    sizes = [(s.step, len(ids(s)), len(ids(s, "eval"))) for s in found]
    assert sizes == [(0, 4, 0), (3, 16, 8), (16, 32, 8), (40, 32, 8), (45, 32, 8)]
    assert found[1].path == "s3://bucket/step-3"
    h.assert_scored_by(model, found[-1].records)
    last = h.micro_batches(dump).row(-1, named=True)
    assert (last["step"], last["nll"]) == (45, pytest.approx(last["loss"]))


def test_a_restarted_loop_keeps_its_probes(dump):
    batches = h.batches("causal", 6)
    model = loop(dump, h.causal(), batches[:3])
    loop(dump, model, batches[3:], first=4)
    _, before, after = h.probes(dump)
    assert (before.step, after.step) == (3, 6)
    assert before.records["example_id"].equals(after.records["example_id"])
    h.assert_scored_by(model, after.records)


def test_own_probes_get_the_saved_and_the_final_weights_once(dump):
    own, losses = h.batches("causal", seed=7)[0], {}
    model = h.causal()

    def after(out, step):
        losses[step] = model.eval()(**own).loss.item()
        if step in (2, 3):
            out.checkpoint(step, "saved")
        model.train()

    loop(dump, model, h.batches("causal", 5), after=after, probes=own)
    found = h.micro_batches(dump, "probe")
    assert h.records(dump, "probe")["step"].to_list() == sorted([1, 2, 3, 4, 5] * 4)
    assert found["nll"][1:].to_list() == pytest.approx([losses[step] for step in (2, 3, 3, 5)])
    assert h.records(dump, "probe-train-mode")["training"].all()
    assert len(analyze.load(dump).steps.filter(split="probe").collect()) == 5


def classifier(kind, labels):
    tf.set_seed(0)
    batch = h.batches("causal")[0]
    batch["token_type_ids"] = (batch["input_ids"] > 20).long()
    return kind(tf.BertConfig(**h.DECODER, num_labels=3)), batch | {"labels": labels(batch)}


def left_padded():
    batch = {name: tensor.flip(1) for name, tensor in h.batches("causal")[0].items()}
    return h.causal("gpt2"), batch


def packed():
    rows = list(h.dataset("causal", 4).remove_columns("uid"))
    return h.causal(), tf.DataCollatorWithFlattening()(rows)


def prompt_tuned():
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    batch = h.batches("causal")[0]
    batch["labels"][:, :2] = -100
    return peft.get_peft_model(h.causal(), config), batch


KINDS = {
    "seq2seq": lambda: (h.seq2seq(), h.batches("seq2seq")[0]),
    "capped-logits": lambda: (
        h.causal("gemma2", final_logit_softcapping=1.0, head_dim=8),
        h.batches("causal")[0],
    ),
    "left-padded": left_padded,
    "packed": packed,
    "prompt-tuned": prompt_tuned,
    "classifier": lambda: classifier(
        tf.BertForSequenceClassification, lambda batch: torch.tensor([0, 1, 2, 1])
    ),
    "tagger": lambda: classifier(
        tf.BertForTokenClassification, lambda batch: batch["labels"].clamp(max=2)
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_batch_gives_its_examples_and_their_own_loss(dump, tmp_path, kind):
    model, batch = KINDS[kind]()
    if kind == "prompt-tuned":  # only a callback finds the positions of its logits
        given = {"train_dataset": [{k: v[n] for k, v in batch.items()} for n in range(4)]}
        given["data_collator"] = tf.default_data_collator
        h.trainer(tmp_path, [DumperCallback(dump)], model=model, given=given).train()
    else:
        loop(dump, model, [batch])
    rows = h.probes(dump)[-1].records.filter(split="train")
    assert len(rows) == 4
    assert not rows["input_ids"].list.contains(0).any()
    h.assert_scored_by(model, rows)


def test_labels_that_the_loop_has_shifted_are_put_back(dump):
    model, tokens = h.causal(), torch.arange(5, 23).view(2, 9)
    with Dumper(dump, model=model) as out:
        out.record(1, (tokens[:, :-1], tokens[:, 1:]), model(tokens[:, :-1]).logits)
    rows = h.probes(dump)[0].records
    assert rows["input_ids"].to_list() == tokens.tolist()
    h.assert_scored_by(model, rows)


def test_preferences_keep_their_rejected_answers_apart(tmp_path, dump):
    rows = [{"prompt": text, "chosen": " w1 w2", "rejected": " w3"} for text in h.texts(8)]
    trl.DPOTrainer(
        h.causal(),
        h.causal(),
        h.arguments(tmp_path, trl.DPOConfig, activation_checkpointing=False, max_steps=1),
        train_dataset=Dataset.from_list(rows),
        processing_class=h.tokenizer(appends_eos=False),
        callbacks=[DumperCallback(dump)],
    ).train()
    base = h.probes(dump)[0].records
    answers = base.group_by("reason", "label_id").len().sort("reason").rows()
    assert answers == [("rejected", [8, 1], 8), ("scheduled", [6, 7, 1], 8)]
    h.assert_scored_by(h.causal(), base)


def test_lightning_gives_its_datasets_and_checkpoints(tmp_path, dump):
    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = h.causal()

        def training_step(self, batch):
            return self.net(**batch).loss

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    def loader(count, seed):
        rows = h.dataset("causal", count, seed).remove_columns("uid")
        collate = tf.DataCollatorForSeq2Seq(h.tokenizer())
        return torch.utils.data.DataLoader(rows, 4, collate_fn=collate)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    callbacks, module = [LightningDumper(dump, h.tokenizer())], Module()
    trainer = lightning.Trainer(
        default_root_dir=tmp_path, max_epochs=2, callbacks=callbacks, **quiet
    )
    trainer.fit(module, loader(12, 0), loader(6, 1))
    found = h.probes(dump)
    assert [(s.step, len(ids(s)), len(ids(s, "eval"))) for s in found] == [
        (step, 12, 6) for step in (0, 3, 6)
    ]
    assert found[-1].path == trainer.checkpoint_callback.best_model_path
    h.assert_scored_by(module.net, found[-1].records)
    assert h.records(dump)["step"].max() == 6
    assert len(analyze.load(dump).scalars.filter(name="eval_loss").collect()) == 2


def test_long_rows_are_cut_and_the_head_sees_few_positions(dump):
    model, sizes = h.causal(max_position_embeddings=4096), []
    tokens = torch.randint(5, h.SIZE, (2, 1500), generator=torch.Generator().manual_seed(0))
    batch = {"input_ids": tokens, "labels": tokens.where(torch.arange(1500) >= 1200, -100)}
    with Dumper(dump, model=model) as out:
        outputs = model(**batch)
        model.lm_head.register_forward_hook(lambda _, args, logits: sizes.append(logits.shape[:2]))
        out.record(1, batch, outputs)
    row = h.probes(dump)[0].records.row(0, named=True)
    targets = len(row["label_id"])
    assert row["prompt_ids"] == tokens[0, 176:1200].tolist()
    assert row["label_id"] == tokens[0, 1200 : 1200 + targets].tolist()
    assert max(size.numel() for size in sizes) == targets <= 128


@pytest.fixture
def pretrained(monkeypatch):
    """Any model counts as one that has learned, and the tokenizer can write the general prompts."""
    monkeypatch.setattr(defaults, "_LEARNED", 100)
    words = h.tokenizer(appends_eos=False)
    words.chat_template, words.unk_token = h.CHAT, None
    return words


def test_answers_are_greedy_and_prompts_can_be_rendered_again(dump, pretrained):
    model, batch = h.causal(), h.batches("causal")[0]
    model.generation_config.update(do_sample=True, temperature=0.5, repetition_penalty=2.0)
    with Dumper(dump, pretrained, model=model) as out:
        out.record(1, batch, model(**batch))
    rows = h.probes(dump)[0].records.drop_nulls("generated_ids")
    assert dict(rows["split"].value_counts().rows()) == {"train": 4, "general": 32}
    for row in rows[::5].iter_rows(named=True):
        whole, start = row["prompt_ids"] + row["generated_ids"], len(row["prompt_ids"])
        likeliest = model.eval()(torch.tensor([whole])).logits[0].argmax(1)
        assert likeliest[start - 1 : -1].tolist() == row["generated_ids"]
        assert row["stop_ids"] == [1]
        assert 1 not in row["generated_ids"][:-1]
    row = rows.filter(split="general").row(0, named=True)
    chat = json.loads(row["messages"]) | {"add_generation_prompt": True, "return_dict": True}
    assert pretrained.apply_chat_template(**chat)["input_ids"] == row["prompt_ids"]


def test_a_long_run_of_small_steps_gets_fewer_probes(tmp_path, dump, pretrained):
    class Stop(tf.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            control.should_training_stop = True

    h.trainer(tmp_path, [Stop(), DumperCallback(dump, pretrained)], max_steps=1000).train()
    assert [len(ids(scores, "general")) for scores in h.probes(dump)] == [10, 10]


def test_a_model_with_random_weights_is_not_asked_questions(dump):
    words = h.tokenizer()
    words.unk_token = None
    with Dumper(dump, words, model=(model := h.causal(initializer_range=0.02))) as out:
        out.record(1, batch := h.batches("causal")[0], model(**batch))
    rows = pl.concat(scores.records for scores in h.probes(dump))
    assert (set(rows["split"]), rows["generated_ids"].count()) == ({"train"}, 0)


def test_the_precision_of_training_is_used_and_named(dump):
    model, batch = h.causal(), h.batches("causal")[0]
    with Dumper(dump, model=model) as out, torch.autocast("cpu"):
        out.record(1, batch, model(**batch))
    base, final = (scores.records for scores in h.probes(dump))
    assert {*base["precision"], *final["precision"]} == {"bfloat16"}
    assert base["label_logprob"].equals(final["label_logprob"])


def short_of_memory(rows):
    def check(module, args):
        if not module.training and len(args[0]) > rows:
            raise torch.OutOfMemoryError("CUDA out of memory")

    model = h.causal()
    model.get_input_embeddings().register_forward_pre_hook(check)
    return model


def test_passes_shrink_when_memory_is_short(dump):
    loop(dump, short_of_memory(1), h.batches("causal"))
    assert [len(scores.records) for scores in h.probes(dump)] == [4, 12]


def test_probes_stop_and_training_goes_on_when_no_pass_fits(dump):
    with pytest.warns(DumperWarning, match="default probes have stopped"):
        model = loop(dump, short_of_memory(0), h.batches("causal"), strict=True)
    h.assert_same_weights(model, loop(dump / "off", h.causal(), h.batches("causal"), probes=False))
    assert (h.probes(dump), h.skipped_probes(dump)) == ((), {"memory"})
    assert (h.probes(dump / "off"), h.skipped_probes(dump / "off")) == ((), {"off"})


def test_rows_with_images_are_left_out(dump):
    model, batch = h.causal(), h.batches("causal")[0]
    with Dumper(dump, model=model) as out:
        out.record(1, batch | {"pixel_values": torch.zeros(9, 4)}, model(**batch))
    assert (h.probes(dump), h.skipped_probes(dump)) == ((), {"inputs"})


def test_an_interrupted_trainer_has_no_final_weights(tmp_path, dump):
    class Interrupt(tf.TrainerCallback):
        def on_step_end(self, args, state, control, **kwargs):
            raise KeyboardInterrupt

    callback = DumperCallback(dump)
    with pytest.raises(KeyboardInterrupt):
        h.trainer(tmp_path, [callback, Interrupt()]).train()
    callback.close()
    assert [scores.step for scores in h.probes(dump)] == [0]


def test_rewards_have_only_the_general_prompts(dump, pretrained):
    model, batch = h.causal(), h.batches("causal")[0]
    with Dumper(dump, pretrained, model=model) as out:
        out.record(1, batch, model(**batch), outcomes={"reward": torch.arange(4.0)})
    assert [set(scores.records["split"]) for scores in h.probes(dump)] == [{"general"}] * 2
