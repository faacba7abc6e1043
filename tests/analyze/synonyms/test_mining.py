import pickle
from dataclasses import replace

import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal

import analyze
from analyze.errors import RanklensError
from analyze.synonyms.mine import NothingToMineError, mine, mine_sample, mine_with
from analyze.synonyms.substitutions import substitutions
from analyze.text.language import Language
from analyze.text.relations import relation
from dumper import Dumper
from tests.analyze.synonyms.helpers import Sentence, either, filler, pair, unordered, write_dump

SOFA = {"▁sofa": "Sofa", "▁couch": "Sofa"}


def notes(thesaurus):
    return " ".join(note.en for note in thesaurus.trust.notes)


def test_a_first_piece_is_completed_to_its_word(thesaurus):
    found = thesaurus.look_up("cars").row(0, named=True)
    assert (found["word"], found["synonym"], found["trusted"]) == ("car", "automobile", True)
    assert found["support"] == pytest.approx(24, abs=4)
    assert not any("auto" in words or "mobile" in words for words in unordered(thesaurus.pairs))


def test_siblings_rank_below_synonyms_and_are_not_trusted(thesaurus):
    drinks, seats = (thesaurus.look_up(word).row(0, named=True) for word in ("tea", "sofa"))
    assert drinks["synonym"] == "coffee"
    assert drinks["same_source"] < 0.1 < 0.9 < seats["same_source"]
    assert drinks["score"] < seats["score"]
    assert (drinks["trusted"], seats["trusted"]) == (False, True)


@pytest.mark.parametrize("word", ["mouse", "Maria", "happy", "five", "shop"])
def test_inflections_names_opposites_numbers_and_evaluation_give_no_pairs(thesaurus, word):
    assert thesaurus.look_up(word).is_empty()


def test_terms_stay_whole_and_may_be_names(translator):
    pairs = unordered(mine(translator, terms=["Heart attack", "Maria", "Mary"]).pairs)
    assert {pair("Heart attack", "infarct"), pair("Maria", "Mary")} <= pairs
    assert pair("heart", "infarct") not in pairs


def test_an_ambiguous_piece_goes_to_the_word_with_the_same_source(tmp_path):
    common = either({"▁auto graph": "Autogramm"}, 60)
    dump = write_dump(tmp_path, [either({"▁car": "Wagen", "▁auto mobile": "Wagen"}), common])
    assert mine(dump).look_up("car")["synonym"].to_list() == ["automobile"]


def test_a_piece_that_nothing_completes_is_no_word(tmp_path):
    sentences = either({"▁car": "Auto"})
    for sentence in sentences:
        sentence.offers = {3: {"▁vehi": 0.2, "▁vehicle": 0.2, "pet": 0.1}}
    assert unordered(mine(write_dump(tmp_path, [sentences])).pairs) == {pair("car", "vehicle")}


def test_a_word_after_a_bare_space_token_is_whole(tmp_path):
    dump = write_dump(tmp_path, [either({"▁ so fa": "Sofa", "▁couch": "Sofa"})])
    assert unordered(mine(dump).pairs) == {pair("sofa", "couch")}


def test_one_example_seen_in_many_epochs_is_no_support(tmp_path):
    dump = write_dump(tmp_path, [either(SOFA)[:1] + either({"▁couch": "Sofa"}, 1)] * 10)
    assert mine(dump).pairs.is_empty()


def test_steps_before_the_model_had_learned_are_left_out(tmp_path):
    early = either({"▁tea": "Tee", "▁stone": "Stein"}, 60)
    for sentence in early:
        sentence.label = 0.2
    late = [either(SOFA, seed=seed) for seed in range(5)]
    thesaurus = mine(write_dump(tmp_path, [early, early, *late], split="train"))
    assert unordered(thesaurus.pairs) == {pair("sofa", "couch")}
    assert thesaurus.first_step in (3, 4)
    assert "before the model had learned are left out" in thesaurus.trust.basis.en


def test_a_weak_model_is_said_to_be_too_weak_and_nothing_is_trusted(tmp_path):
    sentences = either(SOFA) + filler()
    for sentence in sentences:
        sentence.label = 0.2
    dump = write_dump(tmp_path, [sentences])
    with pytest.raises(NothingToMineError, match="top-1 accuracy is only"):
        mine_sample(dump, ())
    thesaurus = mine(dump)
    assert thesaurus.trust.level == "poor"
    assert "too weak" in notes(thesaurus) and "Train it longer" in notes(thesaurus)
    assert thesaurus.pairs["trusted"].to_list() == [False]


