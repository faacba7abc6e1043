"""DDP and FSDP2 on two CPU processes, in one launch of torchrun on the loopback interface."""

import json

import pytest

import analyze
from tests.dumper.adapters import helpers as h
from tests.dumper.adapters.launch import torchrun


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    torchrun("tests.dumper.adapters.distributed_runs", 2, folder)
    return folder


def results(folder, scenario):
    both = [json.loads((folder / f"process{n}.json").read_text())[scenario] for n in (0, 1)]
    assert all(result["identical"] for result in both)
    return both


@pytest.mark.parametrize("scenario", ["ddp_accumulating", "ddp_seq2seq", "fsdp_sft"])
def test_each_process_records_its_own_batches(folder, scenario):
    first, second = results(folder, scenario)
    assert first["warnings"] == second["warnings"] == []
    dump = folder / scenario
    assert len(analyze.load(dump).runs) == 1
    rows, batches = h.records(dump), h.micro_batches(dump)
    assert rows["process"].value_counts()["count"].to_list() == [12, 12]
    assert rows["example_id"].n_unique() == 24
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-5)
    if scenario != "ddp_seq2seq":  # T5's loss is not weighted by tokens across processes
        assert h.nll_by_step(dump).to_list() == pytest.approx(first["losses"], rel=1e-3)


def test_fsdp_in_a_loop_scores_probes_and_labels_the_norm(folder):
    dump = folder / "fsdp_loop"
    assert h.records(dump, "probe")["step"].to_list() == [1, 1, 2, 2, 3, 3]
    for process, result in enumerate(results(folder, "fsdp_loop")):
        assert result["warnings"] == []
        recorded = h.micro_batches(dump).filter(process=process)["nll"].to_list()
        assert recorded == pytest.approx(result["losses"], rel=1e-5)
    assert len(h.scalars(dump, "grad_norm/per_process")) == 6


@pytest.mark.parametrize("scenario", ["ddp_loop_on_one_process", "fsdp_sft_on_one_process"])
def test_one_process_may_record_alone(folder, scenario):
    assert results(folder, scenario)[0]["warnings"] == []
    assert h.records(folder / scenario)["process"].to_list() == [0] * 12
    assert len(h.records(folder / scenario, "probe")) == (3 if "ddp" in scenario else 0)


@pytest.mark.parametrize(
    ("scenario", "steps", "skipped"),
    [
        ("ddp_loop_on_one_process", [0, 2, 3], set()),
        ("ddp_accumulating", [0, 3], set()),
        ("fsdp_loop", [0, 2, 3], set()),
        ("fsdp_lora_loop", [0, 2, 3], set()),
        ("fsdp_sft", [0, 3], set()),
        ("fsdp_sft_sharded_head", [0, 3], set()),
        ("fsdp_sft_on_one_process", [], {"alone"}),
        ("fsdp_loop_saved_by_one_process", [0, 3], {"alone"}),
        ("fsdp_loop_failing_in_one_process", [], {"memory", "failed"}),
        ("loop_with_a_collective_in_the_model", [], {"sharded"}),
    ],
)
def test_default_probes_are_scored_or_the_dump_says_why_not(folder, scenario, steps, skipped):
    results(folder, scenario)
    assert [scores.step for scores in h.probes(folder / scenario)] == steps
    assert h.skipped_probes(folder / scenario) == skipped


def test_a_sharded_model_gives_the_scores_of_the_whole_model(folder):
    base, model = h.probes(folder / "fsdp_sft")[0], h.causal(num_hidden_layers=2)
    h.assert_scored_by(model, base.records)
    assert [result["warnings"] for result in results(folder, "fsdp_lora_loop")] == [[], []]


def test_a_sharded_head_is_never_run_by_one_process(folder):
    for result in results(folder, "fsdp_sft_sharded_head"):
        [cause] = result["warnings"]
        assert "head is sharded" in cause
    rows = h.records(folder / "fsdp_sft_sharded_head")
    assert (len(rows), rows["loss"].null_count(), rows["label_rank"].null_count()) == (24, 0, 24)
