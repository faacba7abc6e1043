"""How many substitutions did the annotators of Swords accept?

A masked model is run over each target's sentence. Each method then proposes at most one
substitute for the target. WordNet draws at random, so its figure is the expected one.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import click

from analyze import load
from analyze.augment.gather import decoder_for
from analyze.augment.options import Options
from analyze.augment.plan import plan
from analyze.corpus import Corpus, Row
from analyze.dump import Dump
from analyze.scoring import options as scoring
from analyze.scoring.model import load_model
from analyze.scoring.run import score
from analyze.synonyms.mine import mine
from analyze.words.language import Language
from benchmarks.augment.wordnet import WordNet

ENGLISH = Language("en")


@dataclass(frozen=True)
class Target:
    word: str
    kind: str
    sentence: str
    start: int
    votes: dict[str, float]  # the share of yes, by lemma

    def approval(self, substitute: str) -> float:
        """A substitute that nobody judged counts as refused."""
        return max(
            self.votes.get(form, 0) for form in (substitute.lower(), ENGLISH.key(substitute))
        )


def read_targets(path: Path) -> list[Target]:
    targets = []
    for line in path.read_text("utf-8").strip().split("\n"):
        item = json.loads(line)
        before, rest = item["context"][: item["offset"]], item["context"][item["offset"] :]
        before = re.split(r"[.!?]\W*\s", re.sub(r"\s+", " ", before))[-1].lstrip()
        rest = re.split(r"(?<=[.!?])\s", " ".join(rest.split()))[0]
        votes = {}
        for judged in item["substitutes"]:
            yes, no = (judged["labels"].get(label, 0) for label in ("TRUE", "FALSE"))
            votes[judged["substitute"].lower()] = yes / max(1, yes + no)
        targets.append(
            Target(item["target"], item["pos"].lower(), before + rest, len(before), votes)
        )
    return targets


def ours(dump: Dump, corpus: Corpus, targets: list[Target], options: Options) -> list[list[str]]:
    swaps = {int(example.id): example.swaps for example in plan(dump, options, corpus).examples}
    found = []
    for number, target in enumerate(targets, 1):
        here = [swap for swap in swaps.get(number, ()) if swap.start == target.start]
        here.sort(key=lambda swap: -swap.probability * swap.score)
        found.append([swap.synonym for swap in here[:1]])
    return found


def raw_top_k(dump: Dump, targets: list[Target]) -> list[list[str]]:
    """The likeliest entry of the top-k that is a word, and another word than the target."""
    found: list[list[str]] = [[] for _ in targets]
    decoder = decoder_for(dump)
    for record in dump.records.collect().iter_rows(named=True):
        index, passage = int(record["example_id"]) - 1, decoder(record)
        target = targets[index]
        start = passage.bounds[0][1] + target.start
        for position, top in zip(record["position"], record["topk_ids"], strict=True):
            if passage.starts[position] <= start < passage.starts[position + 1]:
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


@click.command(help=__doc__)
@click.argument("swords", type=click.Path(exists=True, path_type=Path))
@click.argument("folder")
@click.option("--model", default="distilbert/distilroberta-base")
@click.option("--pairs-from", "others", multiple=True, help="A dump whose trusted pairs to use.")
def main(swords: Path, folder: str, model: str, others: tuple[str, ...]) -> None:
    targets = read_targets(swords)
    corpus = Corpus(tuple(Row(n, n, None, t.sentence) for n, t in enumerate(targets, 1)))
    score(load_model(model, scoring.Options()), corpus, folder, scoring.Options())
    dump, wordnet = load(folder), WordNet()
    methods = {"augment, pairs from this dump alone": ours(dump, corpus, targets, Options())}
    for other in others:
        pairs = mine(load(other)).pairs.filter("trusted").select("word", "synonym").rows()
        options = Options(pairs=tuple(pairs))
        methods[f"augment, pairs from {Path(other).name}"] = ours(dump, corpus, targets, options)
    baselines = {
        "raw top-k": raw_top_k(dump, targets),
        "WordNet": [wordnet.synonyms(target.word, target.kind) for target in targets],
    }
    click.echo("| method | targets covered | most said yes | anyone said yes |")
    for name, proposals in (methods | baselines).items():
        click.echo(row(name, targets, proposals))
    last = list(methods.values())[-1]
    for name, proposals in baselines.items():
        same = [words if chosen else [] for words, chosen in zip(proposals, last, strict=True)]
        click.echo(row(f"{name}, where augment substitutes", targets, same))


if __name__ == "__main__":
    main()
