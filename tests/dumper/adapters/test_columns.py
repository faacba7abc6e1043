import numpy as np
import torch

from dumper.adapters.columns import NameCollator, take_names


def test_a_packed_row_carries_an_id_and_a_group_for_each_example():
    rows = [{"uid": np.array([0, 8]), "source": [1, 0]}, {"uid": 1, "source": None}]
    columns = {"id_column": "uid", "group_column": "source"}
    collate = NameCollator(
        lambda rows: {"labels": torch.ones(len(rows), 4)}, columns, frozenset(), {0: "a", 1: "b"}
    )
    names = take_names(collate(rows))
    assert names["id_column"].read() == ["0", "8", "1"]
    assert names["group_column"].read() == ["b", "a", None]
