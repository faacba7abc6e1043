import pytest

from analyze.augment.corpus_words import CorpusWords
from analyze.augment.examples import OriginalExample, Replacement
from analyze.augment.gates import Gates
from analyze.augment.options import AugmentOptions
from analyze.augment.rewrite import replaced
from analyze.augment.texts import EditableText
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


@pytest.mark.parametrize(
    ("singular", "plural"),
    [
        ("MRI", "MRIs"),
        ("infarction", "infarctions"),
        ("skin tumor of birds", "skin tumors of birds"),
    ],
)
def test_the_head_of_a_phrase_takes_its_number(singular, plural):
    assert grammar.with_number(singular, plural=True) == plural
    assert grammar.with_number(plural, plural=False) == singular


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
        ("a ", "MRI", "an "),
        ("an ", "UTI", "a "),
        ("an ", "SARS", "a "),
        ("vitamin A ", "intake", "vitamin A "),
    ],
)
def test_a_and_an_follow_the_sound(before, synonym, after):
    swap = Replacement(0, len(before), "word", synonym, 1, 1)
    assert replaced(before + "word", swap.start, swap, ENGLISH) == after + synonym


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
    for old, new in ((word, opposite), (opposite, word)):
        assert not allowed([old], old, new, code, scored=True)


def allowed(texts, word, synonym, code="en", scored=False):
    """Whether the gates allow `synonym` for `word` in the first text of the corpus `texts`."""
    # Among so many other words, one that occurs a few times is no term of the corpus.
    corpus, options = CorpusWords([*texts, "a b c " * 10_000], (), code), AugmentOptions()
    text = EditableText(OriginalExample("", (Part("text", texts[0]),)), 0, corpus, options)
    swap = Replacement(0, texts[0].index(word), word, synonym, 1)
    return Gates(corpus, options).allows(text, swap, scored)


@pytest.mark.parametrize(
    ("text", "word", "synonym", "fits"),
    [
        ("It is a socialist state.", "socialist", "socialism", False),
        ("It is a wealthy state.", "wealthy", "richly", False),
        ("It is a wealthy state.", "wealthy", "rich", True),
        ("He has stomach cancer.", "stomach", "lung", False),
        ("He has stomach cancer.", "cancer", "disease", False),
        ("He has hepatitis now.", "hepatitis", "fever", False),
        ("He has a fever now.", "fever", "pyrexia", False),
    ],
)
def test_a_model_may_only_swap_everyday_words_of_one_class(text, word, synonym, fits):
    assert allowed([text], word, synonym, scored=True) == fits


def test_a_synonym_must_take_the_next_function_word():
    texts = [f"We {verb} the sky." for verb in ("look at", "see", "stare at")]
    assert not allowed(texts, "look", "see")
    assert allowed(texts, "look", "stare")


def test_a_synonym_may_take_a_new_neighbour_but_not_join_a_set_phrase():
    large = [f"It is a large {noun}." for noun in ("house", "tree", "town")]
    assert allowed(["It is a big dog.", "What a big fish.", *large], "big", "large")
    assert not allowed(["It is a big deal.", "What a big deal.", *large], "big", "large")


def test_a_german_noun_needs_its_very_neighbours():
    cars = ["Ein neues Auto kam.", "Ein alter Wagen kam."]
    assert not allowed(cars, "Auto", "Wagen", "de")
    assert allowed(["Ein alter Rechner kam.", cars[1]], "Rechner", "Wagen", "de")
