"""The options of the commands that run a model to find substitutes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from analyze.cli.corpus_options import open_for
from analyze.cli.options import DumpArguments
from analyze.errors import RanklensError
from analyze.models.memory import memory_advice
from analyze.models.options import ScoreOptions, require_transformers
from reports.locale import tr

if TYPE_CHECKING:
    from analyze.corpus.reader import CorpusFile
    from analyze.dump import Dump
    from analyze.models.substitutes.finder import Finder

Command = Callable[..., Any]
device_option = click.option(
    "--device",
    help="The device to run the model on, such as cpu or cuda:1.  [default: all GPUs, or the CPU]",
)
dtype_option = click.option(
    "--dtype",
    type=click.Choice(["float32", "bfloat16", "float16"]),
    help="The precision to run the model in.  [default: float32 on a CPU. On a GPU, float16 if the "
    "model was saved in it, or else bfloat16 if the GPU supports it]",
)
_PLACEMENT = ("device", "dtype")
_OPTIONS = {
    "device": device_option,
    "dtype": dtype_option,
    "prefix": click.option(
        "--prefix",
        help="The text to put before each source.  [default: for T5, the matching task prefix]",
    ),
    "source_lang": click.option(
        "--source-lang", metavar="CODE", help="The source language, for mBART, M2M100 and NLLB."
    ),
    "target_lang": click.option(
        "--target-lang", metavar="CODE", help="The target language, for mBART, M2M100 and NLLB."
    ),
}


@dataclass(frozen=True)
class Model:
    """A model as the command line names it. `settings` are keywords of `Substituter`."""

    name: str
    settings: dict[str, Any]

    def open(self) -> "Finder":
        from analyze.models.substitutes.finder import Finder

        return Finder(self.name, ScoreOptions(**self.settings))


def model_options(help: str | None = None) -> Callable[[Command], Command]:
    """Add --model with this help, or else the argument MODEL. The command receives `model`."""

    def decorate(function: Command) -> Command:
        @wraps(function)
        def gathered(model: str | None, **options: Any) -> Any:
            settings = {name: options.pop(name) for name in _OPTIONS}
            # These two also place the models that a command loads by itself.
            given = [name for name in settings if settings[name] and name not in _PLACEMENT]
            if model is None and given:
                flag = "--" + given[0].replace("_", "-")
                raise RanklensError(tr("{flag} needs --model", flag=flag))
            if model is not None:
                require_transformers()
            with memory_advice():
                return function(model=None if model is None else Model(model, settings), **options)

        command: Command = gathered
        for option in reversed(_OPTIONS.values()):
            command = option(command)
        named = (
            click.option("--model", metavar="MODEL", help=help) if help else click.argument("model")
        )
        return named(command)

    return decorate


def placement_options() -> ScoreOptions:
    """The --device and --dtype of the running command, with or without --model."""
    given = click.get_current_context().params
    return ScoreOptions(**{name: given[name] for name in _PLACEMENT})


def open_data(
    source: DumpArguments, corpus: Path | None, reading: dict[str, Any], model: Model | bool | None
) -> tuple["Dump | None", "CorpusFile | None"]:
    """Open DUMP and --corpus.

    With --corpus, a DUMP that was not named is opened only if it exists, and there is no `model`.
    Pass True where something else takes the place of a model.
    """
    named = click.get_current_context().get_parameter_source("dump") != ParameterSource.DEFAULT
    is_needed = named or not corpus or (not model and Path(source.path).exists())
    dump = source.load() if is_needed else None
    return dump, open_for(dump.task if dump else "", corpus, reading) if corpus else None
