import re
from dataclasses import fields
from pathlib import Path

import duckdb

from dumper import Dumper
from dumper import format as fmt
from tests.dumper.helpers import random_batch, tokens

DOCS = Path(__file__).parents[2] / "docs" / "reference"


def test_the_format_page_names_every_column_and_limit():
    page = (DOCS / "format.md").read_text(encoding="utf-8")
    names = [name for schema in fmt.SCHEMAS.values() for name in schema.names]
    names += [*fmt.SCHEMAS, *fmt.AUDIT_OBSTACLES, *fmt.PROBE_OBSTACLES]
    names += [*fmt.ROLES, *(field.name for field in fields(fmt.Header))]
    assert [name for name in names if f"`{name}`" not in page] == []
    limits = [value for name, value in vars(fmt).items() if name.startswith("MAX_")]
    assert [limit for limit in limits if f"| {limit:,} |" not in page] == []


def test_the_format_pages_query_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Dumper(task="causal") as dump:
        dump.record(1, *random_batch(width=3))
    query = re.search(r"```sql\n(.*?)```", (DOCS / "format.md").read_text("utf-8"), re.S)[1]
    assert duckdb.sql(query).fetchall() == [(1, (tokens("dumps")["label_rank"] == 1).mean())]
