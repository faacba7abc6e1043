from analyze.synonyms.mine import mine
from analyze.synonyms.substitutions import substitutions
from tests.analyze.synonyms.helpers import Sentence, pair, unordered, write_dump

SUBJECTS = {"I": "我", "you": "你", "he": "他", "she": "她"}


def sentences(source, target, offers, masked=()):
    return [
        Sentence(f"▁{subject} ▁{source}", f"{piece} {target} 。", offers, masked=masked)
        for subject, piece in SUBJECTS.items()
    ]


def test_characters_are_completed_to_words(tmp_path):
    steps = [
        sentences("glad", "很 高 兴", {2: {"开": 0.4}}),
        sentences("glad", "很 开 心", {2: {"高": 0.4}}),
        sentences("begins", "开 始 了", {}) * 3,
    ]
    dump = write_dump(tmp_path, steps)
    thesaurus = mine(dump)
    assert unordered(thesaurus.pairs) == {pair("高兴", "开心")}
    found = substitutions(dump.records.collect(), thesaurus).row(0, named=True)
    assert (found["word"], found["tokens"]) == ("高兴", 2)


def test_two_scripts_of_one_word_are_one_word(tmp_path):
    steps = [
        sentences("likes", "喜欢 猫", {1: {"喜歡": 0.3, "喜爱": 0.2}}),
        sentences("likes", "喜歡 貓", {1: {"喜欢": 0.3, "喜愛": 0.2}, 2: {"猫": 0.4}}),
    ]
    thesaurus = mine(write_dump(tmp_path, steps))
    assert unordered(thesaurus.pairs) == {pair("喜欢", "喜爱")}
    assert thesaurus.look_up("喜歡")["word", "synonym"].rows() == [("喜欢", "喜爱")]


def test_a_token_of_several_words_gives_only_the_word_that_differs(tmp_path):
    steps = [
        sentences("glad", "很高兴", {1: {"很开心": 0.4}}),
        sentences("glad", "很开心", {1: {"很高兴": 0.4}}),
    ]
    assert unordered(mine(write_dump(tmp_path, steps)).pairs) == {pair("高兴", "开心")}


def test_characters_spelled_in_bytes_are_never_broken(tmp_path):
    doctor = "<0xE5> <0x8C> <0xBB> 生"
    steps = [
        sentences("doctor", f"是 {doctor}", {2: {"大夫": 0.3, "<0xE6>": 0.1}, 3: {"<0xA4>": 0.1}}),
        sentences("doctor", "是 大夫", {2: {"<0xE5>": 0.3}}),
    ]
    assert unordered(mine(write_dump(tmp_path, steps)).pairs) == {pair("医生", "大夫")}


def test_a_masked_model_offers_real_words_from_one_or_both_characters(tmp_path):
    steps = [
        sentences("", "是 患 者", {2: {"病": 0.4}, 3: {"人": 0.4}}, masked=(2, 3)),
        sentences("", "很 迅 速", {2: {"快": 0.3, "桌": 0.2}}, masked=(2,)),
    ]
    pairs = unordered(mine(write_dump(tmp_path, steps, task="masked")).pairs)
    assert {pair("患者", "病人"), pair("迅速", "快速")} <= pairs
    assert not any("桌速" in words or "患人" in words for words in pairs)


def test_a_masked_model_gives_no_doubled_character_and_no_opposite(tmp_path):
    steps = [
        sentences("", "很 可 能", {3: {"可": 0.3}}, masked=(3,)),
        sentences("", "呈 阳 性", {2: {"阴": 0.3}}, masked=(2,)),
        sentences("", "呈 阴 性", {2: {"阳": 0.3}}, masked=(2,)),
    ]
    assert mine(write_dump(tmp_path, steps, task="masked")).pairs.is_empty()


def test_a_character_that_seldom_stands_alone_is_a_piece(tmp_path):
    steps = [
        sentences("pizza", "吃 披萨", {2: {"萨": 0.4}}) * 9,
        sentences("pizza", "吃 萨", {2: {"披萨": 0.4}}),
        sentences("but", "但 来", {1: {"但是": 0.4}}) * 3,
        sentences("but", "但是 来", {1: {"但": 0.4}}) * 3,
    ]
    assert unordered(mine(write_dump(tmp_path, steps)).pairs) == {pair("但", "但是")}
