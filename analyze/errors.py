"""The error that a command prints as one line, with exit status 2."""


class RanklensError(Exception):
    """A wrong call or unreadable input. The message names the cause and, if known, the fix.

    Raise it with a `tr(...)` message, so that `--lang` applies to it.
    """
