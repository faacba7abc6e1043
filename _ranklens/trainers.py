"""Add ranklens's callback to a trainer that starts under `analyze record`.

A trainer that cannot be recorded still trains, unless the user asked for `--on-fault stop`.
"""

from __future__ import annotations

import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from _ranklens import OPTIONS_VARIABLE
from _ranklens.private import load

_OPTIONS = json.loads(os.environ.get(OPTIONS_VARIABLE) or "{}")


def train(trainer: Any, proceed: Callable[[], Any]) -> Any:
    """Goes around transformers' `Trainer.train`."""
    if _OPTIONS.get("preflight"):
        _run_preflight(trainer)
    return proceed()


def begin_training(handler: Any, proceed: Callable[[], Any]) -> Any:
    """Goes around transformers' `CallbackHandler.on_train_begin`."""
    if _needs_callback(handler.callbacks):
        with _reporting_failure(handler.model):
            handler.callbacks.append(_make_callback("DumperCallback", "on_train_begin"))
    return proceed()


def run_lightning_stage(trainer: Any, proceed: Callable[[], Any]) -> Any:
    """Goes around Lightning's `Trainer._run_stage`.

    That runs after the trainer was pickled for other processes, and after any search for a learning
    rate. The callback is removed afterwards, so that the trainer can be pickled again.
    """
    callback = None
    if trainer.training and _needs_callback(trainer.callbacks):
        if _OPTIONS["preflight"]:
            _tell("--preflight is skipped, because it does not support Lightning's Trainer")
        with _reporting_failure(trainer.lightning_module):
            callback = _make_callback("LightningDumper", "on_train_start")
    if callback is None:
        return proceed()
    trainer.callbacks.insert(0, callback)  # Lightning keeps its checkpoint callbacks last
    try:
        return proceed()
    finally:
        trainer.callbacks[:] = [other for other in trainer.callbacks if other is not callback]
        callback._close(abrupt=True)  # it is still open only after an exception


def _needs_callback(callbacks: list[Any]) -> bool:
    """The script's own callback is from another copy of `dumper`, so `isinstance` would miss it."""
    modules = (kind.__module__ for callback in callbacks for kind in type(callback).__mro__)
    return bool(_OPTIONS) and not any(name.endswith("dumper.adapters.base") for name in modules)


def _make_callback(class_name: str, first_event: str) -> Any:
    if sys.version_info < (3, 11):  # noqa: UP036  (the command may use another Python)
        raise RuntimeError(f"ranklens needs Python 3.11 or later, and {sys.executable} is older")
    callback = getattr(load("dumper"), class_name)(**_OPTIONS["recorder"])
    # Not a closure, so that a copy of the trainer starts its own copy of the callback.
    setattr(callback, first_event, partial(_start_or_report, callback, first_event))
    return callback


def _start_or_report(callback: Any, event: str, *args: Any, **kwargs: Any) -> None:
    # transformers passes the model by name, and Lightning as the last argument.
    with _reporting_failure(kwargs.get("model", args[-1])):
        getattr(type(callback), event)(callback, *args, **kwargs)
        load("dumper.record_log").add(started=type(callback).__name__)
    if callback._dumper:  # the command's logs and checkpoints stay as they were
        callback._dumper.take_metrics = lambda step: {}


@contextmanager
def _reporting_failure(model: Any) -> Iterator[None]:
    state = random.getstate()  # some libraries draw from the global generator when imported
    try:
        yield
    except Exception as error:
        name, cause = type(model).__name__, _describe(error)
        load("dumper.record_log").add(model=name, failure=cause)
        if _OPTIONS["recorder"].get("on_fault") == "stop":
            raise
        _tell(f"{name} is trained without recording: {cause}")
    finally:
        random.setstate(state)


def _run_preflight(trainer: Any) -> None:
    """Every process runs it, since reading a data loader can involve all of them."""
    recorder = _OPTIONS["recorder"]
    given = {name: recorder[name] for name in ("task", "tokenizer") if name in recorder}
    try:
        result = load("analyze").preflight(trainer, lang=_OPTIONS["lang"], **given)
    except Exception as error:
        return _tell(f"--preflight is skipped: {_describe(error)}")
    stops = result.fails() and recorder.get("on_fault") != "warn"
    if stops or trainer.is_world_process_zero():
        print(result, file=sys.stderr)
    if stops:
        load("dumper.record_log").add(preflight="failed")
        raise SystemExit(1)


def _describe(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"{error}. Install ranklens for {sys.executable}"
    return str(error).partition("\n")[0] or type(error).__name__


def _tell(message: str) -> None:
    print(f"ranklens: {message}", file=sys.stderr)
