import pytest

from analyze.synonyms.build import Text, find_synonyms
from analyze.synonyms.contrasts import conflicts
from analyze.text.language import Language
from analyze.text.terms import term_key


def defined(*texts):
    language = "en" if texts[0].isascii() else "zh"
    rows = [Text(str(number), text) for number, text in enumerate(texts, 1)]
    pairs = find_synonyms(rows, language=language).pairs
    return {frozenset((row["word"], row["synonym"])): row for row in pairs.iter_rows(named=True)}


@pytest.mark.parametrize(
    ("text", "word", "synonym", "abbreviation"),
    [
        ("We call the remote procedure call (RPC) twice.", "remote procedure call", "RPC", True),
        ("Sign an NDA (non-disclosure agreement) now.", "non-disclosure agreement", "NDA", True),
        (
            "We use total turnaround time ( TTT ; see below ) .",
            "total turnaround time",
            "TTT",
            True,
        ),
        ("The Bureau of Land and Water (BLW) agreed.", "Bureau of Land and Water", "BLW", True),
        ("A hash table, also called a hash map, is fast.", "hash table", "hash map", False),
        ("Shingles (also known as herpes zoster) hurts.", "Shingles", "herpes zoster", False),
        ("Trisomy 21 is also called Down syndrome.", "Trisomy 21", "Down syndrome", False),
        ("带状疱疹又称缠腰龙，很痛。", "带状疱疹", "缠腰龙", False),
        ("慢性阻塞性肺疾病（简称慢阻肺）很常见。", "慢性阻塞性肺疾病", "慢阻肺", True),
        ("放射治療簡稱放療。", "放射治療", "放療", True),
        ("心肌梗塞又称心肌梗死是一种急症。", "心肌梗塞", "心肌梗死", False),
        ("《民用航空法》（以下简称“民航法”）已生效。", "民用航空法", "民航法", True),
        ("远程过程调用（remote procedure call，RPC）很慢。", "远程过程调用", "RPC", True),
    ],
)
def test_a_clear_definition_is_trusted(text, word, synonym, abbreviation):
    ((pair, row),) = defined(text).items()
    assert pair == {word, synonym}
    assert (row["trusted"], row["abbreviation"]) == (True, abbreviation)
    assert (row["evidence"], row["examples"][0]["example_id"]) == ("definition", "1")


@pytest.mark.parametrize(
    ("text", "word", "synonym"),
    [
        ("他服用阿司匹林（乙酰水杨酸）。", "阿司匹林", "乙酰水杨酸"),
        ("We gave an anticoagulant (warfarin) daily.", "anticoagulant", "warfarin"),
        ("He has fluid in the lungs, also called edema.", "lungs", "edema"),
        ("The condition is also called lockjaw.", "condition", "lockjaw"),
        ("He has anemia and neutropenia, also called bicytopenia.", "neutropenia", "bicytopenia"),
        ("A deed with covenants (also called WD) is safest.", "covenants", "WD"),
        ("A lien is a legal claim, also called an encumbrance.", "legal claim", "encumbrance"),
        ("Signs of tetanus (also called lockjaw) come late.", "Signs of tetanus", "lockjaw"),
        ("The trachea, or windpipe, is a tube.", "trachea", "windpipe"),
    ],
)
def test_a_gloss_or_an_unclear_name_is_listed_but_not_trusted(text, word, synonym):
    assert not defined(text)[frozenset((word, synonym))]["trusted"]


@pytest.mark.parametrize(
    "text",
    [
        "The rate fell (Figure 2) and the dose rose (see above).",
        "They have rashes, fevers, or headaches, and go home.",
        "We found diabetes (gestational diabetes) in her.",
        "常用退烧药（如布洛芬）有效（见表1）。",
    ],
)
def test_other_brackets_and_lists_define_nothing(text):
    assert not defined(text)


@pytest.mark.parametrize(
    "texts",
    [
        ("It is multiple sclerosis (MS).", "It is mitral stenosis (MS)."),
        ("青山银行（以下简称甲方）同意。", "白云工厂（以下简称甲方）同意。"),
    ],
)
def test_a_short_name_with_two_meanings_is_not_trusted(texts):
    found = defined(*texts)
    assert len(found) == 2 and not any(row["trusted"] for row in found.values())


@pytest.mark.parametrize(("later", "trusted"), [("It is rare.", True), ("HSP is rare.", False)])
def test_an_abbreviation_that_follows_another_name_with_its_initials_is_not_trusted(later, trusted):
    between = [f"This is row {number}." for number in range(10)]
    found = defined(
        "It is hereditary spastic paraplegia (HSP).",
        *between,
        "It is Henoch Schonlein purpura.",
        later,
    )
    assert found[frozenset(("hereditary spastic paraplegia", "HSP"))]["trusted"] is trusted


@pytest.mark.parametrize(
    ("term", "other", "expected"),
    [
        ("stage II", "stage III", True), ("type 2 diabetes", "type II diabetes", False),
        ("hepatitis B", "hepatitis C", True), ("left ventricle", "right ventricle", True),
        ("invasive ventilation", "noninvasive ventilation", True), ("IPv4", "IPv6", True),
        ("alpha blocker", "beta blocker", True), ("renal failure", "kidney failure", False),
        ("乙型肝炎", "丙型肝炎", True), ("二型糖尿病", "2型糖尿病", False), ("一审", "二审", True),
        ("左心衰竭", "右心衰竭", True), ("有创通气", "无创通气", True), ("咽痛", "喉咙痛", False),
        ("阿司匹林", "乙酰水杨酸", False),
    ],
)  # fmt: skip
def test_a_differing_number_letter_side_or_negation_is_a_conflict(term, other, expected):
    language = Language("en" if term.isascii() else "zh")
    keys = term_key(term, language), term_key(other, language)
    assert conflicts(*keys, language) == conflicts(*keys[::-1], language) == expected
