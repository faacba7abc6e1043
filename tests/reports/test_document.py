import json

import pytest

from reports.document import linked_keys
from reports.files import render_files
from reports.jsontext import to_json
from reports.locale import tr
from reports.text import format_number, visible, visible_piece
from tests.reports.helpers import CONTROLS, MARKUP, document, saying


def test_linked_keys_come_once_in_reading_order():
    assert linked_keys(document().blocks) == ["100/hard", "1/hard", "200/hard", "1/easy"]


def test_json_is_strict_and_in_one_language():
    data = json.loads(to_json(document("zh")), parse_constant=pytest.fail)
    assert (data["top1"], data["loss"]) == (0.75, None)
    findings = data["document"]["blocks"][0]
    assert (findings["type"], findings["title"]) == ("section", tr("Findings").zh)
    assert data["document"]["examples"][0]["lines"][1]["tokens"][1]["score"]["rank"] == 2_500


def test_json_keeps_text_exactly():
    text = MARKUP + CONTROLS
    assert json.loads(to_json(saying(text)).encode())[text] == text


def test_an_unknown_suffix_is_refused():
    with pytest.raises(ValueError, match=r"report\.pdf.*\.html, \.md, \.json"):
        render_files(document(), "report.pdf")


@pytest.mark.parametrize(
    ("value", "format", "text"),
    [
        (3082.4, "number", "3,082"),
        (2.5, "number", "2.50"),
        (99.97, "number", "100"),
        (2e-5, "number", "2e-05"),
        (1e30, "number", "1e+30"),
        (0.4567, "percent", "45.7%"),
        (1e-6, "percent", "<0.1%"),
        (0.031, "points", "+3.1 pp"),
        (-0.25, "change", "-0.250"),
        (float("nan"), "integer", "NaN"),
        (None, "percent", "–"),
    ],
)
def test_numbers(value, format, text):
    assert format_number(value, format) == text


def test_joiners_stay_in_running_text_and_show_in_a_lone_token():
    assert visible("می\u200cروم\u202e") == "می\u200cروم⟨U+202E⟩"
    assert visible_piece(" \u200c\t\n") == "␣⟨U+200C⟩⇥↵"
    assert visible_piece(" ⟨E4 B8⟩⟨id 7⟩") == "␣⟨E4 B8⟩⟨id 7⟩"
