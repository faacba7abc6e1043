"""Mine a thesaurus from the top-k lists of a dump, or of the report's sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from analyze.dump import Dump
from analyze.errors import RanklensError
from analyze.examples.alignment import RecordDecoder
from analyze.objectives import require_text
from analyze.progress import working
from analyze.scan import Frames, Job, scan
from analyze.scan.sampling import batch_index, lowest_keys, sample, sampling_key
from analyze.stats.learning import LearnedSteps, learned_steps
from analyze.stats.trend import LossSums
from analyze.synonyms import scoring
from analyze.synonyms.completion import Completions, complete_prefixes
from analyze.synonyms.counts import PairJob, WordCountJob, WordJob, WordReader, minable
from analyze.synonyms.lexicon import Lexicon, build_lexicon
from analyze.synonyms.source_words import align_with_source
from analyze.synonyms.trust import MIN_TOP1, Trust, judge_trust
from analyze.text.language import Language, detect_language, named_language
from analyze.text.terms import is_field_word
from reports.locale import Phrase, tr

# The report mines this many targets for each distinct token, within these bounds.
_TARGETS_PER_TOKEN, _MIN_TARGETS, _MAX_TARGETS = 15, 10_000, 24_000


class NothingToMineError(RanklensError):
    """The dump lacks what mining needs."""

    def __init__(self, reason: Phrase) -> None:
        super().__init__(reason)
        self.reason = reason


@dataclass(frozen=True)
class Thesaurus:
    """The near-synonyms of a dump.

    Attributes:
        pairs: A row per pair, best first, with the evidence of the top-k lists alone.
        trust: How reliable the pairs are, and why.
        learning: The steps that were mined.
        model_input: What the model saw when it predicted a word.
        signals: A row per pair, with what `scoring.features` reads.
        repeats: How many times each example was recorded, on average.
    """

    pairs: pl.DataFrame
    trust: Trust
    learning: LearnedSteps
    model_input: scoring.ModelInput
    signals: pl.DataFrame = field(repr=False)
    reader: WordReader = field(repr=False)
    lexicon: Lexicon = field(repr=False)
    completions: Completions = field(repr=False)
    repeats: float = 1.0

    @property
    def first_step(self) -> int:
        return self.reader.first_step

    def look_up(self, word: str) -> pl.DataFrame:
        """The pairs of `word`, given in any of its forms. It is always in the `word` column."""
        entry = pl.lit(self.lexicon.entry_of(word), pl.UInt32)
        own = self.pairs.filter(
            (pl.col("word_entry") == entry) | (pl.col("synonym_entry") == entry)
        )
        return _swapped(own, pl.col("word_entry") != entry)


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
    run: Callable[[WordJob], Frames],
    dump: Dump,
    learning: LearnedSteps,
    terms: Sequence[str],
    language: Language | None,
    known: Sequence[str] = (),
) -> Thesaurus:
    """`mine`, where `run` runs each job: over the whole dump, or over a sample of it."""
    reader = WordReader(RecordDecoder.of(dump), learning.first_step, tuple(terms))
    with working(tr("scoring word pairs")):
        # The first pass finds the words, and shortlists pairs of them.
        counts = run(WordCountJob(reader))
        forms, candidates, examples = counts["forms"], counts["candidates"], counts["sample"]
        language = language or detect_language(forms.sort("count", "word", descending=True)["word"])
        offered = candidates.filter(pl.col("count").sum().over("prefix") > 1)["prefix"].unique()
        lexicon = build_lexicon(forms, offered, language, known)
        profiles, lexicon = align_with_source(examples, lexicon, dump.source_vocabulary)
        completions = complete_prefixes(candidates, counts["prefixes"], lexicon, profiles)
        repeats = int(examples["count"].sum()) / examples.height if examples.height else 1.0
        shortlist = scoring.shortlist(completions.evidence, lexicon, repeats)
        # The second counts how those pairs are used. The fractions are rounded, so that the result
        # does not depend on the order in which files were summed.
        safe = completions.safe.with_columns(pl.col("fraction").round(4))
        usable = lexicon.usable.drop("shown")
        contexts = run(PairJob(reader, usable, completions.unambiguous, safe, shortlist["a", "b"]))
        signals = scoring.with_signals(shortlist, contexts, lexicon, profiles, repeats)
    seen, targets = counts["view"].row(0)
    model_input: scoring.ModelInput = (
        "source" if profiles is not None else "word" if 2 * seen > targets else "context"
    )
    agreement = scoring.source_agreement(signals)
    trust = judge_trust(learning, dump.task, model_input, agreement, repeats, language)
    scored = signals.with_columns(
        score=scoring.score(scoring.choose_weights(signals, model_input)).round(4)
    )
    scored = scored.with_columns(trusted=scoring.trusted(model_input) & (trust.level != "poor"))
    if model_input != "source":
        # Two diseases or two drugs fit the same sentences, and no source tells them apart.
        own = field_words(scored.filter("trusted"), lexicon, repeats)
        everyday = ~pl.any_horizontal(pl.col("word", "synonym").is_in(list(own)))
        scored = scored.with_columns(pl.col("trusted") & everyday)
    pairs = _ranked(scored, _examples(contexts["examples"], completions), lexicon)
    return Thesaurus(
        pairs, trust, learning, model_input, signals, reader, lexicon, completions, repeats
    )


def field_words(pairs: pl.DataFrame, lexicon: Lexicon, repeats: float) -> set[str]:
    """The words of `pairs` that are terms of the corpus's field."""
    entries = lexicon.entries.with_columns((pl.col("count") / repeats).cast(pl.Int64))
    total, words = int(entries["count"].sum()), {*pairs["word"], *pairs["synonym"]}
    return {
        word
        for word, count, listed in entries["shown", "count", "term"].iter_rows()
        if word in words and (listed or is_field_word(word, lexicon.language, count, total))
    }


def _ranked(scored: pl.DataFrame, examples: pl.DataFrame, lexicon: Lexicon) -> pl.DataFrame:
    """The best pair first, and in each pair the more frequent word."""
    counts = pl.lit(lexicon.entries["count"])
    pairs = (
        scored.join(examples, on=["a", "b"], how="left")
        .sort("score", "support", "word", "synonym", descending=[True, True, False, False])
        .select(
            "word", "synonym", "score", "support", "trusted", pl.col("same_source").round(2),
            word_count=counts.gather(pl.col("a")), synonym_count=counts.gather(pl.col("b")),
            word_entry="a", synonym_entry="b", examples="examples",
        )
    )  # fmt: skip
    return _swapped(pairs, pl.col("word_count") < pl.col("synonym_count"))


def _swapped(pairs: pl.DataFrame, where: pl.Expr) -> pl.DataFrame:
    return pairs.with_columns(
        pl.when(where).then(f"{theirs}{part}").otherwise(f"{own}{part}").alias(f"{own}{part}")
        for own, theirs in (("word", "synonym"), ("synonym", "word"))
        for part in ("", "_count", "_entry")
    )


def _examples(occurrences: pl.DataFrame, completions: Completions) -> pl.DataFrame:
    """For each pair, a list of occurrences: the text around the word, and the top-k candidate."""
    other = pl.col("a") + pl.col("b") - pl.col("label")
    spelled = (
        completions.words.sort("count", "word", descending=True)
        .unique(["prefix", "b"], keep="first")
        .select("prefix", other="b", candidate="word")
    )
    examples = (
        occurrences.with_columns(other=other)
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
