"""This environment has the oldest releases that pyproject.toml allows."""

import re
from importlib.metadata import version

import pytest

from tests.frameworks import helpers


@pytest.mark.parametrize("name", ["torch", "transformers", "accelerate", "numpy", "pyarrow"])
def test_this_is_the_floor(name):
    project = (helpers.ROOT / "pyproject.toml").read_text()
    assert version(name).startswith(re.search(rf'"{name}>=([\d.]+)', project)[1])
