"""The checks that read row hashes, and the one that reads the loss's course."""

import random
import re

import pytest
import torch

import analyze
from dumper import Dumper
from tests.analyze.checks.helpers import (
    BOS,
    EOS,
    PIECES,
    SPECIAL_IDS,
    causal_batch,
    check,
    record,
    sentence,
)
from tests.analyze.checks.rules.chats import assert_named

rng = random.Random(0)
ROWS = [sentence(rng) for _ in range(1600)]


def run(path, rows, held=(), size=16, metrics=None, **options):
    """The findings of a run through `rows` in order. `held` is evaluated at its end."""
    torch.manual_seed(0)
    options = {"task": "causal", "every": 16, "spikes": 0, "top_k": 1} | options
    with Dumper(path, PIECES, special_ids=SPECIAL_IDS, **options) as dump:

        def record(step, rows, **options):
            batch = causal_batch(list(rows))
            dump.record(step, batch, torch.randn(*batch["labels"].shape, len(PIECES)), **options)

        for step, at in enumerate(range(0, len(rows), size), 1):
            record(step, rows[at : at + size], metrics=metrics and metrics(step))
        if held:
            record(step, held, split="eval")
    return check(path).findings


def shown(finding):
    """The ids of a finding's example."""
    pieces = re.findall(r"</?s>|\w+", str(finding.example.lines[0]))
    return [PIECES.index(piece if "<" in piece else f"▁{piece}") for piece in pieces]


def shuffled(rows, seed=0):
    return random.Random(seed).sample(rows, len(rows))


def epochs(rows, count):
    return [row for seed in range(count) for row in shuffled(rows, seed)]


@pytest.mark.parametrize(("shared", "severity"), [(64, "error"), (12, "warning"), (1, None)])
def test_held_out_rows_are_looked_up_among_all_training_rows(tmp_path, shared, severity):
    findings = run(tmp_path, ROWS[:320], ROWS[320 - shared :][:64])
    expected = [("eval-in-train", severity, shared, 64)] if severity else []
    assert [(f.code, f.severity, f.affected, f.examined) for f in findings] == expected
    assert all(shown(finding) in ROWS[320 - shared : 320] for finding in findings)


def test_data_that_starts_again_shows_a_repeated_row_from_a_step_that_was_recorded(tmp_path):
    (finding,) = run(tmp_path, ROWS[:96] + ROWS[:480])
    assert_named(finding, "data-repeated", "error", "starts from the beginning")
    assert shown(finding) in ROWS[:96]


@pytest.mark.parametrize("fraction", [0, 0.15])
def test_a_fraction_of_unrelated_pairs_is_found_and_counted(tmp_path, fraction):
    rng = random.Random(0)

    def text():
        return rng.choices(range(5, 35), k=rng.randrange(4, 10))

    sources = [text() for _ in range(640)]
    targets = [[id_ + 30 for id_ in (text() if rng.random() < fraction else s)] for s in sources]
    torch.manual_seed(0)
    with Dumper(tmp_path, PIECES, special_ids=SPECIAL_IDS, task="seq2seq", every=1) as dump:
        for step, at in enumerate(range(0, 640, 64), 1):
            batch = causal_batch([[*ids, EOS] for ids in sources[at : at + 64]])
            batch["labels"] = causal_batch([[*ids, EOS] for ids in targets[at : at + 64]])["labels"]
            dump.record(step, batch, torch.randn(*batch["labels"].shape, len(PIECES)))
    found = [
        f.affected / f.examined for f in check(tmp_path).findings if f.code == "pairs-unrelated"
    ]
    assert found == ([pytest.approx(fraction, abs=0.06)] if fraction else [])


@pytest.mark.parametrize(
    ("rows", "severity", "words"),
    [
        (shuffled(ROWS[:66] + ROWS[:1] * 30), "warning", "occurs 31 times"),
        (shuffled(ROWS[:300] * 2), "warning", "each occurs 2 times"),
        (shuffled(ROWS[:600] + ROWS[:200]), "warning", "each occurs 2 times"),
        (ROWS[:16] * 24, "note", "same 16 examples"),
    ],
)
def test_copies_of_rows_are_named(tmp_path, rows, severity, words):
    (finding,) = run(tmp_path, rows)
    assert_named(finding, "rows-duplicated", severity, words)
    assert rows.count(shown(finding)) > 1


