"""Mine a thesaurus from the top-k lists of a dump, or of the report's sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import polars as pl

from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.alignment import RecordDecoder
from analyze.objectives import require_text
from analyze.progress import working
from analyze.scan import Job, scan
from analyze.scan.sampling import batch_index, lowest_keys, sample, sampling_key
from analyze.stats.learning import LearnedSteps, learned_steps
from analyze.stats.trend import LossSums
from analyze.synonyms import scoring
from analyze.synonyms.counts import WordReader, minable
from analyze.synonyms.scoring import Evidence, Runner, collect_evidence
from analyze.synonyms.trust import MIN_TOP1, Trust, judge_trust
from analyze.text.language import Language, named_language
from reports.locale import Phrase, tr

# The report mines this many targets for each distinct token, within these bounds.
_TARGETS_PER_TOKEN, _MIN_TARGETS, _MAX_TARGETS = 15, 10_000, 24_000


class NothingToMineError(RanklensError):
    """The dump lacks what mining needs."""

    def __init__(self, reason: Phrase) -> None:
        super().__init__(reason.en)
        self.reason = reason


@dataclass(frozen=True)
class Thesaurus:
    """The near-synonyms of a dump.

    Attributes:
        pairs: A row per pair, best first, with the columns that docs/synonyms.md lists.
        trust: How reliable the pairs are, and why.
        learning: The steps that were mined.
    """

    pairs: pl.DataFrame
    trust: Trust
    learning: LearnedSteps
    reader: WordReader = field(repr=False)
    evidence: Evidence = field(repr=False)

    @property
    def language(self) -> Language:
        return self.evidence.lexicon.language

    @property
    def first_step(self) -> int:
        return self.reader.first_step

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
        """The pairs of `word`, given in any of its forms. It is always in the `word` column."""
        entry = self.entry_of(word)
        if entry is None:
            return self.pairs.clear()
        key = self.evidence.lexicon.entries["key"][entry]
        pairs = self.pairs.filter((pl.col("word_key") == key) | (pl.col("synonym_key") == key))
        return _swapped(pairs, pl.col("word_key") != key)


def mine(
    dump: Dump, terms: Sequence[str] = (), language: str | None = None, known: Sequence[str] = ()
) -> Thesaurus:
    """Mine near-synonyms from the train and corpus splits, once the model had learned.

    Args:
        dump: A dump with a vocabulary, from `analyze.load`.
        terms: Phrases and names to treat as one word each.
        language: The code of the target's language, such as "de". By default it is detected.
        known: Words to consider even if the corpus lacks them.

    Example:
        >>> thesaurus = mine(analyze.load("dumps"))
        >>> thesaurus.pairs.filter("trusted")
        >>> thesaurus.look_up("begin")
    """
    require_text(dump)
    named = named_language(language) if language else None
    return mine_with(partial(scan, dump), dump, _steps_to_mine(dump), terms, named, known)


def require_vocabulary(dump: Dump) -> None:
    """Raise `NothingToMineError` if the token ids of `dump` cannot be decoded."""
    if not dump.vocabulary.known:
        raise NothingToMineError(
            tr("the dump has no vocabulary. Pass the tokenizer when you record the run")
        )


def _steps_to_mine(dump: Dump) -> LearnedSteps:
    """The steps to mine. Raises `NothingToMineError` if there are none."""
    require_vocabulary(dump)
    learning = learned_steps(dump)
    if not learning.targets:
        raise NothingToMineError(
            tr("synonyms are mined from the train or corpus split, and neither was selected")
        )
    return learning


def mine_with(
    run: Runner,
    dump: Dump,
    learning: LearnedSteps,
    terms: Sequence[str],
    language: Language | None,
    known: Sequence[str] = (),
) -> Thesaurus:
    """`mine`, where `run` runs each job."""
    reader = WordReader(RecordDecoder.of(dump), learning.first_step, tuple(terms))
    with working(tr("scoring word pairs")):
        evidence = collect_evidence(run, reader, dump.source_vocabulary, language, known)
    trust = judge_trust(learning, evidence, dump.task)
    return Thesaurus(_ranked(evidence, trust), trust, learning, reader, evidence)


def _ranked(evidence: Evidence, trust: Trust) -> pl.DataFrame:
    weights = scoring.choose_weights(evidence.pairs, evidence.model_input)
    entries = evidence.lexicon.entries
    pairs = (
        evidence.pairs.with_columns(score=scoring.score(weights).round(4))
        .with_columns(trusted=scoring.trusted(evidence.model_input) & (trust.level != "poor"))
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
    """For each pair, a list of occurrences: the text around the word, and the top-k candidate."""
    other = pl.col("a") + pl.col("b") - pl.col("label")
    spelled = (
        evidence.completions.words.sort("count", "word", descending=True)
        .unique(["prefix", "b"], keep="first")
        .select("prefix", other="b", candidate="word")
    )
    examples = (
        evidence.examples.join(evidence.pairs, on=["a", "b"], how="semi")
        .with_columns(other=other)
        .join(spelled, on=["prefix", "other"])
        .sort("weight", "key", "position", descending=True)
    )
    place = pl.struct(
        "example_id", "key", "position", "tokens", "before",
        word="written", after="after", candidate="candidate",
    )  # fmt: skip
    return examples.group_by("a", "b").agg(examples=place)


def sample_jobs(dump: Dump) -> list[Job]:
    """The jobs that `mine_sample` needs, so that the report runs them in its one pass."""
    return [batch_index(dump), LossSums(dump.first_step)]


def mine_sample(dump: Dump, terms: Sequence[str]) -> tuple[Thesaurus, int]:
    """Like `mine`, on a part of the shared sample. Also returns the number of targets mined."""
    learning = _steps_to_mine(dump)
    if learning.top1 < MIN_TOP1["source" if dump.task == "seq2seq" else "context"]:
        raise NothingToMineError(
            tr(
                "the model's top-1 accuracy is only {top1:.0%}, which is too low to give reliable "
                "pairs",
                top1=learning.top1,
            )
        )
    records = sample(dump).filter(minable(learning.first_step))
    keys = ("step", "process", "micro_batch", "row", "offset")
    records = records.with_columns(sampling_key(records, keys)).sort("sampling_key")
    tokens = records["label_id"].explode().n_unique()
    budget = min(max(_TARGETS_PER_TOKEN * tokens, _MIN_TARGETS), _MAX_TARGETS)
    sizes = pl.col("position").list.len().fill_null(0)
    records = records.filter(lowest_keys(records, budget, sizes))
    found = WordReader(RecordDecoder.of(dump), learning.first_step, tuple(terms)).read(records)
    thesaurus = mine_with(lambda job: job.count(found), dump, learning, terms, None)
    return thesaurus, found.targets.height
