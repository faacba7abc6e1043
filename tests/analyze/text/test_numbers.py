import polars as pl
import pytest

from analyze.text.numbers import changed_numbers, may_have_numbers


def changed(source, target, language):
    return [target[n.start : n.end] for n in changed_numbers(source, target, ("en", language))]


@pytest.mark.parametrize(
    ("source", "target", "language"),
    [
        ("Take 2.5 mg.", "Nimm 2,5 mg.", "de"),
        ("It costs 1,500.75 euros.", "Es kostet 1.500,75 Euro.", "de"),
        ("10,000 people came.", "Es kamen 10 000 Leute.", "de"),
        ("He is 43.", "Er ist dreiundvierzig.", "de"),
        ("Take it three times in 5 days.", "Nimm es dreimal in fünf Tagen.", "de"),
        ("3 billion people", "3 Milliarden Menschen", "de"),
        ("Come at 3 p.m.", "Komm um 15 Uhr.", "de"),
        ("Come at 2:30.", "Komm um halb drei.", "de"),
        ("On May 3, 2020", "Am 3.5.2020", "de"),
        ("It is 5 miles away.", "Es ist 8 Kilometer entfernt.", "de"),
        ("Come at 2:30 p.m.", "Komm um 14.30 Uhr.", "de"),
        ("In March, 10 fell ill.", "3月，十人病了。", "zh"),
        ("47 million jobs", "4,700 万个岗位", "zh"),
        ("35,000 cases", "三万五千例", "zh"),
        ("1.2 billion doses", "12亿剂", "zh"),
        ("3 to 5 million cases", "300万至500万例", "zh"),
        ("twenty thousand people", "兩萬人", "zh"),
        ("In 2020, 30% fell ill.", "二〇二〇年，百分之三十的人病了。", "zh"),
        ("three or four days", "三四天", "zh"),
        ("Take 3.5 kg.", "取三点五千克。", "zh"),
        ("Take 5 kg.", "取5千克。", "zh"),
        ("20% off on Wednesday", "星期三打八折", "zh"),
        ("He is 18.", "他１８岁，千万别忘了。", "zh"),
    ],
)
def test_another_way_to_write_a_number_is_no_change(source, target, language):
    assert changed(source, target, language) == []


@pytest.mark.parametrize(
    ("source", "target", "language", "wrong"),
    [
        ("Take 2.5 mg.", "Nimm 25 mg.", "de", "25"),
        ("Take 2.5 mg.", "Nimm 2,7 mg.", "de", "2,7"),
        ("Take 5 mg for 10 days.", "Nimm 10 Tage lang 50 mg.", "de", "50"),
        ("I have three sons.", "Ich habe vier Söhne.", "de", "vier"),
        ("3 billion people", "3 Millionen Menschen", "de", "3 Millionen"),
        ("Come at 2:30.", "Komm um 2.10 Uhr.", "de", "2.10"),
        ("On 22 March", "5 月 22 日", "zh", "5"),
        ("5 mg now, 5 mg later", "现在5毫克，之后8毫克", "zh", "8"),
        ("3 million cases", "3万例", "zh", "3万"),
        ("Wait for 14 days.", "等待十五天。", "zh", "十五"),
        ("Take 5 mg.", "Примите 6 мг.", "und", "6"),
    ],
)
def test_a_changed_number_is_found_in_its_place(source, target, language, wrong):
    assert changed(source, target, language) == [wrong]


@pytest.mark.parametrize("text", ["9" * 400, "1.2.3,4,5", "万万亿零", "十十十", "٣ ²", "点", ""])
def test_odd_numerals_match_themselves(text):
    assert changed(f"5 and {text}", f"5 和 {text}", "zh") == []


def test_the_quick_test_passes_over_texts_without_a_number():
    texts = {"No one came.": False, "": False, "A hundred came.": True, "Twenty-one came.": True}
    texts |= {"Room 7": True, "the third day": True, "三个人": True}
    assert may_have_numbers(pl.Series(list(texts)), "en").to_list() == list(texts.values())
