import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
# What the installed `analyze` script does.
ANALYZE = [sys.executable, "-P", "-c", "from _ranklens.launch import main; main()"]


def start(folder, *arguments, path=(), **settings):
    """Start `analyze record` in a process group of its own, with `path` first on PYTHONPATH."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, [*path, ROOT]))}
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(
        [*ANALYZE, "record", *map(str, arguments)],
        cwd=folder,
        env=environment,
        text=True,
        start_new_session=True,
        **pipes | settings,
    )


def record(folder, *arguments, stdin="", **settings):
    with start(folder, *arguments, **settings) as process:
        out, said = process.communicate(stdin)
    return subprocess.CompletedProcess(arguments, process.returncode, out, said)
