"""The words of some records, and the alternatives that the model's top-k lists give for them.

A top-k entry is one token, so it gives a *prefix*: the beginning of a word, or all of it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import polars as pl

from analyze.dump.ragged import flat
from analyze.dump.spelling import LOST
from analyze.dump.vocabulary import Vocabulary
from analyze.examples import alignment
from analyze.examples.alignment import AlignedRecords, text_offsets
from analyze.text.chinese import fold_script
from analyze.text.words import split_words

WORD_COLUMNS = (*alignment.COLUMNS, "label_logprob", "topk_ids", "topk_logprobs")
# A masked model gives a word that it can see a probability near 1. The other tokens of its top-k
# are still in a useful order, and are rescaled so that their probabilities sum to this.
_OTHERS_MASS = 0.1
# Most top-k entries are noise: the label's probability times theirs is below this.
_LEAST_JOINT = 1e-5
_LEAST_LABEL = 1e-3  # so that likely candidates still count where the label is a surprise
_HAN = r"^\p{Han}+$"
_LETTERS = r"^[\p{L}\p{M}]+"


@dataclass(frozen=True)
class Occurrences:
    """The words in the target texts of some records.

    Attributes:
        aligned: The records.
        texts: The text of each record.
        words: A row per word, numbered by `occurrence`. It has the columns of `split_words`, and
            `written` (as the text spells it), `position`, `tokens`, `whole` (all its tokens are
            targets) and `label_probability`.
        parts: A row per token of each word. Its `target` is a row of `targets`.
        targets: A row per target token, with its top-k list.
    """

    aligned: AlignedRecords
    texts: list[str]
    words: pl.DataFrame
    parts: pl.DataFrame
    targets: pl.DataFrame

    @cached_property
    def candidates(self) -> pl.DataFrame:
        """A row per alternative to a word: `occurrence`, `prefix`, `complete` (the word is known
        to end there), `probability` and `weight`, with `line`, `word` and `label_probability`."""
        found = _topk_prefixes(self)
        return found.with_columns(
            *self.words.select("line", "word", "label_probability")[found["occurrence"]]
        ).with_columns(weight=(pl.col("probability") * pl.col("label_probability")).sqrt())

    @property
    def label_prefixes(self) -> pl.DataFrame:
        """A row per token of each `word`, with the `prefix` that ends with that token."""
        end = pl.min_horizontal("end", "word_end")
        prefixes = self.parts.filter(_on_boundary(end)).select(
            prefix=_slice(pl.col("data"), pl.col("word_start"), end),
            word=pl.lit(self.words["word"]).gather(pl.col("occurrence")),
        )
        return prefixes.filter(pl.col("prefix") != "")


def find_occurrences(aligned: AlignedRecords, terms: Sequence[str]) -> Occurrences:
    """Split the target texts of `aligned` into words. Each of `terms` is one word."""
    text = text_offsets(aligned)
    words = split_words(text.texts, terms)
    data = pl.Series(text.texts, dtype=pl.String).cast(pl.Binary)
    parts = text.word_parts(words).rename({"word": "occurrence"})
    targets = _target_probabilities(aligned)
    parts = parts.with_columns(
        *targets.select("logprob", "position", "others_mass")[parts["target"]],
        data=data.gather(parts["line"]),
        word_start=words["start"].gather(parts["occurrence"]),
        word_end=words["end"].gather(parts["occurrence"]),
    )
    summary = parts.group_by("occurrence", maintain_order=True).agg(
        pl.col("position").first(),
        tokens=pl.len(),
        whole=pl.col("target").null_count() == 0,
        label_probability=pl.when(pl.col("target").count() > 0).then(pl.col("logprob").sum().exp()),
    )
    written = _slice(pl.lit(data.gather(words["line"])), pl.col("start"), pl.col("end"))
    words = words.with_columns(*summary, written=written)
    return Occurrences(aligned, text.texts, words, parts, targets)


def _target_probabilities(aligned: AlignedRecords) -> pl.DataFrame:
    """A row per target. `others_mass` is 1 unless the rest of its top-k list was rescaled."""
    records = aligned.records
    # A label with no finite probability counts as impossible.
    logprobs = flat(records["label_logprob"]).cast(pl.Float64).fill_nan(None).fill_null(-99)
    lists = (flat(records[name]) for name in ("position", "topk_ids", "topk_logprobs"))
    targets = pl.DataFrame([*lists, logprobs.clip(-99, 0).alias("logprob")])
    if aligned.view.task != "masked":
        return targets.with_columns(in_view=False, others_mass=1.0)
    recorded = pl.col("topk_logprobs").cast(pl.List(pl.Float64))
    others = recorded.list.slice(1).list.eval(pl.element().exp()).list.sum()
    label, rescaled = math.log(1 - _OTHERS_MASS), recorded + (_OTHERS_MASS / others).log()
    sure = pl.col("in_view") & (pl.col("logprob") > label) & (others > 0)
    return targets.with_columns(in_view=pl.Series(aligned.in_view)).with_columns(
        others_mass=pl.when(sure).then(_OTHERS_MASS).otherwise(1.0),
        logprob=pl.when(sure).then(label).otherwise("logprob"),
        topk_logprobs=pl.when(sure).then(rescaled).otherwise(recorded),
    )


def _topk_prefixes(found: Occurrences) -> pl.DataFrame:
    """The model can depart from the label's word at any of its tokens, so each gives prefixes."""
    words, task = found.words, found.aligned.view.task
    # A masked model may have only part of a word hidden, and still predict another word.
    wanted = words["whole"] | (task == "masked")
    parts = found.parts.with_columns(
        earlier=pl.col("logprob").cum_sum().over("occurrence") - pl.col("logprob"),
        label_probability=words["label_probability"].gather(found.parts["occurrence"]),
        tokens=words["tokens"].gather(found.parts["occurrence"]),
        han=words["written"].str.contains(_HAN).gather(found.parts["occurrence"]),
    ).filter(wanted.gather(found.parts["occurrence"]), pl.col("target").is_not_null())
    if task == "masked":
        # A masked model predicts a word's tokens in parallel, so the rest of the word stays.
        parts = parts.with_columns(earlier=pl.col("label_probability").log() - pl.col("logprob"))
    data, start, end = pl.col("data"), pl.col("start"), pl.col("end")
    word_start, word_end = pl.col("word_start"), pl.col("word_end")
    pieces = _pieces(found.aligned.view.target)
    parts = parts.filter(_on_boundary(start), _on_boundary(end) | (task != "masked")).with_columns(
        end=pl.when(_on_boundary(end)).then(end).otherwise(word_end)
    ).with_columns(
        before_token=_slice(data, word_start, start),
        after_token=_slice(data, end, word_end),
        # What a token holds of its neighbours, when it spans several words.
        lead=_slice(data, start, word_start).str.strip_chars(),
        tail=_slice(data, word_end, end),
        spaced=pl.lit(pieces["space_before"]).gather(pl.col("id")),
    ).select(
        "occurrence", "target", "id", "logprob", "earlier", "label_probability", "tokens", "han",
        "others_mass", "before_token", "after_token", "lead", "tail", "spaced",
    )  # fmt: skip
    options = _options(parts, found.targets, pieces)
    options = options.with_columns(prefix=pl.col("before_token") + pl.col("letters"))
    prefixes = _masked_prefixes(options) if task == "masked" else options
    return prefixes.select("occurrence", "prefix", "complete", "probability")


