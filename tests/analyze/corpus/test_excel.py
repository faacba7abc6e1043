import io
import zipfile

import openpyxl
import pytest

from analyze.corpus import CorpusError
from analyze.corpus.lists import read_terms
from analyze.corpus.reader import open_corpus
from analyze.corpus.removal import without
from tests.analyze.corpus.helpers import texts

PAIRS = [(f'Take <row r="{n}">\n& go.', f"坐 {n} 路车。") for n in range(1, 7)]
ROWS = [("id", "English", "Chinese"), *((n, *pair) for n, pair in enumerate(PAIRS, 1))]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(output := io.BytesIO())
    return output.getvalue()


def test_the_sheet_with_the_data_is_read(read):
    corpus = read("a.xlsx", workbook(empty=[], about=[["Draft"]], pairs=[["Title"], [], *ROWS]))
    assert texts(corpus) == PAIRS
    assert (corpus.rows[0].line, corpus.rows[0].id) == (4, "1")
    assert "read the sheet 'pairs', and not 'about'" in corpus.notes[0]


def test_several_full_sheets_need_a_choice(read):
    content = workbook(old=ROWS, new=ROWS[:5])
    with pytest.raises(CorpusError, match=r"'old', 'new'.*--sheet"):
        read("a.xlsx", content)
    assert texts(read("a.xlsx", content, sheet="new")) == PAIRS[:4]
    with pytest.raises(CorpusError, match="has the sheets 'old', 'new'"):
        read("a.xlsx", content, sheet="newer")


def test_terms(tmp_path):
    rows = [("No", "Term", "Note"), (1, "1,2-dichloroethane", "a solvent"), (2, "肺炎")]
    (tmp_path / "a.xlsx").write_bytes(workbook(terms=rows))
    assert read_terms(tmp_path / "a.xlsx") == ("1,2-dichloroethane", "肺炎")


def test_removing_rows_changes_nothing_else(tmp_path):
    path = tmp_path / "a.xlsx"
    path.write_bytes(workbook(about=[["=1+1"]], pairs=ROWS))
    ((_, data),) = without(open_corpus(path), {1, 3, 4, 6}, {})
    assert list(openpyxl.load_workbook(io.BytesIO(data))["pairs"].values) == [
        ROWS[0], ROWS[2], ROWS[5],
    ]  # fmt: skip
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(io.BytesIO(data)) as new:
        changed = [name for name in old.namelist() if old.read(name) != new.read(name)]
    assert changed == ["xl/worksheets/sheet2.xml"]


def test_rows_are_not_removed_where_a_formula_would_break(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(workbook(pairs=[*ROWS, ["=SUM(A2:A7)"]]))
    with pytest.raises(CorpusError, match="has formulas"):
        list(without(open_corpus(tmp_path / "a.xlsx"), {1}, {}))
