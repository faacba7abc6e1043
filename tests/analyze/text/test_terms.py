import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analyze.text.language import Language
from analyze.text.new_words import find_new_words
from analyze.text.term_alignment import MAX_WORDS, align_terms, too_long
from analyze.text.terms import index_terms, term_key
from tests.analyze.synonyms.parallel import TERMS, parallel_rows


def field_terms(texts, listed=()):
    return set(index_terms(texts, listed).terms.filter("field", "whole")["text"])


def test_a_term_of_any_length_is_found_and_its_pieces_are_not():
    term = "acute idiopathic demyelinating sensory motor neuropathy"
    found = field_terms([f"We saw the {term} today.", f"An {term} is rare.", "It is a nice day."])
    assert term in found
    assert not {"demyelinating sensory", "day", "nice day"} & found


def test_a_chinese_word_that_no_dictionary_has_is_a_term():
    texts = [
        "他服用佐拉帕韦以后好转。",
        "佐拉帕韦很贵。",
        "医生推荐佐拉帕韦治疗。",
        "今天天气很好。",
    ]
    assert find_new_words(texts) == ["佐拉帕韦"]
    assert "佐拉帕韦" in field_terms(texts) and "天气" not in field_terms(texts)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("He has non-small-cell lung cancer.", "small cell lung cancer"),
        ("他患了非典型肺癌。", "典型肺癌"),
    ],
)
def test_a_negated_term_is_no_occurrence_of_the_plain_one(text, part):
    index = index_terms([text])
    assert term_key(part, index.language) not in index.terms["key"]


def test_a_listed_term_matches_in_any_form():
    texts = ["Two Causes-of-Action remain.", "It is a cause of action.", "Breach by the tenant."]
    terms = index_terms(texts, ["cause of action", "breach by the tenant"], "en").terms
    assert dict(terms.filter("listed")["key", "count"].iter_rows()) == {
        "cause of action": 2,
        "breach by the tenant": 1,
    }


@pytest.mark.parametrize(
    "forms", ["retrovirus retroviruses", "myopathy myopathies", "hemangioma hemangiomas"]
)
def test_a_plural_that_no_dictionary_has_is_its_singular(forms):
    assert len({term_key(form, Language("en")) for form in forms.split()}) == 1


def test_an_abbreviation_is_not_the_word_that_it_spells():
    assert len({term_key(text, Language("en")) for text in ("AIDS", "aids", "aid")}) == 2


@settings(max_examples=25)
@given(st.lists(st.text("ab B肺癌非的2é-'s,(\n", max_size=14), max_size=3))
def test_occurrences_lie_in_their_texts_and_add_up_to_the_counts(texts):
    index = index_terms(texts, language="en")
    assert index.occurrences.height == index.terms["count"].sum()
    for line, start, end in index.occurrences["line", "start", "end"].iter_rows():
        assert texts[line][start].isalnum() and texts[line][end - 1].isalnum()


def test_terms_are_aligned_with_their_translations_except_in_long_rows():
    rows = [*parallel_rows(), ("asthma " * (MAX_WORDS + 1), "哮喘"), ("...", "。")]
    source, target = (index_terms(side) for side in zip(*rows, strict=True))
    matches = align_terms(source, target)
    sides = source.terms[matches["source_term"]], target.terms[matches["target_term"]]
    assert set(TERMS) <= set(zip(*(side["text"] for side in sides), strict=True))
    assert too_long(source, target).nonzero()[0].tolist() == [len(rows) - 2]
    assert matches["line"].max() < len(rows) - 2
