"""From a teacher's pass to a student's step, through the commands."""

import pytest
import torch
from click.testing import CliRunner

from analyze.cli import main
from analyze.soft_labels import export
from examples import soft_labels
from tests.dumper.adapters import helpers as h


@pytest.mark.parametrize("model", [h.seq2seq, h.causal, h.masked])
def test_a_model_has_nothing_to_learn_from_its_own_whole_lists(tmp_path, monkeypatch, model):
    """Its loss is their entropy and its gradient 0, which any slip in alignment would end."""
    monkeypatch.setattr(export, "_refuse_unlearned", lambda labels: None)
    teacher, corpus, scored, file = (
        str(tmp_path / name) for name in ("teacher", "rows.tsv", "scored", "soft.parquet")
    )
    for part in (model(), h.tokenizer()):
        part.save_pretrained(teacher)
    pairs = zip(h.texts(8), h.texts(8, seed=1), strict=True)
    (tmp_path / "rows.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
    for call in (
        ["score", teacher, corpus, "-o", scored, f"--top-k={h.SIZE}", "--copies=1"],
        ["soft-labels", scored, "-o", file],
    ):
        assert CliRunner().invoke(main, call).exit_code == 0

    options = [file, teacher, "--weight=1", "--steps=1", f"--output={tmp_path / 'student'}"]
    trainer = soft_labels.build(soft_labels.parse([*options, "--batch-size=2", "--accumulate=4"]))
    for module in trainer.model.modules():
        for name in ("p", "dropout", "attention_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    loss = trainer.train().training_loss
    lists = torch.cat([torch.tensor(row["topk_logprobs"]) for row in trainer.train_dataset])
    assert loss == pytest.approx(-(lists.exp() * lists).sum(1).mean().item(), rel=0.005)
    assert trainer.state.log_history[0]["grad_norm"] < 0.03
