"""Progress, suspects and confusion, on runs whose truth is known."""

import pytest

import analyze
from analyze.objectives.classes import confusions
from analyze.stats.learning import assess_learning
from analyze.suspects.objectives import find_objective_suspects
from tests.analyze.objectives import helpers as h


def rising(done):
    return done


def level(done):
    return 0.01


PROGRESS = {
    "learning": (rising, level, None),
    "worse": (level, rising, None),
    "unclear": (level, level, None),
    "setback": (lambda done: 1.1 - abs(2 * done - 1), level, None),
    "overfitting": (rising, level, lambda done: 1.2 - done),
}


@pytest.mark.parametrize("status", PROGRESS)
def test_the_margin_decides(tmp_path, status):
    chosen, rejected, held_out = PROGRESS[status]
    dump = analyze.load(h.preferences(tmp_path / "d", chosen, rejected, held_out=held_out))
    found = assess_learning(dump)
    assert found.status == status
    late = sum(chosen(step / 30) - rejected(step / 30) for step in range(25, 31)) / 6
    assert (found.trend.end.first_step, found.trend.end.value) == (
        25,
        pytest.approx(late, abs=0.04),
    )
    assert find_objective_suspects(dump).weak == (status not in ("learning", "overfitting"))


def test_swapped_pairs_are_the_suspects_with_their_text_though_never_recorded(tmp_path):
    dump = analyze.load(h.preferences(tmp_path / "d", rising, level, swapped=[13, 30]))
    assert "13" not in dump.records.collect()["example_id"]
    found = find_objective_suspects(dump)
    rows = {row["example_id"]: row for row in found.first(found.flagged).to_dicts()}
    assert (set(rows), found.ranked.height) == ({"13", "30"}, 40)
    texts = [rows["13"][side] for side in ("source", "text", "rejected")]
    assert texts == ["w6 w14 w21", "w6 w14 w21", "w10 w21 w32"]


def test_unpaired_answers_are_no_suspects_for_sinking_with_all_others(tmp_path):
    sinking = (lambda done: -done), (lambda done: -3 * done)
    dump = analyze.load(h.preferences(tmp_path / "d", *sinking, swapped=[13], paired=False))
    assert assess_learning(dump).trend.improved
    found = find_objective_suspects(dump)
    assert found.first(found.flagged).select("example_id", "chosen").rows() == [("13", True)]


def test_a_prompt_that_never_earns_anything_is_found_without_ids(tmp_path):
    dump = analyze.load(h.rewards(tmp_path / "d", lambda done: 0.1 + 0.7 * done, hopeless=[13]))
    assert assess_learning(dump).status == "learning"
    found = find_objective_suspects(dump)
    assert found.ranked.height == 20
    assert found.first(found.flagged).select("source", "sightings").rows() == [("w6 w14 w21", 24)]


@pytest.mark.parametrize("task", ["classification", "tagging"])
def test_wrong_labels_are_the_suspects_and_the_mistakes(tmp_path, task):
    dump = analyze.load(h.classes(tmp_path / "d", task, wrong=[4]))
    found = find_objective_suspects(dump)
    (row,) = found.first(found.flagged).to_dicts()
    truth = int(task == "tagging")  # of the word w4, or w5
    assert (row["example_id"], row["text"], row["sightings"]) == ("4", "w4 w5 w6 w7", 6)
    assert (row["label"], row["suggested"]) == (h.CLASSES[truth + 1], h.CLASSES[truth])
    place = row.get("word"), row.get("word_start")
    assert place == (("w5", 3) if task == "tagging" else (None, None))
    (late,) = confusions(dump)
    assert (late.first_step, late.last_step) == (10, 12)
    mistakes = [row for row in late.counts.rows() if row[0] != row[1]]
    assert mistakes == [(truth + 1, truth, 2)]
    assert not found.weak


def test_a_classifier_that_knows_nothing_is_not_believed(tmp_path):
    assert find_objective_suspects(analyze.load(h.classes(tmp_path / "d", skill=0.0))).weak
