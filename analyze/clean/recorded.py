"""The text of each training example in a dump."""

import hashlib
from dataclasses import dataclass, field

import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.errors import RanklensError
from analyze.examples import alignment
from analyze.examples.originals import EXAMPLES
from analyze.scan import Frames, Job, stream
from analyze.suspects.occurrences import RecordSpec
from dumper.format import TRAINING_SPLITS
from reports.locale import tr


@dataclass(frozen=True)
class _Decode(Job):
    columns = tuple(dict.fromkeys((*KEY_COLUMNS, *alignment.COLUMNS, "example_id")))
    layout: RecordSpec = field(repr=False)

    def map(self, frame: pl.DataFrame) -> Frames:
        layout, found = self.layout, [EXAMPLES.to_frame()]
        for records in frame.filter(pl.col("split").is_in(TRAINING_SPLITS)).iter_slices(10_000):
            aligned = layout.align(records)
            answer = layout.template.answer(aligned) if layout.template else aligned.answer
            source, text, _ = aligned.sides(answer)
            texts = layout.source.decode_rows(source), layout.target.decode_rows(text)
            found.append(
                pl.DataFrame([records["example_id"].to_list(), *texts], EXAMPLES, orient="col")
            )
        return {
            "examples": pl.concat(found).with_columns(pl.col("source", "text").str.strip_chars())
        }

    def merge(self, parts: Frames) -> Frames:
        return parts


def recorded_examples(dump: Dump) -> pl.DataFrame:
    """Each distinct id and text in the training splits of `dump`, with the schema `EXAMPLES`."""
    if not dump.vocabulary.known:
        raise RanklensError(tr("this dump has no vocabulary: record it again with a tokenizer"))
    parts, seen = [EXAMPLES.to_frame()], set[int]()
    for part in stream(dump, _Decode(RecordSpec.of(dump))):
        # Each epoch records the examples again.
        hashes = part["examples"].hash_rows()
        new = pl.Series([value not in seen for value in hashes], dtype=pl.Boolean)
        parts.append(part["examples"].filter(new & hashes.is_first_distinct()))
        seen.update(hashes)
    examples = pl.concat(parts)
    if examples.is_empty():
        raise RanklensError(
            tr("run {run} has no recorded examples in the train or corpus split", run=dump.run)
        )
    return examples


def text_hash(*texts: str | None) -> str:
    """A short name for `texts`. It starts with a letter, so a spreadsheet leaves it as it is."""
    data = "\0".join((text or "").strip() for text in texts).encode(errors="surrogatepass")
    return "h" + hashlib.blake2b(data, digest_size=8).hexdigest()
