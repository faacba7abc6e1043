"""Replacements from a list of synonyms, with no dump and no model."""

import subprocess
import sys

import pytest

from tests.analyze.augment.helpers import augment_rows, write_rows

LIST = """heart attack\tmyocardial infarction
magnetic resonance imaging\tMRI
acute lymphoblastic leukemia\tALL
multiple sclerosis\tMS
mitral stenosis\tMS
stroke\tapoplexy
hives\turticaria
Tylenol\tacetaminophen
human immunodeficiency virus\thiv
Sore Throat\tPharyngitis
begin\tstart
中风\t卒中
慢性阻塞性肺疾病\tCOPD
头痛\theadache
传染病\t传染性疾病
"""
MINED = """word\tsynonym\tscore\tsupport\ttrusted\tfield
hepatitis\tjaundice\t0.4\t2\tfalse\ttrue
kidney failure\trenal failure\t0.9\t9\ttrue\ttrue
big\tlarge\t0.8\t9\ttrue\tfalse
car\ttruck\t0.7\t9\ttrue\tfalse
order\tcommand\t0.6\t2\tfalse\tfalse
"""
ENGLISH = {
    "He had a heart attack in May.": "He had a myocardial infarction in May.",
    "Heart attacks are rare here.": "Myocardial infarctions are rare here.",
    "They ordered a magnetic resonance imaging scan.": "They ordered an MRI scan.",
    "She was treated for ALL.": "She was treated for acute lymphoblastic leukemia.",
    "He lives with multiple sclerosis.": "He lives with MS.",
    "I gave him Tylenol at night.": "I gave him acetaminophen at night.",
    "It went with a sore throat.": "It went with a pharyngitis.",
    "The nuts gave him hives.": "The nuts gave him urticaria.",
    "She was tested for HIV.": "She was tested for human immunodeficiency virus.",
    "The show has started.": "The show has begun.",
    "We all went home.": None,
    "She was told of her MS.": None,  # it has two meanings
    "Hives are itchy.": None,
    "He suffered heat stroke.": None,
    "It was his heart. Attack was no use.": None,
    "She works for the Heart Attack Trust.": None,
    "We used magnetic resonance imaging (MRI).": None,
    "He had a heart attack (HA) at home.": None,
    "The HIV virus spreads.": None,
    "Some are HIV-positive.": None,
    'The sign says "heart attack".': None,
    "Open data/stroke.csv now.": None,
}
CHINESE = {
    "他去年得了中风。": "他去年得了卒中。",
    "他患有 COPD 多年。": "他患有慢性阻塞性肺疾病多年。",
    "這是慢性阻塞性肺疾病的表現。": "這是COPD的表現。",
    "其中风险最高的是老人。": None,
    "他不会传染病毒。": None,
    "这是一种传染病。": "这是一种传染性疾病。",
    "卒中也就是中风。": None,
    "她今天头痛。": None,
}


@pytest.mark.parametrize("expected", [ENGLISH, CHINESE], ids=["en", "zh"])
def test_a_whole_term_becomes_its_synonym_in_the_right_form(tmp_path, entailment, expected):
    made, _ = augment_rows(tmp_path, expected, listed=LIST)
    found = {row["original"]: row["text"] for row in made}
    assert found == {old: new for old, new in expected.items() if new}
    assert not entailment.read


@pytest.mark.parametrize("side", ["source", "target"])
def test_either_side_changes_without_torch(tmp_path, side):
    row = {"source": "He had a heart attack.", "target": "他得了中风。"}
    write_rows(tmp_path / "rows.jsonl", [row, {"source": "It is big.", "target": "很大。"}])
    (tmp_path / "list.tsv").write_text(
        MINED + "heart attack\tinfarct\t\t\t\t\n中风\t卒中\t\t\t\t\n", "utf-8"
    )
    code = "import sys; sys.modules['torch'] = None; from analyze.cli import main; main()"
    options = ["--corpus", "rows.jsonl", "--synonyms", "list.tsv", "--side", side, "-o", "new.tsv"]
    options = [str(tmp_path / o) if "." in o else o for o in options]
    done = subprocess.run([sys.executable, "-c", code, "augment", *options], capture_output=True)
    (_, line) = (tmp_path / "new.tsv").read_text("utf-8").splitlines()
    new = row | {side: {"source": "He had an infarct.", "target": "他得了卒中。"}[side]}
    assert line.split("\t")[:2] == list(new.values())
    assert (b"needs torch" in done.stderr) == (side == "source")


