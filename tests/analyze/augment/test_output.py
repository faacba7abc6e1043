"""The columns and ids of the new rows, and a run that is stopped."""

import json
import signal

import pytest

from analyze.augment.pipeline import Pipeline
from tests.analyze.augment.helpers import augment_rows

LIST = "heart attack\tmyocardial infarction\n"
TEXT = "Ann had a heart attack in Rome"
NEW = "Ann had a myocardial infarction in Rome"
ADDED = {"id", "example_id", "original", "replacements", "row"}


@pytest.mark.parametrize(
    "columns",
    [
        {"tokens": TEXT.split(), "ner_tags": [1, 0, 0, 3, 4, 0, 5]},
        {"gold": "B-PER O O B-DIS I-DIS O B-LOC"},
        {"input_ids": [101, 5, 18, 7, 40, 41, 9, 77, 102]},
        {"pieces": ["▁Ann", "▁had", "▁a", "▁he", "art", "▁attack", "▁in", "▁Rome"]},
        {"entities": [{"start": 26, "end": 30, "type": "place"}]},
        {"label": [[26, 30, "place"]]},
        {"spanStart": 26},
        {"alignment": "0-0 1-1 3-2"},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_a_column_that_would_go_stale_is_refused(tmp_path, columns):
    made, result = augment_rows(tmp_path, [{"text": TEXT} | columns], listed=LIST)
    assert (made, result.exit_code) == ([], 2)
    assert f"column {next(iter(columns))!r} has" in result.stderr


def test_other_columns_are_copied(tmp_path):
    own = {"topics": ["health", "travel"], "classes": [0, 1] * 6, "start_ms": 91_000, "stars": 4}
    (row,), _ = augment_rows(tmp_path, [{"text": TEXT} | own], listed=LIST)
    assert row.items() >= (own | {"text": NEW}).items()


def test_lengths_follow_the_text_and_the_output_can_be_augmented_again(tmp_path):
    row = {"text": TEXT, "length": len(TEXT), "word_count": 7}
    (new,), _ = augment_rows(tmp_path, [row], listed="heart attack\tinfarct\n")
    assert (new["length"], new["word_count"]) == (len(new["text"]), 6)
    (again,), _ = augment_rows(tmp_path, [new], listed="Rome\tRoma\n")
    assert again["text"] == "Ann had an infarct in Roma"


def test_a_prompt_changes_in_both_answers_of_a_preference_pair(tmp_path):
    def row(prompt):
        asked = {"role": "user", "content": prompt}
        chosen, rejected = ([asked, {"role": "assistant", "content": a}] for a in ("Oh.", "Ha."))
        return {"prompt": prompt, "chosen": chosen, "rejected": rejected}

    (new,), _ = augment_rows(tmp_path, [row(TEXT)], "--side", "source", listed=LIST)
    assert {name: new[name] for name in row(NEW)} == row(NEW)


def test_a_piece_of_the_text_that_another_column_quotes_stays(tmp_path):
    rows = [{"text": TEXT, "entity": entity} for entity in ("heart attack", "Rome")]
    made, _ = augment_rows(tmp_path, rows, listed=LIST)
    assert [(row["text"], row["entity"]) for row in made] == [(NEW, "Rome")]


def test_offsets_are_refused_only_if_their_text_would_change(tmp_path):
    answers = {"text": ["Rome"], "answer_start": [9]}
    row = {"context": "It is in Rome.", "question": "Where was the heart attack?"}
    rows, side = [row | {"answers": answers}], ("--side", "source")
    _, result = augment_rows(tmp_path, rows, *side, listed=LIST)
    assert result.exit_code == 2 and "offsets" in result.stderr
    (new,), _ = augment_rows(tmp_path, rows, *side, "--columns", "question,answers", listed=LIST)
    assert (new["question"], new["answers"]) == ("Where was the myocardial infarction?", answers)


@pytest.mark.parametrize("ids", [(7, 3), ("7", "3"), ("a-1", "a-2")])
def test_new_rows_have_new_ids_of_the_same_type(tmp_path, ids):
    rows = [{"id": id_, "text": f"{TEXT} or {city}"} for id_, city in zip(ids, "XY", strict=True)]
    made, _ = augment_rows(tmp_path, rows, "--copies", 2, listed=LIST + "heart attack\tinfarct\n")
    new = [row["id"] for row in made]
    assert len({*new, *ids}) == 6 and {type(id_) for id_ in new} == {type(ids[0])}
    assert [row["row_id"] for row in made] == [str(id_) for id_ in ids for _ in range(2)]


@pytest.mark.parametrize("side", ["source", "target"])
def test_rows_with_and_without_a_system_prompt_keep_the_files_columns(tmp_path, side):
    texts = ("Who was ill?", TEXT) if side == "target" else (TEXT, "I am sorry to hear that.")
    row = dict(zip(("instruction", "output"), texts, strict=True))
    made, _ = augment_rows(
        tmp_path, [row | {"system": "Be kind."}, row], "--side", side, listed=LIST
    )
    assert [set(new) - ADDED for new in made] == [{*row, "system"}] * 2
    assert all(NEW in new.values() and new["original"] == TEXT for new in made)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_run_keeps_its_rows(tmp_path, monkeypatch, number):
    def stopped(pipeline, run=Pipeline.run):
        yield next(run(pipeline))
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        signal.raise_signal(number)

    monkeypatch.setattr(Pipeline, "run", stopped)
    made, result = augment_rows(tmp_path, [f"{TEXT} in {n}" for n in range(50)], listed=LIST)
    assert (result.exit_code, len(made)) == (130, 32)
    assert "has the 32 new examples made so far" in result.stderr


def test_rows_are_saved_during_a_long_run(tmp_path, monkeypatch):
    saved = []

    def watched(pipeline, run=Pipeline.run):
        for step in run(pipeline):
            yield step
            saved.append(list(map(json.loads, (tmp_path / "more.jsonl").read_bytes().splitlines())))

    monkeypatch.setattr(Pipeline, "run", watched)
    monkeypatch.setattr("analyze.augment.output._SAVE_SECONDS", 0)
    made, _ = augment_rows(tmp_path, [f"{TEXT} in {n}" for n in range(50)], listed=LIST)
    assert saved[0] == made[:32]
