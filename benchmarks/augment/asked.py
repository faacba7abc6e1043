"""How many rows `augment --model` changes and how fast, beside nlpaug.

    python -m benchmarks.augment.asked $DATA/tico19-en-zh.tsv zh WORK

It writes ours.jsonl and nlpaug.jsonl to read. It needs nlpaug, whose
ContextualWordEmbsAug is asked for one substitute a row.
"""

import json
import random
import time
from pathlib import Path

import click

from analyze.augment.from_model import replacements_from_model
from analyze.augment.inputs import read_examples
from analyze.augment.options import AugmentOptions
from analyze.augment.output import as_objects
from analyze.augment.rewrite import new_examples
from analyze.corpus import Corpus, Row
from benchmarks.substitutes import items as sets
from benchmarks.synonyms.rows import PARTS, read_pairs

MODELS = {"en": sets.DISTILROBERTA, "zh": sets.CHINESE_BERT}
# Its own default for English. With RoBERTa and transformers 5 it writes <unk>.
_NLPAUG_MODELS = {"en": "google-bert/bert-base-uncased", "zh": sets.CHINESE_BERT}
_NLPAUG_ROWS = 100


def ours(texts: list[str], model: str, threshold: float | None) -> tuple[list[dict], float]:
    finder, options = sets.finder(model), AugmentOptions(threshold=threshold)
    started = time.process_time()
    corpus = Corpus(tuple(Row(n, n, None, text) for n, text in enumerate(texts, 1)))
    found = replacements_from_model(finder, read_examples(None, corpus, options), options)
    rows = list(as_objects(new_examples(found, options), None))
    return rows, time.process_time() - started


def nlpaug(texts: list[str], model: str) -> tuple[list[dict], float]:
    from nlpaug.augmenter.word import ContextualWordEmbsAug
    from transformers import PreTrainedTokenizerFast as Fast

    Fast._convert_token_to_id = (
        Fast.convert_tokens_to_ids
    )  # nlpaug calls it; transformers 5 has none
    random.seed(0)
    augmenter = ContextualWordEmbsAug(model, action="substitute", aug_max=1)
    started = time.process_time()
    made = [augmenter.augment(text)[0] for text in texts]
    rows = [
        {"example_id": str(number), "original": old, "text": new}
        for number, (old, new) in enumerate(zip(texts, made, strict=True), 1)
        if "".join(old.lower().split()) != "".join(new.lower().split())
    ]
    return rows, time.process_time() - started


@click.command(help=__doc__)
@click.argument("corpus", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("language", type=click.Choice(list(MODELS)))
@click.argument("work", type=click.Path(file_okay=False, path_type=Path))
@click.option("--rows", default=300)
@click.option("--part", type=click.Choice(PARTS), default="report")
@click.option("--threshold", type=float, help="With this, nlpaug is not run.")
def main(
    corpus: Path, language: str, work: Path, rows: int, part: str, threshold: float | None
) -> None:
    # From the end, since the labels that the scores were fitted on are from the start.
    pairs = read_pairs(corpus, part)[-rows:]
    texts = [pair.source if language == "en" else pair.target for pair in pairs]
    results = {"ours": (len(texts), *ours(texts, MODELS[language], threshold))}
    if threshold is None:
        some = texts[:_NLPAUG_ROWS]
        results["nlpaug"] = (len(some), *nlpaug(some, _NLPAUG_MODELS[language]))
    work.mkdir(parents=True, exist_ok=True)
    for name, (given, made, seconds) in results.items():
        lines = (json.dumps(row, ensure_ascii=False) + "\n" for row in made)
        (work / f"{name}.jsonl").write_text("".join(lines), "utf-8")
        click.echo(
            f"{name}: {len(made)} of {given} rows changed, {given / seconds:.1f} rows a second"
        )


if __name__ == "__main__":
    main()
