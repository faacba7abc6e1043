"""`analyze substitutes`."""

import json
import re
from dataclasses import asdict

import click

from analyze.cli.model_options import Model, model_options
from analyze.errors import RanklensError
from analyze.progress import printable, warn
from reports.locale import tr

_MARKED = re.compile(r"[\[【]([^\[\]【】]*[^\[\]【】\s][^\[\]【】]*)[\]】]")


@click.command("substitutes", short_help="List substitutes for a word in its sentence.")
@model_options()
@click.argument("text")
@click.option("--source", help="The sentence that TEXT translates, for a translation model.")
@click.option(
    "-n",
    "--count",
    type=click.IntRange(1, 50),
    default=10,
    show_default=True,
    help="The maximum number of substitutes for each word.",
)
@click.option(
    "--language",
    metavar="CODE",
    help="The language of TEXT, such as en, de or zh.  [default: detected]",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object for each marked word.")
def command(
    model: Model, text: str, source: str | None, count: int, language: str | None, as_json: bool
) -> None:
    """List substitutes for each word or phrase that TEXT has in [brackets], best first.

    MODEL is a masked model or a translation model: a name on the Hugging Face Hub, or a folder.
    Scores are comparable between sentences. `analyze augment` uses those of 0.42 or more.

    \b
    Examples:
      analyze substitutes distilbert/distilroberta-base "The [physician] came."
      analyze substitutes google-bert/bert-base-chinese "这位[患者]出院了。"
      analyze substitutes google-t5/t5-small "Es [beginnt] jetzt." --source "It starts now."
    """
    marks = list(_MARKED.finditer(text))
    if not marks:
        raise RanklensError(tr('put the word in brackets, as in "The [physician] came."'))
    plain = _MARKED.sub(r"\1", text)
    places = [(plain, m.start() - 2 * n, m.end() - 2 * n - 2) for n, m in enumerate(marks)]
    from analyze.augment.substituter import Substituter

    substituter = Substituter(model.name, language=language, **model.settings)
    found = substituter.substitutes_many(places, sources=[source] * len(places), count=count)
    for (_, start, end), substitutes in zip(places, found, strict=True):
        word = plain[start:end]
        if not substitutes:
            warn(
                tr(
                    "no substitute found for {word}. Check that the model knows the language",
                    word=word,
                )
            )
        if as_json:
            items = [asdict(one) | {"score": round(one.score, 3)} for one in substitutes]
            row = {"word": word, "start": start, "end": end, "substitutes": items}
            click.echo(json.dumps(row, ensure_ascii=False))
            continue
        if len(places) > 1:
            click.echo(printable(f"[{word}]"))
        for substitute in substitutes:
            click.echo(f"{substitute.score:.2f}\t{printable(substitute.text)}")
