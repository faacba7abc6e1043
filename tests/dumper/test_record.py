import copy
import subprocess
import sys

import duckdb
import pyarrow.parquet as pq
import pytest
import torch
import transformers as hf
from torch.nn.functional import cross_entropy

from dumper import Dumper, DumperWarning
from tests.dumper.helpers import random_batch, table, tokens

SMALL = {"vocab_size": 20, "bos_token_id": 0, "eos_token_id": 1}
BART = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 1, **SMALL}
BART |= {"encoder_attention_heads": 1, "decoder_attention_heads": 1}
BERT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, **SMALL}
MODELS = {
    "gpt2": lambda: hf.GPT2LMHeadModel(hf.GPT2Config(n_embd=8, n_layer=1, n_head=1, **SMALL)),
    "bart": lambda: hf.BartForConditionalGeneration(hf.BartConfig(**BART)),
    "bart-decoder": lambda: hf.BartForCausalLM(hf.BartConfig(**BART)),
    "bert": lambda: hf.BertForMaskedLM(hf.BertConfig(**BERT)),
}


def record_one(folder, batch, logits, task="causal", example_ids=None, **options):
    with Dumper(folder, task=task, strict=True, **options) as dump:
        dump.record(1, batch, logits, example_ids=example_ids)
    return table(folder)


@pytest.mark.parametrize("name", MODELS)
def test_nll_is_the_models_loss_and_training_is_untouched(name, tmp_path):
    torch.manual_seed(0)
    start = MODELS[name]()

    def train(recording):
        torch.manual_seed(1)
        model = copy.deepcopy(start).train()
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        dump = recording and Dumper(tmp_path, model=model, optimizer=optimizer, every=1)
        losses = []
        for step in (1, 2, 3):
            batch, _ = random_batch(step)
            batch["labels"][0, 3:] = -100
            outputs = model(**batch)
            if dump:
                dump.record(step, batch, outputs)
            outputs.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(outputs.loss.item())
        if dump:
            dump.close()
        return model, losses

    (plain, _), (recorded, losses) = train(False), train(True)
    assert all(map(torch.equal, plain.parameters(), recorded.parameters()))
    means = tokens(tmp_path).group_by("step").agg("label_logprob").sort("step")["label_logprob"]
    assert (-means.list.mean()).to_list() == pytest.approx(losses, rel=1e-3)


def test_the_schedule(tmp_path):
    with Dumper(tmp_path, task="causal", every=10) as dump:
        for step in range(3, 32):
            dump.record(step, *random_batch())
        dump.record(31, *random_batch(), split="eval")
    seen = table(tmp_path).select("split", "step").unique(maintain_order=True).rows()
    assert seen == [*(("train", step) for step in (3, 4, 8, 10, 20, 30)), ("eval", 31)]
    assert table(tmp_path, "steps")["row_hashes"].list.len().to_list() == [3] * 30


def test_the_other_alignment_is_what_its_loss_would_give(tmp_path):
    batch, logits = random_batch()
    batch["labels"][:, :2] = -100
    row = record_one(tmp_path, batch, logits).row(0, named=True)
    logits, labels = logits.transpose(1, 2), batch["labels"]
    assert row["nll"] == pytest.approx(cross_entropy(logits[..., :-1], labels[:, 1:]).item())
    assert row["other_nll"] == pytest.approx(cross_entropy(logits, labels).item())
    assert row["position"] == [2, 3, 4]


def test_shift_labels_give_the_same_targets(tmp_path):
    batch, logits = random_batch()
    shifted = torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=-100)
    record_one(tmp_path / "a", batch, logits)
    record_one(tmp_path / "b", {**batch, "shift_labels": shifted}, logits)
    columns = ["example_id", "position", "label_id", "label_rank"]
    assert tokens(tmp_path / "a")[columns].equals(tokens(tmp_path / "b")[columns])


def test_masks_nan_and_rows_without_targets(tmp_path):
    batch, logits = random_batch()
    batch["loss_mask"] = torch.tensor([[0, 0, 0, 0, 0], [0, 1, 1, 0, 0], [0, 0, 0, 0, 1]])
    logits[1, 2, 0] = torch.nan
    rows = record_one(tmp_path, batch, logits, task="masked")
    assert rows["position"].to_list() == [[], [1, 2], [4]]
    assert tokens(tmp_path)["label_rank"].is_null().to_list() == [False, True, False]
    assert rows["labels"].to_list() == batch["labels"].tolist()


def test_a_batch_with_no_target_is_kept(tmp_path):
    batch, logits = random_batch()
    batch["labels"][:] = -100
    assert record_one(tmp_path, batch, logits)["topk_ids"].to_list() == [[], [], []]


def test_ids_ignore_padding_masking_and_packing(tmp_path):
    def ids(name, inputs, labels=None, task="causal", **more):
        batch = {"input_ids": inputs, "labels": labels or inputs, **more}
        logits = torch.zeros(len(inputs), len(inputs[0]), 20)
        return record_one(tmp_path / name, batch, logits, task)["example_id"].to_list()

    (first,), (second,) = ids("a", [[5, 6, 7]]), ids("b", [[7, 6, 5]])
    assert first != second
    padded, mask = [[0, 5, 6, 7], [5, 6, 7, 9]], [[0, 1, 1, 1], [1, 1, 1, 0]]
    assert ids("c", padded, attention_mask=mask) == [first, first]
    assert ids("d", [[5, 1, 7]], [[-100, 6, -100]], task="masked") == [first]
    assert ids("e", [[5, 6, 7, 7, 6, 5]], position_ids=[[0, 1, 2, 0, 1, 2]]) == [first, second]
    assert len(ids("f", [[0, 0, 5, 6, 0]], position_ids=[[0, 0, 0, 1, 0]])) == 1


