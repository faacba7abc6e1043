"""What the recorder says when something is wrong."""

import warnings


class DumperWarning(UserWarning):
    """Something was not recorded, or may be recorded wrongly. Training goes on."""


class Reporter:
    """Says each kind of problem once."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self._said: set[str] = set()

    def warn(self, kind: str, message: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            warnings.warn(f"ranklens: {message}", DumperWarning, stacklevel=4)

    def fail(self, kind: str, message: str, error: Exception) -> None:
        """A fault that is not the caller's: it ends training only under `strict`."""
        if self.strict:
            error.add_note(f"ranklens: {message}")
            raise error
        cause = str(error).partition("\n")[0] or type(error).__name__
        self.warn(kind, f"{message} ({cause}). Training goes on, and recording resumes if it can.")
