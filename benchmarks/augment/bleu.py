"""Does augmented data help a low-resource translator, German to English?

A first model is trained and run over its own corpus, and that dump is augmented. Then each arm
adds as many rows, made from the same examples, and trains for as many steps. Finished runs are
kept in FOLDER, so the command resumes, and several may run at once with different --seeds.
"""

import json
import random
import statistics
from itertools import product
from pathlib import Path

import click
import sacrebleu
import torch
from transformers import PreTrainedTokenizerFast

from analyze import load
from analyze.augment.options import Options
from analyze.augment.plan import plan
from benchmarks.augment.wordnet import WordNet
from dumper import Dumper
from examples.translator import data, training
from examples.translator.data import Pair
from examples.translator.model import new_model, train_tokenizer
from examples.translator.optimization import Updater

PAIRS, HELD_OUT, MAX_WORDS, VOCABULARY = 20_000, 2000, 7, 4000
STEPS, BATCH = 1500, 64
ARMS = ("copies", "wordnet", "ranklens")
# The defaults add few rows, so a second setting trades precision for volume.
SETTINGS = {"default": Options(), "loose": Options(threshold=0.2, copies=2)}


def trained(tokenizer: PreTrainedTokenizerFast, pairs: list[Pair], seed: int) -> torch.nn.Module:
    torch.manual_seed(seed)
    model = new_model(tokenizer)
    updater = Updater(model, training.from_scratch(STEPS), STEPS)
    examples = data.encode(tokenizer, pairs)
    training.train(model, examples, updater, STEPS, batch_size=BATCH, seed=seed)
    return model


def augmented(
    tokenizer: PreTrainedTokenizerFast, pairs: list[Pair], folder: Path, options: Options
) -> list[Pair]:
    if not (folder / "dump").exists():
        model = trained(tokenizer, pairs, seed=0)
        with Dumper(folder / "dump", tokenizer, model=model, strict=True) as dump:
            training.record_pass(model, data.encode(tokenizer, pairs), dump, STEPS, "corpus")
    rows = plan(load(folder / "dump"), options).rows(options)
    return [Pair(row.example_id, *(part.text for part in row.parts)) for row in rows]


def added(arm: str, ours: list[Pair], pairs: list[Pair], seed: int) -> list[Pair]:
    by_id = {pair.id: pair for pair in pairs}
    copies = [by_id[pair.id] for pair in ours]
    if arm != "wordnet":
        return ours if arm == "ranklens" else copies
    wordnet, rng = WordNet(), random.Random(seed)
    return [Pair(pair.id, pair.source, wordnet.augment(pair.target, rng)) for pair in copies]


@click.command(help=__doc__)
@click.argument("tatoeba", type=click.Path(exists=True))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option("--seeds", default="1,2,3")
@click.option("--settings", default=",".join(SETTINGS))
def main(tatoeba: str, folder: Path, seeds: str, settings: str) -> None:
    torch.set_flush_denormal(True)
    short = [p for p in data.load_pairs(tatoeba, reverse=True) if p.target.count(" ") < MAX_WORDS]
    pairs, held = data.hold_out(short, HELD_OUT, seed=0)
    pairs = pairs[:PAIRS]
    tokenizer = train_tokenizer(
        [t for pair in pairs for t in (pair.source, pair.target)], VOCABULARY
    )
    for setting in settings.split(","):
        ours = augmented(tokenizer, pairs, folder, SETTINGS[setting])
        click.echo(f"{setting}: {len(pairs):,} pairs and {len(ours):,} added rows")
        for seed, arm in product(map(int, filter(None, seeds.split(","))), ARMS):
            if (path := folder / f"{setting}-{arm}-{seed}.json").exists():
                continue
            model = trained(tokenizer, pairs + added(arm, ours, pairs, seed), seed)
            outputs = training.translate(model, tokenizer, [pair.source for pair in held])
            bleu = sacrebleu.corpus_bleu(outputs, [[pair.target for pair in held]])
            path.write_text(json.dumps(bleu.score))
        for arm in ARMS:
            paths = sorted(folder.glob(f"{setting}-{arm}-*"))
            if scores := [json.loads(path.read_text()) for path in paths]:
                each = ", ".join(f"{score:.2f}" for score in scores)
                click.echo(f"| {arm} | {each} | {statistics.mean(scores):.2f} |")


if __name__ == "__main__":
    main()