@pytest.mark.parametrize("given", [[7, 8, 9], ["7", "8", "9"], torch.tensor([7, 8, 9])])
def test_given_ids_are_strings(given, tmp_path):
    rows = record_one(tmp_path, *random_batch(), example_ids=given)
    assert rows["example_id"].to_list() == ["7", "8", "9"]


def test_the_batch_may_be_reused_at_once(tmp_path):
    batch, logits = random_batch()
    expected = batch["input_ids"].tolist()
    with Dumper(tmp_path, task="causal") as dump:
        dump.record(1, batch, logits)
        batch["input_ids"].zero_()
    assert table(tmp_path)["input_ids"].to_list() == expected


def test_the_cap_on_examples_spans_micro_batches(tmp_path):
    with Dumper(tmp_path, task="causal", max_examples=4) as dump:
        for seed in range(3):
            dump.record(1, *random_batch(seed))
    assert table(tmp_path).select("micro_batch", "row").rows() == [(0, 0), (0, 1), (0, 2), (1, 0)]


def test_three_libraries_read_every_file(tmp_path):
    rows = record_one(tmp_path, *random_batch(), tokenizer=list("abcdefghijklmnopqrst"))
    files = sorted(tmp_path.glob("*/*/*.parquet"))
    assert len(files) == 5
    for file in files:
        theirs = duckdb.execute("select * from read_parquet(?)", [str(file)]).fetchall()
        assert theirs == [tuple(row.values()) for row in pq.read_table(file).to_pylist()]
        assert theirs == table(tmp_path, file.name.partition("-")[0]).rows()
    assert rows["topk_ids"].list.len().to_list() == [4, 4, 4]


@pytest.mark.parametrize(
    ("change", "fix"),
    [
        (lambda b, x: ({"input_ids": b["input_ids"]}, x), "no 'labels'"),
        (lambda b, x: (b, x[:, :-1]), "slice the other too"),
        (lambda b, x: (b, x.transpose(0, 1)), "time-major"),
        (lambda b, x: (b, x.flatten(0, 1)), "batch, length, vocabulary"),
        (lambda b, x: (b, x[..., :3]), "resize"),
        (lambda b, x: ({**b, "attention_mask": torch.ones(3, 9)}, x), "attention_mask has shape"),
        (lambda b, x: (b, {"loss": 1.0}), "no logits"),
        (lambda b, x: (b["labels"], x), "mapping"),
    ],
)
def test_a_wrong_call_names_the_fix(change, fix, tmp_path):
    with pytest.raises((ValueError, TypeError), match=fix), Dumper(tmp_path, task="causal") as dump:
        dump.record(1, *change(*random_batch()))


def test_a_step_that_goes_back_raises(tmp_path):
    with Dumper(tmp_path, task="causal") as dump:
        dump.record(5, *random_batch())
        with pytest.raises(ValueError, match="global optimizer step"):
            dump.record(1, *random_batch())


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({}, "task="),
        ({"model": torch.nn.Linear(1, 1)}, "Linear is not a transformers"),
        ({"task": "causal", "every": 0}, "at least 1"),
        ({"task": "causal", "top_k": 10**6}, "at most"),
        ({"task": "causal", "run": "../x"}, "cannot name a folder"),
        ({"task": "causal", "special_ids": {"end": 1}}, "unknown role"),
    ],
)
def test_wrong_options_name_the_fix(options, fix, tmp_path):
    with pytest.raises(ValueError, match=fix):
        Dumper(tmp_path, **options)


def test_doubtful_batches_get_a_warning(tmp_path):
    batch, logits = random_batch()
    with pytest.warns(DumperWarning, match="no 'input_ids'"):
        record_one(tmp_path / "a", {"labels": batch["labels"]}, logits)
    batch["labels"][1:, 1] = -100
    with pytest.warns(DumperWarning, match="time-major"):
        record_one(tmp_path / "b", batch, logits, task="seq2seq")
    with pytest.warns(DumperWarning, match="nothing was recorded"):
        Dumper(tmp_path / "c", task="causal").close()


def test_the_format_loads_no_torch():
    code = "import sys, dumper.format; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_unrecorded_steps_do_not_synchronise(tmp_path):
    batch, logits = random_batch()
    batch, logits = {key: value.cuda() for key, value in batch.items()}, logits.cuda()
    with Dumper(tmp_path, task="causal", strict=True) as dump:
        dump.record(1, batch, logits)
        torch.cuda.set_sync_debug_mode("error")
        try:
            dump.record(3, batch, logits, loss=logits.mean())
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert table(tmp_path, "steps")["step"].to_list() == [1, 3]


@pytest.mark.parametrize("key", ["labels", "shift_labels"])
def test_contrast_logprobs_stay_with_their_labels(tmp_path, key):
    batch, logits = random_batch()
    given = {"input_ids": batch["input_ids"], key: batch["labels"]}
    with Dumper(tmp_path, task="causal", every=1, strict=True) as dump:
        dump.record(1, given, logits, contrast_logprobs=-batch["labels"].float())
        dump.record(2, given, logits)
        with pytest.raises(ValueError, match="the labels' shape"):
            dump.record(3, given, logits, contrast_logprobs=torch.zeros(3))
    first, second = tokens(tmp_path).partition_by("step")
    assert (first["contrast_logprob"] == -first["label_id"]).all()
    assert second["contrast_logprob"].null_count() == len(first)
