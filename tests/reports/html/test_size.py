"""The page stays under 2 MB, and says what it left out."""

import json
import re
from dataclasses import replace

from reports.document import (
    Chart,
    Column,
    Document,
    Example,
    ExampleLink,
    Line,
    Paragraph,
    Series,
    Table,
    Token,
    private,
)
from reports.html.page import MAX_BYTES, to_html
from reports.locale import tr
from reports.shared.charts import downsample
from tests.reports.helpers import document


def pool(page):
    return json.loads(re.search('id="data-examples">(.*?)</script>', page)[1])


def bulky(index, length=250):
    tokens = [Token(f"{index}-{i}" + "字" * 60) for i in range(length)]
    return Example(str(index), str(index), 1, "train", [Line("source", tokens)])


def test_a_small_document_is_whole():
    page = to_html(document())
    assert len(pool(page)["examples"]) == len(document().examples)
    assert "<footer></footer>" in page


def test_examples_are_dropped_from_the_end_and_their_links_become_text():
    links = Paragraph((ExampleLink("0", "first"), ExampleLink("49", "last")))
    page = to_html(Document("Big", [links], examples=[bulky(i) for i in range(50)]))
    keys = [example["key"] for example in pool(page)["examples"]]
    assert 0.95 * MAX_BYTES < len(page.encode()) < MAX_BYTES
    assert keys == [str(i) for i in range(len(keys))]
    assert f"only {len(keys)} of the 50 selected examples" in page
    assert '<p><a href="#example=0">first</a>last</p>' in page


def test_one_huge_example_does_not_push_out_the_rest():
    huge = replace(bulky(0), note="x" * MAX_BYTES)
    held = pool(to_html(Document("Big", [], examples=[huge, bulky(1, 2)])))
    (example,) = held["examples"]
    assert held["strings"][example["lines"][0]["texts"][1]].startswith("1-1字")


def test_huge_tables_and_texts_are_cut():
    table = Table([Column("a")], [["<" * 500]] * 4_000, searchable=True)
    page = to_html(Document(tr("Step"), [Paragraph(private("&" * 2_000_000)), table]))
    assert len(page.encode()) < MAX_BYTES
    assert "at most 256 items" in page


def test_downsampling_keeps_a_spike_and_both_ends():
    values = [1.0] * 50_000
    values[31_337] = 99.0
    (series,) = downsample(Chart("loss", [Series("loss", range(50_000), values)]), 500).series
    assert len(series.x) <= 502
    assert (series.x[0], series.x[-1]) == (0, 49_999)
    assert series.y[series.x.index(31_337)] == 99.0