def _options(parts: pl.DataFrame, targets: pl.DataFrame, pieces: pl.DataFrame) -> pl.DataFrame:
    """A row per token of a word and top-k entry that could replace it, cut to that word."""
    ids = targets["topk_ids"].gather(parts["target"])
    logprobs = targets["topk_logprobs"].gather(parts["target"])
    sizes = ids.list.len().fill_null(0)
    agree = sizes == logprobs.list.len().fill_null(0)
    part = np.repeat(np.flatnonzero(agree), sizes.filter(agree))
    other = flat(ids.filter(agree)).to_numpy()
    logprob = flat(logprobs.filter(agree)).cast(pl.Float64).to_numpy()
    probability = np.exp(np.minimum(logprob, 0) + parts["earlier"].to_numpy()[part])
    label = parts["label_probability"].to_numpy()[part]
    keep = (np.exp(logprob.clip(max=0)) * label.clip(_LEAST_LABEL) >= _LEAST_JOINT) & (
        (other != parts["id"].to_numpy()[part]) & (other >= 0) & (other < pieces.height)
    )
    options = pl.concat([parts[part[keep]], pieces[other[keep]]], how="horizontal")
    piece, inside = pl.col("piece"), pl.col("before_token") != ""
    # Without the label's space a token would go on with the previous word; with one of its own,
    # inside a word, it would end this one.
    fits = (pl.col("space_before") == pl.col("spaced")) | (pl.col("space_before") & ~inside)
    ends = (pl.col("tail") != "") & piece.str.ends_with(pl.col("tail"))
    return (
        options.with_columns(probability=probability[keep])
        .filter(fits, piece.str.starts_with(pl.col("lead")))
        .with_columns(piece=piece.str.strip_prefix(pl.col("lead")))
        .with_columns(
            piece=pl.when(ends).then(piece.str.strip_suffix(pl.col("tail"))).otherwise(piece),
            complete=ends | pl.col("space_after"),
        )
        .with_columns(letters=piece.str.extract(_LETTERS, 0))
        .filter(pl.col("letters").str.contains(_HAN) == pl.col("han"))
        .with_columns(complete=pl.col("complete") | (pl.col("letters") != piece))
    )


