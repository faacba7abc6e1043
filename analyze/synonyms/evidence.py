"""Run the two passes over a dump, and collect the evidence for each pair of words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from analyze.dump.vocabulary import Vocabulary
from analyze.scan import Frames
from analyze.synonyms.completion import Completions, complete_prefixes
from analyze.synonyms.counts import PairJob, WordCountJob, WordJob, WordReader
from analyze.synonyms.lexicon import Lexicon, build_lexicon
from analyze.synonyms.scoring import ModelInput, gather_evidence, shortlist
from analyze.synonyms.source_words import align_with_source
from analyze.text.language import Language, detect_language

# Runs a job over the whole dump, or over a sample of it.
Runner = Callable[[WordJob], Frames]


@dataclass(frozen=True)
class Evidence:
    pairs: pl.DataFrame  # a row per pair, with what `scoring.features` reads
    examples: pl.DataFrame
    lexicon: Lexicon
    completions: Completions
    model_input: ModelInput
    repeats: float  # how many times each example was recorded, on average


def collect_evidence(
    run: Runner,
    reader: WordReader,
    source_vocabulary: Vocabulary,
    language: Language | None,
    known: Sequence[str],
) -> Evidence:
    """Count the words, shortlist pairs of them, and count how each pair is used."""
    counts = run(WordCountJob(reader))
    forms, candidates, sample = counts["forms"], counts["candidates"], counts["sample"]
    language = language or detect_language(forms.sort("count", "word", descending=True)["word"])
    offered = candidates.group_by("prefix").agg(pl.col("count").sum()).filter(pl.col("count") > 1)
    lexicon = build_lexicon(forms, offered["prefix"], language, known)
    sources = align_with_source(sample, lexicon, source_vocabulary)
    if sources:
        lexicon = lexicon.with_names(sources.names)
    completions = complete_prefixes(candidates, counts["prefixes"], lexicon, sources)
    repeats = int(sample["count"].sum()) / sample.height if sample.height else 1.0
    pairs = shortlist(completions.evidence, lexicon, repeats)
    contexts = run(_pair_job(reader, lexicon, completions, pairs))
    pairs = gather_evidence(pairs, contexts, lexicon, sources, repeats)
    seen, targets = counts["view"].row(0)
    model_input: ModelInput = "source" if sources else "word" if 2 * seen > targets else "context"
    return Evidence(pairs, contexts["examples"], lexicon, completions, model_input, repeats)


def _pair_job(
    reader: WordReader, lexicon: Lexicon, completions: Completions, pairs: pl.DataFrame
) -> PairJob:
    usable = pl.col("entry").is_in(lexicon.entries.filter("usable")["entry"].implode())
    unambiguous = (
        completions.words.group_by("prefix", "complete", entry="b")
        .agg(pl.col("count").sum())
        .filter(2 * pl.col("count") > pl.col("count").sum().over("prefix", "complete"), usable)
        .drop("count")
    )
    forms = lexicon.forms.filter(usable).select("word", "entry")
    # Rounded, so that the result does not depend on the order in which files were summed.
    safe = completions.safe.with_columns(pl.col("fraction").round(4))
    return PairJob(reader, forms, unambiguous, safe, pairs.select("a", "b"))
