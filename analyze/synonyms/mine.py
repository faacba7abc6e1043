"""`mine`: a dump to a thesaurus."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import polars as pl

from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.alignment import RecordDecoder
from analyze.objectives import require_text
from analyze.scan import Job, scan
from analyze.scan.sampling import batch_index, lowest_keys, sample, sampling_key
from analyze.synonyms import scoring
from analyze.synonyms.collect import Evidence, Runner, collect_evidence
from analyze.synonyms.counts import Reading
from analyze.synonyms.learning import AccuracyJob, Learning, judge_learning, minable
from analyze.synonyms.trust import Trust, judge_trust
from analyze.text.language import Language, named_language
from reports.locale import Phrase, tr


class NothingToMineError(RanklensError):
    """The dump lacks what mining needs."""

    def __init__(self, reason: Phrase) -> None:
        super().__init__(reason.en)
        self.reason = reason


@dataclass(frozen=True)
class Thesaurus:
    """`pairs` has a row per pair, best first, the commoner word first. See docs/synonyms.md."""

    pairs: pl.DataFrame
    trust: Trust
    learning: Learning
    reading: Reading = field(repr=False)
    evidence: Evidence = field(repr=False)

    @property
    def language(self) -> Language:
        return self.evidence.lexicon.language

    @property
    def first_step(self) -> int:
        return self.reading.first_step

    @property
    def names(self) -> frozenset[str]:
        """The keys of the words that were taken for names."""
        return self.evidence.lexicon.names

    def entry_of(self, word: str) -> int | None:
        """The number of `word`'s entry in the lexicon, given any of its forms."""
        word = " ".join(word.split())
        spellings = (word, self.language.key(word), word.casefold())
        return next((self._entries[text] for text in spellings if text in self._entries), None)

    @cached_property
    def _entries(self) -> dict[str, int]:
        lexicon = self.evidence.lexicon
        forms = lexicon.forms.select("word", "entry").reverse().rows()
        return (
            {word.casefold(): entry for word, entry in forms}
            | dict(forms)
            | dict(lexicon.entries.select("key", "entry").iter_rows())
            | dict(lexicon.entries.select("shown", "entry").iter_rows())
        )

    def look_up(self, word: str) -> pl.DataFrame:
        """The pairs of one word, with it in the `word` column."""
        entry = self.entry_of(word)
        if entry is None:
            return self.pairs.clear()
        key = self.evidence.lexicon.entries["key"][entry]
        pairs = self.pairs.filter((pl.col("word_key") == key) | (pl.col("synonym_key") == key))
        return _swapped(pairs, pl.col("word_key") != key)


def mine(
    dump: Dump, terms: Sequence[str] = (), language: str | None = None, known: Sequence[str] = ()
) -> Thesaurus:
    """Near-synonyms from the train and corpus splits, from when the model had learned.

    Each of `terms` is kept whole. `language` is a code such as "de", if not the detected one.
    `known` are words in their own right, even where the corpus lacks them.
    """
    require_text(dump)
    named = named_language(language) if language else None
    return mine_with(partial(scan, dump), dump, learned(dump), terms, named, known)


def learned(dump: Dump) -> Learning:
    """When the model had learned. Refuses a dump that has nothing to mine."""
    if not dump.vocabulary.known:
        raise NothingToMineError(
            tr("the dump has no vocabulary, so its words are unknown: give Dumper the tokenizer")
        )
    learning = judge_learning(scan(dump, AccuracyJob(dump.first_step)), dump.task)
    if not learning.targets:
        raise NothingToMineError(
            tr("no targets of the train or corpus split were selected, and no other is mined")
        )
    return learning


def mine_with(
    run: Runner,
    dump: Dump,
    learning: Learning,
    terms: Sequence[str],
    language: Language | None,
    known: Sequence[str] = (),
) -> Thesaurus:
    reading = Reading(RecordDecoder.of(dump), learning.first_step, tuple(terms))
    evidence = collect_evidence(run, reading, dump.source_vocabulary, language, known)
    trust = judge_trust(learning, evidence, dump.task)
    return Thesaurus(_ranked(evidence, trust), trust, learning, reading, evidence)


def _ranked(evidence: Evidence, trust: Trust) -> pl.DataFrame:
    weights = scoring.choose_weights(evidence.pairs, evidence.clue)
    entries = evidence.lexicon.entries
    pairs = (
        evidence.pairs.with_columns(score=scoring.score(weights).round(4))
        .with_columns(trusted=scoring.trusted(evidence.clue) & (trust.level != "poor"))
        .join(_examples(evidence), on=["a", "b"], how="left")
        .sort("score", "support", "word", "synonym", descending=[True, True, False, False])
    )
    a, b = entries[pairs["a"]], entries[pairs["b"]]
    pairs = pairs.select(
        "word", "synonym", "score", "support", "trusted", pl.col("same_source").round(2),
        word_count=a["count"], synonym_count=b["count"], word_key=a["key"], synonym_key=b["key"],
        examples="examples",
    )  # fmt: skip
    return _swapped(pairs, pl.col("word_count") < pl.col("synonym_count"))


def _swapped(pairs: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return pairs.with_columns(
        pl.when(where).then(f"{theirs}{part}").otherwise(f"{own}{part}").alias(f"{own}{part}")
        for own, theirs in (("word", "synonym"), ("synonym", "word"))
        for part in ("", "_count", "_key")
    )


def _examples(evidence: Evidence) -> pl.DataFrame:
    """For each pair, a list of places: the text around the word, and what was backed there."""
    other = pl.col("a") + pl.col("b") - pl.col("label")
    spelled = (
        evidence.links.completions.sort("count", "word", descending=True)
        .unique(["head", "b"], keep="first")
        .select("head", other="b", candidate="word")
    )
    examples = (
        evidence.examples.join(evidence.pairs, on=["a", "b"], how="semi")
        .with_columns(other=other)
        .join(spelled, on=["head", "other"])
        .sort("weight", "key", "position", descending=True)
    )
    place = pl.struct(
        "example_id", "key", "position", "tokens", "before",
        word="written", after="after", candidate="candidate",
    )  # fmt: skip
    return examples.group_by("a", "b").agg(examples=place)


# A small vocabulary is covered by a small sample.
_TARGETS_PER_TOKEN, _MOST_TARGETS = 15, 80_000


def sample_jobs(dump: Dump) -> list[Job]:
    return [batch_index(dump), AccuracyJob(dump.first_step)]


def mine_sample(dump: Dump, terms: Sequence[str]) -> tuple[Thesaurus, int]:
    """The thesaurus, and the number of targets that it was mined from."""
    learning = learned(dump)
    records = sample(dump).filter(minable(learning.first_step))
    keys = ("step", "process", "micro_batch", "row", "offset")
    drawn = records.with_columns(sampling_key(records, keys)).sort("sampling_key")
    sizes = pl.col("position").list.len().fill_null(0)
    tokens = records["label_id"].explode().n_unique()
    budget = min(max(_TARGETS_PER_TOKEN * tokens, _MOST_TARGETS // 8), _MOST_TARGETS)
    records = drawn.filter(lowest_keys(drawn, budget, sizes))
    thesaurus = mine_with(lambda job: job.map(records), dump, learning, terms, None)
    return thesaurus, int(records["position"].list.len().sum())
