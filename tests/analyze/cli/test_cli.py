import os
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from analyze import RanklensError
from analyze.cli import main
from analyze.cli.options import dump_options
from analyze.output import atomic_path, safe_cell, write_atomic
from reports.locale import current_language
from tests.analyze.helpers import files, python


def test_version():
    result = CliRunner().invoke(main, ["--version"])
    assert (result.exit_code, result.output.split()[0]) == (0, "ranklens")


def test_help_loads_nothing_heavy():
    result = python("-X", "importtime", "-m", "analyze", "--help")
    assert "report" in result.stdout
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert not imported & {"polars", "pyarrow", "numpy", "torch", "nltk", "rich"}


def test_a_missing_dump_is_one_line_and_status_2(tmp_path):
    result = CliRunner().invoke(main, ["report", str(tmp_path / "no\x1b[31m\nsuch")])
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert "no\\x1b[31m\\nsuch" in line


def test_a_split_that_the_run_lacks_is_refused(original):
    result = CliRunner().invoke(main, ["check", str(original), "--split", "valid"])
    assert result.exit_code == 2
    assert "its splits are eval, train" in result.stderr


def test_a_closed_pipe_is_quiet_and_not_a_finding(original):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "analyze", "show", str(original)]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize(
    ("text", "steps"),
    [("5", (5, 5)), ("0:9", (0, 9)), ("5-9", (5, 9)), ("1_000:", (1000, None)), (":9", (None, 9))],
)
def test_step_ranges(text, steps):
    command = click.command()(dump_options(lambda source: click.echo((source.path, source.steps))))
    assert CliRunner().invoke(command, ["--steps", text]).output.strip() == str(("dumps", steps))
    for wrong in ("9:5", ":", "1:2:3", "-5"):
        assert CliRunner().invoke(command, ["--steps", wrong]).exit_code == 2


def test_outputs_never_replace_inputs(folder, tmp_path):
    corpus = tmp_path / "corpus.tsv"
    corpus.write_text("kept")
    (tmp_path / "link.tsv").symlink_to(corpus)
    for target in (corpus, tmp_path / "link.tsv", files(folder)[0], folder):
        with pytest.raises(RanklensError):
            write_atomic(target, "lost", [corpus, folder])
    assert corpus.read_text() == "kept"
    write_atomic(folder / "report.html", "fine", [folder])
    assert (folder / "report.html").read_text() == "fine"


def test_a_failed_write_leaves_the_old_file(tmp_path):
    target = tmp_path / "out" / "a.txt"
    write_atomic(target, "old")
    with pytest.raises(KeyError), atomic_path(target) as temporary:
        temporary.write_text("half")
        raise KeyError
    assert [path.read_text() for path in target.parent.iterdir()] == ["old"]


def test_formulas_stay_text():
    assert [safe_cell(c) for c in ("=1+1", " @x", "a=b", "")] == ["'=1+1", "' @x", "a=b", ""]


@pytest.mark.parametrize(
    ("options", "locale", "said"),
    [
        ([], {"LANG": "zh_CN.UTF-8"}, "错误："),
        (["--lang", "zh"], {}, "错误："),
        (["--lang", "en"], {"LANG": "zh_CN.UTF-8"}, "Error: "),
        ([], {"LANGUAGE": "fr:zh_CN", "LANG": "fr_FR"}, "错误："),
        ([], {"LC_ALL": "C", "LANGUAGE": "zh"}, "Error: "),
    ],
    ids=["locale", "option", "option first", "second choice", "C"],
)
def test_messages_follow_the_option_or_the_locale(tmp_path, options, locale, said):
    env = dict.fromkeys(("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")) | locale
    result = CliRunner().invoke(main, ["suspects", str(tmp_path / "none"), *options], env=env)
    assert result.stderr.startswith(said)
    assert current_language() == "en"


def test_every_command_takes_a_language():
    context = click.Context(main)
    for name in main.list_commands(context):
        options = [o for param in main.get_command(context, name).params for o in param.opts]
        assert options.count("--lang") == 1, name
