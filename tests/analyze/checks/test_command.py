import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

import analyze
from analyze.checks import rules
from analyze.checks.catalog import CHECKS, CODES, FILES, SYMPTOMS
from analyze.cli import main
from analyze.report.sections.findings import section
from reports.jsontext import to_json
from tests.analyze.checks.helpers import mask_eos, record, strip_bos
from tests.analyze.report.helpers import view


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checked")
    record(folder / "healthy")
    record(folder / "warning", strip_bos)
    record(folder / "error", batch=mask_eos)
    return folder


def run(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)])


@pytest.mark.parametrize(
    ("name", "options", "status"),
    [
        ("healthy", ["--strict"], 0),
        ("warning", [], 0),
        ("warning", ["--strict"], 1),
        ("error", [], 1),
        ("error", ["--json"], 1),
        ("error", ["--strict", "--ignore", "eos-masked"], 0),
        ("error", ["--ignore", "bos-missing,eos-masked"], 0),
        ("absent", [], 2),
    ],
)
def test_exit_status(dumps, name, options, status):
    result = run(dumps / name, *options)
    assert result.exit_code == status
    assert result.exception is None or isinstance(result.exception, SystemExit)


def test_a_misspelled_code_is_refused_with_the_nearest(dumps):
    result = run(dumps / "error", "--ignore", "eos_masked")
    assert result.exit_code == 2
    assert "did you mean eos-masked?" in result.stderr


def test_json_holds_the_finding_and_the_skipped_checks(dumps):
    data = json.loads(run(dumps / "error", "--json").stdout)
    (finding,) = data["findings"]
    assert (finding["code"], finding["severity"]) == ("eos-masked", "error")
    assert (finding["affected"], finding["first_step"], finding["certainty"]) == (192, 1, "proof")
    assert finding["example"]["text"].endswith("⟦</s>⟧")
    assert all(item["code"] in CODES and item["reason"] for item in data["skipped"])


def test_the_terminal_shows_the_place_and_the_fix_in_both_languages(dumps):
    english = run(dumps / "error").stdout
    assert all(part in english for part in ("eos-masked", "</s>", "Usual fix", "could not run"))
    assert "常见修复" in run(dumps / "error", "--lang", "zh").stdout


def test_the_section_holds_no_text_when_asked(dumps):
    dump = analyze.load(dumps / "error")
    blocks = section(view(dump)).blocks
    assert blocks[0].level == "error" and "secret" in repr(blocks)
    hidden = analyze.build_report(dump, text=False)._document
    assert "secret" not in to_json(hidden) and "▪" not in repr(hidden.blocks)
    assert "secret" not in repr(analyze.diagnose(dump).to_data(text=False))
    assert section(view(dump, ignore=frozenset({"eos-masked"}))).top_data["findings"] == []


def test_the_catalogue_is_whole():
    assert len(set(CODES)) == len(CODES) >= 31
    assert {*SYMPTOMS, *(code for codes in SYMPTOMS.values() for code in codes)} <= set(CODES)
    for check in CHECKS:
        assert check.description
        assert all(re.search("[一-鿿]", phrase.zh) for phrase in (check.title, check.fix.loop))


def test_every_file_of_rules_is_run():
    files = [path.stem for path in Path(rules.__file__).parent.glob("[a-z]*.py")]
    assert sorted(name for names in FILES.values() for name in names) == sorted(files)
