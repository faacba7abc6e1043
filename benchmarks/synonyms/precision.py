"""Precision of the best pairs against a thesaurus, beside simpler orders of the same pairs.

python -m benchmarks.synonyms.precision dumps/t5 dumps/bart@1601 dumps/gpt2
"""

import click

import analyze
from analyze.synonyms.mine import mine
from benchmarks.synonyms.thesauri import listed, precision


@click.command()
@click.argument("dumps", nargs=-1, required=True, metavar="DUMP[@FIRST_STEP[:LAST_STEP]]...")
def main(dumps: tuple[str, ...]) -> None:
    print("| dump | top-1 | trust | by support | by mutual | P@50 | P@100 | P@500 | trusted |")
    print("|---" * 9 + "|")
    for name in dumps:
        path, _, steps = name.partition("@")
        first, _, last = steps.partition(":")
        dump = analyze.load(path, steps=(int(first or 0), int(last) if last else None))
        thesaurus = mine(dump)
        code, pairs = thesaurus.lexicon.language.code, thesaurus.pairs
        orders = [
            thesaurus.signals.sort(column, "a", "b", descending=True)
            for column in ("support", "mutual")
        ]
        figures = [precision(order["word", "synonym"].rows(), code, 100) for order in orders]
        figures += [precision(pairs["word", "synonym"].rows(), code, n) for n in (50, 100, 500)]
        trusted = listed(pairs.filter("trusted")["word", "synonym"].rows(), code)
        cells = [name, f"{thesaurus.learning.top1:.0%}", thesaurus.trust.level]
        cells += [*(f"{figure:.2f}" for figure in figures), f"{sum(trusted)} of {len(trusted)}"]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
