"""Python imports this file when it starts, because `analyze record` puts it on PYTHONPATH.

This also reaches an environment in which ranklens is not installed, and so has no ranklens.pth.
"""

import os
import sys
from importlib import import_module

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]

# Only the package is taken from there. The rest of that folder may be meant for another Python.
sys.path.insert(0, os.path.dirname(os.path.dirname(_folder)))
import_module("_ranklens")
del sys.path[0]
import_module("_ranklens.watch")

# Make way for the sitecustomize that this file hides. If there is none, Python ignores the error.
del sys.modules[__name__]
import_module(__name__)
