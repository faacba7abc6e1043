import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len

import analyze
from analyze.dump import frames
from analyze.report import show
from reports.document import Section, walk
from reports.locale import Phrase
from tests.analyze.report.helpers import batch, cli, logits, record, recorder


def test_report_writes_each_format_and_the_scalars_without_torch(full, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    code = (
        "import sys; from analyze.cli import main; main(sys.argv[1:], standalone_mode=False);"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    options = "-o r.html -o r.md -o r.json --tensorboard board --steps 5:15 --split eval"
    command = [sys.executable, "-c", code, "report", full, *options.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "The model is learning." in done.stdout
    curves = json.loads((tmp_path / "r.json").read_text())["curves"]
    assert {split: [p["step"] for p in curve] for split, curve in curves.items()} == {
        "eval": [5, 10, 15]
    }
    assert "The model is learning" in (tmp_path / "r.html").read_text()
    images = re.findall(r"!\[.*\]\((.*)\)", (tmp_path / "r.md").read_text())
    assert images and all((tmp_path / image).exists() for image in images)
    events = EventAccumulator(str(tmp_path / "board" / "ranklens")).Reload().Scalars("eval/top1")
    assert [event.value for event in events] == pytest.approx([p["top1"] for p in curves["eval"]])


def test_no_text_leaves_out_text_ids_names_and_paths(full, report, tmp_path):
    terms = tmp_path / "terms.txt"
    terms.write_text("zqakitis\nzqnever\n")
    report.save(tmp_path / "open.json")
    assert "zq" in (tmp_path / "open.json").read_text()
    assert (
        cli("report", full, "--no-text", "--terms", terms, "-o", tmp_path / "r.json").exit_code == 0
    )
    # The JSON holds the whole document, from which the other formats are drawn.
    text = (tmp_path / "r.json").read_text()
    assert not re.findall(r"zq\w*|itis|</s>|label_id|predicted_id|⟨id", text)
    assert json.loads(text)["curves"] == json.loads(json.dumps(report.data["curves"]))


def test_chinese_wording_and_units(tmp_path):
    pieces = [
        "<pad>",
        "</s>",
        *"我们今天学习中文你好世界朋友老师学校电脑手机苹果天气很冷吃饭喝水看书写字走路跑步"[:41],
    ]
    pieces = list(dict.fromkeys(pieces)) + list("甲乙丙丁")
    with recorder(tmp_path / "dump", pieces) as dump:
        record(dump, 1, 0)
        record(dump, 2, 3)
    report = analyze.build_report(tmp_path / "dump", lang="zh")
    assert report.data["bleu_unit"] == "characters"
    assert "损失" in report.data["summary"]["text"]
    titles = [b.title for b in walk(report._document.blocks) if isinstance(b, Section)]
    assert all(isinstance(title, Phrase) and title.zh != title.en for title in titles)
    text = cli("show", tmp_path / "dump", "--bleu-unit", "words", "-n", 1).stdout
    assert "(segmented words)" in text
    rows = [re.match(r" *\d +\S+ +\d+ +\S+%", line) for line in text.splitlines()]
    assert len({cell_len(row[0]) for row in rows if row}) == 1


def test_a_report_displays_in_a_notebook(report):
    assert report._repr_html_().startswith("<iframe")


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["report", "-o", "report.pdf"], "one of .html"),
        (["report", "--ignore", "eos-maskd"], "eos-masked"),
        (["report", "--terms", "absent.txt"], "absent.txt"),
        (["report", "--split", "valid"], "eval"),
        (["report", "--terms", "terms.md", "-o", "terms.md"], "is an input"),
        (["report", "--tensorboard", "terms.md"], "takes a folder"),
        (["show", "--step", "7", "--split", "eval"], "5 and 10"),
        (["show", "--step", "99"], "nearest recorded step is 20"),
        (["show", "--id", "nobody"], "no example with id 'nobody'"),
    ],
)
def test_a_wrong_call_gets_one_line(full, tmp_path, monkeypatch, arguments, says):
    monkeypatch.chdir(tmp_path)
    Path("terms.md").write_text("zqak\n")
    result = cli(*arguments, full)
    assert result.exit_code == 2
    assert says in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert [path.name for path in tmp_path.iterdir()] == ["terms.md"]


