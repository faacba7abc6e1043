"""Turn running out of memory into advice. Loads no torch."""

from collections.abc import Iterator
from contextlib import contextmanager

from analyze.errors import RanklensError
from reports.locale import Phrase, tr


@contextmanager
def memory_advice(advice: Phrase | None = None) -> Iterator[None]:
    """A context in which running out of memory becomes a `RanklensError`.

    Args:
        advice: What the user can do. By default, how to make the model itself fit.
    """
    from dumper.errors import is_out_of_memory  # it loads pyarrow, which --help must not wait for

    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        advice = advice or tr(
            "Use --dtype bfloat16 if the model is in float32, leave out --device to use every GPU, "
            "or choose a smaller model"
        )
        raise RanklensError(tr("out of memory. {advice}", advice=advice)) from error
