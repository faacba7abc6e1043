"""ZeRO-2 and ZeRO-3 on a CPU: a loop on two processes, and Trainer and SFTTrainer on one."""

import json
import os
import sys
from pathlib import Path

import polars as pl
import pytest

import analyze
from tests.dumper.adapters import helpers as h
from tests.dumper.adapters.launch import torchrun

HEALTHY = ["loop-2", "loop-3", "trainer-2", "trainer-3", "sft-2", "sft-3", "sft-tied-3"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deepspeed")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # for ninja
    for count in (2, 1):
        torchrun("tests.frameworks.deepspeed_runs", count, folder, DS_ACCELERATOR="cpu", PATH=path)
    return folder


def faults(path):
    return [f.code for f in analyze.diagnose(analyze.load(path)).findings if f.severity != "note"]


@pytest.mark.parametrize("name", HEALTHY)
def test_ranks_belong_to_the_loss_and_weights_are_identical(folder, name):
    results = [json.loads(file.read_text()) for file in sorted(folder.glob(f"{name}.*.json"))]
    assert len(results) == (2 if "loop" in name else 1)
    tokens = analyze.load(folder / name).tokens.filter(split="train").collect()
    for process, result in enumerate(results):
        assert (result["identical"], result["warnings"]) == (True, [])
        nll = tokens.filter(process=process).group_by("step").agg(-pl.mean("label_logprob"))
        assert nll.sort("step")[:, 1].to_list() == pytest.approx(result["losses"], rel=2e-3)


@pytest.mark.parametrize("name", HEALTHY)
def test_the_header_counts_the_whole_model(folder, name):
    model = analyze.load(folder / name).header.model
    whole = h.causal(tie_word_embeddings="tied" in name).num_parameters()
    assert model["parameters"] == whole
    assert model["parallel"] == "data"
    assert h.scalars(folder / name, "grad_norm/clipped") == []  # it would be one part's


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_run_raises_no_alarm(folder, name):
    assert faults(folder / name) == []


@pytest.mark.parametrize("name", HEALTHY)
def test_default_probes_are_scored_with_the_whole_model(folder, name):
    found = h.probes(folder / name)
    assert [scores.step for scores in found] == ([0, 3, 6] if "loop" in name else [0, 2, 4, 6])
    h.assert_scored_by(h.causal(tie_word_embeddings="tied" in name), found[0].records)


def test_probes_that_fail_in_one_process_stop_in_both(folder):
    for file in ("failing-3.0.json", "failing-3.1.json"):
        assert json.loads((folder / file).read_text())["identical"]
    assert h.skipped_probes(folder / "failing-3") == {"memory", "failed"}


def test_weights_that_stand_still_are_found_in_their_shards(folder):
    assert {"weights-frozen", "learning-rate-zero", "updates-lost"} & set(
        faults(folder / "frozen-3")
    )
