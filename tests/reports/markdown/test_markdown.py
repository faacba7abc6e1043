import html
import re
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from reports.document import Bullets, Chart, Code, Column, Document, Paragraph, Series, Table
from reports.files import render_files
from reports.markdown import to_markdown
from reports.markdown.images import chart_image
from reports.text import visible
from tests.reports.helpers import CONTROLS, MARKUP, chat, document, saying

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
TEXTS = st.lists(
    st.sampled_from([*"\\`*_[]()<>|~&#!$:-+=.1a中 \n\x1b", "&amp;", "<b>", "www.", "http://"]),
    min_size=1,
    max_size=12,
).map("".join)


def rendered(*blocks):
    return PARSER.render(to_markdown(Document("T", blocks)).text).removeprefix("<h1>T</h1>\n")


def inside(tag, markup):
    """The text of each such element, which must hold no element but escaping's spans."""
    found = [re.sub("</?span>", "", text) for text in re.findall(f"<{tag}>(.*?)</{tag}>", markup)]
    assert not any("<" in text for text in found)
    return list(map(html.unescape, found))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(TEXTS.filter(str.strip))
def test_any_text_comes_out_of_a_markdown_parser_as_it_went_in(text):
    shown = visible(text)
    assert inside("p", rendered(Paragraph(text))) == [shown.strip()]
    assert inside("li", rendered(Bullets([text]))) == [shown.strip()]
    assert inside("code", rendered(Paragraph(Code(text)))) == [shown]
    columns = [Column("a"), Column("b")]
    assert inside("td", rendered(Table(columns, [[text, "end"]]))) == [shown.strip(), "end"]
    assert inside("code", rendered(Table(columns, [[Code(text), "end"]]))) == [shown]


def test_github_finds_no_mathematics_or_emoji():
    text = to_markdown(Document("$a$ :smile:", [])).text
    assert text == "# <span>$</span>a<span>$</span> <span>:</span>smile:\n"


def test_markup_stays_text_in_every_block_and_image():
    markdown = to_markdown(saying(MARKUP + CONTROLS))
    page = PARSER.render(markdown.text)
    assert not re.search('<img src=x|</script|<!--|<em>|onerror="|[\x1b\x9b\u202e]', page)
    assert page.count("<img") == len(markdown.images) == 3
    for image in markdown.images.values():
        assert visible(MARKUP + CONTROLS) in ElementTree.fromstring(image).itertext()


def test_the_report_has_its_findings_tables_and_images(tmp_path):
    files = render_files(document(), tmp_path / "my run.md")
    *images, report = files
    page = PARSER.render(files[report].decode())
    assert report == tmp_path / "my run.md"
    assert [f"my%20run-charts/{image.name}" for image in images] == re.findall('src="(.*?)"', page)
    assert {image.parent for image in images} == {tmp_path / "my run-charts"}
    assert "Error: The labels are shifted" in page
    assert "⟦<code> badger</code>⟧" in page
    assert "first 25 of 60 rows" in page
    assert set(re.findall('href="#(.*?)"', page)) <= set(re.findall('<a id="(.*?)"', page))


def test_a_long_example_shows_its_worst_targets():
    page = rendered(chat())
    assert "32 worst-ranked of 2,000" in page
    assert page.count('<td style="text-align:right">5</td>') == 32


def test_images_are_reproducible_and_survive_odd_numbers():
    odd = [Series("_a", [1, 2], [float("inf"), None]), Series("损失", [1, 2], [0, -1])]
    for kind in ("lines", "areas"):
        chart = Chart("t", odd, kind, log_y=True)
        image = chart_image(chart, "en")
        assert image == chart_image(chart, "en")
        assert {"_a", "损失"} <= {text.strip() for text in ElementTree.fromstring(image).itertext()}


def test_a_vanishing_bleu_reads_as_zero():
    table = Table([Column("BLEU", "score")], [[1.04e-51]])
    assert "| 0.0 |" in to_markdown(Document("Run", [table]), "charts").text
