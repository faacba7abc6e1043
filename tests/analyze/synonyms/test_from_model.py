import json

import pytest

from analyze.synonyms.terms import TermIndex, Text
from tests.analyze.models.helpers import analyze
from tests.analyze.models.substitutes.helpers import knowing_model

NOUNS = ("doctor", "physician", "sofa", "prevalence", "incidence", "tree", "cloud", "sore throat")
LINES = [f"The {noun} {verb} there." for noun in NOUNS for verb in ("is", "was", "has been")]
LINES += ["The prevalence was above the incidence.", *(f"It is {n}." for n in range(150))]


@pytest.fixture
def pairs(tmp_path_factory, tmp_path):
    def run(*args):
        (tmp_path / "notes.txt").write_text("\n".join(LINES))
        given = ("--model", knowing_model(tmp_path_factory), "--corpus", tmp_path / "notes.txt")
        result = analyze("synonyms", *given, "--format", "jsonl", *args)
        return [json.loads(line) for line in result.stdout.splitlines()], result.stderr

    return run


def test_terms_that_a_writer_contrasts_are_not_trusted(pairs):
    found, _ = pairs("--pairs", 6)
    trusted = {frozenset((row["word"], row["synonym"])): row["trusted"] for row in found}
    assert trusted.pop(frozenset(("doctor", "physician")))
    assert frozenset(("prevalence", "incidence")) in trusted and not any(trusted.values())
    example = found[0]["examples"][0]
    assert example["text"] == LINES[int(example["example_id"]) - 1]


def test_a_listed_term_gets_a_synonym_that_the_text_lacks(pairs, tmp_path):
    (tmp_path / "terms.txt").write_text("sofa\nzebra\n")
    found, said = pairs("--terms", tmp_path / "terms.txt")
    assert (found[0]["word"], found[0]["synonym"], found[0]["synonym_count"]) == (
        "sofa",
        "couch",
        0,
    )
    assert {row["word"] for row in found} == {"sofa"}
    assert "do not occur in the corpus: zebra" in said


@pytest.mark.parametrize(
    ("lines", "term", "never"),
    [
        (LINES, "sore throat", "the"),
        (["他喉咙痛，但不发烧。", "但我喉咙痛。", "她也喉咙痛吗？"], "喉咙痛", "但"),
    ],
    ids=["en", "zh"],
)
def test_terms_of_several_words_are_found(lines, term, never):
    terms = TermIndex([Text("", line) for line in lines], (), None).terms
    assert terms[term].count == 3
    assert never not in terms