def test_a_mined_pair_needs_trust_and_an_everyday_word_needs_entailment_too(tmp_path, entailment):
    entailment.rejected = {"truck"}
    rows = ["She has hepatitis.", "He has kidney failure.", "It is big.", "I sold the car."]
    rows += ["They came in the wrong order."]
    made, result = augment_rows(tmp_path, rows, listed=MINED)
    assert [(row["text"], row["replacements"][0]["kind"]) for row in made] == [
        ("He has renal failure.", "term"),
        ("It is large.", "trusted"),
    ]
    assert "2 listed pairs are not trusted" in result.stderr
    assert "1 unchanged: the entailment model rejected" in result.stderr


def test_a_frequent_everyday_word_is_no_term_that_escapes_the_check(tmp_path, entailment):
    entailment.rejected = {"truck"}
    rows = [f"{name} sold the car." for name in ("Ann", "Bob", "Cy", "Di")]
    made, _ = augment_rows(tmp_path, [*rows, "Ed sold the truck."], listed=MINED)
    assert [row["text"] for row in made] == ["Ed sold the car."]


def test_a_mined_pair_of_a_term_and_an_everyday_word_is_checked(tmp_path, entailment):
    entailment.rejected = {"condition", "Rett"}
    mined = "word\tsynonym\ttrusted\ncondition\tRett syndrome\ttrue\nlead\telectrode\ttrue\n"
    mined += "CF\tCystic fibrosis\ttrue\n"
    rows = ["It is a rare condition.", "She has Rett syndrome.", "It can lead to pain."]
    rows += ["He has CF.", "We study cystic fibrosis."]
    made, _ = augment_rows(tmp_path, rows, listed=mined)
    assert [row["text"] for row in made] == ["He has cystic fibrosis.", "We study CF."]


def test_terms_come_first(tmp_path):
    rows = [*(f"The {a} is big." for a in ("dog", "hen", "cow")), "Kidney failure is big."]
    made, _ = augment_rows(tmp_path, rows, "--rows", 1, listed=MINED)
    assert [row["text"] for row in made] == ["Renal failure is big."]
    for seed in range(3):
        made, _ = augment_rows(tmp_path, rows, "--seed", seed, listed=MINED)
        assert made[-1]["text"] == "Renal failure is big."


def test_a_part_of_a_users_term_stays(tmp_path):
    (tmp_path / "terms.txt").write_text("silent heart attack\nbig toe\n")
    rows = ["It was a silent heart attack.", "His big toe hurts.", "It was a heart attack."]
    listed = LIST + "big\tlarge\n"
    made, _ = augment_rows(tmp_path, rows, "--terms", tmp_path / "terms.txt", listed=listed)
    assert [row["original"] for row in made] == rows[2:]


@pytest.mark.parametrize(
    ("prompt", "answer", "changes"),
    [
        ("Why was he away?", "He had a heart attack on Monday.", True),
        ("Are heart attacks common?", "A heart attack is common in old age.", False),
        ("Was it a myocardial infarction?", "It may have been a heart attack.", False),
        ("What is the medical term for this?", "I believe it is a heart attack.", False),
        ("Give me a word that rhymes with art.", "You could try to start with this.", False),
        ("What did he have?", "A heart attack.", False),
        ("他为什么住院？", "他是因为中风而住院的。", True),
        ("这段话提到了中风吗？", "是的，这段话提到了中风。", False),
        ("这种病俗称什么？", "老百姓一般说它是中风。", False),
    ],
)
def test_what_the_prompt_contains_or_asks_for_stays(tmp_path, prompt, answer, changes):
    made, _ = augment_rows(tmp_path, [{"instruction": prompt, "output": answer}], listed=LIST)
    assert len(made) == changes


def test_a_prompt_is_found_inside_a_plain_text(tmp_path):
    text = "### Instruction:\nWas it a stroke or hives?\n### Response:\nA stroke, and {}."
    rows = [text.format("a heart attack")]
    (row,), _ = augment_rows(tmp_path, rows, "--replacements", 9, listed=LIST)
    assert row["text"] == text.format("a myocardial infarction")


def test_a_prompt_keeps_the_words_that_its_answer_copies(tmp_path):
    prompt = "After a stroke he had a heart attack. What came last?"
    turns = [{"role": "user", "content": prompt}, {"role": "assistant", "content": "Heart attack"}]
    options = "--side", "source", "--replacements", 2
    (row,), _ = augment_rows(tmp_path, [{"messages": turns}], *options, listed=LIST)
    assert row["messages"][0]["content"] == prompt.replace("a stroke", "an apoplexy")
