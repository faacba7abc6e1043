"""Evaluation splits and example ids under Trainer."""

import threading

import pytest
import transformers as tf

import analyze
from dumper import DumperCallback, DumperWarning
from dumper.capture.batch import Names
from tests.dumper.adapters import helpers as h

EVALUATING = {"eval_strategy": "steps", "eval_steps": 2, "max_steps": 4}


@pytest.mark.parametrize("settings", [{}, {"task": "seq2seq", "predict_with_generate": True}])
def test_evaluation_has_its_own_capped_split(tmp_path, dump, settings):
    callback = DumperCallback(dump, every=1, eval_examples=8, id_column="uid", strict=True)
    given = {"compute_metrics": lambda prediction: {}}
    h.trained(h.trainer(tmp_path, [callback], given=given, **EVALUATING, **settings))

    evaluated = h.records(dump, "eval")
    assert evaluated["step"].to_list() == [2] * 8 + [4] * 8
    assert evaluated["example_id"].to_list() == [f"行-{number}" for number in range(8)] * 2
    assert not evaluated["training"].any()
    assert evaluated["loss"].to_list() == pytest.approx(evaluated["nll"].to_list(), rel=1e-5)
    assert len(h.records(dump)) == 16
    assert len(h.scalars(dump, "loss")) == 4


def test_evaluation_after_training_and_named_sets(tmp_path, dump):
    trainer = h.trained(h.trainer(tmp_path, [DumperCallback(dump, strict=True)]))
    held_out = h.dataset("causal", 4, seed=2)
    loss = trainer.evaluate({"news": held_out})["eval_news_loss"]
    trainer.evaluate({"news": held_out})
    trainer.evaluate(trainer.train_dataset, metric_key_prefix="train")

    assert h.nll_by_step(dump, "eval_news").to_list() == pytest.approx([loss], rel=1e-3)
    assert len(h.records(dump, "eval_news")) == 4
    assert len(h.records(dump, "eval_train")) == 24
    assert h.records(dump)["step"].to_list() == [1] * 4 + [2] * 4 + [3] * 4
    assert len(analyze.load(dump).attempts) == 1


def test_evaluation_before_training(tmp_path, dump):
    trainer = h.trainer(tmp_path, [DumperCallback(dump)], eval_on_start=True, **EVALUATING)
    with pytest.warns(DumperWarning, match="eval_on_start"):
        trainer.evaluate()
    trainer.train()
    assert h.records(dump, "eval")["step"].unique().to_list() == [0, 2, 4]


@pytest.mark.parametrize("kind", ["dataset", "list", "stream", "workers", "columns kept"])
def test_ids_lead_back_to_the_rows(tmp_path, dump, kind):
    rows = h.dataset("causal")
    data = {"list": list(rows), "stream": rows.to_iterable_dataset()}.get(kind, rows)
    callback = DumperCallback(dump, every=1, id_column="uid", strict=True)
    trainer = h.trainer(
        tmp_path,
        [],
        given={"train_dataset": data},
        dataloader_num_workers=int(kind == "workers"),
        remove_unused_columns=kind != "columns kept",
    )
    callback.attach(trainer)
    fed = set()
    trainer.model.register_forward_pre_hook(lambda _, a, kw: fed.update(kw), with_kwargs=True)
    trainer.train()

    tokens = dict(zip(rows["uid"], rows["input_ids"], strict=True))
    recorded = h.records(dump).select("example_id", "input_ids").rows()
    assert len(recorded) == 12
    assert all([token for token in ids if token] == tokens[name] for name, ids in recorded)
    assert fed == {"input_ids", "attention_mask", "labels", "num_items_in_batch", "use_cache"}


def test_a_missing_id_column_is_refused_before_training(tmp_path, dump):
    trainer = h.trainer(tmp_path, [DumperCallback(dump, id_column="line")])
    with pytest.raises(ValueError, match=r"'line' is not in the training set.*'uid'"):
        trainer.train()


def test_add_callback_records_but_is_too_late_for_ids(tmp_path, dump):
    trainer = h.trainer(tmp_path, [])
    trainer.add_callback(DumperCallback(dump, id_column="uid"))
    with pytest.warns(DumperWarning, match=r"callback.attach\(trainer\)") as said:
        trainer.train()
    assert sum(item.category is DumperWarning for item in said) == 1
    assert len(h.records(dump)) == 12


def test_the_tokenizer_may_come_from_the_collator(tmp_path, dump):
    collator = tf.DataCollatorForSeq2Seq(h.tokenizer())
    given = {"processing_class": None, "data_collator": collator}
    h.trained(h.trainer(tmp_path, [DumperCallback(dump)], given=given))
    assert analyze.load(dump).vocabulary.decode([5, 6]) == "w0 w1"


@pytest.mark.parametrize("flattened", [False, True])
def test_groups_travel_with_their_rows_and_are_read_only_on_recorded_steps(
    tmp_path, dump, flattened, monkeypatch
):
    rows = h.dataset("causal").add_column("source", ["web", "书", "code"] * 8)
    given = {"train_dataset": rows.class_encode_column("source")}
    if flattened:
        given["data_collator"] = tf.DataCollatorWithFlattening()
    callback = DumperCallback(dump, id_column="uid", group_column="source", strict=True)
    trainer = h.trainer(tmp_path, [callback], given=given, max_steps=6)
    reads, read = set(), Names.read

    def noting(names):
        if threading.current_thread() is threading.main_thread():
            reads.add(trainer.state.global_step + 1)
        return read(names)

    monkeypatch.setattr(Names, "read", noting)
    trainer.train()

    assert reads == {1, 2, 4, 6}
    sources = dict(zip(rows["uid"], rows["source"], strict=True))
    recorded = h.records(dump).select("example_id", "group").rows()
    assert len(recorded) == 16
    assert all(sources[name] == group for name, group in recorded)
    mix = analyze.load(dump).steps.collect()["groups"].explode().drop_nulls().struct.unnest()
    assert dict(mix.group_by("name").sum().select("name", "examples").rows()) == dict.fromkeys(
        ["web", "书", "code"], 8
    )


def test_trackers_get_each_recorded_steps_figures_once(tmp_path, dump):
    class Tracker(tf.TrainerCallback):
        def on_log(self, args, state, control, logs, **kwargs):
            if "ranklens/top1" in logs:
                seen[state.global_step] = {k: v for k, v in logs.items() if "ranklens" in k}

    seen = {}
    callbacks = [Tracker(), DumperCallback(dump, strict=True)]
    h.trained(h.trainer(tmp_path, callbacks, gradient_accumulation_steps=2))
    assert seen == h.figures(dump)
    assert list(seen) == [1, 2, 3]
