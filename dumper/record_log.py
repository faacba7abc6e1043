"""How the processes of a command tell `analyze record` what they have recorded."""

import json
import os
from contextlib import suppress

# The environment variable with the log's path. The log has one JSON object on each line.
VARIABLE = "RANKLENS_RECORD_LOG"


def is_kept() -> bool:
    """Whether this process runs under `analyze record`."""
    return bool(os.environ.get(VARIABLE))


def add(**entry: str) -> None:
    """Add an entry to the log. Outside `analyze record` this does nothing."""
    if path := os.environ.get(VARIABLE):
        # A process on another machine cannot reach the log, and still records.
        with suppress(OSError), open(path, "a", encoding="ascii") as file:
            file.write(f"{json.dumps(entry)}\n")
