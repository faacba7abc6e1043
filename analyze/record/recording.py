"""Run a command in the environment that makes its trainers record, and collect what they report."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import _ranklens
from analyze.errors import RanklensError
from analyze.record import process
from dumper import record_log
from dumper.format import RECORD_COMMAND, RECORDED_BY
from reports.locale import current_language, tr


@dataclass(frozen=True)
class Recording:
    """What happened while a command ran."""

    status: int  # as from `process.run`
    runs: list[tuple[str, str]]  # the dump and the name of each run, in the order of their start
    failures: list[tuple[str, str]]  # each model that could not be recorded, and why
    preflight_failed: bool
    saw_trainer: bool


def record(
    command: Sequence[str], dump: str, options: Mapping[str, Any], preflight: bool
) -> Recording:
    """Run a command, and record every trainer that it or its child processes start.

    Args:
        command: The program and its arguments.
        dump: The folder or URL to write to.
        options: Options of `Dumper` that JSON can hold.
        preflight: Whether to run `analyze.preflight` before each training.
    """
    recorder = {"path": _locate(dump), "settings": {RECORDED_BY: RECORD_COMMAND}, **options}
    settings = {"recorder": recorder, "preflight": preflight, "lang": current_language()}
    site = str(Path(_ranklens.__file__).with_name("site"))
    with tempfile.TemporaryDirectory(prefix="ranklens-") as folder:
        log = Path(folder, "log.jsonl")
        log.touch()
        variables = {
            "PYTHONPATH": os.pathsep.join(filter(None, [site, os.environ.get("PYTHONPATH")])),
            _ranklens.OPTIONS_VARIABLE: json.dumps(settings),
            record_log.VARIABLE: str(log),
        }
        status = process.run(command, os.environ | variables)
        # A cleaner of old temporary files may have removed the log of a long run.
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
    entries = [json.loads(line) for line in dict.fromkeys(lines)]  # each process writes its own
    runs = [(entry["path"], entry["run"]) for entry in entries if "run" in entry]
    return Recording(
        status,
        # A preflight records into a temporary folder.
        [(path, run) for path, run in runs if "://" in path or Path(path, run).exists()],
        [(entry["model"], entry["failure"]) for entry in entries if "failure" in entry],
        any("preflight" in entry for entry in entries),
        any("started" in entry for entry in entries),
    )


def _locate(dump: str) -> str:
    """Make a folder's path absolute, since the command may change directory."""
    dump = dump.removeprefix("file://")
    if "://" in dump:
        return dump
    path = Path(dump).expanduser().absolute()
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise RanklensError(
            tr(
                "cannot record to {dump}, because {existing} is not a folder that you can write to",
                dump=dump,
                existing=str(existing),
            )
        )
    return str(path)
