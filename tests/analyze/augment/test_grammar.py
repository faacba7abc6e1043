import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analyze.augment.examples import OriginalExample, Replacement
from analyze.augment.filters import ReplacementFilter
from analyze.augment.from_dump import CorpusUsage
from analyze.augment.rewrite import apply
from analyze.examples.passages import Part
from analyze.text import grammar
from analyze.text.language import Language

ENGLISH = Language("en")


@pytest.mark.parametrize(
    ("before", "word", "synonym", "fits"),
    [
        ("I ", "bought", "purchased", True),
        ("I ", "buy", "purchased", False),
        ("It has ", "started", "begun", True),
        ("It ", "started", "begun", False),
        ("He ", "talks", "speaks", True),
        ("He ", "talks", "speaking", False),
        ("The ", "children", "kids", True),
        ("The ", "children", "kid", False),
        ("Did you ", "talk", "spoke", False),
        ("A ", "bigger", "large", False),
        ("They ", "closed", "shut", True),
        ("It is ", "frightening", "scare", False),
        ("The ", "people", "person", False),
    ],
)
def test_english_inflection(before, word, synonym, fits):
    assert grammar.same_inflection(word, synonym, before, ENGLISH) == fits


def test_german_endings():
    def fits(word, synonym):
        return grammar.same_inflection(word, synonym, "", Language("de"))

    assert fits("denkst", "glaubst") and fits("Auto", "Wagen") and fits("tut", "macht")
    assert fits("jetzt", "nun")
    assert not (fits("dachte", "glaube") or fits("ärgern", "wütend") or fits("Autos", "Fahrzeug"))


@pytest.mark.parametrize(
    ("before", "synonym", "after"),
    [
        ("a ", "honest", "an "),
        ("An ", "useful", "A "),
        ("a ", "unimportant", "an "),
        ("an ", "uniform", "a "),
        ('a "', "odd", 'an "'),
        ("A ", "ODD", "AN "),
        ("vitamin A ", "intake", "vitamin A "),
    ],
)
def test_a_and_an_follow_the_sound(before, synonym, after):
    swap = Replacement(0, len(before), "word", synonym, 1, 1)
    assert apply([Part("text", before + "word")], [swap], True)[0].text == after + synonym


@pytest.mark.parametrize(
    ("code", "word", "opposite"),
    [
        ("en", "likely", "unlikely"),
        ("en", "useful", "useless"),
        ("en", "aware", "unconscious"),
        ("en", "hypertension", "hypotension"),
        ("en", "increased", "decreased"),
        ("en", "better", "worse"),
        ("en", "thousands", "hundreds"),
        ("de", "möglich", "unmöglich"),
        ("zh", "左边", "右边"),
        ("zh", "喜欢", "不喜欢"),
    ],
)
def test_opposites_are_refused_both_ways(code, word, opposite):
    rules = ReplacementFilter(Language(code), frozenset(), frozenset())
    for old, new in ((word, opposite), (opposite, word)):
        assert not rules.allows(old, Replacement(0, 0, old, new, 1))


def test_the_corpus_speaks_against_a_synonym_that_never_takes_the_next_word():
    nouns = ["sky", "sea", "moon", "road", "map", "door"]
    texts = [f"We {verb} the {noun}." for verb in ("look at", "see", "stare at") for noun in nouns]
    swaps = tuple(Replacement(0, 3, "look", synonym, 1, 1) for synonym in ("see", "stare"))
    examples = [
        OriginalExample("", (Part("text", t),), swaps if t == texts[0] else ()) for t in texts
    ]
    usage, (see, stare) = CorpusUsage(examples, ENGLISH, ()), swaps
    assert not usage.supports(texts[0], see, strict=False)
    assert usage.supports(texts[0], stare, strict=True)


def attested(texts, word, synonym, language=ENGLISH):
    """Whether the corpus `texts` allows `synonym` for `word` in the first of them."""
    swap = Replacement(0, texts[0].index(word), word, synonym, 1, 1)
    examples = [
        OriginalExample("", (Part("text", t),), (swap,) if t == texts[0] else ()) for t in texts
    ]
    return CorpusUsage(examples, language, ()).supports(texts[0], swap, strict=True)


def test_a_synonym_may_take_a_new_neighbour_but_not_join_a_set_phrase():
    large = [f"It is a large {noun}." for noun in ("house", "tree", "town")]
    assert attested(["It is a big dog.", "What a big fish.", *large], "big", "large")
    assert not attested(["It is a big deal.", "What a big deal.", *large], "big", "large")


def test_a_nearby_word_that_goes_with_one_sense_forbids_the_other():
    benches = [f"{name} is at the bench." for name in ("Ann", "Bob", "Cy", "Di", "Ed")]
    banks = [f"{owner} money is at the bank." for owner in ("My", "His", "Her", "Our", "Your")]
    assert not attested([*banks, *benches], "bank", "bench")
    assert attested(["Flo is at the bank.", *banks, *benches], "bank", "bench")


def test_a_german_noun_needs_its_very_neighbours():
    cars = ["Ein neues Auto kam.", "Ein alter Wagen kam."]
    assert not attested(cars, "Auto", "Wagen", Language("de"))
    assert attested(["Ein alter Rechner kam.", cars[1]], "Rechner", "Wagen", Language("de"))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.lists(st.sampled_from(["big", "large", "the", "dog", "bigger", ","]), max_size=6))
)
def test_a_synonym_that_the_corpus_lacks_is_never_attested(lines):
    texts = ["big", *(" ".join(words) for words in lines)]
    assert not attested(texts, "big", "huge")
    assert attested(texts, "big", "large") <= any("large" in text for text in texts)
