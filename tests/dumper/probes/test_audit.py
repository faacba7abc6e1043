import random
import warnings
from copy import deepcopy

import numpy as np
import polars as pl
import pytest
import torch
import transformers as tf
from torch import nn

from benchmarks.faults import toy
from dumper import Dumper, DumperCallback, DumperWarning
from dumper.probes import replay
from tests.analyze.checks.helpers import codes
from tests.dumper.adapters import helpers
from tests.dumper.helpers import table


def largest(folder):
    return dict(table(folder, "audit").select("experiment", "largest").iter_rows())


def audited(folder, model, call, batch, **options):
    with Dumper(folder, toy.PIECES, model=model, task="causal", audit=True, **options) as dump:
        dump.record(1, batch, call())
    return table(folder, "audit")


class Restless(toy.Network):
    """Draws from every generator, and keeps statistics."""

    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(toy.WIDTH)
        self.middle = lambda x: self.norm(x.mT).mT * (1 + random.random() * np.random.rand())


def test_it_leaves_no_trace(tmp_path):
    def train(audit):
        random.seed(0), np.random.seed(0)
        loop = toy.Loop(None, "", model=Restless, steps=2, micro_batches=2)
        (model,) = loop.run(tmp_path / str(audit), audit=audit)
        assert not model._forward_pre_hooks
        return model.state_dict(), torch.rand(1), random.random(), np.random.rand()

    torch.testing.assert_close(train(True), train(False), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_with_dropout_on_what_an_edit_cannot_reach_stays_bit_for_bit(tmp_path, dtype):
    model, batch, sizes = toy.Network().to(dtype), toy.lines(random.Random(0)), []
    model.register_forward_hook(lambda _, args, output: sizes.append(len(output)))
    found = audited(tmp_path, model, lambda: model(*list(batch.values())[:2]), batch)
    moved = largest(tmp_path)
    assert moved["later-token"] == moved["other-row"] == 0 < moved["earlier-token"]
    assert found["passes"][0] == len(sizes) - 1 < 20
    assert max(sizes[1:]) == 4


def test_a_time_major_call_with_a_mask_of_its_own_is_repeated_as_it_was(tmp_path):
    class TimeMajor(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Embedding(len(toy.PIECES), 16)
            self.layer = nn.TransformerEncoderLayer(16, 2, 16)
            self.head = nn.Linear(16, len(toy.PIECES))

        def forward(self, ids, mask):
            return self.head(self.layer(self.embed(ids), mask))

    model, ids = TimeMajor(), toy.stream(random.Random(0))["input_ids"]
    for name, diagonal in (("sound", 1), ("leaky", 2)):
        mask = torch.ones(48, 48, dtype=torch.bool).triu(diagonal)
        call = lambda: model(ids.T, mask).transpose(0, 1)  # noqa: B023, E731
        audited(tmp_path / name, model, call, {"input_ids": ids, "labels": ids})
    assert (
        largest(tmp_path / "sound")["later-token"] == 0 < largest(tmp_path / "leaky")["later-token"]
    )


def test_a_compiled_model_is_audited(tmp_path):
    model, batch = torch.compile(toy.Network(), backend="eager"), toy.lines(random.Random(0))
    audited(tmp_path, model, lambda: model(batch["input_ids"], batch["attention_mask"]), batch)
    assert largest(tmp_path)["later-token"] == 0


@pytest.mark.parametrize("obstacle", ["sharded", "no-ids", "flat", "failed"])
def test_where_it_cannot_run_it_says_so(tmp_path, obstacle):
    model, batch = toy.Network(), toy.lines(random.Random(0))
    ids = batch["input_ids"] + (obstacle == "no-ids") * (batch["input_ids"] == toy.BOS)
    if obstacle == "sharded":
        model.head.weight.ds_id = 0
    if obstacle == "flat":
        model.last = torch.zeros_like
    if obstacle == "failed":
        model.last = lambda logits: logits.view(8, -1, len(toy.PIECES), 1)[
            ..., 99 * (len(logits) < 8)
        ]
    with pytest.warns(DumperWarning, match="the audit cannot"):
        found = audited(tmp_path, model, lambda: model(ids), batch)
    assert set(found["obstacle"]) == {obstacle}
    assert len(table(tmp_path)) == 8


def test_it_needs_a_model(tmp_path):
    with pytest.raises(ValueError, match="Pass model="):
        Dumper(tmp_path, task="causal", audit=True)


def test_through_a_trainer_that_packs_and_makes_no_logits(tmp_path, dump):
    model, settings = helpers.causal(), {"packing": True, "max_length": 32, "max_steps": 2}
    plain = helpers.trained(helpers.sft(tmp_path, [], deepcopy(model), **settings))
    callback = DumperCallback(dump, audit=True, strict=True)
    watched = helpers.trained(helpers.sft(tmp_path, [callback], model, **settings))
    callback.close()
    helpers.assert_same_weights(plain.model, watched.model)
    assert largest(dump)["neighbour"] == largest(dump)["later-token"] == 0
    read = table(dump, "gradients").explode("declared_ids", "trained_ids", "weights")
    targets = read.filter(pl.col("declared_ids") >= 0)
    assert (targets["trained_ids"] == targets["declared_ids"]).all()
    assert (targets["weights"] * targets["targets"]).to_numpy() == pytest.approx(1, rel=0.01)
    assert (read.filter(pl.col("declared_ids") < 0)["weights"] == 0).all()


class SharedScale(nn.Linear):
    """Rounds its input to 8 bits, with one scale for the whole batch."""

    def forward(self, x):
        scale = x.abs().max() / 127
        return super().forward((x / scale).round() * scale)


class OwnScale(nn.Linear):
    def forward(self, x):
        scale = x.abs().amax(-1, keepdim=True) / 127
        return super().forward((x / scale).round() * scale)


@pytest.mark.parametrize(("kind", "obstacles"), [(SharedScale, {"quantized"}), (OwnScale, {None})])
def test_quantization_over_the_batch_is_no_finding(tmp_path, kind, obstacles):
    model, batch = toy.Network(), toy.lines(random.Random(0))
    model.head.__class__ = kind
    with warnings.catch_warnings(action="ignore"):
        found = audited(tmp_path, model, lambda: model(*list(batch.values())[:2]), batch)
    assert set(found["obstacle"]) == obstacles
    assert codes(tmp_path) == []


def test_images_without_a_batch_axis_stay_with_their_rows(tmp_path):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    rope = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
    text = sizes | {"num_attention_heads": 2, "num_key_value_heads": 2, "rope_parameters": rope}
    vision = {"depth": 1, "embed_dim": 8, "hidden_size": 16, "num_heads": 2, "patch_size": 2}
    config = tf.Qwen2VLConfig(
        text_config=text | {"vocab_size": 50, "initializer_range": 0.5},
        vision_config=vision,
        image_token_id=3,
        vision_start_token_id=4,
    )
    torch.manual_seed(0)
    model, ids = tf.Qwen2VLForConditionalGeneration(config), torch.randint(5, 50, (3, 12))
    ids[:, 1], ids[:, 2] = 4, 3
    batch = {"input_ids": ids, "labels": ids.masked_fill(ids < 5, -100)}
    batch |= {"pixel_values": torch.randn(12, 24), "mm_token_type_ids": (ids == 3).int()}
    batch |= {"image_grid_thw": torch.tensor([[1, 2, 2]] * 3)}
    pieces = [f"w{n}" for n in range(50)]
    with (
        pytest.warns(DumperWarning, match="cannot be split into rows"),
        Dumper(tmp_path, pieces, model=model, audit=True) as dump,
    ):
        dump.record(1, batch, model(**batch))
    found = dict(table(tmp_path, "audit").select("experiment", "obstacle").rows())
    assert found["row-order"] == "no-batch-axis"
    assert largest(tmp_path)["other-row"] == largest(tmp_path)["later-token"] == 0


def test_it_never_builds_whole_logits(tmp_path, monkeypatch):
    monkeypatch.setattr(replay, "_POSITIONS", 5)
    model, ids, positions = helpers.causal(), torch.randint(5, 20, (4, 16)), []
    with Dumper(tmp_path, toy.PIECES, model=model, audit=True, probes=False) as dump:
        outputs = model(input_ids=ids, labels=ids)
        head = model.lm_head.forward
        model.lm_head.forward = lambda x: positions.append(x[..., 0].numel()) or head(x)
        dump.record(1, {"input_ids": ids, "labels": ids}, outputs)
    assert max(positions) == 5
    assert largest(tmp_path)["later-token"] == 0 < largest(tmp_path)["earlier-token"]