def test_a_translator_that_ignores_its_source_is_not_trusted(tmp_path):
    dump = write_dump(tmp_path, [either({"▁tea": "Tee", "▁coffee": "Kaffee"}) + filler()])
    thesaurus = mine(dump)
    assert thesaurus.trust.level == "poor"
    assert "little use of its source" in notes(thesaurus)


def test_a_small_dump_says_so_with_the_remedy(tmp_path):
    thesaurus = mine(write_dump(tmp_path, [either(SOFA)]))
    assert thesaurus.trust.level == "poor"
    assert "too small" in notes(thesaurus) and "analyze score" in notes(thesaurus)


def test_a_language_model_is_warned_of_and_listed_words_rank_lower(tmp_path):
    listed = [
        Sentence("", f"▁we ▁have ▁the ▁{a} ▁and ▁{b} {tail}", {5: {"▁water": 0.1}})
        for a, b in (("tea", "coffee"), ("coffee", "tea"))
        for tail in ("▁here", "▁there", "▁now")
    ]
    steps = [either(SOFA), either({"▁tea": "Tee", "▁coffee": "Kaffee"}), listed, filler()]
    thesaurus = mine(write_dump(tmp_path, steps, task="causal"))
    sofa, tea = (thesaurus.look_up(word)["score"][0] for word in ("sofa", "tea"))
    assert sofa > 1.5 * tea
    assert "no source sentence" in notes(thesaurus)


def test_a_language_model_cannot_vouch_for_the_terms_of_a_field(tmp_path, monkeypatch):
    monkeypatch.setattr("analyze.synonyms.scoring.trusted", lambda model_input: pl.lit(True))
    words = ({"▁big": "x", "▁large": "x"}, {"▁gastritis": "y", "▁colitis": "y"})
    thesaurus = mine(write_dump(tmp_path, [*map(either, words), filler()], task="causal"))
    assert pair("gastritis", "colitis") in unordered(thesaurus.pairs)
    assert unordered(thesaurus.pairs.filter("trusted")) == {pair("big", "large")}


def test_two_senses_of_one_source_word_are_not_trusted(tmp_path):
    # The model can tell which is meant, so the other gets little.
    senses = either({"▁clock": "Uhr", "▁watch": "Uhr"}, 60, chance=0.05)
    thesaurus = mine(write_dump(tmp_path, [senses, either(SOFA), filler()]))
    clock, sofa = (thesaurus.look_up(word).row(0, named=True) for word in ("clock", "sofa"))
    assert clock["same_source"] > 0.9 and clock["score"] > 0.5
    assert (clock["trusted"], sofa["trusted"]) == (False, True)


def test_a_second_shared_source_word_shows_that_two_words_share_a_sense(tmp_path):
    steps = [
        either({"▁strange": source, "▁weird": source}, 30, chance=0.05, seed=seed)
        for seed, source in enumerate(["seltsam", "komisch"])
    ]
    thesaurus = mine(write_dump(tmp_path, [*steps, either(SOFA), filler()]))
    assert pair("strange", "weird") in unordered(thesaurus.pairs.filter("trusted"))


def test_listed_opposites_are_never_trusted(tmp_path):
    loans = either({"▁lend": "leihen", "▁borrow": "leihen"})
    thesaurus = mine(write_dump(tmp_path, [loans, either(SOFA), filler()]))
    assert unordered(thesaurus.pairs.filter("trusted")) == {pair("sofa", "couch")}


def test_the_faint_runners_up_of_a_word_in_view_count(tmp_path):
    def mined(name, **targets):
        sentences = [replace(one, label=0.9999, **targets) for one in either(SOFA, chance=1e-6)]
        return mine(write_dump(tmp_path / name, [sentences], task="masked"))

    shown, hidden = mined("shown", shown=(3,)), mined("hidden", masked=(3,))
    assert unordered(shown.pairs) == {pair("sofa", "couch")} and hidden.pairs.is_empty()
    assert "--mask none" in notes(hidden) and "--mask none" not in notes(shown)


def test_the_result_is_the_same_however_files_are_grouped(translator, thesaurus):
    records = translator.records.collect()

    def in_parts(job):
        parts = [job.map(part) for part in records.iter_slices(301)]
        return job.merge({name: pl.concat(part[name] for part in parts) for name in parts[0]})

    merged = mine_with(in_parts, translator, thesaurus.learning, (), None)
    assert_frame_equal(merged.pairs, thesaurus.pairs)


