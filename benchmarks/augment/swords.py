"""How many substitutions did the annotators of Swords accept?

A masked model is run over a corpus: each target's sentence, and half of Dolly's responses, since
370 sentences support no pair. Each method then proposes at most one substitute for the target.
WordNet draws at random, so its figure is the expected one.
"""

from collections.abc import Sequence
from pathlib import Path

import click
import polars as pl

from analyze import load
from analyze.augment.from_dump import replacements_from_dump
from analyze.augment.options import AugmentOptions
from analyze.corpus import Corpus, Row
from analyze.dump import Dump
from analyze.examples.passages import PassageDecoder
from analyze.models import options as scoring
from analyze.models.loading import load_model
from analyze.models.score import score
from benchmarks.augment.wordnet import WordNet
from benchmarks.synonyms.rows import ENGLISH, Target, read_responses, read_targets

THRESHOLDS = (0.35, 0.25, 0.15)


def ours(
    dump: Dump, corpus: Corpus, targets: list[Target], options: AugmentOptions
) -> list[list[str]]:
    swaps = {
        int(example.id): example.swaps
        for example in replacements_from_dump(dump, options, corpus).examples
    }
    found = []
    for number, target in enumerate(targets, 1):
        here = [swap for swap in swaps.get(number, ()) if swap.start == target.start]
        here.sort(key=lambda swap: -(swap.probability or 0) * swap.score)
        found.append([swap.synonym for swap in here[:1]])
    return found


def raw_top_k(dump: Dump, targets: list[Target]) -> list[list[str]]:
    """The likeliest entry of the top-k that is a word, and another word than the target."""
    found: list[list[str]] = [[] for _ in targets]
    asked = dump.records.filter(pl.col("example_id").cast(pl.Int64) <= len(targets)).collect()
    for record, passage in zip(
        asked.iter_rows(named=True), PassageDecoder.of(dump)(asked), strict=True
    ):
        index = int(record["example_id"]) - 1
        target = targets[index]
        start = passage.bounds[0][1] + target.start
        for position, top in zip(record["position"], record["topk_ids"], strict=True):
            at = position - passage.origin
            if passage.starts[at] <= start < passage.starts[at + 1]:
                words = (dump.vocabulary.decode([token]).strip() for token in top)
                others = [w for w in words if ENGLISH.key(w) != ENGLISH.key(target.word)]
                found[index] = [word for word in others if word.isalpha()][:1]
    return found


def row(name: str, targets: Sequence[Target], proposals: Sequence[list[str]]) -> str:
    covered = [(target, words) for target, words in zip(targets, proposals, strict=True) if words]

    def share(above: float) -> str:
        each = [sum(t.approval(w) > above for w in words) / len(words) for t, words in covered]
        return f"{sum(each) / len(each):.2f}" if each else "-"

    coverage = f"{len(covered)} ({len(covered) / len(targets):.0%})"
    return f"| {name} | {coverage} | {share(0.5)} | {share(0)} |"


def scored(model: str, texts: list[str], folder: Path, mask: str) -> tuple[Dump, Corpus]:
    corpus = Corpus(tuple(Row(n, n, None, text) for n, text in enumerate(texts, 1)))
    options = scoring.ScoreOptions(mask=mask, batch_tokens=1024)
    score(load_model(model, options), corpus, str(folder), options)
    return load(str(folder)), corpus


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--model", default="distilbert/distilroberta-base")
def main(data: Path, folder: Path, model: str) -> None:
    targets, wordnet = read_targets(data / "swords-dev.jsonl"), WordNet()
    sentences = [target.sentence for target in targets]
    responses = [row.target for row in read_responses(data / "dolly.jsonl", "report")]
    masked, _ = scored(model, sentences, folder / "masked", "word")
    dump, corpus = scored(model, sentences + responses, folder / "unmasked", "none")
    methods = {"augment": ours(dump, corpus, targets, AugmentOptions())}
    for threshold in THRESHOLDS:
        options = AugmentOptions(threshold=threshold)
        methods[f"augment --threshold {threshold}"] = ours(dump, corpus, targets, options)
    baselines = {
        "raw top-k, word in view": raw_top_k(dump, targets),
        "raw top-k, word masked": raw_top_k(masked, targets),
        "WordNet": [wordnet.synonyms(target.word, target.kind) for target in targets],
    }
    click.echo("| method | targets covered | most said yes | anyone said yes |")
    for name, proposals in (methods | baselines).items():
        click.echo(row(name, targets, proposals))
    for method, chosen in methods.items():
        for name, proposals in baselines.items():
            same = [words if own else [] for words, own in zip(proposals, chosen, strict=True)]
            click.echo(row(f"{name}, on the targets of {method}", targets, same))


if __name__ == "__main__":
    main()
