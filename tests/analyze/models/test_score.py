import json

import polars as pl
import pytest
import torch

from analyze import load
from analyze.models import score as run
from examples.translator.synthetic import generate
from tests.analyze.helpers import write
from tests.analyze.models.helpers import (
    analyze,
    lossless_tokenizer,
    save_model,
    wordpiece_tokenizer,
)

PAIRS = [(pair.source, pair.target) for pair in generate(24)]


@pytest.fixture(scope="module")
def tokenizer():
    return lossless_tokenizer([text for pair in PAIRS for text in pair], chat=True)


@pytest.fixture
def data(tmp_path):
    path = tmp_path / "pairs.tsv"
    path.write_text("source\ttarget\n" + "".join(f"{s}\t{t}\n\n" for s, t in PAIRS), "utf-8")
    return path


def score(folder, data, *options):
    return analyze("score", folder / "model", data, "-o", folder / "dump", *options)


def by_id(folder):
    records = load(folder / "dump").records.collect()
    return records.sort(pl.col("example_id").cast(int), "step").to_dicts()


def nll(record):
    return pytest.approx(-sum(record["label_logprob"]) / len(record["label_id"]), rel=0.005)


def test_seq2seq_rows_get_their_numbers_and_the_models_own_loss(tmp_path, tokenizer, data):
    model = save_model(tmp_path / "model", "seq2seq", tokenizer)
    assert score(tmp_path, data, "--batch-tokens", 80, "--prefix", "to en: ").exit_code == 0
    records = by_id(tmp_path)
    assert [(r["example_id"], r["split"]) for r in records] == [
        (str(n), "corpus") for n in range(1, 25)
    ]
    for record, (source, target) in zip(records, PAIRS, strict=True):
        alone = tokenizer("to en: " + source, text_target=target, return_tensors="pt")
        assert model(**alone).loss.item() == nll(record)


@pytest.mark.parametrize(("flag", "stop"), [("--chat", "<|end|>"), ("--no-chat", "</s>")])
def test_causal_targets_are_the_response_and_its_stop(tmp_path, tokenizer, data, flag, stop):
    tokenizer = lossless_tokenizer([text for pair in PAIRS for text in pair], chat=True)
    tokenizer.backend_tokenizer.post_processor = None
    model = save_model(tmp_path / "model", "causal", tokenizer)
    assert score(tmp_path, data, flag).exit_code == 0
    for record, (_, target) in zip(by_id(tmp_path), PAIRS, strict=True):
        assert tokenizer.decode(record["label_id"]) == target + stop
        ids, labels = (torch.tensor([record[key]]) for key in ("input_ids", "labels"))
        assert model(ids, labels=labels).loss.item() == nll(record)


def test_every_assistant_turn_of_a_chat_is_scored(tmp_path, tokenizer):
    save_model(tmp_path / "model", "causal", tokenizer)
    turns = [("system", "Be kind."), ("user", "a"), ("assistant", "a"), ("user", "b")]
    messages = [{"role": r, "content": c} for r, c in [*turns, ("assistant", "user")]]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": messages}))
    assert score(tmp_path, tmp_path / "chat.jsonl").exit_code == 0
    assert tokenizer.decode(by_id(tmp_path)[0]["label_id"]) == "a<|end|>user<|end|>"


def test_a_masked_model_has_each_word_hidden_whole_and_once(tmp_path):
    tokenizer = wordpiece_tokenizer(["the", "doc", "##tor", "came", ".", *"医生来了"])
    model = save_model(tmp_path / "model", "masked", tokenizer)
    (tmp_path / "text.txt").write_text("The doctor came.\n医生来了\n", "utf-8")
    assert score(tmp_path, tmp_path / "text.txt").exit_code == 0
    records = by_id(tmp_path)
    hidden = [tokenizer.decode(r["label_id"]).replace(" ", "") for r in records]
    assert sorted(hidden) == sorted(["the", "doctor", "came", ".", "医生", "来", "了"])
    for record in records:
        keys = ("input_ids", "attention_mask", "labels")
        assert model(**{key: torch.tensor([record[key]]) for key in keys}).loss.item() == nll(
            record
        )


def test_an_unmasked_pass_shows_each_row_once_and_is_taken_for_no_bug(tmp_path):
    tokenizer = wordpiece_tokenizer(["the", "doc", "##tor", "came", "."])
    save_model(tmp_path / "model", "masked", tokenizer)
    (tmp_path / "text.txt").write_text("The doctor came.\n" * 20, "utf-8")
    assert score(tmp_path, tmp_path / "text.txt", "--mask", "none").exit_code == 0
    records = by_id(tmp_path)
    assert [r["label_id"] for r in records] == [tokenizer.encode("The doctor came.")[1:-1]] * 20
    assert all(r["input_ids"][1:-1] == r["label_id"] for r in records)
    assert "Unmasked tokens are targets" not in analyze("check", tmp_path / "dump").stdout
    assert "--mask none" in analyze("suspects", tmp_path / "dump").stderr
    assert analyze("report", tmp_path / "dump", "-o", tmp_path / "report.md").exit_code == 0
    assert "could see every label" in (tmp_path / "report.md").read_text("utf-8")


