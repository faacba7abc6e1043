"""Follows docs/tutorial.md: runs its commands, makes its edits and looks for its output."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from analyze.cli import main

ROOT = Path(__file__).parents[1]


def blocks(name):
    page = (ROOT / "docs" / name).read_text(encoding="utf-8")
    return re.findall(r"```(\w+)\n(.*?)```", page, re.S)


def apply_diff(diff):
    header, *lines = diff.splitlines(keepends=True)
    path = Path(header.removeprefix("--- ").strip())
    old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def is_quoted_from(quote, output):
    """Compares all but line breaks, decimals, the parts left out, and the model's own words."""
    quote = re.sub(r"(?m)^( *- (?:Before training|Step \d+):).*", r"\1 ...", quote)
    output, *parts = (
        re.sub(r"\s", "", re.sub(r"\d+\.\d+", "0", text)) for text in (output, *quote.split("..."))
    )
    return re.search(".*?".join(map(re.escape, parts)), output) is not None


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command from a clone, in this process where possible. Gives its status and output."""
    shutil.copytree(ROOT / "examples" / "tutorial", tmp_path / "clone" / "examples" / "tutorial")
    monkeypatch.chdir(tmp_path / "clone")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    def run_command(line):
        match shlex.split(line):
            case ["pip", "install", _]:  # test_readme.py checks the extras
                pass
            case ["cp", "-r", source, target]:
                shutil.copytree(source, target)
            case ["cd", folder]:
                monkeypatch.chdir(folder)
            case ["python", *arguments]:
                monkeypatch.setattr(sys, "argv", arguments)
                runpy.run_path(arguments[0], run_name="__main__")
            case ["analyze", "record", *_] as words:
                command = [sys.executable, "-m", *words]
                done = subprocess.run(command, capture_output=True, encoding="utf-8")
                return done.returncode, done.stderr
            case ["analyze", *arguments]:
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                return result.exit_code, result.output
            case _:
                pytest.fail(f"unknown command: {line}")
        return 0, capsys.readouterr().out

    return run_command


def test_the_tutorial_does_what_it_says(run):
    failed, best, output = [], "60", ""
    for language, text in blocks("tutorial.md"):
        # Steps 60 and 90 are within noise, and the page says to use the one that the report names.
        if named := re.search(r"Best checkpoint:.*?\(step\s+(\d+)\)", output, re.S):
            best = named[1]
        text = re.sub(r"\b60\b", best, text)
        if language == "sh":
            for line in text.splitlines():
                status, output = run(line)
                assert status in (0, 1), output
                failed += [line] * status
        elif language == "diff":
            apply_diff(text)
        else:
            assert is_quoted_from(text, output), output
    assert failed == ["analyze check", "analyze verify export"]
    assert best in ("60", "90")
    assert re.search(r"• Both: .* in the (morning|afternoon|evening)\.\n", output)


def test_a_quote_that_is_no_longer_printed_is_noticed():
    output = "Error [a]: loss 0.25\n  at step 60\nUsual fix: none"
    assert is_quoted_from("Error [a]: loss 0.3 at step 60\n... none", output)
    assert not is_quoted_from("Error [a]: loss 0.3 at step 90", output)
    assert not is_quoted_from("Usual fix ... Error", output)


def test_the_scripts_have_no_ranklens_code():
    scripts = [path.read_text() for path in (ROOT / "examples" / "tutorial").glob("*.py")]
    assert len(scripts) == 3
    assert not re.search("analyze|dumper", "".join(scripts))


def test_the_chinese_tutorial_has_the_same_commands_and_output():
    assert blocks("tutorial.zh.md") == blocks("tutorial.md")
