"""The best Chinese pairs of some dumps, and their precision on chinese-ls.tsv.

python -m benchmarks.synonyms.chinese $DATA dumps/en-zh dumps/bert --in-context dumps/bert-ls
"""

from pathlib import Path

import click
import polars as pl

import analyze
from analyze.examples.alignment import RecordDecoder
from analyze.synonyms.counts import WordReader
from analyze.synonyms.lexicon import is_whole_word
from analyze.synonyms.mine import mine
from analyze.text.language import Language
from analyze.text.relations import relation
from benchmarks.synonyms.rows import HardWord, read_chinese_ls

_BEST = 50
_CHINESE = Language("zh")


def print_precision(name: str, offers: list[tuple[HardWord, str]], total: int) -> None:
    hits = sum(offer in item.substitutes for item, offer in offers)
    share = f"{hits / len(offers):.2f}" if offers else "none"
    print(f"  {name}: {hits} of {len(offers)} accepted ({share}), of {total} words")


def report_pairs(path: str, items: list[HardWord]) -> None:
    thesaurus = mine(analyze.load(path))
    best = thesaurus.pairs.head(_BEST)["word", "synonym"].rows()
    unknown = [word for pair in best for word in pair if not _CHINESE.knows(word)]
    print(f"{path}: trust {thesaurus.trust.level}. {thesaurus.trust.basis.en}")
    print("  " + "、".join(f"{word}/{synonym}" for word, synonym in best))
    print(f"  not in the segmenter's dictionary: {unknown}")
    found = [(item, thesaurus.look_up(item.word)) for item in items]
    for name, condition in (("best pair", pl.lit(True)), ("best trusted pair", pl.col("trusted"))):
        kept = [(item, pairs.filter(condition)["synonym"]) for item, pairs in found]
        print_precision(name, [(item, words[0]) for item, words in kept if len(words)], len(items))


def report_in_context(path: str, items: list[HardWord]) -> None:
    """One sentence cannot support a pair, so this judges the step that makes whole words."""
    dump = analyze.load(path)
    records = dump.records.collect()
    asked = [items[int(number)] for number in records["example_id"]]
    raw = []
    for item, lists in zip(asked, records["topk_ids"].to_list(), strict=True):
        spelled = (dump.vocabulary.decode(ids) for ids in zip(*lists, strict=True))
        raw.append((item, next(word for word in spelled if word != item.word)))
    reader = WordReader(RecordDecoder.of(dump), 0, tuple(item.word for item in items))
    candidates = reader.read(records).candidates.sort("probability", descending=True)
    ours: dict[int, tuple[HardWord, str]] = {}
    for line, word, head in candidates["line", "word", "prefix"].iter_rows():
        whole = word == asked[line].word and is_whole_word(head, _CHINESE)
        if whole and relation(word, head, _CHINESE) == "none":
            ours.setdefault(line, (asked[line], head))
    print(f"{path}: the best candidate in each sentence")
    print_precision("raw top-k", raw, len(items))
    print(f"  of those, no word: {sum(not _CHINESE.knows(word) for _, word in raw)}")
    print_precision("whole words", list(ours.values()), len(items))


@click.command()
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("dumps", nargs=-1)
@click.option(
    "--in-context", multiple=True, metavar="DUMP", help="A dump that `record chinese-ls` made."
)
def main(data: Path, dumps: tuple[str, ...], in_context: tuple[str, ...]) -> None:
    items = read_chinese_ls(data / "chinese-ls.tsv")
    for path in dumps:
        report_pairs(path, items)
    for path in in_context:
        report_in_context(path, items)


if __name__ == "__main__":
    main()
