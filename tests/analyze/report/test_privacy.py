"""Every string that a user controls holds "zq", and none may reach a document without text."""

import json
import re
from types import SimpleNamespace

import pytest
import torch

import analyze
from analyze.examples.decoded import key_column
from analyze.report import build
from analyze.report.section import SectionResult
from reports import document as d
from reports.jsontext import to_json
from reports.locale import tr
from tests.analyze.report.helpers import batch, charts, cli, logits, record, recorder, tables

LEAK = re.compile(r"(?i)zq|itis|</s>|label_id|predicted_id|⟨id|987654")


class ZqModel(torch.nn.Linear):
    name_or_path = "zqorg/zqname"


class ZqOptimizer(torch.optim.SGD):
    pass


def write(path, skill, splits):
    model = ZqModel(2, 2)
    optimizer = ZqOptimizer([{"params": model.parameters(), "zqkey": skill, "name": "zqgroup"}], 1)
    settings = {"trainer": f"Zq{skill}", "zqknob": skill, "seed": skill, "precision": "zqvalue"}
    settings |= {"stop_ids": [987654], "groups": [{"zqnested": skill}]}
    options = {"model": model, "optimizer": optimizer, "settings": settings}
    with recorder(path, run="zqolder") as dump:
        record(dump, 1, 0)
    with recorder(path, run="zqrun", **options) as dump:
        for step in range(1, 7):
            ids = [f"zqrow{row}" for row in range(12)]
            for split in splits:
                own = {"metrics": {"zqmetric": step, "learning_rate/zq": 1}, "loss": 1 / step}
                record(dump, step, step * skill / 3, step % 2, split=split, example_ids=ids, **own)
            fed = batch(500, rows=1)
            dump.record(step, fed, logits(fed["labels"], step), split="probe", example_ids=["zqp"])
            dump.log(step, zqscalar=1.0)
            dump.flush()
    damaged = sorted(path.glob("zqrun/*/steps-*"))[-1]
    damaged.write_bytes(b"zqbytes")
    return path


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zqparent")
    splits = ("train", "zqheld", "zqother")
    own = write(folder / "zqown", 2, ["zqonly"])
    return write(folder / "zqa", 1, splits), write(folder / "zqb", 3, splits), own


@pytest.fixture(scope="module")
def private(dumps):
    return analyze.build_report(dumps[0], text=False, terms=["zqakitis", "zqnever"])


def written(folder, *arguments):
    """All that a command prints and writes."""
    outputs = [word for kind in ("html", "json") for word in ("-o", folder / f"out.{kind}")]
    result = cli(*arguments, *outputs)
    assert result.exit_code == 0
    page = (folder / "out.html").read_text("utf-8")
    return "\n".join([result.stdout, page, (folder / "out.json").read_text("utf-8")])


def test_the_canaries_are_in_a_report_with_text(dumps, tmp_path):
    text = written(tmp_path, "report", dumps[0])
    names = "ZqModel ZqOptimizer Zq1 zqorg zqkey zqgroup zqknob zqvalue zqnested zqolder zqrun zqa"
    for name in f"{names} zqrow3 zqheld zqmetric zqscalar zqparent 987654".split():
        assert name in text


@pytest.mark.parametrize(("which", "lang"), [(0, "en"), (2, "zh")])
def test_a_report_leaks_nothing(dumps, tmp_path, which, lang):
    text = written(tmp_path, "report", dumps[which], "--no-text", "--lang", lang)
    assert not LEAK.findall(text)


def test_markdown_and_its_charts_leak_nothing(private, tmp_path):
    private.save(tmp_path / "out.md")
    texts = [path.read_text("utf-8") for path in tmp_path.rglob("*.*")]
    assert len(texts) > 10 and any("metric-2" in text for text in texts)
    assert not LEAK.findall("".join(texts))


