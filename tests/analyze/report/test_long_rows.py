import pytest
import torch

import analyze
from analyze.examples.decoded import key_column
from analyze.report.blocks.examples import display
from tests.analyze.report.helpers import batch, cli, logits, recorder


@pytest.fixture(scope="module", params=["causal", "seq2seq"])
def path(request, tmp_path_factory):
    """One row of 3,000 tokens, which the model knows but for those from 2,000 to 2,063."""
    folder, fed = tmp_path_factory.mktemp("long"), batch(1, rows=1, length=3_000)
    skill = torch.full((1, 3_000, 1), 9.0)
    skill[0, 2_000:2_064] = -3
    scores = logits(fed["labels"], skill).roll(-(request.param == "causal"), 1)
    with recorder(folder, task=request.param) as dump:
        dump.record(1, fed, scores)
    return folder


def test_a_long_row_is_cut_to_its_worst_or_its_marked_part(path):
    dump = analyze.load(path)
    records = dump.records.collect()
    key = records.select(key_column()).item()

    def labels(example):
        [line] = [line for line in example.lines if line.role == "labels"]
        return [(t.position, t.text.strip(), t.score and t.score.rank) for t in line.tokens]

    whole = labels(display(dump, records)[0])
    for focus, first in (({}, 1_950), ({key: 500}, 450), ({key: 2_999}, 2_800)):
        [example] = display(dump, records, limit=200, focus=focus)
        assert (example.key, labels(example)) == (key, whole[first : first + 200])
        assert example.note.en == f"Showing tokens {first + 1:,}–{first + 200:,} of 3,000."


def test_show_says_that_it_cut_a_row(path):
    shown = cli("show", path, "--tokens", 40).stdout
    assert "Showing tokens 1,991–2,030 of 3,000." in shown and "--tokens 0 shows all" in shown