def test_substitutions_point_at_the_word_in_its_text(translator, thesaurus):
    records = translator.records.filter(split="corpus").collect()
    copy = pickle.loads(pickle.dumps(thesaurus))
    found = substitutions(records, copy).filter(word="car")
    assert found.height == 12
    for row in found.iter_rows(named=True):
        assert (row["position"], row["tokens"]) == (3, 1)
        assert (row["candidate"], row["trusted"]) == ("automobile", True)
        assert row["probability"] == pytest.approx(0.4, abs=0.02)


def test_given_pairs_replace_the_mined_ones_only_where_backed(translator, thesaurus):
    records = translator.records.collect()
    given = [("Tea", "coffee"), ("sofa", "stone"), ("nowhere", "known")]
    found = substitutions(records, thesaurus, given)
    assert set(found["word", "candidate", "trusted"].rows()) == {
        ("tea", "coffee", True),
        ("coffee", "tea", True),
    }


def test_dumps_that_cannot_be_mined_are_refused_with_the_cause(tmp_path, translator):
    labels = torch.tensor([[1, 2, 3]])
    with Dumper(tmp_path, task="seq2seq") as dump:
        dump.record(1, {"input_ids": labels, "labels": labels}, torch.zeros(1, 3, 20))
    with pytest.raises(RanklensError, match="Pass the tokenizer"):
        mine(analyze.load(tmp_path))
    with pytest.raises(RanklensError, match="train or corpus") as refused:
        mine(translator.select(splits=["eval"]))
    assert refused.value.args[0].zh != str(refused.value)  # so that --lang applies
    with pytest.raises(RanklensError, match="the language 'klingon' is not supported"):
        mine(translator, language="klingon")


@pytest.mark.parametrize(
    ("word", "other", "code", "expected"),
    [
        ("left", "leave", "en", "form"),
        ("legal", "illegal", "en", "opposite"),
        ("quickly", "table", "en", "other_class"),
        ("color", "colour", "en", "none"),
        ("Polizei", "Polizist", "de", "same_root"),
        ("glücklich", "unglücklich", "de", "opposite"),
        ("可能", "不可能", "zh", "opposite"),
        ("孩子", "孩子们", "zh", "form"),
        ("但", "但是", "zh", "none"),
    ],
)
def test_what_spelling_shows(word, other, code, expected):
    assert relation(word, other, Language(code)) == expected


def test_capitals_in_the_source_mark_names_that_the_target_cannot(tmp_path):
    sentences = [
        Sentence(f"▁{person} ▁and ▁{source}", f"▁{who} ▁und ▁{word}", {2: {f"▁{other}": 0.4}})
        for source, words in (("Mary", ("Maria", "Marie")), ("car", ("Auto", "Wagen")))
        for word, other in (words, words[::-1])
        for who, person in (("ich", "I"), ("du", "you"), ("sie", "she"), ("das", "that"))
    ]
    thesaurus = mine(write_dump(tmp_path, [sentences]))
    assert unordered(thesaurus.pairs) == {pair("Auto", "Wagen")}
    assert "maria" in thesaurus.lexicon.names


def test_words_that_keep_to_different_neighbours_are_not_trusted(tmp_path):
    bound = either({"▁acute ▁illness": "stark", "▁adverse ▁effect": "stark"})
    free = either({"▁sofa": "Sofa", "▁couch": "Sofa"})
    pairs = mine(write_dump(tmp_path, [bound, free, filler()])).pairs
    assert pair("acute", "adverse") in unordered(pairs)
    assert unordered(pairs.filter("trusted")) == {pair("sofa", "couch")}


def test_a_long_row_costs_no_more_than_its_tokens(tmp_path):
    """The text before each word was once copied for every candidate."""
    pieces, offers = [], {}
    for sentence in either({"▁sofa": "Sofa", "▁café": "Sofa"}, 3000):
        offers |= {len(pieces) + at: offer for at, offer in sentence.offers.items()}
        pieces += sentence.target.split()
    rows = [Sentence("▁x", " ".join([first, *pieces[1:]]), offers) for first in ("▁I", "▁you")]
    dump = write_dump(tmp_path, [rows], task="causal")
    thesaurus = mine(dump)
    assert max(len(example["before"]) for example in thesaurus.pairs["examples"][0]) <= 101
    last = substitutions(dump.records.collect(), thesaurus).row(-1, named=True)
    assert pieces[last["position"] - 2] == "▁" + last["word"] == "▁café"  # after BOS and the prompt
