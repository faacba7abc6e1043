"""For what fraction of a list's terms is a listed synonym among the first three of a thesaurus?

python -m benchmarks.synonyms.field pairs.tsv $DATA/medquad-synonyms.tsv [--sample 100]
"""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import click
import polars as pl

from analyze.text.language import Language

_FIRST = 3
_ENGLISH = Language("en")


def key(term: str) -> str:
    """Case, punctuation and inflection do not count."""
    return " ".join(map(_ENGLISH.stem, re.findall(r"[^\W_]+", term)))


def partners(pairs: Iterable[Sequence[str]]) -> dict[str, dict[str, None]]:
    """Each term's partners, in the order of `pairs`."""
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for a, b in (map(key, pair) for pair in pairs):
        found[a][b] = found[b][a] = None
    return found


@click.command()
@click.argument("thesaurus", type=click.Path(exists=True, path_type=Path))
@click.argument("listed", type=click.Path(exists=True, path_type=Path))
@click.option("--sample", default=0, help="Print this many trusted pairs of each language.")
def main(thesaurus: Path, listed: Path, sample: int) -> None:
    pairs = pl.read_csv(thesaurus, separator="\t", schema_overrides={"example_ids": pl.String})
    offered = partners(pairs["word", "synonym"].rows())
    rows = [line.split("\t") for line in listed.read_text("utf-8").splitlines()]
    tuning = {key(t) for row in rows if zlib.crc32(row[0].lower().encode()) % 2 == 0 for t in row}
    hits = {
        term: not others.keys().isdisjoint(list(offered[term])[:_FIRST])
        for term, others in partners(rows).items()
    }
    for name, is_tuning in (("tuning terms", True), ("other terms", False)):
        own = [hit for term, hit in hits.items() if (term in tuning) == is_tuning]
        print(f"{name}: {sum(own)} of {len(own)} ({sum(own) / len(own):.2f})")
    for (language,), trusted in pairs.filter("trusted", "field").group_by("language"):
        print(f"{language}: {trusted.height} trusted pairs of the field's terms")
        chosen = trusted.sample(min(sample, trusted.height), seed=0)
        for word, synonym in chosen["word", "synonym"].rows():
            print(f"  {word}\t{synonym}")


if __name__ == "__main__":
    main()