def _masked_prefixes(options: pl.DataFrame) -> pl.DataFrame:
    """Replace one token, or both tokens of a Chinese word, since most synonyms differ in both."""
    prefix = pl.col("prefix") + pl.col("after_token")
    single = options.select("occurrence", "probability", prefix=prefix)
    halves = options.filter("han", pl.col("tokens") == 2)
    opening = pl.col("before_token") == ""
    # Both probabilities include the rest of the label and the rescaling, which count only once.
    shared = pl.col("label_probability") * pl.max_horizontal("others_mass", "others_mass_right")
    double = (
        halves.filter(opening)
        .join(halves.filter(~opening), on="occurrence")
        .select(
            "occurrence",
            pl.col("probability") * pl.col("probability_right") / shared,
            prefix=pl.col("letters") + pl.col("letters_right"),
        )
    )
    prefixes = pl.concat([single, double]).with_columns(complete=True)
    # The model also predicts a character's neighbour, which gives doubled words such as 可可.
    twos = prefixes["prefix"].filter(prefixes["prefix"].str.contains(r"^\p{Han}{2}$")).unique()
    doubled = [prefix for prefix in twos if len(set(fold_script(prefix))) == 1]
    return prefixes.filter(~pl.col("prefix").is_in(doubled))


def _slice(data: pl.Expr, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    return data.bin.slice(start, (end - start).clip(0)).cast(pl.String)


def _on_boundary(offset: pl.Expr) -> pl.Expr:
    """Whether a byte offset falls between two characters."""
    return ~pl.col("data").bin.slice(offset, 1).is_between(pl.lit(b"\x80"), pl.lit(b"\xbf"))


@lru_cache(maxsize=2)
def _pieces(vocabulary: Vocabulary) -> pl.DataFrame:
    """By id. `piece` is null for a special token and for part of a character."""
    spelling = vocabulary.spelling("words")
    text = pl.Series([data.decode(errors="replace") for data in spelling.pieces], dtype=pl.String)
    return pl.select(
        space_before=spelling.before,
        space_after=spelling.after,
        piece=pl.when(~text.str.contains(LOST) & pl.Series(~spelling.hidden)).then(text),
    )
