import csv
import json

import pytest

from analyze.errors import RanklensError
from tests.analyze.augment.helpers import augment_rows
from tests.analyze.models.helpers import analyze
from tests.analyze.models.substitutes.helpers import knowing_model
from tests.analyze.synonyms.helpers import Sentence, write_dump

REVIEWS = [
    ("The doctor came.", "good"),
    ("A big tree fell by the sofa.", "bad"),
    ("It is not here.", "good"),
    ("The cloud came.", "bad"),
    ("We came with Tom and 3 doctors.", "good"),
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return knowing_model(tmp_path_factory)


@pytest.fixture
def augment(model, tmp_path):
    return lambda rows, *options: augment_rows(tmp_path, rows, "--model", model, *options)


def labelled(rows=REVIEWS):
    return [{"text": text, "label": label} for text, label in rows]


def test_a_labelled_file_keeps_its_labels_and_says_why_rows_stayed(model, tmp_path):
    with (tmp_path / "reviews.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *REVIEWS])
    output = tmp_path / "more.csv"
    result = analyze(
        "augment", "--model", model, "--corpus", tmp_path / "reviews.csv", "-o", output
    )
    first, second = csv.DictReader(output.read_text().splitlines())
    assert (first["text"], first["label"], first["example_id"]) == (
        "The physician came.",
        "good",
        "1",
    )
    assert (second["label"], second["original"]) == ("bad", REVIEWS[1][0])
    assert json.loads(first["replacements"])[0]["word"] == "doctor"
    assert "2 new examples from 2 of the 5 original examples" in result.stdout
    assert "1 unchanged: they have only protected words" in result.stderr
    assert "2 unchanged: no substitute reached the minimum score" in result.stderr


def test_rows_are_spread_over_examples_and_swaps(augment):
    rows = [(f"The big one is by the {thing}.", "") for thing in ("tree", "sofa")]
    made, _ = augment(labelled(rows), "--rows", 2)
    assert len({row["example_id"] for row in made}) == 2
    made, result = augment(labelled(rows), "--rows", 50)
    assert sorted(row["replacements"][0]["synonym"] for row in made) == ["couch"] + ["enormous"] * 2
    assert "only 3 of the 50 rows" in result.stderr


def test_either_side_of_a_pair_can_vary(augment):
    pair = [{"source": "The sofa fell.", "target": "The doctor came."}]
    (row,), _ = augment(pair, "--side", "source")
    assert (row["source"], row["target"], row["original"]) == (
        "The couch fell.",
        "The doctor came.",
        "The sofa fell.",
    )
    (row,), _ = augment(pair)
    assert (row["source"], row["target"]) == ("The sofa fell.", "The physician came.")
    _, result = augment(labelled(), "--side", "source")
    assert (result.exit_code, "needs data with a source" in result.stderr) == (2, True)


def test_a_prompt_never_changes(augment):
    turns = [
        {"role": "user", "content": "A sofa?"},
        {"role": "assistant", "content": "Ask a doctor about it."},
    ]
    (row,), _ = augment([{"messages": turns}], "--replacements", 2)
    assert [turn["content"] for turn in row["messages"]] == ["A sofa?", "Ask a physician about it."]


def test_a_list_is_inflected_and_its_unused_pairs_are_named(augment, tmp_path):
    (tmp_path / "list.txt").write_text("doctor, physician\nsore throat, gullet\nzebra, horse\n")
    rows = labelled([("The doctors sat on the sofa.", ""), ("The sofa fell.", "")])
    made, result = augment(rows, "--synonyms", tmp_path / "list.txt")
    assert [row["text"] for row in made] == ["The physicians sat on the sofa."]
    assert (
        "2 of the 3 listed pairs were never used: sore throat/gullet, zebra/horse" in result.stderr
    )


def test_terms_and_compounds_stay(augment, tmp_path):
    (tmp_path / "terms.txt").write_text("big tree\ncouch\n")
    rows = ["The big tree fell.", "The sofa fell.", "The throat fell.", "The horse doctor came."]
    made, _ = augment([*rows, "The doctor came."], "--terms", tmp_path / "terms.txt")
    assert [row["text"] for row in made] == ["The physician came."]


def test_rows_gives_fewer_rows_when_the_entailment_model_rejects_some(augment, entailment):
    entailment.rejected = {"couch"}
    made, result = augment(["The sofa fell.", "The doctor came."], "--rows", 2)
    assert [row["text"] for row in made] == ["The physician came."]
    assert "only 1 of the 2 rows" in result.stderr


def test_the_entailment_model_reads_the_sentence_and_not_the_row(augment, entailment):
    long = "It is not here. " * 200
    (row,), _ = augment([f"{long}A big one fell. {long}"])
    assert row["text"] == f"{long}An enormous one fell. {long}"
    assert entailment.read == [("A big one fell.", "An enormous one fell.")]


def test_without_the_entailment_model_no_word_changes(augment, monkeypatch):
    def offline(name, options):
        raise RanklensError(f"cannot load {name} in {options.dtype}")

    monkeypatch.setattr("analyze.models.entailment.EntailmentModel", offline)
    made, result = augment(labelled(), "--entailment-model", "my/nli", "--dtype", "bfloat16")
    assert (made, result.exit_code) == ([], 0)
    assert "not available: cannot load my/nli in bfloat16" in result.stderr


def test_a_dump_gives_its_training_rows_and_no_held_out_one(model, tmp_path):
    train = [Sentence("▁x", "▁The ▁doctor ▁came ."), Sentence("▁y", "▁The ▁sofa ▁fell .")]
    held_out = [Sentence("▁y", "▁The ▁couch ▁fell ."), Sentence("▁z", "▁A ▁big ▁tree .")]
    write_dump(tmp_path / "dump", [("train", train), ("eval", held_out)])
    result = analyze("augment", tmp_path / "dump", "--model", model, "-o", tmp_path / "more.jsonl")
    assert json.loads((tmp_path / "more.jsonl").read_text())["target"] == "The physician came."
    assert "1 unchanged: each new row would repeat" in result.stderr


def test_a_model_that_cannot_read_the_text_is_refused(augment):
    _, result = augment(labelled([("美丽的风景让游客感动。", "")]))
    assert (result.exit_code, "cannot read the text" in result.stderr) == (2, True)
