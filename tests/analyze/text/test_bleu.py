import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.translate import bleu_score
from sacrebleu import BLEU

from analyze.text.bleu import (
    bleu_counts,
    bleu_from_counts,
    choose_unit,
    sentence_bleu,
    split_units,
)

PARTS = {
    "words": ["the ", "cat ", "a", "Über", ", ", ".", "3", "-", "it's ", "(", "?", "$"],
    "characters": ["我", "的", "猫", "好", "。", "，", " GPU ", "“", "3", "!"],
}
TOKENIZERS = {"words": "13a", "characters": "zh"}


def pairs(unit):
    text = st.lists(st.sampled_from(PARTS[unit]), max_size=14).map("".join)
    return st.lists(st.tuples(text.filter(str.strip), text), min_size=1, max_size=6)


@pytest.mark.parametrize("unit", PARTS)
@settings(max_examples=40)
@given(data=st.data())
def test_bleu_agrees_with_sacrebleu(unit, data):
    references, hypotheses = zip(*data.draw(pairs(unit)), strict=True)
    oracle = BLEU(tokenize=TOKENIZERS[unit], effective_order=True)
    expected = [
        oracle.sentence_score(h, [r]).score for h, r in zip(hypotheses, references, strict=True)
    ]
    assert sentence_bleu(references, hypotheses, unit) == pytest.approx(expected)
    whole = oracle.corpus_score(hypotheses, [references]).score
    together = bleu_counts(references, hypotheses, unit).sum().row(0)
    assert bleu_from_counts(together) == pytest.approx(whole)
    apart = [
        bleu_counts([r], [h], unit).row(0) for r, h in zip(references, hypotheses, strict=True)
    ]
    assert bleu_from_counts([sum(c) for c in zip(*apart, strict=True)]) == pytest.approx(whole)


@settings(max_examples=40)
@given(pairs("words"))
def test_sentence_bleu_agrees_with_nltk(found):
    references, hypotheses = zip(*found, strict=True)
    units = (split_units(texts, "words").to_list() for texts in (references, hypotheses))
    options = {"smoothing_function": bleu_score.SmoothingFunction().method3, "auto_reweigh": True}
    expected = [
        100 * bleu_score.sentence_bleu([r], h, **options) for r, h in zip(*units, strict=True)
    ]
    assert sentence_bleu(references, hypotheses, "words") == pytest.approx(expected)


def test_short_and_empty_sentences():
    scores = sentence_bleu(["I see it", "", "yes"], ["I see it", "x", ""], "words")
    assert scores == [pytest.approx(100), None, 0]
    assert bleu_from_counts(bleu_counts([], [], "words").sum().row(0)) is None


def test_units():
    assert choose_unit(["The word 猫 means a cat."]) == "words"
    assert choose_unit(["我喜欢 Python。"]) == "characters"
    assert choose_unit(["我喜欢 Python。"], segment=True) == "segmented words"
    assert split_units(["我喜欢Python。"], "segmented words").to_list() == [
        ["我", "喜欢", "Python", "。"]
    ]
    assert split_units(["⟨id 1⟩ ⟨id 2⟩"], "tokens").to_list() == [["⟨id 1⟩", "⟨id 2⟩"]]


def test_a_placeholder_counts_as_one_unit():
    assert split_units(["a ⟨E4 B8⟩ b⟨id 7⟩."], "words").list.len().to_list() == [5]
