import json
import re

import numpy as np
import polars as pl
import pytest
import torch

import analyze
from analyze.report.sections import groups
from analyze.stats.learning import assess_learning
from analyze.stats.mix import GroupMix, read_mix
from reports.document import Chart, GroupLink, Table, walk
from tests.analyze.report.helpers import batch, cli, logits, mixture, recorder, tables, view


@pytest.fixture(scope="module")
def dropped(tmp_path_factory):
    return mixture(tmp_path_factory.mktemp("groups") / "dumps")


@pytest.fixture(scope="module")
def told(dropped):
    return analyze.build_report(dropped)


def test_the_opening_names_a_group_that_left_and_is_forgotten(told):
    assert told._document.overview.level == "warning"
    assert "step 20: Training on “zqcode” stopped. Until then, it was 33.3%" in repr(told)
    assert told.data["summary"]["learning"] == "forgetting"
    statuses = {name: group["status"] for name, group in told.data["groups"].items()}
    assert statuses == {"zqcode": "forgotten", "zqchat": "better", "zqnews": "better"}


def test_the_table_says_which_steps_each_number_covers(told):
    row = tables(told, "groups")[""].rows[0]
    name, _, trained, fraction, split, before, low, latest, high, _ = row
    assert (name, trained.en, fraction, split) == (GroupLink("zqcode"), "steps 1–20", 1 / 3, "eval")
    assert (before.en, latest.en) == ("step 20", "step 40")
    losses = {p["step"]: p["nll"] for p in told.data["groups"]["zqcode"]["splits"][split]["curve"]}
    assert (low, high) == (losses[20], losses[40])


def test_a_groups_metrics_are_those_of_its_tokens(told, dropped):
    tokens = analyze.load(dropped).tokens.filter(group="zqcode", split="eval").collect()
    for point in told.data["groups"]["zqcode"]["splits"]["eval"]["curve"]:
        own = tokens.filter(pl.col("step").is_between(point["first_step"], point["step"]))
        assert point["nll"] == pytest.approx(-own["label_logprob"].mean(), abs=1e-5)
        assert (point["targets"], point["top1"]) == (len(own), (own["label_rank"] == 1).mean())
    shares = told.data["groups"]["zqcode"]["mix"]["curve"]
    assert [p["share"] for p in shares] == [1 / 3 if p["step"] <= 20 else 0 for p in shares]


def test_the_option_selects_a_group(dropped, tmp_path):
    path = tmp_path / "report.json"
    assert cli("report", dropped, "--group", "zqcode", "-o", path).exit_code == 0
    data = json.loads(path.read_text("utf-8"))
    assert (list(data["groups"]), data["totals"]["train"]["examples"]) == (["zqcode"], 80)
    assert data["checks"]["recorded_examples"] == 480
    shown = cli("show", dropped, "--group", "zqnews", "-n", 0).stdout
    assert "zqnews" in shown and "zqchat" not in shown
    compared = cli("compare", dropped, "--at", 20, "--at", 40, "--group", "zqcode").stdout
    assert "run-001@40 is worse than run-001@20" in compared
    assert "80 training examples" in cli("suspects", dropped, "--group", "zqcode").stdout
    wrong = cli("show", dropped, "--group", "code")
    assert wrong.exit_code == 2 and "its groups are zqchat, zqcode, zqnews" in wrong.stderr
    assert cli("check", dropped, "--group", "zqcode").exit_code == 2


def test_without_text_groups_are_numbered(dropped, tmp_path):
    outputs = [tmp_path / "a.html", tmp_path / "a.json"]
    said = cli("report", dropped, "--no-text", "-o", outputs[0], "-o", outputs[1]).stdout
    assert "Training on “group-2” stopped" in said and "▪" not in said
    assert not re.search("zq", said + "".join(path.read_text("utf-8") for path in outputs))
    assert json.loads(outputs[1].read_text("utf-8"))["groups"]["group-2"]["status"] == "forgotten"


def test_dropping_the_easy_group_is_no_setback(tmp_path):
    with recorder(tmp_path) as dump:
        for step in range(1, 21):
            easy = torch.arange(12) < (8 if step <= 10 else 0)
            fed, skill = batch(step), torch.where(easy, 6, 1)[:, None, None]
            names = ["easy" if flag else "hard" for flag in easy]
            dump.record(step, fed, logits(fed["labels"], skill, step), groups=names)
    assert assess_learning(analyze.load(tmp_path)).status == "unclear"


def test_of_two_hundred_groups_only_the_one_that_got_worse_is_named(tmp_path):
    names = [f"g{row % 200}" for row in range(2_400)]
    with recorder(tmp_path, max_examples=2_400) as dump:
        for step in range(1, 5):
            fed, skill = batch(step, rows=2_400, length=4), torch.full((2_400, 1, 1), 3.0)
            skill[7::200] = 3.0 if step < 3 else 0.0
            dump.record(step, fed, logits(fed["labels"], skill, step), groups=names)
    run = view(analyze.load(tmp_path))
    assert [group.name for group in run.groups.declining] == ["g7"]
    assert run.learning.status == "uneven" and not run.groups.mix_changed
    blocks = list(walk(groups.section(run).blocks))
    assert [b.title for b in blocks if isinstance(b, Chart) and b.small][:1] == ["g7"]
    assert sum(isinstance(b, Chart) for b in blocks) == 13
    [table] = [b for b in blocks if isinstance(b, Table)]
    assert (len(table.rows), table.searchable) == (200, True)


STEPS = np.arange(1, 2_001)
SCHEDULES = {
    "rare": (np.random.default_rng(0).random(2_000) < 0.004, False, False),
    "taking turns": (STEPS // 250 % 2 == 0, False, False),
    "dropped late": (STEPS <= 1_900, False, True),
    "a stage": ((STEPS > 500) & (STEPS <= 1_000), True, True),
}


@pytest.mark.parametrize("case", SCHEDULES)
def test_only_an_absence_beyond_chance_is_joining_or_leaving(case):
    present, joined, left = SCHEDULES[case]
    fed = [[{"name": "a" if own else "b", "examples": 1, "targets": 9}] for own in present]
    sums = GroupMix(1).map(pl.DataFrame({"step": STEPS, "split": "train", "groups": fed}))
    found = read_mix(sums, "train", ["a"])[0]["a"]
    assert (found.joined, found.left, found.last_step) == (joined, left, STEPS[present][-1])
