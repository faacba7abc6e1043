import warnings

import pytest
import torch

import analyze
from dumper import Dumper, DumperWarning, record_log
from tests.dumper.helpers import random_batch, table, tokens


def train(folder, steps, seed=0, task="causal", **options):
    with Dumper(folder, task=task, every=1, strict=True, **options) as dump:
        for step in steps:
            dump.record(step, *random_batch(seed), example_ids=[seed] * 3)


def writers(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.glob("*/*"))


def test_a_resume_repeats_steps_and_deletes_nothing(tmp_path):
    train(tmp_path, [1, 2, 3])
    train(tmp_path, [3, 4], seed=1)
    assert writers(tmp_path) == ["run-001/attempt001-process000", "run-001/attempt002-process000"]
    seen = tokens(tmp_path).select("step", "example_id").unique(maintain_order=True).rows()
    assert seen == [(1, "0"), (2, "0"), (3, "1"), (4, "1")]
    assert len(table(tmp_path)) == 15


@pytest.mark.parametrize(
    ("steps", "options"),
    [([1], {}), ([3], {"task": "masked"}), ([3], {"tokenizer": list("abcdefghijklmnopqrst")})],
)
def test_another_run_begins_beside_the_first(steps, options, tmp_path):
    train(tmp_path, [1, 2])
    with pytest.warns(DumperWarning, match="new run, 'run-002'"):
        train(tmp_path, steps, seed=1, **options)
    assert set(tokens(tmp_path)["example_id"]) == {"1"}
    assert set(tokens(tmp_path, run="run-001")["example_id"]) == {"0"}


def test_analyze_record_warns_only_of_a_resume_that_found_no_run(tmp_path, monkeypatch):
    monkeypatch.setenv(record_log.VARIABLE, str(tmp_path / "log"))
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            train(tmp_path / "dumps", [1, 2])
    with pytest.warns(DumperWarning, match="new run, 'run-003'"):
        train(tmp_path / "dumps", [3], task="masked")


def test_a_name_is_not_shared_with_another_model(tmp_path):
    train(tmp_path, [1], run="基线")
    with pytest.warns(DumperWarning, match="'基线-2'"):
        train(tmp_path, [1], run="基线", task="masked")
    train(tmp_path, [2], run="基线", task="masked")
    assert writers(tmp_path)[:2] == ["基线-2/attempt001-process000", "基线-2/attempt002-process000"]


def test_processes_agree_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for steps, ranks in [([1, 2], "01"), ([1, 2], "10"), ([2, 3], "10")]:
        for rank in ranks:
            monkeypatch.setenv("RANK", rank)
            with warnings.catch_warnings(action="ignore"):
                train(tmp_path, steps)
    attempts = ["run-001/attempt001", "run-002/attempt001", "run-002/attempt002"]
    assert writers(tmp_path) == [f"{name}-process00{rank}" for name in attempts for rank in "01"]


def test_two_jobs_at_once_do_not_mix(tmp_path):
    with (
        pytest.warns(DumperWarning, match="new run"),
        Dumper(tmp_path, task="causal") as one,
        Dumper(tmp_path, task="causal") as two,
    ):
        one.record(1, *random_batch())
        two.record(1, *random_batch())
    assert writers(tmp_path) == ["run-001/attempt001-process000", "run-002/attempt001-process000"]


def job(folder, steps, net, rate=0.01, seed=0):
    optimizer = torch.optim.SGD(net.parameters(), rate)
    with Dumper(folder, task="masked", model=net, optimizer=optimizer, strict=True) as dump:
        for step in steps:
            batch, _ = random_batch(100 * seed + step)
            logits = net(batch["input_ids"])
            loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch["labels"])
            dump.record(step, batch, logits, loss=loss)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()


@pytest.mark.filterwarnings("ignore:.*does not resume")
@pytest.mark.parametrize("differs", ["rate", "weights", "data"])
@pytest.mark.parametrize("resumed", [0, 1])
def test_a_job_of_a_sweep_resumes_its_own_run(tmp_path, differs, resumed):
    nets, options = [], []
    for number in range(2):
        torch.manual_seed(number * (differs == "weights"))
        nets.append(torch.nn.Embedding(20, 20))
        options.append({"rate": {"rate": 0.01 + number}, "data": {"seed": number}}.get(differs, {}))
        job(tmp_path, range(1, 6), nets[number], **options[number])
    job(tmp_path, range(6, 8), nets[resumed], **options[resumed])
    again = [name for name in writers(tmp_path) if "attempt002" in name]
    assert again == [f"run-00{resumed + 1}/attempt002-process000"]


