"""Bring the catalogs up to date with the code: python -m reports.locale.update [LANGUAGE...]

Naming a language that has no catalog starts one. Needs Babel, which the dev extra has.
"""

import ast
import sys
from collections.abc import Iterator
from pathlib import Path

import polib
from babel.messages.extract import extract_from_dir
from babel.messages.plurals import get_plural

from reports import locale

_ROOT = Path(__file__).parents[2]
_KEYWORDS = {"tr": (1,), "trn": (1, 2), "trc": ((1, "c"), 2)}


def wording() -> list[tuple[str, str, str]]:
    """The English text, its plural and its context, for each message and help text in the code."""
    found = {(text, "", "") for text in _help_texts()}
    for package in ("analyze", "reports"):
        folder = _ROOT / package
        for _, _, message, _, context in extract_from_dir(folder, keywords=_KEYWORDS):
            english, plural = (message, "") if isinstance(message, str) else message
            found.add((english, plural, context or ""))
    return sorted(found)


def _help_texts() -> Iterator[str]:
    """Click takes help as plain strings: a command's docstring, and the `help` of its options."""
    for path in (_ROOT / "analyze" / "cli").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            match node:
                case ast.keyword(arg="help" | "short_help", value=ast.Constant(value=str(text))):
                    yield text
                case ast.FunctionDef(name="command" | "main", decorator_list=[_, *_]):
                    yield from filter(None, [ast.get_docstring(node)])


def update(language: str) -> int:
    """Add new messages, drop unused ones, and return how many have no translation."""
    path, rule = locale.FOLDER / f"{language}.po", get_plural(language)
    old = polib.pofile(str(path)) if path.exists() else polib.POFile()
    known = {(entry.msgid, entry.msgid_plural, entry.msgctxt or ""): entry for entry in old}
    catalog = polib.POFile(wrapwidth=100)
    catalog.metadata = old.metadata or {
        "Language": language,
        "Content-Type": "text/plain; charset=utf-8",
        "Plural-Forms": rule.plural_forms,
    }
    for english, plural, context in wording():
        blank = polib.POEntry(msgid=english, msgid_plural=plural, msgctxt=context or None)
        blank.msgstr_plural = dict.fromkeys(range(rule.num_plurals if plural else 0), "")
        catalog.append(known.get((english, plural, context), blank))
    catalog.save(str(path))
    return len(catalog) - len(catalog.translated_entries())


if __name__ == "__main__":
    for name in sys.argv[1:] or locale.languages()[1:]:
        print(f"{name}.po: {update(name)} to translate")
