"""One pass over a dump: its distinct examples, and the swaps that the model backed in each."""

from dataclasses import dataclass, field

import polars as pl

from analyze.augment.examples import Example, Swap
from analyze.augment.options import Options
from analyze.dump import Dump
from analyze.examples.passages import Part, PassageDecoder
from analyze.scan import Frames, Job, scan
from analyze.synonyms.mine import Thesaurus
from analyze.synonyms.substitutions import substitutions
from dumper.format import TRAINING_SPLITS

_TEXTS = pl.List(pl.String)
_EXAMPLES = pl.Schema({"id": pl.String(), "roles": _TEXTS, "texts": _TEXTS, "mined": pl.Boolean()})
_SWAP = ("part", "start", "word", "synonym")
_SWAPS = pl.Schema(
    {
        "record": pl.Int64,
        "part": pl.Int64,
        "start": pl.Int64,
        "word": pl.String,
        "synonym": pl.String,
        "score": pl.Float64,
        "probability": pl.Float64,
    }
)


@dataclass(frozen=True)
class Gathered:
    """`examples` come from training and corpus passes, `held_out` from every other split."""

    examples: list[Example]
    held_out: list[Example]


def gather(dump: Dump, thesaurus: Thesaurus | None, options: Options) -> Gathered:
    """Without a `thesaurus`, no example has a swap."""
    frames = scan(dump, _Gather(PassageDecoder.of(dump), thesaurus, options))
    swaps: dict[int, list[Swap]] = {}
    found = frames["swaps"].sort(_SWAP).select("key", *_SWAP, "score", "probability")
    for key, *values in found.iter_rows():
        swaps.setdefault(key, []).append(Swap(*values))
    gathered = Gathered([], [])
    in_order = frames["examples"].sort(pl.col("id").str.len_chars(), "id", "texts", "roles")
    for id_, roles, texts, mined, key in in_order.iter_rows():
        example = Example(id_, tuple(map(Part, roles, texts)), tuple(swaps.get(key, ())))
        (gathered.examples if mined else gathered.held_out).append(example)
    return gathered


@dataclass(frozen=True)
class _Gather(Job):
    decoder: PassageDecoder = field(repr=False)
    thesaurus: Thesaurus | None = field(repr=False)
    options: Options

    def map(self, frame: pl.DataFrame) -> Frames:
        frame = frame.filter(pl.col("position").list.len() > 0)
        mined = pl.col("split").is_in(TRAINING_SPLITS)
        frame = pl.concat([frame.filter(mined), frame.filter(~mined)])
        backed = self._backed(frame.filter(mined))
        examples, swaps = [], []
        rows = zip(frame.select("example_id", mined).rows(), self.decoder(frame), strict=True)
        for index, ((example_id, is_mined), passage) in enumerate(rows):
            roles, texts = zip(*((part.role, part.text) for part in passage.parts), strict=True)
            examples.append((example_id, roles, texts, is_mined))
            for word, position, tokens, *candidate in backed.get(index, ()):
                if place := passage.locate(word, position, tokens):
                    swaps.append((index, *place, word, *candidate))
        table = pl.DataFrame(examples, _EXAMPLES, orient="row")
        table = table.with_columns(key=pl.concat_list("id", "texts").list.join("\0").hash())
        found = pl.DataFrame(swaps, _SWAPS, orient="row")
        found = found.with_columns(
            key=table["key"].gather(found["record"]), step=frame["step"].gather(found["record"])
        )
        return {"examples": table, "swaps": found.drop("record")}

    def _backed(self, records: pl.DataFrame) -> dict[int, list[tuple]]:
        if self.thesaurus is None or records.is_empty():
            return {}
        options = self.options
        found = substitutions(records, self.thesaurus, pairs=options.pairs)
        threshold = options.threshold
        found = found.filter(
            pl.col("trusted") if threshold is None else pl.col("score") >= threshold,
            pl.col("probability") >= options.min_probability,
            records["step"].gather(found["record"]) >= self.thesaurus.first_step,
        )
        columns = ("record", "word", "position", "tokens", "candidate", "score", "probability")
        return found.select(columns).rows_by_key("record")

    def merge(self, parts: Frames) -> Frames:
        # Where an example recurs, the latest model that backed a swap speaks for it.
        swaps = parts["swaps"].sort("step", "probability").unique(["key", *_SWAP], keep="last")
        return {"examples": parts["examples"].unique(["key", "mined"]), "swaps": swaps}
