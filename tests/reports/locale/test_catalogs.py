import ast
import pickle
import re
import shutil
from pathlib import Path
from string import Formatter

import polib
import pytest

import analyze
from reports import locale
from reports.locale import join_list, join_sentences, tr, trn
from reports.locale.update import update, wording

ROOT = Path(__file__).parents[3]


def blanks(text):
    return {name for _, name, _, _ in Formatter().parse(text) if name and name.isidentifier()}


@pytest.mark.parametrize("language", locale.languages()[1:])
def test_no_translation_is_missing_or_stale(language):
    entries = polib.pofile(str(locale.FOLDER / f"{language}.po")).translated_entries()
    found = {(entry.msgid, entry.msgid_plural, entry.msgctxt or "") for entry in entries}
    assert found == set(wording()), "run make generated, and translate"
    for entry in entries:
        for text in entry.msgstr_plural.values() or [entry.msgstr]:
            english = entry.msgid_plural or entry.msgid
            assert blanks(text) - {"n"} == blanks(english) - {"n"}, english


def test_all_wording_can_be_extracted_and_has_its_values():
    for path in [*(ROOT / "analyze").rglob("*.py"), *(ROOT / "reports").rglob("*.py")]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            name = getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""
            if name == "Phrase":
                assert "reports" in path.parts[-3:-1], f"{path}:{node.lineno} bypasses the catalog"
            if name in ("tr", "trn", "trc"):
                english = node.args[name != "tr"]
                assert isinstance(english, ast.Constant), f"{path}:{node.lineno}"
                given = {keyword.arg for keyword in node.keywords}
                if given and None not in given:
                    assert blanks(english.value) - {"n"} == given - {"n"}, f"{path}:{node.lineno}"


def test_a_phrase_is_said_in_each_language():
    counts = join_list(trn("{n} error", "{n} errors", n) for n in (1, 2))
    assert (counts.en, counts.zh) == ("1 error, 2 errors", "1 个错误、2 个错误")
    assert join_sentences(["{a}.", None, tr("Close")]).zh == "{a}.关闭"
    assert join_sentences(map(str, range(5000))).en == " ".join(map(str, range(5000)))


def test_a_phrase_is_a_value():
    assert {pickle.loads(pickle.dumps(tr("Step")))} == {tr("Step")}
    assert tr("step {n}", n=1) != tr("step {n}", n=2)


def test_a_new_language_is_one_catalog(tmp_path, monkeypatch):
    monkeypatch.setattr(locale, "FOLDER", shutil.copytree(locale.FOLDER, tmp_path / "locale"))
    assert update("pl") == len(wording())
    catalog = polib.pofile(str(locale.FOLDER / "pl.po"))
    for entry in catalog:
        entry.msgstr = "" if entry.msgid_plural else f"ż{entry.msgid}"
        entry.msgstr_plural = {form: f"{form}ż{entry.msgid}" for form in entry.msgstr_plural}
    catalog.save()
    assert [trn("{n} error", "{n} errors", n).say("pl")[0] for n in (1, 2, 5)] == ["0", "1", "2"]
    analyze.build_report(ROOT / "tests" / "format-1", lang="pl").save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert '<html lang="pl">' in page
    assert ">żOverview<" in page
    assert not re.search("(?<!ż)Findings", page)