def test_an_interrupted_pass_resumes(tmp_path, tokenizer, data, monkeypatch):
    save_model(tmp_path / "model", "seq2seq", tokenizer)
    forward, calls = run.forward, []

    def interrupted(*args):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return forward(*args)

    monkeypatch.setattr(run, "forward", interrupted)
    assert score(tmp_path, data, "--batch-tokens", 60).exit_code == 130
    dump = tmp_path / "dump"
    partial = load(dump)
    assert partial.scored_fraction == 2 / partial.header.settings["planned_batches"]
    checked = analyze("check", dump, "--json")
    assert "partial" in checked.stderr
    assert json.loads(checked.stdout)["scored_fraction"] == partial.scored_fraction
    analyze("report", dump, "-o", tmp_path / "report.md")
    assert "This run is partial" in (tmp_path / "report.md").read_text("utf-8")
    resumed = score(tmp_path, data, "--batch-tokens", 60)
    assert "resuming after batch 2" in resumed.stderr
    assert [r["example_id"] for r in by_id(tmp_path)] == [str(n) for n in range(1, 25)]
    assert len(calls) == load(tmp_path / "dump").last_step + 1
    assert load(dump).scored_fraction == 1
    assert "already scored" in score(tmp_path, data, "--batch-tokens", 60).stdout


def test_the_pass_that_was_asked_for_last_is_the_latest_run(tmp_path, tokenizer, data):
    latest = []
    for seed in (0, 1, 0):
        save_model(tmp_path / "model", "seq2seq", tokenizer, seed)
        score(tmp_path, data)
        latest.append(load(tmp_path / "dump").run)
    assert latest[0] == latest[2] != latest[1]
    dump = load(tmp_path / "dump")
    assert (len(dump.runs), len(by_id(tmp_path)), dump.damaged, dump.ended) == (2, 24, (), True)
    assert f"reading run {latest[0]}" in analyze("show", tmp_path / "dump").stderr


def test_the_default_folder_never_hides_a_training_run(tmp_path, tokenizer, data, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(tmp_path / "model", "seq2seq", tokenizer)
    write(tmp_path / "dumps", [1])
    said = analyze("score", "model", data).stdout
    assert "wrote 24 rows" in said and "to scored," in said
    assert load("dumps").runs == ("run-001",)
    assert load("scored").scored_fraction == 1


def test_over_long_rows_are_counted_not_cut(tmp_path, tokenizer, monkeypatch):
    save_model(tmp_path / "model", "seq2seq", tokenizer)
    encode, tokenized = run.encode, []

    def watched(rows, *args):
        tokenized.extend(row.number for row in rows)
        return encode(rows, *args)

    monkeypatch.setattr(run, "encode", watched)
    (tmp_path / "long.tsv").write_text(f"a\tb\nc\t{'word ' * 300}\ne\tf\n\ng\t{'word ' * 30_000}\n")
    result = score(tmp_path, tmp_path / "long.tsv")
    assert "longer than 256 tokens (row 2 at line 2)" in result.stderr
    assert "longer than 100,000 characters (row 4 at line 5)" in result.stderr
    assert "Skipped 2 rows" in result.stdout
    assert tokenized == [1, 2, 3]
    assert [r["example_id"] for r in by_id(tmp_path)] == ["1", "3"]


def test_wrong_calls_name_their_cause(tmp_path, tokenizer, data):
    assert "not a model's folder" in score(tmp_path, data).stderr
    (tmp_path / "model").mkdir()
    assert "cannot load" in score(tmp_path, data).stderr
    save_model(tmp_path / "model", "seq2seq", tokenizer)
    (tmp_path / "text.txt").write_text("No source here\n")
    result = score(tmp_path, tmp_path / "text.txt")
    assert result.exit_code == 2 and "a source and a target column are needed" in result.stderr
    assert not (tmp_path / "dump").exists()


def test_a_column_names_the_groups(tmp_path, tokenizer):
    save_model(tmp_path / "model", "seq2seq", tokenizer)
    rows = zip(PAIRS, ["news", "", "聊天"], strict=False)
    data = tmp_path / "pairs.tsv"
    data.write_text(
        "source\ttarget\tdomain\n" + "".join(f"{s}\t{t}\t{g}\n" for (s, t), g in rows), "utf-8"
    )
    options = "--columns", "source,target", "--group-column"
    assert (
        "no column 'topic': the columns are 'source'"
        in score(tmp_path, data, *options, "topic").output
    )
    assert score(tmp_path, data, *options, "domain").exit_code == 0
    assert [record["group"] for record in by_id(tmp_path)] == ["news", None, "聊天"]


def test_a_template_can_be_given_to_a_tokenizer_that_has_none(tmp_path, tokenizer, data):
    bare = lossless_tokenizer([text for pair in PAIRS for text in pair], chat=True)
    bare.chat_template = None
    save_model(tmp_path / "model", "causal", bare)
    (template := tmp_path / "chat.jinja").write_text(tokenizer.chat_template, "utf-8")
    assert "give one with --chat-template" in score(tmp_path, data, "--chat").output
    assert "has no chat template" in score(tmp_path, data, "--chat-template", data).output
    assert (
        "has no chat template"
        in score(tmp_path, data, "--chat-template", tmp_path / "model").output
    )
    assert score(tmp_path, data, "--chat-template", template).exit_code == 0
    assert tokenizer.decode(by_id(tmp_path)[0]["label_id"]) == PAIRS[0][1] + "<|end|>"
    assert load(tmp_path / "dump").header.tokenizer["chat_samples"]
