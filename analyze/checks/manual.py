"""The manual's list of codes, from the checks' own text.

python -m analyze.checks.manual docs/checks.md rewrites that page's list.
"""

import re
import sys
import textwrap
from pathlib import Path

from analyze.checks.catalog import BY_CATEGORY, SYMPTOMS
from analyze.checks.findings import CATEGORY_TITLES
from dumper.format import TASKS


def list_codes() -> str:
    blocks = []
    for category, checks in BY_CATEGORY.items():
        blocks.append(f"### {CATEGORY_TITLES[category].en}")
        for check in checks:
            only = f" ({', '.join(check.tasks)})" if not set(TASKS) <= set(check.tasks) else ""
            paragraphs = [f"**{check.title.en}**{only}. {check.description}"]
            paragraphs = [*paragraphs[0].split("\n\n"), f"Fix: {check.fix.loop.en}"]
            if symptoms := SYMPTOMS.get(check.code):
                paragraphs.append(f"Can explain: {', '.join(f'`{code}`' for code in symptoms)}.")
            blocks.append(f"#### `{check.code}`")
            blocks += [textwrap.fill(text, 100, break_on_hyphens=False) for text in paragraphs]
    return "\n\n".join(blocks)


def rewrite(page: Path) -> None:
    before, _, rest = re.split(r"(?s)(?<=## Codes\n\n)(.*?)(?=\n\n## )", page.read_text("utf-8"))
    page.write_text(before + list_codes() + rest, "utf-8")


if __name__ == "__main__":
    rewrite(Path(sys.argv[1])) if sys.argv[1:] else print(list_codes())
