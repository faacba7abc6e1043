import gzip

import pytest

from analyze.corpus import CorpusError
from analyze.corpus.lists import read_terms
from tests.analyze.synonyms.helpers import read_pairs


def written(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "id,term\n1,sore throat\n2,cough\n"),
        ("a.csv", "Glossary\n\nNote;Term\nfrequent;sore throat\n;cough\n"),
        ("a.tsv", "R07.0\tsore throat\nR05\tcough\n"),
        ("a.json", '["sore throat", "cough"]'),
        ("a.jsonl", '{"id": "a", "term": "sore throat"}\n{"id": "b", "term": "cough"}'),
        ("a.txt.gz", gzip.compress(b"sore throat\ncough", mtime=0)),
    ],
)
def test_terms_come_from_their_column(tmp_path, name, content):
    assert read_terms(written(tmp_path, name, content)) == ("sore throat", "cough")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'word,synonyms\nquick,"fast, rapid"\n'),
        ("a.csv", "id,word,synonym 1,synonym 2\n1,quick,fast,rapid\n"),
        ("a.tsv", "quick\tfast\t0.9\nquick\trapid\t0.8\n"),
        ("a.jsonl", '{"word": "quick", "synonyms": ["fast", "rapid"]}'),
        ("a.json", '{"quick": ["fast", "rapid"]}'),
        ("a.txt", "lonely\nquick\t=>\tfast,\trapid\n"),
    ],
)
def test_a_word_with_several_synonyms(tmp_path, name, content):
    assert read_pairs(written(tmp_path, name, content)) == [("quick", "fast"), ("quick", "rapid")]


def test_a_line_of_solr_is_a_group(tmp_path):
    pairs = read_pairs(written(tmp_path, "a.txt", "quick,\tfast,\trapid\nlonely\n"))
    assert pairs == [("quick", "fast"), ("quick", "rapid"), ("fast", "rapid")]


SOLVENTS = ("1,2-dichloroethane", "N,N-dimethylformamide")
DISEASES = ("肺炎", "高血压")


@pytest.mark.parametrize(
    ("name", "content", "terms"),
    [
        ("a.txt", "aspirin,insulin", ("aspirin", "insulin")),
        ("a.csv", "aspirin, insulin\n", ("aspirin", "insulin")),
        ("a.txt", "aspirin\tinsulin", ("aspirin", "insulin")),
        ("a.txt", "vitamin A,B-cell,IL-2,5-HT", ("vitamin A", "B-cell", "IL-2", "5-HT")),
        ("a.txt", '"aspirin", "insulin"', ("aspirin", "insulin")),
        ("a.txt", "aspirin | insulin", ("aspirin", "insulin")),
        ("a.txt", "- aspirin\n- insulin\n", ("aspirin", "insulin")),
        ("a.txt", "1. aspirin\n2. 0.9% saline\n", ("aspirin", "0.9% saline")),
        ("a.txt", "肺炎，高血压。", DISEASES),
        ("a.txt", "1、肺炎\n2、高血压\n", DISEASES),
        ("a.csv", "term,source\ngout,WHO\n", ("gout",)),
        ("a.txt", "aspirin; insulin;\n", ("aspirin", "insulin")),
        ("a.txt", "肺炎、高血压\n", DISEASES),
        ("a.csv", "肺炎，高血压\n", DISEASES),
        ("a.txt", "肺炎、高血压\n哮喘、贫血\n", (*DISEASES, "哮喘", "贫血")),
        ("a.txt", "\n".join(SOLVENTS), SOLVENTS),
        ("a.txt", ", ".join(SOLVENTS), SOLVENTS),
        ("a.csv", "\n".join(SOLVENTS), SOLVENTS),
        ("a.csv", "\n".join(["term", *SOLVENTS]), SOLVENTS),
        ("a.csv", '"1,2-dichloroethane"\n"N,N-dimethylformamide"\n', SOLVENTS),
        ("a.csv", "1,5-fluorouracil\n2,aspirin\n", ("5-fluorouracil", "aspirin")),
        ("a.txt", "gout\ndiabetes, type 2\n", ("gout", "diabetes, type 2")),
        ("a.txt", "肺炎 5 n\n高血压 3\n哮喘 nz\n贫血\n", (*DISEASES, "哮喘", "贫血")),
        ("a.txt", "肺炎 5\n高血压 3\n", DISEASES),
        ("a.txt", "肺炎\t5\tn\n高血压\t3\tnz\n", DISEASES),
        ("a.txt", "肺炎\n高血压\n白细胞介素 6\n", (*DISEASES, "白细胞介素 6")),
        ("a.txt", "hepatitis b\ninterleukin 6\n", ("hepatitis b", "interleukin 6")),
        (
            "a.tsv",
            "pneumonia\t肺炎\nhypertension\t高血压\n",
            ("pneumonia", "hypertension", *DISEASES),
        ),
        ("a.csv", "en,de,note\ngout,Gicht,rare\n", ("gout", "Gicht")),
        ("a.tsv", "gout\tA disease of the joints.\n", ("gout",)),
    ],
)
def test_term_lists_as_people_type_them(tmp_path, name, content, terms):
    assert read_terms(written(tmp_path, name, content)) == terms


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "gout, fever\ncough, rash\n", "'gout, fever' is one term or several"),
        ("a.txt", "肺炎 pneumonia\n哮喘 asthma\n", "is one term or several"),
        ("a.tsv", "gout\tGicht\nfever\tFieber\n", "which column holds the terms"),
        ("a.csv", "term,note\n1,2-dichloroethane,solvent\n", "line 2 has 3 cells"),
    ],
)
def test_an_unclear_term_list_is_refused(tmp_path, name, content, message):
    with pytest.raises(CorpusError, match=message):
        read_terms(written(tmp_path, name, content))
