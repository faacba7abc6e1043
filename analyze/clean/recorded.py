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
from analyze.suspects.occurrences import IS_TRAINING, ExampleDecoder
from analyze.suspects.ranking import no_training_examples
from reports.locale import tr


@dataclass(frozen=True)
class _Decode(Job):
    columns = tuple(dict.fromkeys((*KEY_COLUMNS, *alignment.COLUMNS, "example_id")))
    decoder: ExampleDecoder = field(repr=False)

    def map(self, frame: pl.DataFrame) -> Frames:
        decoder, found = self.decoder, [EXAMPLES.to_frame()]
        for records in frame.filter(IS_TRAINING).iter_slices(10_000):
            aligned = decoder.align(records)
            source, text, _ = aligned.sides(decoder.answer(aligned))
            texts = decoder.source.decode_rows(source), decoder.target.decode_rows(text)
            found.append(
                pl.DataFrame([records["example_id"].to_list(), *texts], EXAMPLES, orient="col")
            )
        return {
            "examples": pl.concat(found).with_columns(pl.col("source", "text").str.strip_chars())
        }


def recorded_examples(dump: Dump) -> pl.DataFrame:
    """Each distinct id and text in the training splits of `dump`, with the schema `EXAMPLES`."""
    if not dump.vocabulary.known:
        raise RanklensError(
            tr("the dump has no text to match with the corpus. Record it again with a tokenizer")
        )
    parts, seen = [EXAMPLES.to_frame()], set[int]()
    for part in stream(dump, _Decode(ExampleDecoder.of(dump))):
        # Each epoch records the examples again.
        hashes = part["examples"].hash_rows()
        new = pl.Series([value not in seen for value in hashes], dtype=pl.Boolean)
        parts.append(part["examples"].filter(new & hashes.is_first_distinct()))
        seen.update(hashes)
    examples = pl.concat(parts)
    if examples.is_empty():
        raise no_training_examples(dump)
    return examples


def text_hash(*texts: str | None) -> str:
    """A short name for `texts`. It starts with a letter, so a spreadsheet leaves it as it is."""
    data = "\0".join((text or "").strip() for text in texts).encode(errors="surrogatepass")
    return "h" + hashlib.blake2b(data, digest_size=8).hexdigest()
