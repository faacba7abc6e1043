"""What frameworks built on Trainer do to it, imitated."""

import pytest
import torch
import transformers as tf
from accelerate import Accelerator
from torch.nn.functional import cross_entropy, pad

from dumper import Dumper, DumperCallback, DumperWarning
from dumper.capture.logits import holds_gradients
from tests.dumper.adapters import helpers as h


def test_a_later_patch_of_the_class_is_not_hidden(tmp_path, dump, monkeypatch):
    plain, recorded = (h.trainer(tmp_path, given) for given in ([], [DumperCallback(dump)]))
    original = Accelerator.clip_grad_norm_

    def drop_nan(self, parameters, *args, **kwargs):
        parameters = list(parameters)
        for parameter in parameters:
            parameter.grad.nan_to_num_(0.0)
        return original(self, parameters, *args, **kwargs)

    monkeypatch.setattr(Accelerator, "clip_grad_norm_", drop_nan)
    for trainer in (plain, recorded):
        trainer.model.lm_head.weight.register_hook(lambda gradient: gradient * torch.nan)
        tf.set_seed(0)
        trainer.train()
    h.assert_same_weights(plain.model, recorded.model)
    assert h.scalars(dump, "grad_norm") == pytest.approx(h.logged(plain, "grad_norm"))


def overwriting(model, shift):
    """As Liger's cross-entropy: the forward pass ends with the gradients in place of the logits."""

    def overwrite(module, args, kwargs, output):
        if "labels" not in kwargs:
            return
        labels = pad(kwargs["labels"][:, 1:], (0, 1), value=-100) if shift else kwargs["labels"]
        logits = output.logits.detach().clone().requires_grad_()
        cross_entropy(logits.transpose(1, 2), labels).backward()
        output.logits.data.copy_(logits.grad)

    model.register_forward_hook(overwrite, with_kwargs=True)
    return model


def test_overwritten_logits_are_made_again_from_the_hidden_states(tmp_path, dump):
    model = overwriting(h.causal(), shift=True)
    trainer = h.trained(h.trainer(tmp_path, [DumperCallback(dump, every=1)], model=model))
    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(trainer), rel=1e-3)


@pytest.mark.parametrize("recorder", ["callback", "loop"])
def test_without_hidden_states_all_but_the_ranks_is_recorded(tmp_path, dump, recorder):
    model = overwriting(h.seq2seq(), shift=False)
    with pytest.warns(DumperWarning, match="gradients over the logits") as said:
        if recorder == "callback":
            h.trained(h.trainer(tmp_path, [DumperCallback(dump, every=1)], "seq2seq", model=model))
        else:
            with Dumper(dump, model=model, every=1) as dumper:
                for step, batch in enumerate(h.batches("seq2seq"), 1):
                    dumper.record(step, batch, model(**batch))
    assert sum(item.category is DumperWarning for item in said) == 1
    rows = h.records(dump)
    assert rows["label_rank"].null_count() == rows["labels"].count() == 12
    assert len(h.scalars(dump, "loss")) == 3


@pytest.mark.parametrize("width", [2, 3, 8, 50, 5000])
@pytest.mark.parametrize("scale", [0, 1e-4, 0.02, 1, 10])
def test_real_logits_are_not_taken_for_gradients(width, scale):
    generator = torch.Generator().manual_seed(0)
    logits = scale * torch.randn(3, 20, width, generator=generator)
    centred = logits - logits.mean(-1, keepdim=True)
    assert not any(map(holds_gradients, (logits, centred, logits.softmax(-1))))
    labels = torch.randint(width, (3, 20), generator=generator)
    labels[:, :15] = -100
    logits.requires_grad_()
    cross_entropy(logits.transpose(1, 2), labels, label_smoothing=0.1).backward()
    assert holds_gradients(logits.grad.bfloat16()) or width < 50


@pytest.mark.parametrize("offset", [0, 1])
def test_a_boolean_logits_to_keep_with_labels_cut_to_match(tmp_path, dump, offset):
    class Cutting(tf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            labels = inputs["labels"]
            wanted = labels[0] > 20
            wanted[0], wanted[-1] = False, True
            cut = pad(labels[:, wanted] + offset, (1, 0), value=-100).clamp(max=h.SIZE - 1)
            keep = pad(wanted[1:], (0, 1), value=True)
            return model(**inputs | {"labels": cut, "logits_to_keep": keep}).loss

    callback = DumperCallback(dump, every=1, strict=True)
    trainer = h.trainer(tmp_path, [callback], kind=Cutting, per_device_train_batch_size=1)
    if offset:
        with pytest.raises(Exception, match="do not match input_ids"):
            trainer.train()
        return
    trainer.train()
    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(trainer), rel=1e-3)


def test_ids_that_do_not_fit_the_batch_are_left_out_with_the_cause(tmp_path, dump):
    class Doubling(tf.Trainer):
        def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
            return model(**{key: torch.cat([value] * 2) for key, value in inputs.items()}).loss

    with pytest.warns(DumperWarning, match=r"id_column .* gives 4. If each example became 2 rows"):
        h.trained(h.trainer(tmp_path, [DumperCallback(dump, id_column="uid")], kind=Doubling))
    assert len(h.records(dump)) == 24


def test_ids_that_do_not_fit_a_pack_are_named(dump):
    ids, positions = torch.arange(2, 8)[None], torch.tensor([[0, 1, 2, 0, 1, 2]])
    batch = {"input_ids": ids, "labels": ids, "position_ids": positions}
    with (
        pytest.warns(DumperWarning, match=r"example_ids is not used.* 3 values.* mark 2 packed"),
        Dumper(dump, task="causal") as dumper,
    ):
        dumper.record(1, batch, torch.zeros(1, 6, 9), example_ids=["a", "b", "c"])
