"""`analyze suspects`."""

import click

from analyze.cli.options import DumpArguments, dump_options, overwrite_option


@click.command("suspects", short_help="List the training examples that are probably wrong.")
@dump_options
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write all examples with their scores to a .jsonl, .json, .tsv, .csv or .parquet file.",
)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=20,
    show_default=True,
    help="How many examples to print.",
)
@overwrite_option
def command(source: DumpArguments, output: str | None, top: int, overwrite: bool) -> None:
    """Rank the training examples in DUMP (default: dumps) by how likely they are to be wrong.

    An example with a score above 0 is a suspect. The command finds translations and answers that
    belong to another row, are cut off, repeat the input, loop, are junk or are in the wrong
    language. It also finds translations with a changed number or a lost negation. For chats, make
    the dump with `analyze score --contrast`.

    For DPO it lists pairs that may be swapped, for GRPO prompts that never got a better reward,
    and for classifiers labels that may be wrong.

    \b
    Examples:
      analyze suspects
      analyze suspects runs/a -o suspects.jsonl
      analyze suspects --steps 2000: --top 50
    """
    from analyze.cli.suspects_output import EXTENSIONS, write_suspects
    from analyze.output import atomic_path, check_output, output_format
    from analyze.progress import tell
    from reports.locale import tr
    from reports.terminal import print_blocks

    if not output:
        print_blocks(write_suspects(source.load(), None, "", top))
        return
    check_output(output, [source.path], overwrite)
    extension = output_format(output, EXTENSIONS)
    dump = source.load()
    with atomic_path(output, [source.path]) as temporary, temporary.open("wb") as file:
        summary = write_suspects(dump, file, extension, top)
    print_blocks(summary)
    tell(tr("wrote {path}", path=output))
