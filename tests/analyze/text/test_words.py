import random

import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from nltk.stem.snowball import SnowballStemmer

from analyze.corpus.lists import read_terms
from analyze.errors import RanklensError
from analyze.examples.alignment import RecordDecoder, text_offsets
from analyze.examples.word_ranks import word_ranks
from analyze.text import chinese
from analyze.text.chinese import fold_script, match_script
from analyze.text.language import Language, detect_language, is_other_language
from analyze.text.relations import are_opposites
from analyze.text.words import segment, split_words
from tests.analyze.synonyms.helpers import Sentence, write_dump


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(st.text("ab É'-,\n1我们喜歡😀\u0301", max_size=20), max_size=4))
def test_words_lie_where_their_offsets_say_and_miss_no_letter(texts):
    words = split_words(texts)
    for line, start, end, word, _ in words.iter_rows():
        assert texts[line].encode()[start:end].decode() == word
    if "\u0301" not in "".join(texts):
        letters = [list(filter(str.isalnum, "".join(side))) for side in (words["word"], texts)]
        assert letters[0] == letters[1]


def test_both_scripts_are_segmented_beside_other_text():
    assert segment("我們喜歡COVID-19的研究, don't l'homme") == [
        "我們", "喜歡", "COVID-19", "的", "研究", "don't", "l'", "homme",
    ]  # fmt: skip


def test_terms_match_whole_in_any_case_or_script_and_the_longest_wins():
    terms = ["heart", "heart attack", "Übelkeit", "新冠肺炎", "COVID-19", "认知"]
    words = split_words(["A Heart Attack, hearty ÜBELKEIT, covid - 19", "得了新冠肺炎認知"], terms)
    assert words.filter("term")["word"].to_list() == [
        "heart attack", "Übelkeit", "COVID-19", "新冠肺炎", "认知",
    ]  # fmt: skip
    assert words.filter(~pl.col("term"))["word"].to_list() == ["A", "hearty", "得", "了"]


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.txt", "\ufeff# mine\r\nheart  attack \r\n\r\n新冠肺炎\r\nheart attack".encode()),
        ("a.txt", "heart attack\n新冠肺炎\n".encode("utf-16")),
        ("a.csv", 'Term;Note\n"heart attack";x, y\n新冠肺炎;\n;\n'.encode()),
    ],
)
def test_terms_read_as_they_were_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert read_terms(tmp_path / name) == ("heart attack", "新冠肺炎")


def test_an_empty_file_of_terms_is_refused(tmp_path):
    (tmp_path / "terms.txt").write_text("\n# none\n")
    with pytest.raises(RanklensError, match="has no terms"):
        read_terms(tmp_path / "terms.txt")


@pytest.mark.parametrize(
    ("code", "forms"),
    [("en", ["go", "Went", "gone"]), ("de", ["Haus", "Häuser"]), ("zh", ["裡面", "里面"])],
)
def test_forms_of_one_word_share_a_key(code, forms):
    assert len({Language(code).key(form) for form in forms}) == 1


def test_a_word_takes_its_sentences_script():
    assert fold_script("妳們") == "你们"
    assert match_script("开心", "我們很高興") == "開心"
    assert match_script("開心", "我们很高兴") == "开心"


@pytest.mark.parametrize(
    ("words", "code"),
    [("the of cat", "en"), ("ich das nicht", "de"), ("的 我 the", "zh"), ("x y", "und")],
)
def test_the_language_is_told_by_its_commonest_words(words, code):
    assert detect_language(words.split()).code == code


@pytest.mark.parametrize(
    ("code", "text", "wrong"),
    [
        ("en", "Ich bin müde.", True),
        ("deu", "You look tired.", True),
        ("en", "猫在睡觉。", True),
        ("zh", "Tom 在睡觉。", False),
        ("en", "Plants die in winter.", False),
        ("sv", "You look tired.", False),
        ("xx", "猫在睡觉。", False),
    ],
)
def test_a_sentence_contradicts_a_language_by_script_or_telltale_words(code, text, wrong):
    assert is_other_language(code, text) == wrong


def test_a_word_ranks_as_its_worst_token_and_prompts_do_not_count(tmp_path):
    sentence = Sentence("▁say", "▁an ▁auto mobile ▁ heart ▁attack .", {2: {"s": 0.6}})
    dump = write_dump(tmp_path, [[sentence]], task="causal")
    aligned = RecordDecoder.of(dump).align(dump.records.collect())
    assert text_offsets(aligned).texts == ["say an automobile heart attack."]
    ranks = word_ranks(aligned, ["heart attack"])
    assert ranks["word", "rank", "tokens", "term"].rows() == [
        ("an", 1, 1, False),
        ("automobile", 2, 2, False),
        ("heart attack", 1, 3, True),
    ]
    only = word_ranks(aligned, ["heart attack"], terms_only=True)
    assert only["word"].to_list() == ["heart attack"]


def test_labels_that_the_loop_shifted_give_the_same_text(tmp_path):
    dump = write_dump(tmp_path, [[Sentence("", "▁an ▁auto mobile")]], task="causal")
    shifted = dump.records.collect().with_columns(
        pl.col("input_ids").list.slice(1, 3),
        pl.col("labels").list.slice(2),
        pl.col("label_id").list.slice(1),
        position=pl.lit([0, 1, 2]),
        shift=False,
    )
    assert text_offsets(RecordDecoder.of(dump).align(shifted)).texts == ["an automobile"]


@pytest.mark.parametrize("code", ["en", "de", "fr", "zh", "und"])
@given(words=st.lists(st.text("unUNßé阳阴性-'", min_size=1, max_size=4), min_size=2, max_size=2))
@example(words=["un", "une"])
@settings(max_examples=30, deadline=None, derandomize=True)
def test_any_two_words_can_be_compared(code, words):
    assert are_opposites(*words, Language(code)) == are_opposites(*words[::-1], Language(code))


@pytest.mark.parametrize(
    ("code", "name", "words"),
    [
        ("en", "english", "running studies leadership happily nationalization dying"),
        ("de", "german", "häuser gegangen freundlichkeit kindern straße"),
        ("nb", "norwegian", "bilene hesten"),
    ],
)
def test_stems_agree_with_nltk(code, name, words):
    expected = map(SnowballStemmer(name).stem, words.split())
    assert list(map(Language(code).stem, words.split())) == list(expected)


def test_chinese_is_cut_as_with_jiebas_own_loader():
    import jieba

    whole = jieba.Tokenizer()
    whole.FREQ, whole.total = whole.gen_pfdict(whole.get_dict_file())
    whole.initialized = True
    rng, words = random.Random(0), chinese.dictionary(50)
    for _ in range(300):
        run = chinese.fold_script("".join(rng.sample(words, 5)))
        assert chinese.cut(run) == tuple(whole.cut(chinese.fold_script(run), HMM=False))
    assert (chinese.frequency("医生"), chinese.frequency("医猫")) == (whole.FREQ["医生"], 0)


def test_jieba_writes_no_cache_file(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    list(chinese._segmenter.__wrapped__().cut("我喜欢猫", HMM=False))
    assert not list(tmp_path.iterdir())


def test_a_simplified_word_keeps_its_spelling_in_a_simplified_sentence():
    assert chinese.match_script("显著", "这个变化很明显") == "显著"
    assert chinese.match_script("變化", "这个改变很明显") == "变化"
