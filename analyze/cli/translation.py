"""`--lang` for the text that click prints: usage errors and help."""

import copy
import inspect
from collections.abc import Sequence
from typing import TypeVar

import click

from reports.locale import catalog, current_language, languages, locale_language, tr, trn

C = TypeVar("C", bound=click.Command)

# Those of click's messages that our commands can show. Any other stays in English.
_CLICK_MESSAGES = {
    phrase.english[0]
    for phrase in (
        tr("Usage:"),
        tr("Options"),
        tr("Commands"),
        tr("default: {default}"),
        tr("required"),
        tr("Show this message and exit."),
        tr("Error: {message}"),
        tr("Try '{command} {option}' for help."),
        tr("Missing command."),
        tr("Missing argument"),
        tr("Missing option"),
        tr("No such command {name!r}."),
        tr("No such option {name!r}."),
        tr("Option {name!r} does not take a value."),
        tr("Invalid value: {message}"),
        tr("Invalid value for {param_hint}: {message}"),
        tr("{value!r} is not a valid {number_type}."),
        tr("{value} is not in the range {range}."),
        tr("{name} {filename!r} does not exist."),
        tr("{name} {filename!r} is a file."),
        tr("{name} {filename!r} is a directory."),
        tr("{name} {filename!r} is not readable."),
        trn("Did you mean {possibility}?", "(Did you mean one of: {possibilities}?)", 1),
        trn("Got unexpected extra argument ({args})", "Got unexpected extra arguments ({args})", 1),
        trn("{value!r} is not {choice}.", "{value!r} is not one of {choices}.", 1),
        trn(
            "Option {name!r} requires an argument.",
            "Option {name!r} requires {nargs} arguments.",
            1,
        ),
    )
}


def requested_language(args: Sequence[str]) -> str:
    """The value of `--lang`, or else the locale's language.

    It is read ahead of the other arguments, because an error in those must be translated.
    """
    settings = {"ignore_unknown_options": True, "allow_extra_args": True}
    parser = click.Command(None, settings, params=[click.Option(["--lang"])])
    language = parser.make_context(None, list(args), resilient_parsing=True).params["lang"]
    return language if language in languages() else locale_language()


def translate_click() -> None:
    """Make click use our catalogs. By itself it would look for compiled ones in the system's."""
    for module in (
        click.core,
        click.decorators,
        click.exceptions,
        click.formatting,
        click.parser,
        click.types,
    ):
        vars(module).update(_=_gettext, ngettext=_ngettext)


def _gettext(message: str) -> str:
    return catalog(current_language() if message in _CLICK_MESSAGES else "en").gettext(message)


def _ngettext(singular: str, plural: str, n: int) -> str:
    language = current_language() if singular in _CLICK_MESSAGES else "en"
    return catalog(language).ngettext(singular, plural, n)


def translated(command: C) -> C:
    """A copy of a command, with its help in the current language."""
    command = copy.copy(command)
    command.params = list(map(copy.copy, command.params))
    for item in (command, *command.params):
        for name in ("help", "short_help"):
            if text := getattr(item, name, None):
                setattr(item, name, catalog(current_language()).gettext(inspect.cleandoc(text)))
    return command
