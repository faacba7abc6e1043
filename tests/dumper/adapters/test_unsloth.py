"""Unsloth needs a GPU, so this imitates how its Llama computes the loss without logits."""

import pytest
import transformers as tf
from transformers.modeling_outputs import CausalLMOutputWithPast

from dumper import DumperCallback
from tests.dumper.adapters import helpers as h


class NoLogits:
    """Stands where the logits would be. It has every attribute, and using one raises."""

    def refuse(self, *args):
        raise NotImplementedError("there are no logits")

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return self.refuse

    __getitem__ = refuse


class FusedForCausalLM(tf.LlamaForCausalLM):
    def forward(self, input_ids=None, attention_mask=None, labels=None, **kwargs):
        self.model.has_no_labels = labels is None
        hidden = self.model(input_ids=input_ids, attention_mask=attention_mask)[0]
        if labels is None:
            return CausalLMOutputWithPast(logits=self.lm_head(hidden))
        loss = self.loss_function(hidden @ self.lm_head.weight.T, labels, h.SIZE, **kwargs)
        return CausalLMOutputWithPast(loss=loss, logits=NoLogits())


@pytest.mark.filterwarnings("error::dumper.errors.DumperWarning")
def test_ranks_come_from_the_hidden_states(tmp_path):
    callback = DumperCallback(tmp_path / "dump", every=1, strict=True)
    trainer = h.trained(h.trainer(tmp_path, [callback], model=FusedForCausalLM(h.causal().config)))
    assert h.nll_by_step(tmp_path / "dump").to_list() == pytest.approx(h.logged(trainer), rel=1e-3)
