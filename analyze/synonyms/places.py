"""The words of some records, and the beginnings of other words that the model backed there.

A top-k entry is one token, so what it gives is a *head*: a word's first bytes, or all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import polars as pl

from analyze.dump.ragged import flat
from analyze.dump.spelling import LOST
from analyze.dump.vocabulary import Vocabulary
from analyze.examples import alignment
from analyze.examples.alignment import text_offsets
from analyze.synonyms.odds import target_odds
from analyze.text.chinese import fold_script
from analyze.text.words import split_words

COLUMNS = (*alignment.COLUMNS, "label_logprob", "topk_ids", "topk_logprobs")
# Below this, label's probability times candidate's is noise, and most of the rows.
_LEAST_JOINT = 1e-5
_LEAST_LABEL = 1e-3  # so that likely candidates still count where the label is a surprise
_HAN = r"^\p{Han}+$"
_LETTERS = r"^[\p{L}\p{M}]+"


@dataclass(frozen=True)
class Places:
    """`words` has a row per occurrence, numbered by `place`, with `split_words`' columns and:

    `written` (as the text spells it), `position` and `tokens`, `whole` (all its tokens are
    targets) and `label_probability` (of those that are, or null). `parts` has a row per token,
    and its `target` is a row of `targets`.
    """

    texts: list[str]
    words: pl.DataFrame
    parts: pl.DataFrame
    targets: pl.DataFrame


def find_places(aligned: alignment.AlignedRecords, terms: Sequence[str]) -> Places:
    text = text_offsets(aligned)
    words = split_words(text.texts, terms)
    data = pl.Series(text.texts, dtype=pl.String).cast(pl.Binary)
    parts = text.word_parts(words).rename({"word": "place"})
    targets = target_odds(aligned)
    parts = parts.with_columns(
        *targets.select("logprob", "position", "doubt")[parts["target"]],
        data=data.gather(parts["line"]),
        word_start=words["start"].gather(parts["place"]),
        word_end=words["end"].gather(parts["place"]),
    )
    summary = parts.group_by("place", maintain_order=True).agg(
        pl.col("position").first(),
        tokens=pl.len(),
        whole=pl.col("target").null_count() == 0,
        label_probability=pl.when(pl.col("target").count() > 0).then(pl.col("logprob").sum().exp()),
    )
    written = _slice(pl.lit(data.gather(words["line"])), pl.col("start"), pl.col("end"))
    words = words.with_columns(*summary, written=written)
    return Places(text.texts, words, parts, targets)


def around(texts: list[str], words: pl.DataFrame, most: int) -> tuple[pl.Series, pl.Series]:
    """Up to `most` characters before and after each of `words`: `line`, `start` and `end`."""
    data, reach = [text.encode() for text in texts], 4 * most
    places = words.select("line", "start", "end").rows()
    before = [
        data[n][max(at - reach, 0) : at].decode(errors="ignore")[-most:] for n, at, _ in places
    ]
    after = [data[n][at : at + reach].decode(errors="ignore")[:most] for n, _, at in places]
    return pl.Series(before, dtype=pl.String), pl.Series(after, dtype=pl.String)


def own_heads(places: Places) -> pl.DataFrame:
    """`place` and `head`, for each token of each word: the word as far as that token spells it."""
    end = pl.min_horizontal("end", "word_end")
    head = _slice(pl.col("data"), pl.col("word_start"), end)
    return (
        places.parts.filter(_aligned(end)).select("place", head=head).filter(pl.col("head") != "")
    )


def backed_heads(
    places: Places, wanted: pl.Series, vocabulary: Vocabulary, task: str
) -> pl.DataFrame:
    """`place`, `head`, `closed` (it is known to end there) and `probability`, at `wanted` words.

    The model may leave the label's word at any of its tokens, so each gives heads.
    """
    words = places.words
    parts = places.parts.with_columns(
        earlier=pl.col("logprob").cum_sum().over("place") - pl.col("logprob"),
        label_probability=words["label_probability"].gather(places.parts["place"]),
        tokens=words["tokens"].gather(places.parts["place"]),
        han=words["written"].str.contains(_HAN).gather(places.parts["place"]),
    ).filter(wanted.gather(places.parts["place"]), pl.col("target").is_not_null())
    if task == "masked":
        # It predicts a word's tokens side by side, so the rest of the word stays.
        parts = parts.with_columns(earlier=pl.col("label_probability").log() - pl.col("logprob"))
    data, start, end = pl.col("data"), pl.col("start"), pl.col("end")
    word_start, word_end = pl.col("word_start"), pl.col("word_end")
    pieces = _pieces(vocabulary)
    parts = parts.filter(_aligned(start), _aligned(end) | (task != "masked")).with_columns(
        end=pl.when(_aligned(end)).then(end).otherwise(word_end)
    ).with_columns(
        prefix=_slice(data, word_start, start),
        suffix=_slice(data, end, word_end),
        # What a token holds of its neighbours, when it spans several words.
        lead=_slice(data, start, word_start).str.strip_chars(),
        tail=_slice(data, word_end, end),
        spaced=pl.lit(pieces["space_before"]).gather(pl.col("id")),
    ).select(
        "place", "target", "id", "logprob", "earlier", "label_probability", "tokens", "han",
        "doubt", "prefix", "suffix", "lead", "tail", "spaced",
    )  # fmt: skip
    options = _options(parts, places.targets, pieces)
    heads = _masked_heads(options) if task == "masked" else _open_heads(options)
    return heads.select("place", "head", "closed", "probability")


def _options(parts: pl.DataFrame, targets: pl.DataFrame, pieces: pl.DataFrame) -> pl.DataFrame:
    """A row per part and other token that could stand there, cut to its share of the word."""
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
    piece, inside = pl.col("piece"), pl.col("prefix") != ""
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
            closed=ends | pl.col("space_after"),
        )
        .with_columns(letters=piece.str.extract(_LETTERS, 0))
        .filter(pl.col("letters").str.contains(_HAN) == pl.col("han"))
        .with_columns(closed=pl.col("closed") | (pl.col("letters") != piece))
    )


def _open_heads(options: pl.DataFrame) -> pl.DataFrame:
    return options.with_columns(head=pl.col("prefix") + pl.col("letters"))


def _masked_heads(options: pl.DataFrame) -> pl.DataFrame:
    """One token swapped; and both, for a Chinese word of two, as most synonyms differ in both."""
    head = pl.col("prefix") + pl.col("letters") + pl.col("suffix")
    single = options.select("place", "probability", head=head)
    halves = options.filter("han", pl.col("tokens") == 2)
    opening = pl.col("prefix") == ""
    # Both probabilities hold the rest of the label, and a doubt that is about the whole word.
    shared = pl.col("label_probability") * pl.max_horizontal("doubt", "doubt_right")
    double = (
        halves.filter(opening)
        .join(halves.filter(~opening), on="place")
        .select(
            "place",
            pl.col("probability") * pl.col("probability_right") / shared,
            head=pl.col("letters") + pl.col("letters_right"),
        )
    )
    heads = pl.concat([single, double]).with_columns(closed=True)
    # It also offers a character's neighbour, and the dictionary holds many doubles such as 可可.
    twos = heads["head"].filter(heads["head"].str.contains(r"^\p{Han}{2}$")).unique()
    doubled = [head for head in twos if len(set(fold_script(head))) == 1]
    return heads.filter(~pl.col("head").is_in(doubled))


def _slice(data: pl.Expr, start: pl.Expr, end: pl.Expr) -> pl.Expr:
    return data.bin.slice(start, (end - start).clip(0)).cast(pl.String)


def _aligned(offset: pl.Expr) -> pl.Expr:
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
