"""What cannot be recorded is said once, and training goes on."""

import shutil

import pytest
import transformers as tf
from torch.nn.functional import cross_entropy

import analyze
from analyze.checks.diagnosis import diagnose
from dumper import DumperCallback, DumperWarning
from tests.dumper.adapters import helpers as h


class BypassingHooks(tf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return model.forward(**inputs).loss


def warnings_of(trainer):
    with pytest.warns(DumperWarning) as said:
        trainer.train()
    assert trainer.state.global_step == 3
    return [str(item.message) for item in said if item.category is DumperWarning]


def test_a_run_that_recorded_nothing_says_why(tmp_path, dump):
    cause, ending = warnings_of(h.trainer(tmp_path, [DumperCallback(dump)], kind=BypassingHooks))
    assert "Call it as model(...)" in cause
    assert "nothing was recorded" in ending


def test_a_step_that_bypasses_compute_loss_is_named_at_once(tmp_path, dump):
    class OwnStep(tf.Trainer):
        def training_step(self, model, inputs, num_items_in_batch=None):
            loss = model(**inputs).loss
            loss.backward()
            return loss.detach()

    cause, _ = warnings_of(h.trainer(tmp_path, [DumperCallback(dump)], kind=OwnStep))
    assert "never calls self.compute_loss" in cause


def test_strict_raises_instead(tmp_path, dump):
    trainer = h.trainer(tmp_path, [DumperCallback(dump, strict=True)], kind=BypassingHooks)
    with pytest.raises(Exception, match="was never called"):
        trainer.train()


def test_a_wrong_ignore_index_does_not_change_the_ranks(tmp_path, dump):
    trainer = h.trained(h.trainer(tmp_path, [DumperCallback(dump, every=1, ignore_index=0)]))
    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(trainer), rel=1e-3)


def test_an_unwritable_folder_does_not_end_training(tmp_path):
    trainer = h.trainer(tmp_path, [DumperCallback(tmp_path / "folder" / "dump")])

    class Blocking(tf.TrainerCallback):
        def on_step_begin(self, *args, **kwargs):
            shutil.rmtree(tmp_path / "folder", ignore_errors=True)
            (tmp_path / "folder").write_text("a file where the folder was")

    trainer.add_callback(Blocking())
    assert "folder" in " ".join(warnings_of(trainer))


def test_a_loss_that_does_not_shift_is_followed(tmp_path, dump):
    def unshifted(outputs, labels, num_items_in_batch):
        total = cross_entropy(outputs.logits.transpose(1, 2), labels, reduction="sum")
        return total / num_items_in_batch

    given = {"compute_loss_func": unshifted}
    h.trained(h.trainer(tmp_path, [DumperCallback(dump)], given=given))
    assert not h.micro_batches(dump)["shift"].any()
    assert "labels-not-shifted" in [
        finding.code for finding in diagnose(analyze.load(dump)).findings
    ]


def test_a_collator_may_shift_for_a_loss_with_an_added_term(tmp_path, dump):
    collate, nlls = tf.DataCollatorForSeq2Seq(h.tokenizer()), []

    def shifted(rows):
        batch = collate(rows)
        return {key: ids[:, 1:] if key == "labels" else ids[:, :-1] for key, ids in batch.items()}

    def loss(outputs, labels, num_items_in_batch):
        nll = cross_entropy(outputs.logits.transpose(1, 2), labels)
        nlls.append(nll.item())
        return nll + 1e-3 * outputs.logits.logsumexp(-1).square().mean()

    given = {"compute_loss_func": loss, "data_collator": shifted}
    plain = h.trained(h.trainer(tmp_path, [], given=given))
    recorded = h.trained(h.trainer(tmp_path, [DumperCallback(dump, every=1)], given=given))
    h.assert_same_weights(plain.model, recorded.model)
    assert h.nll_by_step(dump).to_list() == pytest.approx(nlls[:3], rel=1e-3)


def test_a_decoder_that_does_not_shift_is_known(tmp_path, dump):
    sizes = {"d_model": 16, "decoder_layers": 1, "decoder_attention_heads": 2, "init_std": 0.3}
    model = tf.BartForCausalLM(tf.BartConfig(**h.IDS, **sizes, decoder_ffn_dim=16))
    trainer = h.trained(h.trainer(tmp_path, [DumperCallback(dump, every=1)], model=model))
    assert not h.records(dump)["shift"].any()
    assert h.nll_by_step(dump).to_list() == pytest.approx(h.logged(trainer), rel=1e-3)


def test_wrong_calls_raise_before_any_step(tmp_path, dump):
    with pytest.raises(TypeError, match="no option 'evry'"):
        DumperCallback(dump, evry=5)
    reader = tf.RobertaForQuestionAnswering(tf.RobertaConfig(**h.DECODER))
    trainer = h.trainer(tmp_path, [DumperCallback(dump)], model=reader)
    with pytest.raises(ValueError, match="task="):
        trainer.train()
    assert trainer.state.global_step == 0


def test_training_again_begins_a_new_run(tmp_path, dump):
    trainer = h.trained(h.trainer(tmp_path, [DumperCallback(dump)]))
    [said] = warnings_of(trainer)
    assert "new run" in said
    assert len(h.records(dump)) == 12