@pytest.mark.parametrize("others", [[1], [1, 2]], ids=["shared splits", "different splits"])
def test_a_comparison_leaks_nothing(dumps, tmp_path, others):
    paths = [dumps[0], *(dumps[index] for index in others)]
    assert "zqknob" in written(tmp_path, "compare", *paths)
    text = written(tmp_path, "compare", *paths, "--no-text")
    assert not LEAK.findall(text) and "▪" not in text
    data = json.loads((tmp_path / "out.json").read_text("utf-8"))
    assert [run["name"] for run in data["runs"]][:2] == ["#1", "#2"]
    assert data["settings"]["settings.seed"][:2] == [1, 3]


def test_it_still_reads_and_its_links_lead_somewhere(private):
    document = private._document
    assert "▪" not in repr((document.title, document.subtitle, document.overview, document.blocks))
    assert set(d.linked_keys([*document.overview.blocks, *document.blocks])) <= {
        example.key for example in document.examples
    }
    anchors = {b.id for b in d.walk(document.blocks) if isinstance(b, d.Section)}
    anchors |= {b.code for b in d.walk(document.blocks) if isinstance(b, d.Callout)}
    linked = set(re.findall(r"SectionLink\(id='(.*?)'", repr(document.overview)))
    assert len(linked) > 1 and linked <= anchors
    assert all(b.rows for b in d.walk(document.blocks) if isinstance(b, d.Table))
    settings = {row[0].text: row[1] for row in tables(private, "about")[""].rows}
    assert (settings["model.dtype"], settings["settings.seed"]) == ("float32", "1")
    assert private.data["run"]["model"]["class"] is None
    assert private.data["about"]["damaged"][0]["path"].startswith("attempt001-process000/steps-")


def test_built_in_names_stay_and_the_users_are_numbered_alike_everywhere(private):
    splits = ["train", "split-1", "split-2", "probe"]
    assert private.data["run"]["splits"] == list(private.data["curves"]) == splits
    rows = tables(private, "about")["What was recorded"].rows
    assert [d.plain(row[0], "en") for row in rows] == splits
    assert {example.split for example in private._document.examples} == set(splits)
    names = {scalar["name"] for scalar in private.data["optimizer"]["scalars"]}
    assert {"loss", "learning_rate", "metric-2"} <= names
    assert [s.name for s in charts(private, "optimizer")["metric-2"].series] == splits[:3]
    # Twelve ids recur at every step, and the probe has one.
    assert len({example.example_id for example in private._document.examples}) == 13


def careless(run):
    """A section that does nothing about privacy."""
    word, split = run.dump.vocabulary.token(2), run.other_splits[0]
    key = run.sample.filter(split=split).select(key_column())["key"][0]
    spans = (word, d.Code(word), d.Piece(word), d.Marked(word), d.Strong(word), tr("{x}", x=word))
    links = (d.SectionLink(word, word), d.ExampleLink(key, word))
    series = d.Series(word, [word], [1.0], labels=[word], keys=[key])
    token = d.Token(word, score=d.Score(1, 0.5, [word], [0.5]), piece=word)
    blocks = [
        d.Paragraph((*spans, *links, tr("Split “{split}”", split=tr("{text}", text=[word])))),
        d.Bullets([word]),
        d.Metrics([d.Metric(word, 0.25, note=word)]),
        d.Table([d.Column(word), d.Column(split)], [[1, word], [2, word]], word),
        d.Chart(word, [series], "bars", word, word, events=[d.Event(word, 1)], caption=word),
        d.Example(word, word, 1, "train", [d.Line("labels", [token])], note=word),
        d.Callout("note", word, [d.Details(word, [d.Section(word, word, [])])], word),
    ]
    data = {word: 1, "text": word, "token": 987654}
    return SectionResult(word, blocks, data=data, top_data={word: word}, next_step=word, urgency=9)


def test_a_new_section_is_one_line_and_private_by_default(dumps, monkeypatch):
    module = SimpleNamespace(__name__="sections.careless", section=careless)
    monkeypatch.setattr(build, "SECTIONS", (*build.SECTIONS, module))
    shown, hidden = (analyze.build_report(dumps[0], text=text) for text in (True, False))
    assert shown.data["careless"]["token"] == 987654
    assert "SectionLink(id='careless'" in repr(shown._document.overview)
    assert not LEAK.findall(to_json(hidden._document))
    assert hidden._document.blocks[-1].blocks[1].items[0].value == 0.25
