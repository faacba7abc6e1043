"""`analyze verify`."""

import json

import click

from analyze.cli.model_options import device_option
from analyze.cli.options import DumpArguments, language_option, overwrite_option
from reports.locale import tr


@click.command("verify", short_help="Check that an exported model is the trained one.")
@click.argument("model")
@click.argument("dump", default="dumps")
@click.option("--run", metavar="NAME", help="The run to read.  [default: the latest]")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@click.option(
    "-o",
    "--output",
    metavar="FILE",
    help="Also write the result to this .html, .md or .json file.",
)
@overwrite_option
@click.option(
    "--tokenizer",
    metavar="FOLDER",
    help="The tokenizer that a local model will be used with.  [default: the model's own]",
)
@click.option(
    "--served-model",
    metavar="NAME",
    help="Which of a server's models to verify, if it has several.",
)
@device_option
@click.option(
    "--dtype",
    type=click.Choice(["float32", "bfloat16", "float16"]),
    help="The precision to run a transformers model in. For vLLM and SGLang, the precision that "
    "the server runs in: without it, the model may be quantized and the test is less strict.",
)
@language_option
def command(
    model: str,
    dump: str,
    run: str | None,
    as_json: bool,
    output: str | None,
    overwrite: bool,
    tokenizer: str | None,
    served_model: str | None,
    device: str | None,
    dtype: str | None,
    lang: str,
) -> None:
    """Check that a saved, converted or served model is the one that was trained.

    MODEL is a transformers folder, a PEFT adapter, a hub name, a CTranslate2 folder, a GGUF file
    (llama-server must be on the PATH), or the URL of a llama.cpp, vLLM, SGLang, Ollama or other
    OpenAI-compatible server. The run's probes are replayed, to compare the prompts, the stop tokens
    and the weights. They contain training text, and are sent only to that URL. A server's key is
    read from RANKLENS_API_KEY.

    The verdict is "same", "close" (it differs only as much as its precision explains) or
    "different". Exits with status 1 for "different", and with status 2 if the dump cannot decide.

    \b
    Examples:
      analyze verify ./merged
      analyze verify model-Q4_K_M.gguf runs/a -o verify.html
      analyze verify http://127.0.0.1:8000 --served-model my-adapter --json
    """
    from analyze.progress import tell
    from analyze.report.build import check_destination, save_document
    from analyze.verify import verify
    from reports.terminal import print_blocks

    if output:
        check_destination(output, [dump, model], overwrite)
    result = verify(
        model,
        DumpArguments(dump, run, None, None, None, cache=False).load(),
        tokenizer,
        served_model=served_model,
        device=device,
        dtype=dtype,
        lang=lang,
    )
    if as_json:
        click.echo(json.dumps(result.to_data(), indent=2))
    else:
        print_blocks(result.to_blocks(details=not output))
    if output:
        save_document(result.to_document(), output, [dump, model], overwrite)
        tell(tr("wrote {path}", path=output))
    raise SystemExit(1 if result.findings else 0)
