"""`analyze compare`."""

from typing import Literal

import click

from analyze.cli.options import (
    DumpArguments,
    bleu_option,
    language_option,
    no_text_option,
    overwrite_option,
    selection_options,
)
from analyze.errors import RanklensError
from reports.locale import tr


@click.command("compare", short_help="Compare two or more runs.")
@click.argument("dumps", metavar="DUMP DUMP...", nargs=-1, required=True)
@selection_options
@click.option(
    "--at",
    type=click.IntRange(0, 10**18),
    metavar="STEP",
    multiple=True,
    help="Compare one run with itself at these steps. Give it twice or more.",
)
@click.option(
    "-o",
    "--output",
    "outputs",
    metavar="FILE",
    multiple=True,
    help="Write to this .html, .md or .json file instead of printing. Can be repeated.",
)
@overwrite_option
@language_option
@no_text_option
@bleu_option
def command(
    dumps: tuple[str, ...],
    source: DumpArguments,
    at: tuple[int, ...],
    outputs: tuple[str, ...],
    overwrite: bool,
    lang: str,
    no_text: bool,
    bleu_unit: Literal["characters", "words"],
) -> None:
    """Compare runs with the first one, which is the baseline.

    Each DUMP is a dump folder, or the folder of one run inside it.

    \b
    Examples:
      analyze compare runs/a runs/b
      analyze compare runs/a runs/b runs/c -o compare.html
      analyze compare dumps/first dumps/second --steps :2000 --split eval
      analyze compare dumps --at 500 --at 2000
    """
    if at and (len(dumps) > 1 or len(set(at)) < 2):
        raise RanklensError(tr("--at needs one dump and two or more different steps"))
    if len(dumps) < 2 and not at:
        raise RanklensError(tr("give two or more dumps. For a run inside a dump, write DUMP/RUN"))
    from analyze.progress import tell
    from analyze.report.build import check_destination, save_document
    from analyze.report.comparison.build import build_comparison
    from reports.document import Section
    from reports.terminal import print_blocks, print_document

    for output in outputs:
        check_destination(output, dumps, overwrite)
    loaded = [source.load(path) for path in dumps]
    if at:
        loaded = [loaded[0].select(steps=(None, step)) for step in dict.fromkeys(at)]
    document = build_comparison(loaded, lang=lang, text=not no_text, bleu_unit=bleu_unit)
    if not outputs:
        print_document(document)
        return
    for output in outputs:
        save_document(document, output, dumps, overwrite)
    print_blocks([b for b in document.blocks if not isinstance(b, Section)])
    tell(tr("wrote {path}", path=", ".join(outputs)))
