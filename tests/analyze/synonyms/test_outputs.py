import csv
import json

import polars as pl
import pytest
from click.testing import CliRunner

import analyze
from analyze.cli import main
from analyze.errors import RanklensError
from analyze.report.sections.synonyms import section
from analyze.synonyms.build import find_synonyms
from analyze.synonyms.files import render
from reports.document import Table, linked_keys
from reports.jsontext import to_json
from tests.analyze.report.helpers import view
from tests.analyze.synonyms.helpers import Sentence, pair, read_pairs, unordered, write_dump


def run(dump, *arguments):
    return CliRunner().invoke(main, ["synonyms", str(dump.path), *map(str, arguments)])


def test_a_pipe_gets_tsv_best_first_and_the_verdict_goes_to_stderr(translator):
    result = run(translator)
    rows = list(csv.DictReader(result.stdout.splitlines(), delimiter="\t"))
    scores = [float(row["score"]) for row in rows]
    assert list(rows[0])[:3] == ["word", "synonym", "score"]
    assert len(scores) > 2 and scores == sorted(scores, reverse=True)
    assert {row["dump_trust"] for row in rows} == {"fair"}
    assert "have the [car → automobile]" in result.stdout
    assert result.stderr.startswith("Reliability of these synonyms: fair.")


@pytest.mark.parametrize("suffix", [".tsv", ".jsonl", ".txt"])
def test_each_format_reads_back_and_says_how_far_to_trust_it(tmp_path, translator, suffix):
    path = tmp_path / f"out{suffix}"
    assert run(translator, "-o", path).exit_code == 0
    pairs = {frozenset(found) for found in read_pairs(path)}
    assert pair("sofa", "couch") in pairs
    assert (pair("tea", "coffee") in pairs) == (suffix != ".txt")
    assert "fair" in path.read_text(encoding="utf-8")


def test_word_looks_up_any_form(translator):
    rows = run(translator, "--word", "Couches", "--format", "jsonl").stdout.splitlines()
    (row,) = map(json.loads, rows)
    assert (row["word"], row["synonym"]) == ("couch", "sofa")
    example = row["examples"][0]
    assert example["text"][example["start"] :].startswith(example["word"])


@pytest.mark.parametrize(
    ("word", "reason"), [("Mary", "a name"), ("zebra", "does not occur"), ("house", "occurs")]
)
def test_a_word_without_synonyms_is_explained(translator, word, reason):
    result = run(translator, "--word", word)
    assert result.exit_code == 0 and reason in result.stderr


def test_wrong_calls_name_the_cause_and_lose_nothing(tmp_path, translator):
    terms = tmp_path / "terms.txt"
    terms.write_text("heart attack\n")
    for arguments, message in (
        (["--terms", terms, "-o", terms], "is an input"),
        (["-o", tmp_path / "out.xlsx"], "one of .tsv"),
        (["--terms", tmp_path / "missing.txt"], "missing.txt"),
    ):
        result = run(translator, *arguments)
        assert result.exit_code == 2 and message in result.stderr
    assert terms.read_text() == "heart attack\n"


def test_users_text_stays_text(tmp_path, thesaurus):
    example = {"example_id": "=1", "key": "k", "word": "a", "candidate": "b"}
    example |= {"before": '=cmd|"x"\t\x1b[2J', "after": "\n\u2028"}
    pairs = (
        find_synonyms(mined=thesaurus)
        .pairs.head(1)
        .with_columns(word=pl.lit("=A,B=>C"), synonym=pl.lit("#x"), examples=pl.Series([[example]]))
    )
    header, row = csv.reader(render(pairs, thesaurus.trust, "tsv").splitlines(), delimiter="\t")
    assert len(row) == len(header)
    assert not any(cell.startswith("=") or "\x1b" in cell for cell in row)
    for kind, name in (("tsv", "a.tsv"), ("jsonl", "a.jsonl"), ("solr", "a.txt")):
        (tmp_path / name).write_text(render(pairs, thesaurus.trust, kind), encoding="utf-8")
        assert read_pairs(tmp_path / name) == [("=A,B=>C", "#x")]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.csv", "\ufeffScore;Synonym;Word\r\n0,5;Wagen;Gefährt\r\n;;\r\n".encode()),
        ("a.txt", "My list\nword\tsynonym\nGefährt\tWagen\n".encode("utf-16")),
        ("a.tsv", "Gefährt\tWagen\n\n".encode()),
        ("a.txt", "# mine\nGefährt => Wagen".encode()),
    ],
)
def test_an_edited_list_reads_as_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_pairs(tmp_path / name) == [("Gefährt", "Wagen")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.tsv", "a\tb\nc\n"),
        ("a.tsv", "\nsynonym\tscore\na\t1"),
        ("a.txt", "a, b\nc =>"),
        ("a.jsonl", '\n{"word": 1}'),
    ],
)
def test_a_broken_list_names_its_line(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(RanklensError, match="line 2"):
        read_pairs(tmp_path / name)


def test_the_section_lists_pairs_and_links_to_their_examples(translator, thesaurus):
    part = section(view(translator))
    assert unordered(pl.DataFrame(part.data["pairs"])) == unordered(thesaurus.pairs)
    assert set(linked_keys(part.blocks)) == {row[0]["key"] for row in thesaurus.pairs["examples"]}


def test_a_link_marks_the_word_of_its_row(translator):
    document = analyze.build_report(translator)._document
    held = {example.key: example for example in document.examples}
    [table] = [block for block in section(view(translator)).blocks if isinstance(block, Table)]
    for _, word, _, _, link in (row[-1] for row in table.rows):
        [labels] = [line.tokens for line in held[link.key].lines if line.role == "labels"]
        assert "".join(t.text for t in labels if t.position in link.positions).strip() == word.text


def test_the_section_holds_no_words_without_text(translator):
    page = to_json(analyze.build_report(translator, text=False)._document)
    assert "fair" in page and "sofa" not in page


@pytest.mark.parametrize("task", ["seq2seq", "causal", "masked"])
@pytest.mark.parametrize("split", ["train", "eval"])
def test_the_section_of_a_dump_without_words_says_so(tmp_path, task, split):
    dump = write_dump(tmp_path, [[Sentence("", ". !", masked=(0,))]], task, split)
    part = section(view(dump))
    assert part.data["pairs"] == []
    assert part.data.keys() == {"trust", "notes", "first_step", "pairs"}
    assert "No pair" in repr(part.blocks) or "No near-synonyms were searched for" in repr(
        part.blocks
    )
