"""`analyze suspects`."""

import click

from analyze.cli.options import DumpArguments, dump_options, overwrite_option


@click.command("suspects", short_help="Rank training examples that are probably wrong.")
@dump_options
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Write every example to this .jsonl, .json, .tsv, .csv or .parquet file.",
)
@click.option(
    "--top", type=click.IntRange(0), default=20, show_default=True, help="How many to print."
)
@overwrite_option
def command(source: DumpArguments, output: str | None, top: int, overwrite: bool) -> None:
    """Rank the training examples in DUMP (default: dumps), most suspect first.

    It looks for translations and answers that are misaligned, cut off, copied, looping, junk or
    in the wrong language, and for changed numbers and lost negations. A score above 0 means more
    likely wrong than not. For chats, make the dump with `analyze score --contrast`.
    Of DPO, GRPO and classifiers it lists reversed pairs, unrewarded prompts and wrong labels.

    \b
    Examples:
      analyze suspects
      analyze suspects runs/a -o suspects.jsonl
      analyze suspects --steps 2000: --top 50
    """
    from analyze.cli.suspects_output import EXTENSIONS, write_suspects
    from analyze.output import atomic_path, check_output, output_format
    from analyze.progress import printable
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
    click.echo(f"wrote {printable(output)}", err=True)