@pytest.mark.filterwarnings("ignore:.*does not resume")
def test_a_resume_that_cannot_be_placed_begins_a_run_and_says_why(tmp_path):
    for seed in range(2):
        train(tmp_path, [1, 2], seed)
    with pytest.warns(DumperWarning, match="which of the runs 'run-002', 'run-001'"):
        train(tmp_path, [3, 4])
    assert writers(tmp_path)[-1] == "run-003/attempt001-process000"


SPARSE = range(10, 61, 10)


@pytest.mark.filterwarnings("ignore:.*does not resume")
@pytest.mark.parametrize("name", [None, "trial"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(1, 5), [1, 2]),
        (range(4), [0, 1]),
        (range(4), [1, 2]),
        (SPARSE, [10, 20]),
        (SPARSE, [10]),
        (SPARSE, [5, 10]),
        (SPARSE, [20, 40]),
        (range(9, 60, 10), [9, 19]),
        (range(1, 7), [3, 6]),
        (range(7), [2, 5]),
        (range(7), [3, 6]),
        (range(0, 61, 10), [30, 60]),
        (range(1, 9), [5]),
        (range(1, 5), [30]),
        (SPARSE, [60]),
    ],
)
def test_a_job_that_starts_from_the_beginning_is_a_new_run(tmp_path, name, first, second):
    train(tmp_path, first, run=name)
    train(tmp_path, second, seed=1, run=name)
    dump = analyze.load(tmp_path)
    assert dump.runs == (("trial", "trial-2") if name else ("run-001", "run-002"))
    assert dump.records.collect()["step"].unique().sort().to_list() == list(second)
    earlier = analyze.load(tmp_path, run=dump.runs[0]).records.collect()
    assert earlier["step"].unique().sort().to_list() == list(first)


@pytest.mark.parametrize("name", [None, "trial"])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (range(1, 5), [2, 3]),
        (range(1, 5), [5]),
        (SPARSE, [20, 30]),
        (range(0, 30, 10), [10, 20]),
        ([1, 10], [4, 10, 20]),
    ],
)
def test_a_resume_joins_its_run_however_rarely_it_records(tmp_path, name, first, second):
    train(tmp_path, first, run=name)
    train(tmp_path, second, run=name)
    dump = analyze.load(tmp_path)
    assert (len(dump.runs), len(dump.attempts)) == (1, 2)


@pytest.mark.filterwarnings("ignore:.*does not resume")
@pytest.mark.parametrize("recorded", [(10, 20), (7, 20), (15, 17)])
@pytest.mark.parametrize(("begins", "runs"), [(0, 2), (1, 2), (5, 1)])
def test_the_optimizers_updates_show_where_a_job_began(tmp_path, recorded, begins, runs):
    train(tmp_path, range(0, 30, 10))
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    with Dumper(tmp_path, task="causal", every=1, strict=True, optimizer=optimizer) as dump:
        for step in range(begins, 21):
            if step in recorded:
                dump.record(step, *random_batch(1))
            optimizer.step()
    assert len(analyze.load(tmp_path).runs) == runs


@pytest.mark.filterwarnings("ignore:.*does not resume")
@pytest.mark.parametrize(("steps", "runs"), [([3, 6], 2), ([3, 4], 1)])
def test_a_flush_after_the_first_step_does_not_decide_the_run(tmp_path, steps, runs):
    train(tmp_path, range(1, 9))
    with Dumper(tmp_path, task="causal", every=1, strict=True) as dump:
        for step in steps:
            dump.record(step, *random_batch(1), example_ids=["new"] * 3)
            dump.flush()
        assert len(analyze.load(tmp_path).runs) == runs
        assert tokens(tmp_path).filter(example_id="new")["step"].unique().sort().to_list() == steps


@pytest.mark.filterwarnings("ignore:.*does not resume")
def test_a_resume_under_a_reused_name_joins_the_rerun(tmp_path):
    train(tmp_path, [1, 2], run="lr")
    train(tmp_path, [1, 2], seed=1, run="lr")
    train(tmp_path, [1, 2], seed=2, run="lr-7")
    train(tmp_path, [3, 4], seed=1, run="lr")
    assert [name for name in writers(tmp_path) if "002" in name] == ["lr-2/attempt002-process000"]


@pytest.mark.filterwarnings("ignore:.*does not resume")
def test_processes_of_a_rerun_share_one_new_run(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for ranks in ("01", "10"):
        for rank in ranks:
            monkeypatch.setenv("RANK", rank)
            train(tmp_path, [10, 20], run="a")
    expected = [f"{run}/attempt001-process00{rank}" for run in ("a-2", "a") for rank in "01"]
    assert writers(tmp_path) == expected


def test_training_never_resumes_a_pass_over_a_corpus(tmp_path):
    train(tmp_path, [1, 2])
    with Dumper(tmp_path, task="causal", run="scores") as dump:
        dump.record(1, *random_batch(), split="corpus")
    train(tmp_path, [3, 4])
    assert "run-001/attempt002-process000" in writers(tmp_path)
