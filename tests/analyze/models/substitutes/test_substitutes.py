import json

import pytest
import torch

from analyze.augment.substituter import Substituter
from analyze.errors import RanklensError
from analyze.models.substitutes import SAFE
from analyze.models.substitutes.slots import Slot
from analyze.text.language import Language
from tests.analyze.augment.helpers import Entailment
from tests.analyze.models.helpers import analyze, lossless_tokenizer, save_model
from tests.analyze.models.substitutes.helpers import knowing_model


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return knowing_model(tmp_path_factory)


@pytest.fixture(scope="module")
def substituter(model):
    return Substituter(model)


@pytest.fixture(autouse=True)
def entailment(monkeypatch):
    return Entailment(monkeypatch)


def place(marked):
    return marked.replace("[", "").replace("]", ""), marked.index("["), marked.index("]") - 1


@pytest.mark.parametrize(
    ("marked", "best"),
    [
        ("The [physician] came.", "doctor"),
        ("[Physicians] came.", "Doctors"),
        ("THE [SOFA] FELL.", "COUCH"),
        ("The music has [started].", "begun"),
        ("The music [started].", "began"),
        ("这位[患者]出院了。", "病人"),
        ("這位[病人]出院了。", "患者"),
    ],
    ids=range(7),
)
def test_the_best_substitute_is_a_whole_word_in_the_form_of_its_place(substituter, marked, best):
    found = substituter.substitutes(*place(marked))
    assert found[0].text == best
    assert [one.score for one in found] == sorted((one.score for one in found), reverse=True)


def test_a_word_without_synonyms_scores_low_and_none_is_its_own_or_its_opposite(substituter):
    assert substituter.substitutes(*place("The [physician] came."))[0].score > SAFE
    assert substituter.substitutes(*place("The [cloud] came."))[0].score < SAFE
    assert "unlikely" not in [s.text for s in substituter.substitutes(*place("It is [likely]."))]
    assert "doctor" not in [s.text for s in substituter.substitutes(*place("A [doctor] came."))]


def test_a_phrase_has_substitutes_of_other_lengths(substituter):
    found = substituter.substitutes(*place("He has a [sore throat] now."), count=40)
    assert {len(one.text.split()) for one in found} > {1}


def test_a_score_depends_neither_on_the_batch_nor_on_far_text(substituter):
    text, start, end = place("The [physician] came.")
    padding = "A stone fell. " * 20_000
    places = [
        (text, start, end),
        place("这位[患者]出院了。"),
        place("A [big] tree fell by the road."),
    ]
    places.append((padding + text + " " + padding, len(padding) + start, len(padding) + end))
    together = substituter.substitutes_many(places)
    for found in (substituter.substitutes(text, start, end), together[3]):
        assert found[0].text == together[0][0].text
        assert found[0].score == pytest.approx(together[0][0].score, abs=1e-4)


def test_a_sentence_beyond_the_models_limit_is_cut(substituter):
    noise = "a,b,c,d,e,f,g,h " * 12
    assert substituter.substitutes(*place(f"{noise}the [sofa] {noise}"))[0].text == "couch"


def test_a_slot_keeps_to_its_sentence():
    slot = Slot(*place("It fell. Dr. Lee is a\n\t[doctor] here. He came."), Language("en"))
    assert slot.around(10) == ("Dr. Lee is a ", " here.")
    assert Slot(*place("好。这位[患者]出院了。是"), Language("zh")).around(2) == ("这位", "出院")


@pytest.mark.parametrize("span", [(4, 4), (9, 4), (-1, 3), (4, 99), (3, 4)], ids=str)
def test_a_span_that_is_no_word_is_refused(substituter, span):
    with pytest.raises(RanklensError, match="has no word"):
        substituter.substitutes("The physician came.", *span)


def test_augment_gives_a_string_under_the_guards(substituter):
    text = "A big doctor sat on the sofa."
    made = {substituter.augment(text, seed=seed) for seed in range(4)}
    assert len(made) > 1 and made <= {
        "An enormous doctor sat on the sofa.",
        "A big physician sat on the sofa.",
        "A big doctor sat on the couch.",
    }
    assert substituter.augment(text, seed=1) in made
    for guarded in ("We saw Tom.", "It is a mile.", "See `sofa`.", "He saw 3 doctors.", ""):
        assert substituter.augment(guarded) == guarded
    assert substituter.augment("The sofa fell.", protect="couch") == "The sofa fell."


def test_the_command_answers_for_each_marked_word(model):
    result = analyze(
        "substitutes", model, "The [physician] saw a [zebra] [sofa].", "--json", "-n", 2
    )
    rows = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(row["word"], row["start"]) for row in rows] == [
        ("physician", 4),
        ("zebra", 20),
        ("sofa", 26),
    ]
    assert [[one["text"] for one in row["substitutes"][:1]] for row in rows] == [
        ["doctor"],
        [],
        ["couch"],
    ]
    assert "no substitute found for zebra" in result.stderr
    unmarked = analyze("substitutes", model, "The physician came.")
    assert (unmarked.exit_code, "brackets" in unmarked.stderr) == (2, True)


def test_a_translator_offers_what_its_source_means(tmp_path):
    pairs = [("Diwan", "the sofa fell"), ("Diwan", "the couch fell"), ("Baum", "the tree fell")]
    tokenizer = lossless_tokenizer(text for pair in pairs for text in pair)
    model = save_model(tmp_path, "seq2seq", tokenizer)
    sources, targets = map(list, zip(*pairs, strict=True))
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(60):
        model(batch["input_ids"], batch["attention_mask"], labels=batch["labels"]).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(tmp_path)
    substituter = Substituter(tmp_path)
    for source, best in (("Diwan", "couch"), ("Baum", "tree")):
        assert substituter.substitutes(*place("the [sofa] fell"), source=source)[0].text == best
    assert substituter.augment("the sofa fell", source="Diwan") == "the couch fell"
    with pytest.raises(RanklensError, match="needs the source"):
        substituter.substitutes(*place("the [sofa] fell"))


def test_a_left_to_right_model_is_refused(tmp_path):
    save_model(tmp_path, "causal", lossless_tokenizer(["the sofa fell"]))
    with pytest.raises(RanklensError, match="masked model"):
        Substituter(tmp_path)
