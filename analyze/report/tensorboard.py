"""Writes the report's curves as a TensorBoard event file."""

import math
import os
import time
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any

from analyze.errors import RanklensError
from reports.locale import tr

_NOT_SCALARS = ("step", "first_step")


def check_tensorboard(folder: str) -> None:
    """Raise an error now if the curves could not be written to `folder` later."""
    if not find_spec("tensorboard"):
        raise RanklensError(
            tr("--tensorboard needs an optional dependency: pip install 'ranklens[tensorboard]'")
        )
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise RanklensError(
            tr("{folder} is a file, but --tensorboard takes a folder", folder=folder)
        )


def write_scalars(folder: str, curves: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Write each metric of each split in `curves` to `folder`, under the tag SPLIT/METRIC."""
    # Not tensorboardX, which imports torch wherever that is installed.
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    # The START event hides an earlier report's points. A separate folder protects the trainer's.
    writer = EventFileWriter(os.path.join(os.path.abspath(folder), "ranklens"))
    now = time.time()
    points = [(split, point) for split, curve in curves.items() for point in curve]
    try:
        writer.add_event(Event(wall_time=now, session_log=SessionLog(status=SessionLog.START)))
        for split, point in sorted(points, key=lambda item: item[1]["step"]):
            values = [
                Summary.Value(tag=f"{split}/{name}", simple_value=value)
                for name, value in point.items()
                if name not in _NOT_SCALARS and value is not None and math.isfinite(value)
            ]
            writer.add_event(
                Event(wall_time=now, step=point["step"], summary=Summary(value=values))
            )
    finally:
        writer.close()