@pytest.mark.parametrize(
    "rows",
    [
        epochs(ROWS[:760], 2),
        epochs(ROWS[:100], 6)[:530],
        random.Random(1).choices(ROWS[:500], k=800),
        random.Random(2).choices(ROWS, k=800),
    ],
)
def test_epochs_and_draws_with_replacement_are_silent(tmp_path, rows):
    assert run(tmp_path, rows, size=24) == ()


def test_the_end_of_an_epoch_is_no_repeat_although_its_last_rows_open_the_next(tmp_path):
    rows = ROWS[:760] + shuffled(ROWS[720:760]) + shuffled(ROWS[:720]) + epochs(ROWS[:760], 1)
    assert run(tmp_path, rows, size=24) == ()


def test_a_string_that_was_taken_for_a_list_gives_rows_of_one_token(tmp_path):
    (finding,) = run(tmp_path, [[BOS, row[2], EOS] for row in ROWS[:64]])
    assert_named(finding, "data-implausible", "warning", "single token")


def course(level, name="loss", **others):
    noise = random.Random(0)
    return lambda step: (
        {name: level(step) * noise.gauss(1, 0.03)} | {key: f(step) for key, f in others.items()}
    )


@pytest.mark.parametrize(
    ("metrics", "words"),
    [
        (course(lambda step: 3 + (step >= 50)), "Nothing else"),
        (course(lambda step: 3 - (step >= 50)), "the loss changes from"),
        (course(lambda step: 3 + (step >= 50), lr=lambda step: 1 + 9 * (step >= 50)), "1 to 10"),
        (
            course(
                lambda step: 1 + 9 * (step >= 50), "grad_norm", loss=lambda step: 3 - step / 200
            ),
            "gradient norm",
        ),
    ],
)
def test_a_lasting_jump_is_placed_and_described(tmp_path, metrics, words):
    (finding,) = run(tmp_path, ROWS, metrics=metrics)
    assert_named(finding, "unexplained-change", "warning", words)
    assert finding.first_step == 50


def test_a_jump_names_the_source_that_left_the_mix(tmp_path):
    def source(row, first):
        return [BOS, *(first + id_ % 30 for id_ in row[2:-1]), EOS]

    rows = [source(row, 5 if n % 2 or n >= 784 else 35) for n, row in enumerate(ROWS)]
    (finding,) = run(tmp_path, rows, metrics=course(lambda step: 3 + (step >= 50)))
    assert_named(finding, "unexplained-change", "warning", "the mix of tokens")


@pytest.mark.parametrize(
    ("rows", "level"),
    [
        (ROWS, lambda step: 2 + 6 * 0.9**step),
        (ROWS, lambda step: 3 + 4 * (step in (50, 51))),
        (ROWS, lambda step: 3 + step % 2),
        (epochs(ROWS[:528], 3), lambda step: 3 - (step - 1) // 33),
    ],
)
def test_learning_spikes_and_the_steps_of_epochs_are_no_change(tmp_path, rows, level):
    assert run(tmp_path, rows, metrics=course(level)) == ()


def test_a_jump_is_a_symptom_of_a_fault_that_starts_there(tmp_path):
    rows = ROWS[:784] + [[BOS, *row] for row in ROWS[784:]]
    (finding,) = run(tmp_path, rows, metrics=course(lambda step: 1 + 9 * (step >= 50), "grad_norm"))
    assert (finding.code, finding.symptoms) == ("bos-doubled", ("unexplained-change",))


def test_a_selection_that_begins_within_an_epoch_has_no_duplicates(tmp_path):
    rng = random.Random(0)
    rows = [sentence(rng) for _ in range(160)]
    epochs = iter([row for _ in range(6) for row in rng.sample(rows, len(rows))])
    record(tmp_path, lambda *_: next(epochs), steps=60)
    part = analyze.diagnose(analyze.load(tmp_path, steps=(25, None), cache=False))
    assert "rows-duplicated" in part.passed
