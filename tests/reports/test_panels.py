"""The first screen, columns, a choice and visible whitespace, in every renderer."""

import io

import pytest

from reports.markdown import to_markdown
from reports.privacy import without_text
from reports.terminal import print_document
from reports.text import visible_spaces
from tests.reports.helpers import before_and_after


@pytest.mark.parametrize(
    ("text", "shown"),
    [("a b", "a b"), (" a  b \n c\t", "␣a␣␣b␣↵\n␣c⇥"), ("a\xa0b", "a⟨U+00A0⟩b")],
)
def test_only_whitespace_that_would_be_missed_gets_a_symbol(text, shown):
    assert visible_spaces(text) == shown


def test_markdown_and_the_terminal_show_the_first_screen_and_the_selected_option():
    printed = io.StringIO()
    print_document(before_and_after(), printed)
    for text in (printed.getvalue(), to_markdown(before_and_after()).text):
        parts = ["It learned", "Left", "Right", "Checkpoint: step 20", "heron20↵"]
        assert sorted(parts, key=text.index) == parts and "heron10" not in text


def test_the_text_in_columns_and_options_is_hidden_for_sharing():
    shared = repr(vars(without_text(before_and_after(), {})))
    assert "Left" in shared and "Right" not in shared and "heron" not in shared
