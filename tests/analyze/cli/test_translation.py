"""`--lang` covers everything that a command prints."""

import ast
import inspect
import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import analyze
from analyze.cli import main
from reports.locale.update import wording

ROOT = Path(analyze.__file__).parent
# The calls that show a message, and the index of that argument. Our errors are added below.
PRINTERS = dict.fromkeys(
    ["BadParameter", "UsageError", "ClickException", "echo", "secho", "warn", "tell", "working"], 0
) | {"track": 1}
ENGLISH = re.compile(r"(?:^| )[A-Za-z][a-z]+(?:[,:.]? |$)")


def called(node):
    return getattr(node, "id", None) or getattr(node, "attr", None)


def is_english(node, variables):
    """Whether the value of an expression can hold English that did not go through `tr`."""
    match node:
        case ast.Constant(value=str(text)):
            return bool(ENGLISH.search(text))
        case ast.Attribute(attr="en"):
            return True
        case ast.Name(id=name):
            others = {key: values for key, values in variables.items() if key != name}
            return any(is_english(value, others) for value in variables.get(name, ()))
        case ast.Call() if called(node.func) in ("str", "join", "format"):
            parts = [getattr(node.func, "value", None), *node.args]
        case ast.IfExp():
            parts = [node.body, node.orelse]
        case ast.JoinedStr() | ast.FormattedValue() | ast.BinOp() | ast.BoolOp() | ast.List():
            parts = ast.iter_child_nodes(node)
        case _:
            return False
    return any(is_english(part, variables) for part in parts)


def untranslated(trees):
    """The file and line of each message that is a bare English string."""
    printers = PRINTERS | {"RanklensError": 0}
    classes = [n for tree in trees.values() for n in ast.walk(tree) if isinstance(n, ast.ClassDef)]
    for _ in range(3):  # subclasses, and theirs
        printers |= {c.name: 0 for c in classes if set(map(called, c.bases)) & printers.keys()}
    for path, tree in trees.items():
        for function in (n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef)):
            variables = {}
            for node in [*tree.body, *ast.walk(function)]:
                match node:
                    case ast.Assign([ast.Name(name)], value) | ast.AugAssign(
                        ast.Name(name), _, value
                    ):
                        variables.setdefault(name, []).append(value)
            for node in ast.walk(function):
                if isinstance(node, ast.Call) and (name := called(node.func)) in printers:
                    message = node.args[printers[name] :][:1]
                    if message and is_english(message[0], variables):
                        yield f"{path}:{node.lineno}"


def test_no_message_is_a_bare_english_string():
    trees = {
        path.relative_to(ROOT.parent): ast.parse(path.read_text(encoding="utf-8"))
        for path in sorted(ROOT.rglob("*.py"))
    }
    assert not sorted(set(untranslated(trees))), "put these messages in tr(...)"


@pytest.mark.parametrize(
    ("code", "bare"),
    [
        ("raise Broken(f'no such file: {path}')", True),
        ("hint = 'try again'; warn(f'{path}: {hint}')", True),
        ("track(rows, 'writing')", True),
        ("click.echo(title.en)", True),
        ("raise Broken(tr('no such file: {path}', path=path))", False),
        ("click.echo(f'{path}: {count:,}')", False),
    ],
)
def test_the_search_for_bare_strings(code, bare):
    tree = ast.parse(f"class Broken(RanklensError): ...\ndef f(): {code}")
    assert list(untranslated({"a.py": tree})) == ["a.py:2"] * bare


def test_all_help_is_in_the_catalog():
    known = {english for english, _, _ in wording()}
    context = click.Context(main)
    for command in (main, *(main.get_command(context, n) for n in main.list_commands(context))):
        texts = [getattr(item, "help", None) for item in (command, *command.params)]
        assert {inspect.cleandoc(text) for text in (*texts, command.short_help) if text} <= known


@pytest.mark.parametrize(
    "arguments",
    [
        "nope",
        "check --stirct",
        "check a b",
        "check --strict=1",
        "compare",
        "compare a --at x",
        "compare a --at -1",
        "compare a --bleu-unit x",
        "compare a --steps 9:5",
        "compare --help",
        "--help",
    ],
)
def test_usage_errors_and_help_follow_the_language(arguments):
    def sentences(language):
        """Runs of three English words, outside the examples."""
        output = CliRunner().invoke(main, [*arguments.split(), "--lang", language]).output
        lines = [line for line in output.splitlines() if "analyze " not in line]
        return re.findall("Error|Usage|Options|[a-z]+ [a-z]+ [a-z]+", "\n".join(lines))

    assert not sentences("zh")
    assert sentences("en")
