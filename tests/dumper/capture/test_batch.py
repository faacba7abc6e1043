import pytest
import torch

import analyze
from dumper import Dumper


# With four axes, Qwen-VL's first is the text's. Three are an image's, and may restart anywhere.
@pytest.mark.parametrize(("axes", "offsets"), [(4, [0, 3, 7]), (3, [0])])
def test_positions_with_several_axes(tmp_path, axes, offsets):
    ids = torch.arange(2, 11)[None]
    text, image = torch.tensor([[0, 1, 2, 0, 1, 2, 3, 0, 1]]), torch.arange(9)[None] % 2
    batch = {"input_ids": ids, "labels": ids}
    batch["position_ids"] = torch.stack([text, image, image, image])[-axes:]
    with Dumper(tmp_path, task="causal", strict=True) as dump:
        dump.record(1, batch, torch.zeros(1, 9, 11))
    assert analyze.load(tmp_path).records.collect()["offset"].sort().to_list() == offsets
