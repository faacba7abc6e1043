import io
import re

import pytest
from rich.cells import cell_len

from reports.document import Example, Excerpt, Line
from reports.terminal import print_blocks, print_document
from tests.reports.helpers import CONTROLS, MARKUP, chat, document, masked, saying, scored


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def colour_terminal(monkeypatch):
    for name in ("NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")


def printed(content, file=None, **options):
    file = file or io.StringIO()
    if isinstance(content, list):
        print_blocks(content, file=file, **options)
    else:
        print_document(content, file)
    return file.getvalue()


def test_colour_is_for_terminals_that_want_it(monkeypatch):
    assert "\x1b[" in printed(document(), Terminal())
    assert "\x1b" not in printed(document())
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in printed(document(), Terminal())


def test_plain_text_keeps_marks_blanks_and_ranks():
    text = printed(document())
    assert "Error [double-shift]: The labels are shifted" in text
    assert "One⟦ badger⟧ digs100" in text
    assert "Ein│ Satz│</s>│<pad>×12" in text
    assert re.search(r"1 +␣badger +51 +0\.2% +␣of 50\.0% +␣and 20\.0%", text)
    assert "巴黎是[法]国[首]" in printed([masked()])


def test_users_text_stays_text(monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    text = printed(saying(MARKUP + CONTROLS))
    assert text.startswith(MARKUP + "␛[31m␇⟨U+009B⟩⟨U+202E⟩⟨U+D800⟩\n")
    assert not re.search("[\x1b\x07\x9b\u202e\ud800]", text)


def test_columns_line_up_with_chinese():
    tokens = [scored("我们", 7, 0), scored("a", 8, 1), scored("图书馆", 9, 2)]
    example = Example("k", "id", 1, "train", [Line("labels", tokens)])
    rows = [row for row in printed([example], language="zh").splitlines() if "␣of" in row]
    assert len(rows) == 3
    assert len({cell_len(row[: row.index("␣of")]) for row in rows}) == 1


def test_a_narrow_terminal_wraps_between_choices(monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    text = printed([masked()])
    assert max(map(cell_len, text.splitlines())) <= 50
    assert text.count("␣is 1.0%") == 2


def test_an_excerpt_of_a_long_chat_keeps_to_its_mark():
    text = printed([Excerpt("chat", [3_000])], examples=[chat()])
    assert "⟦ w3000⟧" in text
    assert "2,976 tokens" in text
    assert len(text) < 1_000


def test_a_stream_that_is_not_unicode_gets_question_marks():
    file = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    print_blocks([masked()], file=file)
    assert b"???[?]?[?]" in file.buffer.getvalue()


def test_plain_text_sets_the_prompt_apart_from_the_targets():
    assert "⟨not in the loss: <|user|> w1 w2⟩ w3 w4 w5" in printed([chat(6)])
    assert "not in the loss" not in printed([masked()])
