"""`analyze record`."""

import traceback
from typing import Any

import click

from reports.locale import tr


def _check_run_name(ctx: click.Context, param: click.Parameter, name: str | None) -> str | None:
    if name is None:
        return None
    from dumper.format import RUN_NAME

    if not RUN_NAME.fullmatch(name):
        raise click.BadParameter(str(tr("use up to 100 letters, digits and _ . + = @ , -")))
    return name


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.argument("arguments", metavar="-- COMMAND...", nargs=-1, required=True)
@click.option(
    "-o",
    "--output",
    metavar="DUMP",
    default="dumps",
    show_default=True,
    help="The folder or URL to record to.",
)
@click.option(
    "--run",
    metavar="NAME",
    callback=_check_run_name,
    help="The name of the run.  [default: run-001, run-002 and so on]",
)
@click.option(
    "--every",
    metavar="STEPS",
    type=click.IntRange(1),
    help="Record every so many steps, besides the first step and the powers of two below this "
    "number.  [default: 100]",
)
@click.option(
    "--top-k",
    metavar="K",
    type=click.IntRange(1, 1_000),
    help="How many of the model's most likely tokens to keep for each target.  [default: 10]",
)
@click.option(
    "--preflight",
    is_flag=True,
    help="Check the data and the model before a transformers or TRL trainer starts. An error ends "
    "the command, unless --on-fault is warn.",
)
@click.option(
    "--on-fault",
    type=click.Choice(["warn", "stop"]),
    help="Run the checks during training, and warn about each problem. With stop, an error also "
    "ends training, and the exit status is 1.",
)
@click.option(
    "--audit",
    is_flag=True,
    help="At the first step, test whether the model can see future tokens, other examples or "
    "padding.",
)
@click.option(
    "--no-probes",
    is_flag=True,
    help="Do not score the probes: the fixed examples that show learning, overfitting and "
    "forgetting.",
)
@click.option(
    "--max-examples",
    metavar="ROWS",
    type=click.IntRange(1),
    help="The most rows to record for each step, split and process.",
)
@click.option(
    "--max-bytes",
    metavar="BYTES",
    type=click.IntRange(1),
    help="The size of a run on disk at which recording stops. Training continues.",
)
@click.option(
    "--task",
    type=click.Choice(["causal", "seq2seq", "masked", "classification", "tagging"]),
    help="The kind of model. Needed only for a model that is not from transformers.",
)
@click.option(
    "--tokenizer",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, resolve_path=True),
    help="A tokenizer.json or a SentencePiece model, if the trainer has no tokenizer.",
)
def command(
    arguments: tuple[str, ...], output: str, preflight: bool, no_probes: bool, **given: Any
) -> None:
    """Run a training command unchanged, and record it.

    Every trainer of transformers, TRL or Lightning that the command starts is recorded as a run,
    also in child processes. A trainer that already has ranklens's callback keeps that callback and
    its options. Recording does not change the weights.

    The command keeps its input, output, signals and exit status. When it ends, each run is checked,
    and the verdict is printed to standard error.

    \b
    Examples:
      analyze record -- python train.py
      analyze record -o dumps -- torchrun --nproc-per-node 2 train.py
      analyze record --preflight -- llamafactory-cli train sft.yaml
    """
    from analyze.record.process import exit_like
    from analyze.record.recording import record
    from analyze.record.summary import print_summary

    options = {name: value for name, value in given.items() if value}
    if no_probes:
        options["probes"] = False
    recording = record(arguments, output, options, preflight)
    status = recording.status
    try:
        if print_summary(recording) and options.get("on_fault") == "stop":
            status = status or 1
    except (KeyboardInterrupt, OSError):
        pass  # Ctrl-C, or a closed terminal, skips the verdict and keeps the command's exit status
    except Exception:
        traceback.print_exc()
    exit_like(status)
