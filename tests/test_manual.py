"""The manual and the program agree: its commands parse, and its names and links exist."""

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
from docs import generate
from dumper.format import EXPERIMENTS

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for pattern in ("README*.md", "docs/**/*.md", "benchmarks/**/*.md", "examples/**/*.md")
    for path in sorted(ROOT.glob(pattern))
}
COMMANDS = {name: main.get_command(None, name) for name in main.list_commands(None)}
PUBLIC = {name: getattr(module, name) for module in (analyze, dumper) for name in module.__all__}


def blocks(page, language):
    return re.findall(rf"```(?:{language})\n(.*?)```", page, re.S)


def prose(page):
    return re.sub(r"```.*?```", "", page, flags=re.S)


def anchors(path):
    """The anchors that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(path.read_text(encoding="utf-8")), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines():
    texts = [block for page in PAGES.values() for block in blocks(page, "sh|console")]
    joined = "\n".join(texts).replace("\\\n", " ")
    lines = re.findall(r"^(?:\$ | *)analyze ([a-z].*?)(?: (?:\||&&|>) .*)?$", joined, re.M)
    return sorted(set(lines))


@pytest.mark.parametrize("line", command_lines())
def test_a_shown_command_parses(line):
    name, *arguments = shlex.split(line, comments=True)
    command = COMMANDS[name]
    context = click.Context(command, **command.context_settings)
    values, extra, _ = command.make_parser(context).parse_args(arguments)
    assert extra == []
    for parameter in command.params:
        value = values.get(parameter.name)
        assert isinstance(value, str | list | tuple) or not parameter.required
        if isinstance(parameter.type, click.Choice) and isinstance(value, str):
            assert value in parameter.type.choices


@pytest.mark.parametrize("name", generate.PAGES)
def test_the_reference_is_current(name):
    assert PAGES[f"docs/reference/{name}"] == generate.render(name), "run make generated"


def test_every_experiment_of_the_audit_is_described():
    page = PAGES["docs/reference/checks.md"]
    assert [name for name in EXPERIMENTS if f"| `{name}` |" not in page] == []


@pytest.mark.parametrize("name", [name for name in PAGES if name.startswith("docs/")])
def test_the_options_in_the_text_exist(name):
    parameters = [p for command in COMMANDS.values() for p in command.params]
    known = {option for p in parameters for option in (*p.opts, *p.secondary_opts)}
    spans = re.findall(r"`([^`]+)`", prose(PAGES[name]))
    ours = [span for span in spans if span.split()[0] in ("analyze", *COMMANDS) or span[0] == "-"]
    assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(ours))) - known <= {"--help"}


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_to_files_and_headings(name):
    page, broken = ROOT / name, []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(PAGES[name])):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_shown_benchmarks_and_examples_exist():
    modules = re.findall(r"-m ((?:benchmarks|examples)\.[\w.]+)", "\n".join(PAGES.values()))
    paths = {ROOT / module.replace(".", "/") for module in modules}
    scripts = {path / "__main__.py" if path.is_dir() else path.with_suffix(".py") for path in paths}
    assert [script for script in scripts if not script.exists()] == []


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
    by_hand = PAGES["docs/reference/python.md"].partition(generate.MARKER)[0]
    exec("\n".join(blocks(by_hand, "python")), {})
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
