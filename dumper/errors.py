"""The warnings and exceptions of `dumper`."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dumper.format import spell_option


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


def is_out_of_memory(error: BaseException) -> bool:
    """Whether this exception means that the device or the host has no memory left."""
    # Only a GPU has an exception class for it. The others are what torch says on a CPU.
    words = ("out of memory", "can't allocate memory", "not enough memory")
    said = isinstance(error, RuntimeError) and any(text in str(error) for text in words)
    return said or isinstance(error, MemoryError)


class Reporter:
    """Warns once about each kind of problem. `settings` are those of the run's header."""

    def __init__(self, strict: bool, settings: Mapping[str, Any] | None = None) -> None:
        self.strict, self._settings = strict, settings or {}
        self._reported: set[str] = set()

    def option(self, argument: str) -> str:
        """How this user sets an argument such as "probes=False", or "" if that is not possible."""
        return spell_option(self._settings, argument)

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
