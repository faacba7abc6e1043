import csv
import json

import pytest

from analyze.glossary.reading import read_glossary
from analyze.glossary.translations import AlignedCorpus
from tests.analyze.models.helpers import analyze
from tests.analyze.synonyms.parallel import parallel_rows, write_rows

ROWS = parallel_rows()


def rows_with(text):
    return [number for number, (_, target) in enumerate(ROWS, 1) if text in target]


@pytest.fixture
def corpus(tmp_path):
    return write_rows(tmp_path / "pairs.tsv", ROWS)


def test_translations_are_counted_and_the_least_consistent_term_is_first(corpus, tmp_path):
    assert analyze("glossary", "--corpus", corpus, "-o", tmp_path / "out.jsonl").exit_code == 0
    lines = (tmp_path / "out.jsonl").read_text(encoding="utf-8").splitlines()
    written = list(map(json.loads, lines))
    throat = [(r["translation"], r["count"], r["rows"]) for r in written if "throat" in r["term"]]
    assert throat == [("咽痛", 16, rows_with("咽痛")), ("喉咙痛", 8, rows_with("喉咙痛"))]
    consistency = [row["consistency"] for row in written]
    assert consistency == sorted(consistency) and (consistency[0], consistency[-1]) == (0.5, 1)


def test_a_glossary_lists_the_rows_that_depart_from_it(corpus, tmp_path):
    glossary = "Sore throats,咽痛\nradiotherapy,放療;放射治疗\nzebra,斑马\n"
    (tmp_path / "glossary.csv").write_text(glossary, encoding="utf-8")
    result = analyze("glossary", "--corpus", corpus, "--terms", tmp_path / "glossary.csv")
    written = list(csv.DictReader(result.stdout.splitlines(), delimiter="\t"))
    assert [int(row["row"]) for row in written] == rows_with("喉咙痛")
    assert {(row["expected"], row["found"]) for row in written} == {("咽痛", "喉咙痛")}
    assert "Checked 40 uses" in result.stderr and "zebra" in result.stderr


def test_the_longest_term_counts_and_inflections_are_allowed():
    rows = [
        (1, "The hard drives are full.", "Die Festplatten sind voll."),
        (2, "The drive is not there.", "Das Netzlaufwerk ist nicht da."),
        (3, "The drive is with you.", "Der Antrieb ist mit dir."),
    ]
    glossary = {"drive": ["Laufwerk"], "hard drive": ["Festplatte"]}
    departures, checked = AlignedCorpus.of(rows, glossary).departures()
    assert (departures["row"].to_list(), checked) == ([3], 3)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "STROKE\t卒中\nasthma\t哮喘\n"),
        ("a.csv", "id;中文;English;note\n1;卒中;stroke;brain\n2;哮喘;asthma;lung\n"),
        ("a.csv", "term,translation\nstroke,卒中\nasthma,哮喘\n"),
        ("a.txt", "# mine\nstroke = 卒中\nasthma = 哮喘\n"),
        ("a.txt", "卒中：stroke\n哮喘：asthma\n"),
        ("a.txt", "stroke 卒中\nasthma 哮喘\n"),
        ("a.json", '{"stroke": "卒中", "asthma": ["哮喘"]}'),
    ],
)
def test_a_glossary_is_read_in_either_direction(tmp_path, name, text):
    (tmp_path / name).write_text(text, encoding="utf-8")
    read = read_glossary(tmp_path / name, *zip(*ROWS, strict=True))
    assert read == {"stroke": ("卒中",), "asthma": ("哮喘",)}


def test_a_plain_list_chooses_the_terms(corpus, tmp_path):
    (tmp_path / "terms.txt").write_text("stroke\nnurse\n")
    result = analyze("glossary", "--corpus", corpus, "--terms", tmp_path / "terms.txt")
    written = {tuple(line.split("\t")[:2]) for line in result.stdout.splitlines()[1:]}
    assert written == {("stroke", "卒中"), ("nurse", "护士")}


def test_wrong_calls_name_the_cause_and_lose_nothing(corpus, tmp_path):
    (tmp_path / "notes.txt").write_text("One line.\nAnother line.\n")
    (tmp_path / "other.tsv").write_text("zebra\t斑马\nlion\t狮子\n", encoding="utf-8")
    before = corpus.read_bytes()
    for arguments, message in (
        (["--corpus", tmp_path / "notes.txt"], "a source and a target"),
        (["--corpus", corpus, "-o", corpus, "--overwrite"], "is an input"),
        (["--corpus", corpus, "-o", tmp_path / "other.tsv"], "--overwrite"),
        (["--corpus", corpus, "--terms", tmp_path / "other.tsv"], "none of its terms occurs"),
    ):
        result = analyze("glossary", *arguments)
        assert result.exit_code == 2 and message in result.stderr
    assert corpus.read_bytes() == before


def test_users_text_stays_text(tmp_path):
    corpus = write_rows(tmp_path / "pairs.tsv", [*ROWS, ("=1+1 asthma \x1b[2J", "@气喘")])
    (tmp_path / "glossary.tsv").write_text("asthma\t哮喘\n", encoding="utf-8")
    output = analyze("glossary", "--corpus", corpus, "--terms", tmp_path / "glossary.tsv").stdout
    assert "\t'=1+1" in output and "\t'@气喘" in output and "\x1b" not in output
