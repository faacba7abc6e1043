"""The first screen, columns, a choice and visible whitespace, in every renderer."""

import io

import pytest

from reports.document import (
    Choice,
    Column,
    Columns,
    Details,
    Document,
    Overview,
    Paragraph,
    Public,
    Table,
    Verbatim,
)
from reports.markdown import to_markdown
from reports.privacy import without_text
from reports.terminal import print_document
from reports.text import visible_spaces


def before_and_after():
    def table(step):
        answers = [Verbatim("an otter " * 20), Verbatim(f"heron{step}\nwaits")]
        return Table([Column("Base"), Column("Tuned")], [answers])

    choice = Choice("Checkpoint", [Details(f"step {n}", [table(n)]) for n in (10, 20)], selected=1)
    columns = Columns([[Paragraph(Public("Left"))], [Paragraph("Right")]])
    return Document("Run", [choice], overview=Overview(Public("It learned"), "ok", [columns]))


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


def test_answers_stand_side_by_side_and_the_choice_survives_a_reload(visit):
    page = visit(before_and_after())
    shown = page.locator(".passage:visible")
    assert shown.last.inner_text() == "heron20↵\nwaits"
    base, tuned = (cell.bounding_box() for cell in shown.all())
    assert base["y"] == tuned["y"] and base["width"] == pytest.approx(tuned["width"], rel=0.1)
    page.get_by_label("Checkpoint").select_option("step 10")
    page.reload()
    assert shown.last.inner_text() == "heron10↵\nwaits"
