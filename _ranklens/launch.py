"""Start a process of ranklens's own, whatever modules PYTHONPATH has.

`python launch.py MODULE ARGUMENTS...` is like `python -m MODULE ARGUMENTS...`.
"""

import os
import runpy
import sys
from importlib import import_module

PACKAGES = ("dumper", "reports", "analyze")
ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def main() -> None:
    """The `analyze` command."""
    _import_own_packages()
    import_module("analyze.cli").main(prog_name="analyze")


def _import_own_packages() -> None:
    for name in list(sys.modules):  # a project's sitecustomize.py may have imported its own
        if name.partition(".")[0] in PACKAGES:
            del sys.modules[name]
    # Only for a moment: ROOT is often site-packages, which must not hide the standard library.
    sys.path.insert(0, ROOT)
    for name in PACKAGES:
        import_module(name)
    del sys.path[0]


if __name__ == "__main__":
    print(flush=True)  # ends any line that a sitecustomize.py began, for a reader of lines
    _import_own_packages()
    runpy.run_module(sys.argv.pop(1), run_name="__main__", alter_sys=True)
