"""The manual and the program agree: its commands parse, and its Python calls exist."""

import ast
import inspect
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import click
import pytest

import analyze
import dumper
from analyze.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}
PUBLIC = {name: getattr(module, name) for module in (analyze, dumper) for name in module.__all__}


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page, re.S)


def command_lines():
    texts = [block for page in PAGES.values() for block in blocks(page, "sh|console")]
    texts += [command.help for command in COMMANDS.values()]
    joined = "\n".join(texts).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ | *)analyze ([a-z].*?)(?: (?:\||&&|>) .*)?$", joined, re.M)
    return sorted(set(lines))


@pytest.mark.parametrize("line", command_lines())
def test_a_shown_command_parses(line):
    name, *arguments = shlex.split(line, comments=True)
    command = COMMANDS[name]
    values, extra, _ = command.make_parser(click.Context(command)).parse_args(arguments)
    assert extra == []
    for parameter in command.params:
        value = values.get(parameter.name)
        assert isinstance(value, str | list | tuple) or not parameter.required
        if isinstance(parameter.type, click.Choice) and isinstance(value, str):
            assert value in parameter.type.choices


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_is_in_the_manual(name):
    shown = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", "\n".join(PAGES.values())))
    options = [p.opts for p in COMMANDS[name].params if isinstance(p, click.Option)]
    assert [names for names in options if shown.isdisjoint(names)] == []


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page, "python")])
def test_the_shown_imports_and_calls_exist(name):
    for node in (
        node for code in blocks(PAGES[name], "python") for node in ast.walk(ast.parse(code))
    ):
        if isinstance(node, ast.ImportFrom) and node.module.startswith(("analyze", "dumper")):
            assert all(hasattr(import_module(node.module), item.name) for item in node.names)
        if isinstance(node, ast.Call):
            owner, _, called = ast.unparse(node.func).rpartition(".")
            if owner in ("analyze", "dumper") or (not owner and called in PUBLIC):
                keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
                inspect.signature(PUBLIC[called]).bind_partial(*node.args, **keywords)


def test_the_python_page_runs(tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "tests" / "format-1", tmp_path / "dumps")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(PAGES["python.md"], "python")), {})
    assert "read as" in capsys.readouterr().out


@pytest.mark.parametrize("name", PUBLIC)
def test_help_explains_each_argument_of_a_public_name(name):
    item = PUBLIC[name]
    text = inspect.getdoc(item)
    assert text
    if inspect.isfunction(item) or name in ("Dumper", "Substituter"):
        named = [
            p.name for p in inspect.signature(item).parameters.values() if p.kind < p.VAR_KEYWORD
        ]
        assert [argument for argument in named if not re.search(rf"\b{argument}\b", text)] == []
