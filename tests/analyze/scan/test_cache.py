import subprocess
import sys
from dataclasses import dataclass, field

import polars as pl

import analyze
from analyze.scan import Job, scan
from tests.source_copy import copy_source


@dataclass(frozen=True)
class Echo(Job):
    setting: object = field(repr=False)

    columns = ("step",)

    def map(self, frame):
        return {"said": self.setting}

    def merge(self, parts):
        return parts


def test_a_setting_that_repr_hides_has_its_own_result(original):
    for middle in (1, 2, 1):
        setting = pl.DataFrame({"x": [0] * 50 + [middle] + [0] * 50})
        assert scan(analyze.load(original), Echo(setting))["said"]["x"].max() == middle


def test_an_edit_in_another_folder_voids_the_cache(original, tmp_path, cache):
    code = copy_source(tmp_path / "code")
    program = f"import analyze; analyze.statistics(analyze.load({str(original)!r}))"

    def results():
        subprocess.run([sys.executable, "-c", program], cwd=code.parent, check=True)
        return len(list(cache.iterdir()))

    first = results()
    assert results() == first
    with next(code.rglob("chinese.py")).open("a") as file:
        file.write("# edited\n")
    assert results() == 2 * first
