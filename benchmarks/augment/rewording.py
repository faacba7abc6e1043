"""Does a mined thesaurus help a classifier on text that uses other names for its terms?

    python -m benchmarks.augment.rewording $DATA medquad WORK

README.md describes the experiment. Files that are already in WORK are not made again.
"""

import json
import random
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click
import numpy as np
import torch

from analyze.cli import main as cli
from analyze.synonyms.files import read_thesaurus
from analyze.text.words import term_spans
from benchmarks.augment.wordnet import WordNet

# The files of each corpus, and its list of names. English is in the first column.
CORPORA = {
    "medquad": (("medquad.txt",), "medquad-synonyms.tsv"),
    "nejm-tico19": (("nejm-en-zh.tsv", "tico19-en-zh.tsv"), "nejm-tico19-synonyms.tsv"),
}
SEEDS = range(5)
_TRAIN, _TEST, _FEWEST = 15, 5, 6  # sentences of a class: at most, at most, and at least
_COPIES, _REPLACEMENTS = 4, 2
_STEPS, _BATCH, _LEARNING_RATE, _FEATURES = 1000, 32, 50.0, 2**16
_DRAWS = 2000

Labelled = list[tuple[str, int]]


@dataclass(frozen=True)
class Task:
    """Which term does a sentence mention? `train` and `test` use one name for each term."""

    names: list[list[str]]  # of each class, the usual one first
    train: Labelled
    test: Labelled
    reworded: Labelled  # the test sentences, with another name
    unlabelled: list[str]  # the lines of the corpus that are in no test, as they were written


def make_task(lines: list[str], pairs: Iterable[tuple[str, str]]) -> Task:
    """Make the task from the `lines` of a corpus, and `pairs` of a term and its other name."""
    groups: dict[str, list[str]] = defaultdict(list)
    owners: dict[str, str] = {}
    for term, other in pairs:
        for name in (term, other):
            if name not in owners and owners.get(term, term) == term:
                owners[name] = term
                groups[term].append(name)
    texts = [line.split("\t")[0] for line in lines]
    mentions = defaultdict(list)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for line, start, end in term_spans(texts, list(owners)):
        if (name := texts[line][start:end].lower()) in owners:
            mentions[line].append((start, end, name))
            spellings[name][texts[line][start:end] if start else name] += 1
    # A sentence with two mentions has two classes, or defines one name by the other.
    single: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
    for line, ((start, end, name), *more) in mentions.items():
        if not more:
            single[owners[name]][texts[line][:start], texts[line][end:]] = line
    rng, task, tested = random.Random(0), Task([], [], [], [], []), set()
    for term, group in groups.items():
        frames = rng.sample(list(single[term]), len(single[term]))
        if len(group) < 2 or len(frames) < _FEWEST:
            continue
        group.sort(key=lambda name: -spellings[name].total())
        usual, *others = (max(spellings[n], key=spellings[n].__getitem__, default=n) for n in group)
        label, size = len(task.names), min(_TEST, len(frames) // 3)
        task.names.append([usual, *others])
        task.train.extend((usual.join(frame), label) for frame in frames[size : size + _TRAIN])
        task.test.extend((usual.join(frame), label) for frame in frames[:size])
        task.reworded.extend((rng.choice(others).join(frame), label) for frame in frames[:size])
        tested |= {texts[single[term][frame]] for frame in frames[:size]}
    task.unlabelled.extend(ln for ln, text in zip(lines, texts, strict=True) if text not in tested)
    return task


@cache
def _features(text: str) -> torch.Tensor:
    """Hashes of the words, and of their pieces of four characters."""
    words = [f"<{word}>" for word in re.findall(r"\w+", text.lower())]
    pieces = {*words, *(word[at : at + 4] for word in words for at in range(len(word) - 3))}
    return torch.tensor(sorted(zlib.crc32(piece.encode()) % _FEATURES for piece in pieces))


def _logits(model: torch.nn.EmbeddingBag, rows: Labelled) -> torch.Tensor:
    bags = [_features(text) for text, _ in rows]
    sizes = torch.tensor(list(map(len, bags)))
    return model(torch.cat(bags), sizes.cumsum(0) - sizes) / sizes[:, None].sqrt()


def train_and_test(task: Task, added: Labelled, seed: int) -> list[list[bool]]:
    """Train a linear classifier from zero. Returns its hits on `test` and on `reworded`."""
    weights = torch.zeros(_FEATURES, len(task.names))
    model = torch.nn.EmbeddingBag.from_pretrained(weights, freeze=False, mode="sum", sparse=True)
    optimizer, rng = torch.optim.SGD(model.parameters(), _LEARNING_RATE), random.Random(seed)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _STEPS)
    rows = task.train + added
    for _ in range(_STEPS):
        batch = rng.choices(rows, k=_BATCH)
        labels = torch.tensor([label for _, label in batch])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(_logits(model, batch), labels).backward()
        optimizer.step()
        schedule.step()
    return [
        (_logits(model, own).argmax(1) == torch.tensor([label for _, label in own])).tolist()
        for own in (task.test, task.reworded)
    ]


