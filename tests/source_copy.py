import shutil
from pathlib import Path

from _ranklens.launch import PACKAGES, ROOT


def copy_source(folder):
    """Copy all packages, so that Python finds them in `folder`. Return the copy of `analyze`."""
    for name in ("_ranklens", *PACKAGES):
        shutil.copytree(Path(ROOT, name), folder / name)
    return folder / "analyze"