def test_show_gives_the_last_step_a_chosen_one_or_the_worst(full):
    text = cli("show", full).stdout
    assert re.findall(r"^Step (\d+) · (\S+)", text, re.M) == [
        ("20", s) for s in ("train", "eval", "probe")
    ]
    assert "Showing 3 of 12" in text
    assert "\x1b" not in text
    records = analyze.load(full, steps=4, splits="train").records.collect()
    worst = records["example_id"][records["label_logprob"].list.mean().arg_min()]
    text = cli("show", full, "--step", 4, "--split", "train", "--worst", "-n", 1).stdout
    assert re.findall(r"zqrow\d+", text) == [worst]


def test_show_finds_any_example_by_id_or_key(full, report):
    text = cli("show", full, "--id", "zqrow37").stdout
    assert re.findall(r"zqrow37 · step (\d+)", text) == ["3", "13"]
    example = report._document.examples[-1]
    assert example.example_id in cli("show", full, "--id", example.key).stdout


def test_show_keeps_escape_codes_out_of_the_terminal(tmp_path):
    pieces = ["<pad>", "</s>", *(f"▁[bold]\x1b[2J{n}" for n in range(41))]
    with recorder(tmp_path, pieces) as dump:
        fed = batch(1, rows=1)
        dump.record(1, fed, logits(fed["labels"], 1), example_ids=["\x1b]0;x\x07"])
    text = cli("show", tmp_path).stdout
    assert "[bold]" in text
    assert "\x1b" not in text


def test_a_followed_report_is_rewritten_for_new_files_until_the_run_ends(tmp_path, monkeypatch):
    page, editions, opened = tmp_path / "live.html", [], []

    def training():
        with recorder(tmp_path / "dump") as dump:
            for step in (1, 2):
                record(dump, step, 2)
                dump.flush()
                yield
                yield
                editions.append(page.read_text("utf-8"))
                opened.clear()
        yield

    progress, read = training(), frames.read_table
    monkeypatch.setattr(show, "sleep", lambda _: next(progress))
    monkeypatch.setattr(frames, "read_table", lambda *a, **k: opened.append(a) or read(*a, **k))
    result = cli("report", tmp_path / "dump", "--follow", "-o", page)
    assert result.exit_code == 0
    assert re.findall(r"wrote .*html(.*)", result.stderr) == [
        ", up to step 1",
        ", up to step 2",
        "",
    ]
    assert "The training loss" in result.stdout
    editions.append(page.read_text("utf-8"))
    assert ['"live":true' in text for text in editions] == [True, True, False]
    assert "steps 1–2" in editions[1]
    assert not [call for call in opened if "records-" in str(call)]


def test_an_interrupted_report_is_left_as_a_plain_page(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(show, "sleep", interrupt)
    with recorder(tmp_path / "dump") as dump:
        record(dump, 1, 2)
        dump.flush()
        result = cli("report", tmp_path / "dump", "--follow", "-o", tmp_path / "live.html")
    assert result.exit_code == 130
    assert '"live":false' in (tmp_path / "live.html").read_text("utf-8")


def test_follow_waits_for_a_run_and_shows_each_step_once(tmp_path, monkeypatch):
    def training():
        for steps in ((1, 2, 3), (3, 4)):
            with recorder(tmp_path / "dump") as dump:
                for step in steps:
                    record(dump, step, 2)
                    dump.flush()
                    yield
                    yield
        raise KeyboardInterrupt

    progress = training()
    monkeypatch.setattr(show, "sleep", lambda _: next(progress))
    result = cli("show", tmp_path / "dump", "--follow", "-n", 1)
    assert "waiting" in result.stderr
    assert re.findall(r"^Step (\d+)", result.stdout, re.M) == ["1", "2", "3", "3", "4"]
    assert result.exit_code == 130