def _analyze(*arguments: object, output: Path) -> Path:
    if not output.exists():
        with (
            output.with_suffix(".log").open("w") as log,
            redirect_stderr(log),
            redirect_stdout(log),
        ):
            cli([*map(str, arguments), "-o", str(output)], standalone_mode=False)
    return output


def arms(task: Task, work: Path, suffix: str) -> dict[str, Callable[[int], Labelled]]:
    """For each arm, a function from a seed to the rows that it adds."""
    train, unlabelled, wordnet = work / "train.jsonl", work / f"unlabelled{suffix}", WordNet()
    train.write_text("".join(json.dumps({"text": t, "class": n}) + "\n" for t, n in task.train))
    unlabelled.write_text("\n".join(task.unlabelled), "utf-8")

    def augmented(thesaurus: Path, seed: int) -> Labelled:
        options = "--copies", _COPIES, "--replacements", _REPLACEMENTS, "--seed", seed
        # There is no such model, so only the replacements that need none are made.
        data = "--corpus", train, "--synonyms", thesaurus, "--entailment-model", "./none"
        output = _analyze(
            "augment", *data, *options, output=work / f"{thesaurus.stem}-{seed}.jsonl"
        )
        return [(r["text"], r["class"]) for r in map(json.loads, output.read_bytes().splitlines())]

    def listed(name: str, pairs: Iterable[tuple[str, str]]) -> Path:
        path = work / f"{name}.json"
        path.write_text(json.dumps([{"word": word, "synonym": other} for word, other in pairs]))
        return path

    def mined() -> Path:
        options = "--no-model", *("--columns", "1,2") * (suffix == ".tsv")
        return _analyze("synonyms", "--corpus", unlabelled, *options, output=work / "mined.tsv")

    def at_random(seed: int) -> Labelled:
        rng = random.Random(seed)
        return [(wordnet.augment(text, rng), n) for text, n in task.train for _ in range(_COPIES)]

    own = [(usual, other) for usual, *others in task.names for other in others]
    return {
        "none": lambda seed: [],
        "WordNet, any word": at_random,
        "WordNet's nouns": lambda seed: augmented(listed("wordnet", wordnet.noun_pairs()), seed),
        "the test's own list": lambda seed: augmented(listed("list", own), seed),
        "mined thesaurus": lambda seed: augmented(mined(), seed),
    }


def table_row(hits: np.ndarray, baseline: np.ndarray, labels: np.ndarray) -> str:
    """An arm's figures. `hits` is [seed, original or reworded, sentence].

    The 95% intervals come from drawing the seeds and the terms again, with replacement.
    """
    rng, classes = np.random.default_rng(0), labels.max() + 1

    def figures(seeds: np.ndarray, weights: np.ndarray) -> np.ndarray:
        own, base = (np.average(h[seeds].mean(0), 1, weights) for h in (hits, baseline))
        return 100 * np.array([*(own - base), (own[1] - base[1]) / (base[0] - base[1])])

    draws = [
        figures(
            rng.integers(len(hits), size=len(hits)),
            np.bincount(rng.integers(classes, size=classes), minlength=classes)[labels],
        )
        for _ in range(_DRAWS)
    ]
    seen, by_seed = figures(np.arange(len(hits)), np.ones(len(labels))), 100 * hits.mean(2)
    accuracies = map("{:.1f} ± {:.1f}".format, by_seed.mean(0), by_seed.std(0, ddof=1))
    changes = map(
        "{:+.1f} ({:+.1f} to {:+.1f})".format, seen, *np.percentile(draws, [2.5, 97.5], 0)
    )
    return " | ".join((*accuracies, *changes))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("corpus", type=click.Choice(list(CORPORA)))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--arms", "count", default=5, help="Run only the first arms.")
def main(data: Path, corpus: str, work: Path, count: int) -> None:
    files, listed = CORPORA[corpus]
    lines = [line for name in files for line in (data / name).read_text("utf-8").splitlines()]
    pairs = [pair[:2] for pair in read_thesaurus(data / listed)]
    task = make_task(["\t".join(line.split("\t")[:2]) for line in lines], pairs)
    (work := work / corpus).mkdir(parents=True, exist_ok=True)
    click.echo(
        f"{len(task.names)} terms, {len(task.train)} training and {len(task.test)} test rows"
    )
    click.echo(
        "| arm | rows added | original | reworded | change, original | change, reworded "
        "| % of the loss recovered |"
    )
    labels, baseline = np.array([label for _, label in task.test]), None
    for number, (name, add) in enumerate(
        [*arms(task, work, Path(files[0]).suffix).items()][:count]
    ):
        if not (saved := work / f"arm-{number}.json").exists():
            runs = [(len(rows := add(seed)), train_and_test(task, rows, seed)) for seed in SEEDS]
            saved.write_text(json.dumps(runs))
        sizes, hits = map(np.array, zip(*json.loads(saved.read_bytes()), strict=True))
        baseline = hits if baseline is None else baseline
        click.echo(f"| {name} | {sizes.mean():,.0f} | {table_row(hits, baseline, labels)} |")


if __name__ == "__main__":
    main()
