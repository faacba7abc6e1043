"""Records as examples without padding, each target with the list that it had that time."""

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
_TARGET_COLUMNS = ("label_logprob", "topk_ids", "topk_logprobs")


@dataclass(frozen=True)
class SightingsJob(Job):
    """`examples` has a row for each record, and `targets` one for each of their labels.

    Records share a `key` if they have the same id and tokens. A target's `place` counts from 0.
    """

    view: RecordDecoder
    columns = (*COLUMNS, "step", "reason", "example_id", *_TARGET_COLUMNS)

    def map(self, frame: pl.DataFrame) -> Frames:
        # A spike's lists are those of a model that had gone wrong.
        records = frame.filter(pl.col("reason") == SCHEDULED, pl.col("position").list.len() > 0)
        if records["input_ids"].has_nulls():
            raise RanklensError(
                tr("this dump has no input_ids, so its rows could not be trained on")
            )
        inputs, labels, usable = self._unpadded(records)
        examples = records.select("example_id", "step", "shift", input_ids=inputs, labels=labels)
        examples = examples.with_columns(key=pl.struct("example_id", "input_ids", "labels").hash())
        owner = np.repeat(np.arange(records.height), records["position"].list.len().to_numpy())
        lists = pl.DataFrame([flat(records[n]) for n in ("label_id", *_TARGET_COLUMNS)])
        names = examples.select("key", "example_id")[owner]
        targets = lists.with_columns(*names, owner=owner).filter(usable)
        place = pl.int_range(pl.len(), dtype=pl.Int32).over("owner")
        return {
            "examples": examples.filter(pl.col("labels").list.max() != IGNORE),
            "targets": targets.with_columns(place=place).drop("owner"),
        }

    def merge(self, parts: Frames) -> Frames:
        return parts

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
