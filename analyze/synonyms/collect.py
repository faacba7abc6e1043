"""The passes over a dump, in order."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import polars as pl

from analyze.dump.vocabulary import Vocabulary
from analyze.scan import Frames, Job
from analyze.synonyms.contexts import ContextJob
from analyze.synonyms.counts import CountJob, Reading
from analyze.synonyms.lexicon import Lexicon, build_lexicon
from analyze.synonyms.links import Links, link
from analyze.synonyms.scoring import Clue, gather_evidence, shortlist
from analyze.synonyms.sources import align
from analyze.text.language import Language, detect_language

# Runs a job over the whole dump, or over a sample of it.
Runner = Callable[[Job], Frames]


@dataclass(frozen=True)
class Evidence:
    pairs: pl.DataFrame  # a row per pair, with what `scoring.features` reads
    examples: pl.DataFrame
    lexicon: Lexicon
    links: Links
    clue: Clue
    repeats: float  # how many times each example was recorded, on average


def collect_evidence(
    run: Runner,
    reading: Reading,
    source_vocabulary: Vocabulary,
    language: Language | None,
    known: Sequence[str],
) -> Evidence:
    counts = run(CountJob(reading))
    forms, edges, sample = counts["forms"], counts["edges"], counts["sample"]
    language = language or detect_language(forms.sort("count", "word", descending=True)["word"])
    offered = edges.group_by("head").agg(pl.col("count").sum()).filter(pl.col("count") > 1)
    lexicon = build_lexicon(forms, offered["head"], language, known)
    sources = align(sample, lexicon, source_vocabulary)
    if sources:
        lexicon = lexicon.with_names(sources.names)
    links = link(edges, counts["heads"], lexicon, sources)
    repeats = int(sample["count"].sum()) / sample.height if sample.height else 1.0
    pairs = shortlist(links.backing, lexicon, repeats)
    contexts = run(_context_job(reading, lexicon, links, pairs))
    pairs = gather_evidence(pairs, contexts, lexicon, sources, repeats)
    seen, targets = counts["view"].row(0)
    clue: Clue = "source" if sources else "word" if 2 * seen > targets else "context"
    return Evidence(pairs, contexts["examples"], lexicon, links, clue, repeats)


def _context_job(
    reading: Reading, lexicon: Lexicon, links: Links, pairs: pl.DataFrame
) -> ContextJob:
    usable = pl.col("entry").is_in(lexicon.entries.filter("usable")["entry"].implode())
    plain_heads = (
        links.completions.group_by("head", "closed", entry="b")
        .agg(pl.col("count").sum())
        .filter(2 * pl.col("count") > pl.col("count").sum().over("head", "closed"), usable)
        .drop("count")
    )
    frames = (
        lexicon.forms.filter(usable).select("word", "entry"),
        plain_heads,
        links.safe.with_columns(pl.col("share").round(4)),
        pairs.select("a", "b"),
    )
    # In order, or the same settings would not find their cached result.
    return ContextJob(reading, *(frame.sort(pl.all()) for frame in frames))
