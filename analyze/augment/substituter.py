"""`analyze.Substituter`."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from analyze.augment.examples import Example
from analyze.augment.options import Options
from analyze.augment.stock import Stock
from analyze.augment.with_model import plan_with
from analyze.errors import RanklensError
from analyze.examples.passages import Part
from analyze.models.options import ScoreOptions as ModelOptions
from analyze.models.substitutes.finder import open_finder
from analyze.models.substitutes.slots import Slot, Substitute
from analyze.text.language import language_of, named_language
from reports.locale import tr


class Substituter:
    """Other words for a word in its sentence, from a masked model or a translator.

    `model` is a hub name or a folder. `language` is a code such as "de", if not the detected one.
    A translator needs each text's `source`, and may need a `prefix` for it or language tags.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        language: str | None = None,
        device: str | None = None,
        prefix: str | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
    ) -> None:
        self._language = named_language(language) if language else None
        options = ModelOptions(
            device=device, prefix=prefix, source_lang=source_lang, target_lang=target_lang
        )
        self._finder = open_finder(os.fspath(model), options)

    def substitutes(
        self, text: str, start: int, end: int, *, source: str | None = None, count: int = 10
    ) -> list[Substitute]:
        """For the word or phrase `text[start:end]`, best first, each with `.text` and `.score`."""
        return self.substitutes_many([(text, start, end)], sources=[source], count=count)[0]

    def substitutes_many(
        self,
        places: Iterable[tuple[str, int, int]],
        *,
        sources: Sequence[str | None] | None = None,
        count: int = 10,
    ) -> list[list[Substitute]]:
        """`substitutes` for each text, start and end, in batches."""
        places = list(places)
        given = zip(places, _one_each(sources, len(places)), strict=True)
        return list(self._finder([self._slot(*place, source) for place, source in given], count))

    def augment(
        self,
        text: str,
        seed: int = 0,
        *,
        source: str | None = None,
        replacements: int = 1,
        threshold: float | None = None,
        protect: Iterable[str] = (),
    ) -> str:
        """`text` with a word replaced, under the guards of `analyze augment`; or as it is."""
        options = Options(
            seed=seed,
            replacements=replacements,
            threshold=threshold,
            protect=(protect,) if isinstance(protect, str) else tuple(protect),
            language=(self._language or language_of(text)).code,
        )
        parts = (
            [Part("text", text)]
            if source is None
            else [Part("source", source), Part("target", text)]
        )
        stock = Stock.of([Example("", tuple(parts))])
        # Asked for more than it needs, so that the seed has a choice.
        planned = plan_with(self._finder, stock, replace(options, copies=3))
        return next((row.parts[-1].text for row in planned.rows(options)), text)

    def _slot(self, text: str, start: int, end: int, source: str | None) -> Slot:
        word = text[start:end]
        if not (0 <= start < end <= len(text) and word.strip()):
            raise RanklensError(
                tr(
                    "{start}:{end} is no word of a text of {length} characters",
                    start=start,
                    end=end,
                    length=len(text),
                )
            )
        start += len(word) - len(word.lstrip())
        language = self._language or language_of(text[max(0, start - 500) : end + 500])
        return Slot(text, start, start + len(word.strip()), language, source)


def _one_each(sources: Sequence[str | None] | None, count: int) -> Sequence[str | None]:
    if sources is not None and len(sources) != count:
        raise RanklensError(tr("there must be one source for each text"))
    return [None] * count if sources is None else sources
