"""Average the top-k lists of each target over all the times that it was recorded."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump.ragged import Array, Ragged, flat
from analyze.errors import RanklensError
from analyze.examples.alignment import COLUMNS, IGNORED, RecordDecoder
from analyze.scan import Frames, Job
from dumper.format import SCHEDULED
from reports.locale import tr

IGNORE = -100  # whatever the run's own was
_TARGET = ("key", "place")
_LISTS = ("label_id", "label_logprob", "topk_ids", "topk_logprobs")  # an item for each target


def pool(records: pl.DataFrame, top_k: int) -> pl.DataFrame:
    """One row for each key, with the probability of its lists (`listed`) and its labels.

    Probabilities are averaged, and count as 0 where a list lacks the token. A target whose logits
    were never finite has an empty list.
    """
    targets = targets_of(records)
    finite = targets.filter(pl.col("topk_logprobs").list.first().is_finite())
    probability = pl.col("topk_logprobs").cast(pl.Float64).exp() / pl.col("seen")
    entries = (
        finite.with_columns(seen=pl.len().over(_TARGET))
        .explode("topk_ids", "topk_logprobs")
        .group_by(*_TARGET, "label_id", "topk_ids")
        .agg(probability=probability.sum())
        .filter(pl.col("probability") > 0)
        .sort("probability", "topk_ids", descending=[True, False])
    )
    lists = entries.group_by(_TARGET).agg(
        pl.col("topk_ids").head(top_k),
        topk_logprobs=pl.col("probability").head(top_k).log().cast(pl.Float32),
        listed=pl.col("probability").head(top_k).sum(),
        on_label=pl.col("probability").filter(pl.col("topk_ids") == pl.col("label_id")).sum(),
    )
    rows = (
        targets.select(_TARGET)
        .unique()
        .join(lists, _TARGET, how="left")
        .sort("place")
        .group_by("key")
        .agg(pl.col("topk_ids", "topk_logprobs").fill_null([]), pl.sum("listed", "on_label"))
    )
    names = pl.col("example_id", "input_ids", "labels").first()
    found = records.lazy().group_by("key").agg(names).join(rows, "key")
    # Row numbers in their order, and not as texts.
    order = pl.col("example_id").cast(pl.Int64, strict=False), "example_id", "key"
    return found.sort(order, nulls_last=True).drop("key").collect()


def targets_of(records: pl.DataFrame) -> pl.LazyFrame:
    """A row for each target of the `records` of `OccurrencesJob`. Its `place` counts from 0."""
    place = pl.int_ranges(pl.col("label_id").list.len(), dtype=pl.Int32)
    return records.lazy().select("key", *_LISTS, place=place).explode(*_LISTS, "place")


@dataclass(frozen=True)
class OccurrencesJob(Job):
    """The records without padding. They share a `key` if they have the same id and tokens."""

    view: RecordDecoder
    columns = tuple(dict.fromkeys((*COLUMNS, "step", "reason", "example_id", *_LISTS)))

    def map(self, frame: pl.DataFrame) -> Frames:
        # At a loss spike the model's predictions are unreliable.
        records = frame.filter(pl.col("reason") == SCHEDULED, pl.col("position").list.len() > 0)
        if records["input_ids"].has_nulls():
            raise RanklensError(
                tr("the dump has no input_ids, which a student model needs for training")
            )
        inputs, labels, usable = self._unpadded(records)
        kept = Ragged.of(records["position"])
        lists = pl.col(_LISTS).list.gather(kept.with_values(kept.index).where(usable).lists())
        found = records.select(
            "example_id", "step", "shift", lists, input_ids=inputs, labels=labels
        )
        found = found.with_columns(key=pl.struct("example_id", "input_ids", "labels").hash())
        return {"records": found.filter(pl.col("label_id").list.len() > 0)}

    def _unpadded(self, records: pl.DataFrame) -> tuple[pl.Series, pl.Series, np.ndarray]:
        """The inputs, the labels, and which of the recorded targets those still hold."""
        aligned = self.view.align(records)
        inputs, given, scored = aligned.inputs, aligned.labels, aligned.positions
        index = scored.values - records["offset"].to_numpy()[scored.row]
        kept, is_text = aligned.attended.copy(), self._is_text(given)
        usable = is_text[given.starts[scored.row] + index]
        if self.view.task == "seq2seq":
            # A label that the loss left out is unknown to the decoder, but keeps its place.
            end = given.bounds(is_text)[1]
            labels = given.with_values(np.where(is_text, given.values, IGNORE))
            labels = labels.where(given.index < end[given.row])
            return inputs.where(kept).lists(), labels.lists(), usable
        first, end = inputs.bounds(kept & self._is_text(inputs))
        # Nothing of its own predicts an example's first token, after padding or in a packed row.
        usable &= index >= (first + records["shift"].to_numpy())[scored.row]
        # A mask that is made from the pad's id hides an end token that doubles as padding.
        is_stop = np.isin(flat(records["label_id"]).to_numpy(), self.view.target.role_ids("eos"))
        usable &= index < np.minimum(end[scored.row] + is_stop, inputs.lengths[scored.row])
        kept &= inputs.index < end[inputs.row]
        places = (inputs.starts[scored.row] + index)[usable]
        values = np.full(len(kept), IGNORE)
        values[places] = flat(records["label_id"]).to_numpy()[usable]
        kept[places] = True
        return inputs.where(kept).lists(), inputs.with_values(values).where(kept).lists(), usable

    def _is_text(self, ids: Ragged) -> Array:
        """Flags all but ignored labels and the padding at the end, even if the loss counted it."""
        known = ids.values != IGNORED
        pads, stops = (np.isin(ids.values, self.view.target.role_ids(r)) for r in ("pad", "eos"))
        end = ids.bounds(known & ~pads)[1]
        # Where EOS doubles as padding, the first one ends the text.
        return known & (ids.index < end[ids.row] + stops)
