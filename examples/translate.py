"""Train a small translator from scratch, record it, and write its report.

\b
    python examples/translate.py
    python examples/translate.py --data pairs.tsv --reverse --steps 3000
    python examples/translate.py --optimization '{"learning_rate": 0.002, "warmup_steps": 100}'

Without --data the corpus is synthetic, and nothing is downloaded.
"""

import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import click
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.utils.logging import disable_progress_bar

if not __package__:
    sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from analyze.cli.corpus_options import corpus_options
from analyze.errors import RanklensError
from dumper import Dumper, Probes
from examples.translator import data, synthetic, training
from examples.translator.model import new_model, train_tokenizer
from examples.translator.optimization import Optimization, Updater

STEPS = 1200
SYNTHETIC_ROWS = 60_000
HELD_OUT = 128
PROBES = 8


@dataclass(frozen=True)
class Run:
    """The command line."""

    corpus: Path | None
    reading: dict[str, Any]
    reverse: bool
    extra: Path | None
    rows: int | None
    steps: int | None
    batch_size: int
    width: int
    layers: int
    vocabulary: int
    optimization: str | None
    seed: int
    every: int
    corpus_pass: int
    output: Path
    report: bool
    init: Path | None
    save: Path | None


def read_pairs(run: Run) -> tuple[list[data.Pair], list[data.Pair]]:
    """The training and the held-out pairs."""
    if run.corpus:
        pairs = data.load_pairs(run.corpus, reverse=run.reverse, **run.reading)
    else:
        pairs = synthetic.generate(min(run.rows or SYNTHETIC_ROWS, SYNTHETIC_ROWS), run.seed)
        if run.reverse:
            pairs = [data.Pair(pair.id, pair.target, pair.source) for pair in pairs]
    kept, held = data.hold_out(pairs, min(HELD_OUT, len(pairs) // 20), run.seed)
    extra = data.apart_from(held, data.load_pairs(run.extra)) if run.extra else []
    renamed = [data.Pair(f"extra-{pair.id}", pair.source, pair.target) for pair in extra]
    return kept[: run.rows] + renamed, held


def load_model(run: Run, pairs: list[data.Pair]) -> tuple[Any, Any]:
    torch.manual_seed(run.seed)
    if run.init:
        try:
            model = AutoModelForSeq2SeqLM.from_pretrained(run.init)
            return model, AutoTokenizer.from_pretrained(run.init)
        except (OSError, ValueError) as error:
            raise RanklensError(f"{run.init} holds no model written by --save") from error
    texts = (text for pair in pairs for text in (pair.source, pair.target))
    tokenizer = train_tokenizer(texts, run.vocabulary)
    return new_model(tokenizer, run.width, run.layers), tokenizer


def train_and_record(run: Run) -> None:
    given = Optimization.parse(run.optimization) if run.optimization else None
    steps = run.steps or (given.max_train_steps if given else 0) or STEPS
    optimization = given or training.from_scratch(steps)
    pairs, held = read_pairs(run)
    model, tokenizer = load_model(run, pairs)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    examples, held_out = data.encode(tokenizer, pairs), data.encode(tokenizer, held)
    if not examples:
        raise RanklensError("no pair is left to train on: all are too long, or held out")
    corpus = run.corpus.name if run.corpus else "synthetic German and English"
    click.echo(f"{len(examples):,} pairs ({corpus}), {len(tokenizer):,} tokens", err=True)

    updater = Updater(model, optimization, steps)
    fitting = {example.id for example in held_out}
    probes = [(pair.source, pair.target) for pair in held if pair.id in fitting][:PROBES]
    settings = {"corpus": corpus, "batch_size": run.batch_size, "seed": run.seed}
    with Dumper(
        run.output / "dumps",
        tokenizer,
        model=model,
        every=run.every,
        optimizer=updater.optimizer,
        scaler=updater.scaler,
        probes=Probes(probes, generate=True) if probes else None,
        settings=settings | asdict(optimization),
    ) as dump:
        training.train(
            model,
            examples,
            updater,
            steps,
            batch_size=run.batch_size,
            seed=run.seed,
            dump=dump,
            held_out=held_out,
        )
        if run.save:
            model.save_pretrained(run.save)
            tokenizer.save_pretrained(run.save)
        training.record_pass(model, examples[: run.corpus_pass], dump, steps, "corpus")


def _count(name: str, default: int | None, text: str, least: int = 1) -> Any:
    kind = click.IntRange(least)
    return click.option(name, type=kind, default=default, show_default=True, metavar="N", help=text)


_FILE = click.Path(dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(help=__doc__)
@click.option("--data", "corpus", type=_FILE, help="A parallel corpus.")
@corpus_options
@click.option("--reverse", is_flag=True, help="Translate from the target side to the source side.")
@click.option("--extra", type=_FILE, help="More training pairs, such as `analyze augment` writes.")
@_count("--rows", None, "Train on this many pairs of --data, drawn at random.")
@_count("--steps", None, f"Updates.  [default: max_train_steps, else {STEPS}]")
@_count("--batch-size", 64, "Pairs in a batch.")
@_count("--width", 128, "The model's width, a multiple of 4.")
@_count("--layers", 1, "Layers on each side.")
@_count("--vocabulary", 6000, "Tokens to learn.", least=300)
@click.option("--optimization", metavar="JSON", help="ERNIE's optimization keys: a file or text.")
@_count("--seed", 0, "Seeds the corpus, the weights and the order.", least=0)
@_count("--every", 25, "Record every Nth step.")
@_count("--corpus-pass", 8000, "Pairs that the final model is run over, for mining.", least=0)
@click.option("-o", "--output", type=_FOLDER, default=".", help="Folder for dump and report.")
@click.option("--report/--no-report", default=True, help="Write report.html.")
@click.option("--init", type=_FOLDER, help="Start from a model written by --save.")
@click.option("--save", type=_FOLDER, help="Write the model and its tokenizer here.")
def main(**options: Any) -> None:
    run = Run(**options)
    if run.width % 4:
        raise click.BadParameter("must be a multiple of 4", param_hint="--width")
    disable_progress_bar()
    # A confident model's gradients hold denormal numbers, which a CPU is slow at.
    torch.set_flush_denormal(True)
    try:
        train_and_record(run)
    except RanklensError as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(2)
    if run.report:
        report = ["report", str(run.output / "dumps"), "-o", str(run.output / "report.html")]
        sys.exit(subprocess.call([sys.executable, "-m", "analyze", *report]))


if __name__ == "__main__":
    main()
