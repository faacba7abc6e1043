"""The report and the commands follow the objective."""

import json

import pytest
from click.testing import CliRunner

import analyze
from analyze.cli import main
from reports.terminal import print_blocks
from tests.analyze.objectives import helpers as h


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("objectives")
    h.preferences(folder / "preferences", lambda d: -0.02 * d, lambda d: -d, swapped=[13, 30])
    h.rewards(folder / "rewards", lambda done: 0.1 + 0.7 * done, hopeless=[13])
    h.classes(folder / "classes", "tagging", wrong=[4])
    return folder


def run(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)))


SAID = {
    "preferences": [
        "Reward margin",
        "steps 25–30",
        "the model reverses: 2 of 40",
        "Rejected (reward -",
    ],
    "rewards": ["Truncated completions", "Advantage", "always got a low reward: 1 of 20"],
    "classes": ["体育", "predictions in columns", "w4/体育 w5/<b>arts", "looks wrong: 1 of 32"],
}


@pytest.mark.parametrize("name", SAID)
def test_the_report_has_the_objectives_section_and_can_be_shared(dumps, name, capsys, monkeypatch):
    def printed(report):
        print_blocks([*report._document.blocks, *report._document.examples[:200]])
        return repr(report) + capsys.readouterr().out

    monkeypatch.setenv("COLUMNS", "400")
    report = analyze.build_report(dumps / name)
    assert report.data[name] and "synonyms" not in report.data
    assert report.data["summary"]["severity"] is None
    assert name == "classes" or report.data["summary"]["learning"] == "learning"
    page = printed(report)
    assert [text for text in SAID[name] if text not in page] == []

    shared = analyze.build_report(dumps / name, text=False)
    told = json.dumps(shared.data, ensure_ascii=False) + printed(shared)
    assert shared.data[name]
    assert [text for text in ("w14", "w5", "体育", "science") if text in told] == []


@pytest.mark.parametrize(
    ("name", "first"), [("preferences", "reversed"), ("classes", "wrong-label")]
)
def test_suspects_are_listed_and_written(tmp_path, dumps, name, first):
    result = run("suspects", dumps / name, "-o", tmp_path / "all.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "all.jsonl").read_text("utf-8").splitlines()]
    assert f"{sum(row['suspect'] for row in rows)} of {len(rows)}." in result.output
    assert (rows[0]["reason"], rows[-1]["reason"]) == (first, None)
    assert rows[0]["text"]


@pytest.mark.parametrize("command", ["synonyms", "augment", "soft-labels"])
def test_rejected_answers_never_become_training_data(tmp_path, dumps, command):
    output = tmp_path / ("out.parquet" if command == "soft-labels" else "out.tsv")
    result = run(command, dumps / "preferences", "-o", output)
    assert (result.exit_code, output.exists()) == (2, False)
    assert "was trained on preferences" in result.output
