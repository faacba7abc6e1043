import json
import re
import subprocess
import sys
from pathlib import Path

from tests.analyze.checks.helpers import PIECES, record
from tests.source_copy import copy_source

ROOT = Path(__file__).parents[3]


def test_the_manuals_new_check_is_one_function(tmp_path):
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    code = copy_source(tmp_path / "code")
    with (code / "checks" / "rules" / "corrupted_text.py").open("a", encoding="utf-8") as file:
        file.write(re.search(r"```python\n(@check.*?)```", page, re.S)[1])
    dump = record(tmp_path / "dumps", tokenizer=[piece.upper() for piece in PIECES])
    done = subprocess.run(
        [sys.executable, "-m", "analyze", "check", dump, "--json"],
        cwd=code.parent,
        capture_output=True,
        check=True,
    )
    assert [item["code"] for item in json.loads(done.stdout)["findings"]] == ["text-shouted"]
