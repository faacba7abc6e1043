"""The warnings and exceptions of `dumper`."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class DumperWarning(UserWarning):
    """Warns that part of a run was not recorded, or that `on_fault=` has found a problem.

    Example:
        ```python
        warnings.filterwarnings("error", category=DumperWarning)  # raise instead of warning
        ```
    """


class TrainingFault(Exception):
    """A problem that the checks of `on_fault=` found during training.

    With `on_fault="stop"`, `Dumper` raises it. With `on_fault=function`, the function receives it.

    Attributes:
        code: The name of the check, such as "eos-masked".
        severity: "error" or "warning".
        message: What was found.
        fix: What usually fixes the problem.
        finding: A dict with all the keys of a finding in `analyze check --json`.

    Example:
        ```python
        try:
            with Dumper("dumps", tokenizer, model=model, on_fault="stop") as dump:
                train(dump)
        except TrainingFault as fault:
            print(fault.code, fault.fix)
        ```
    """

    def __init__(self, finding: dict[str, Any]) -> None:
        super().__init__(finding)
        self.finding = finding
        self.code: str = finding["code"]
        self.severity: str = finding["severity"]
        self.message: str = finding["message"]
        self.fix: str = finding["fix"]

    def __str__(self) -> str:
        return f"{self.severity} [{self.code}]: {self.message} How to fix: {self.fix}"


class CannotCapture(Exception):
    """The logits or the labels of a batch are not available. The message says what to change."""


class Reporter:
    """Warns once about each kind of problem."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict
        self._reported: set[str] = set()

    def warn(self, kind: str, message: str) -> None:
        """Issue a `DumperWarning`, unless there has been one of this kind."""
        if kind not in self._reported:
            self._reported.add(kind)
            warnings.warn(f"ranklens: {message}", DumperWarning, stacklevel=4)

    def fail(self, kind: str, message: str, error: Exception) -> None:
        """Warn about a failure of the recorder, or raise it with `strict=True`."""
        if self.strict:
            error.add_note(f"ranklens: {message}")
            raise error
        cause = str(error).partition("\n")[0].removesuffix(".") or type(error).__name__
        self.warn(kind, f"{message}: {cause}. Recording continues where possible.")

    @contextmanager
    def catching(self, kind: str, action: str) -> Iterator[None]:
        """Report an exception in the block as "could not <action>", once for each of its types."""
        try:
            yield
        except Exception as error:
            self.fail(f"{kind} {type(error)}", f"could not {action}", error)
