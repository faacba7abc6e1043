import polars as pl
import pytest

from analyze.text.negation import is_negation_lost


@pytest.mark.parametrize(
    ("source", "target", "languages", "expected"),
    [
        ("Don't take it with food.", "Nimm es zum Essen.", "en de", True),
        ("Don't take it with food.", "Nimm es nicht zum Essen.", "en de", False),
        ("That is not possible.", "Das ist unmöglich.", "en de", False),
        ("It's cold, isn't it?", "Es ist kalt, oder?", "en de", False),
        ("Er hat kein Fieber.", "He has a fever.", "de en", True),
        ("Er hat kein Fieber.", "He is without fever.", "de en", False),
        ("He has no fever.", "他发烧。", "en zh", True),
        ("He has no fever.", "他沒有發燒。", "en zh", False),
        ("Do not smoke.", "禁止吸烟。", "en zh", False),
        ("他没有发烧。", "He has a fever.", "zh en", True),
        ("对不起，这个不错。", "Sorry, this is good.", "zh en", False),
        ("I do not smoke.", "Je fume.", "en fr", True),
        ("Je n'ai que deux fils.", "I have just two sons.", "fr en", False),
        ("No fumo.", "I smoke.", "es en", True),
    ],
)
def test_a_negation_is_lost_only_if_nothing_carries_it(source, target, languages, expected):
    assert (
        is_negation_lost(pl.Series([source]), pl.Series([target]), languages.split()).item()
        is expected
    )


def test_a_target_in_a_corpus_second_language_keeps_its_negation():
    targets = pl.Series(
        ["我不知道。", "我无法知道。", "Je ne sais pas.", "Ich weiß es.", "我知道。"]
    )
    sources = pl.Series(["I don't know."] * len(targets))
    found = is_negation_lost(sources, targets, ("en", "de"))
    assert found.to_list() == [False, False, False, True, True]
