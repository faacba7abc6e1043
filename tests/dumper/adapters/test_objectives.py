"""DPO, KTO, GRPO and classifiers: the trainer's own figures, and the same weights."""

import polars as pl
import pytest

import analyze
from dumper import DumperCallback
from tests.dumper.adapters import helpers as h
from tests.dumper.adapters import objective_runs as runs

EVALUATING = {"eval_strategy": "steps", "eval_steps": 3}
REWARD, CHOSEN = pl.col("reward"), pl.col("chosen")


def recorded(build, folder, dump, **settings):
    """Train with and without the callback. Step 3 is not recorded."""
    plain = h.trained(build(folder, [], **EVALUATING, **settings))
    callback = DumperCallback(dump, id_column="uid", group_column="source", strict=True)
    trainer = h.trained(build(folder, [callback], **EVALUATING, **settings))
    h.assert_same_weights(plain.model, trainer.model)
    outcomes = pl.concat(analyze.load(dump).read("outcomes"))
    return trainer, outcomes.filter(split="train"), outcomes.filter(split="eval")


def by_step(outcomes, figure):
    return outcomes.group_by("step").agg(x=figure).sort("step")["x"].to_list()


def logs(trainer, name):
    return pytest.approx(h.logged(trainer, name), abs=1e-5)


def check_dpo(folder, dump, **settings):
    trainer, outcomes, held_out = recorded(runs.dpo, folder, dump, **settings)
    assert by_step(outcomes, pl.mean("margin")) == logs(trainer, "rewards/margins")
    assert by_step(outcomes, REWARD.filter(CHOSEN).mean()) == logs(trainer, "rewards/chosen")
    assert by_step(held_out, pl.mean("margin")) == logs(trainer, "eval_rewards/margins")
    assert h.logged(trainer, "rewards/margins")[-1] > 0

    loaded, rows = analyze.load(dump), {row["uid"]: row for row in runs.pairs()}
    assert loaded.header.objective == "preference"
    records = h.records(dump).join(outcomes, on=["step", "micro_batch", "row"])
    assert len(records) == outcomes["recorded"].sum() == len(outcomes)
    for record in records.iter_rows(named=True):
        row, side = rows[record["example_id"]], "chosen" if record["chosen"] else "rejected"
        assert record["reason"] == ("scheduled" if record["chosen"] else "rejected")
        assert record["group"] == row["source"]
        assert record["answer_ids"] == record["label_id"]
        assert loaded.vocabulary.decode(record["prompt_ids"]) == row["prompt"]
        assert loaded.vocabulary.decode(record["label_id"]) == row[side].strip()
        assert sum(record["label_logprob"]) == pytest.approx(record["logprob"], rel=1e-3)


def check_kto(folder, dump, **settings):
    trainer, outcomes, _ = recorded(runs.kto, folder, dump, **settings)
    for side, rows in (("chosen", CHOSEN), ("rejected", ~CHOSEN)):
        assert by_step(outcomes.filter(rows), REWARD.mean()) == logs(trainer, f"rewards/{side}")
        assert outcomes.filter(rows)["example_id"].str.ends_with(side).all()
    # The first pass of each batch is that of mismatched answers, for the KL term.
    records = h.records(dump).join(outcomes, on=["step", "micro_batch", "row"])
    assert records["label_logprob"].list.sum().to_list() == pytest.approx(
        records["logprob"].to_list(), rel=1e-3
    )
    assert outcomes["margin"].is_null().all()


def check_grpo(folder, dump, **settings):
    trainer, outcomes, held_out = recorded(runs.grpo, folder, dump, **settings)
    iterations = settings.get("num_iterations", 1)
    generations = outcomes.filter((pl.col("step") - 1) % iterations == 0)
    flat = (pl.col("spread") == 0).mean()
    assert by_step(generations, REWARD.mean()) == logs(trainer, "reward")
    assert by_step(generations, flat) == logs(trainer, "frac_reward_zero_std")
    assert by_step(generations, pl.mean("cut")) == logs(trainer, "completions/clipped_ratio")
    assert by_step(held_out, REWARD.mean()) == logs(trainer, "eval_reward")

    loaded, rows = analyze.load(dump), {row["uid"]: row for row in runs.pairs()}
    assert loaded.header.objective == "reward"
    assert h.scalars(dump, "reward/brevity")
    for row in outcomes.filter("recorded", pl.col("targets") > 0).iter_rows(named=True):
        assert loaded.vocabulary.decode(row["prompt_ids"]) == rows[row["example_id"]]["prompt"]
        text = [trainer.processing_class.decode(row["answer_ids"], skip_special_tokens=True)]
        assert row["reward"] == runs.good_words(text, None)[0] + runs.brevity(text)[0]
    return trainer, outcomes


def test_dpo(tmp_path, dump):
    check_dpo(tmp_path, dump)


def test_grpo(tmp_path, dump):
    trainer, outcomes = check_grpo(tmp_path, dump)
    entropy = (pl.col("entropy") * pl.col("targets")).sum() / pl.sum("targets")
    assert by_step(outcomes, entropy) == logs(trainer, "entropy")
    centred = outcomes.select(x=REWARD - REWARD.mean().over("step", "example_id"))["x"]
    assert (centred * outcomes["advantage"] >= 0).all()
    assert outcomes["advantage"].abs().max() > 0


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_classifiers(tmp_path, dump, task):
    plain = h.trained(runs.classifier(tmp_path, [], task, **EVALUATING))
    callback = DumperCallback(dump, every=1, id_column="uid", strict=True)
    trainer = h.trained(runs.classifier(tmp_path, [callback], task, **EVALUATING))
    h.assert_same_weights(plain.model, trainer.model)
    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(plain), rel=1e-3)

    loaded = analyze.load(dump)
    assert loaded.task == task
    assert len(h.records(dump, "eval")) == 12
    for ids, labels in h.records(dump).select("input_ids", "label_id").rows():
        names = [runs.CLASSES[int(w[1:]) % 3] for w in loaded.source_vocabulary.decode(ids).split()]
        assert loaded.vocabulary.decode(labels).split() == names[: None if task == "tagging" else 1]
