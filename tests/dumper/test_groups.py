"""Groups: a name for each recorded example, and each group's share of every step."""

import polars as pl
import pytest
import torch

import analyze
from dumper import Dumper, DumperWarning
from tests.dumper.helpers import random_batch, table


def mix(folder):
    steps = analyze.load(folder).steps.filter(pl.col("groups").is_not_null()).collect()
    return {
        step: [tuple(group.values()) for group in groups]
        for step, groups in steps.select("step", "groups").iter_rows()
    }


def test_every_step_counts_all_its_rows_and_recorded_ones_name_their_group(tmp_path):
    batch, logits = random_batch()
    batch["labels"][0, 3:] = -100
    with Dumper(tmp_path, task="causal", max_examples=2) as dump:
        dump.record(1, batch, logits, groups=["新闻", None, "新闻"])
        dump.record(3, batch, None, groups=torch.tensor([7, 7, 8]))
        dump.record(5, batch, None)
    assert table(tmp_path)["group"].to_list() == ["新闻", None]
    assert mix(tmp_path) == {1: [("新闻", 2, 6), (None, 1, 4)], 3: [("7", 2, 6), ("8", 1, 4)]}


def test_packed_rows_take_a_group_for_each_example_or_for_each_row(tmp_path):
    batch, logits = random_batch(rows=2)
    batch["position_ids"] = torch.tensor([[0, 1, 2, 0, 1], [0, 1, 2, 3, 4]])
    with Dumper(tmp_path, task="causal", every=1) as dump:
        dump.record(1, batch, logits, groups=["a", "b", "a"])
        dump.record(2, batch, logits, groups=["a", "b"])
        with pytest.warns(DumperWarning, match=r"groups is not used.* 4 values.* mark 3"):
            dump.record(3, batch, logits, groups=list("abcd"))
    assert table(tmp_path)["group"].to_list() == [*"abaaab", None, None, None]
    assert mix(tmp_path)[1] == [("a", 2, 6), ("b", 1, 2)]


@pytest.mark.parametrize("groups", ["abc", ["a"]])
def test_groups_that_do_not_fit_are_refused(tmp_path, groups):
    with pytest.raises(ValueError, match=r"groups must give one .* each of the 3 rows"):
        Dumper(tmp_path, task="causal").record(1, *random_batch(), groups=groups)
