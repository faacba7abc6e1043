"""`analyze.Substituter`: substitutes for a word, and augmentation of one text, in Python."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace

from analyze.augment.examples import ExampleSet, OriginalExample
from analyze.augment.meaning import MeaningCheck
from analyze.augment.options import ENTAILMENT_MODEL, AugmentOptions
from analyze.augment.pipeline import Pipeline
from analyze.augment.rewrite import new_examples
from analyze.errors import RanklensError
from analyze.examples.passages import Part
from analyze.models.options import ScoreOptions as ModelOptions
from analyze.models.substitutes.finder import Finder
from analyze.models.substitutes.slots import Slot, Substitute
from analyze.text.language import language_of, named_language
from reports.locale import tr


class Substituter:
    """Finds substitutes for a word in its sentence, with a masked model or a translation model.

    Args:
        model: A name on the Hugging Face Hub, or a local folder.
        language: The code of the texts' language, such as "de". By default it is detected.
        device: Such as "cpu" or "cuda:1". By default a GPU, if there is one.
        dtype: "float32", "bfloat16" or "float16". By default as for `analyze score`.
        prefix: The text to put before each source, for a translation model such as T5.
        source_lang: The source language code, for mBART, M2M100 and NLLB.
        target_lang: The target language code, for the same models.
        entailment_model: The NLI model with which `augment` checks each replacement. It is loaded
            on the first call of `augment`.

    Example:
        >>> substituter = analyze.Substituter("distilbert/distilroberta-base")
        >>> substituter.substitutes("The physician came.", 4, 13)[0].text
        'doctor'
        >>> substituter.augment("The physician came.", seed=0)
        'The doctor came.'
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        language: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        prefix: str | None = None,
        source_lang: str | None = None,
        target_lang: str | None = None,
        entailment_model: str | os.PathLike[str] = ENTAILMENT_MODEL,
    ) -> None:
        self._language = named_language(language) if language else None
        options = ModelOptions(
            device=device,
            dtype=dtype,
            prefix=prefix,
            source_lang=source_lang,
            target_lang=target_lang,
        )
        self._finder = Finder(os.fspath(model), options)
        placement = ModelOptions(device=device, dtype=dtype)
        self._check = MeaningCheck(os.fspath(entailment_model), placement)

    def substitutes(
        self, text: str, start: int, end: int, *, source: str | None = None, count: int = 10
    ) -> list[Substitute]:
        """The substitutes for `text[start:end]`, best first. Each has a `text` and a `score`.

        Args:
            text: The sentence.
            start: Where the word or phrase begins, in characters.
            end: Where it ends.
            source: The sentence that `text` translates. A translation model needs it.
            count: The maximum number of substitutes.
        """
        return self.substitutes_many([(text, start, end)], sources=[source], count=count)[0]

    def substitutes_many(
        self,
        places: Iterable[tuple[str, int, int]],
        *,
        sources: Sequence[str | None] | None = None,
        count: int = 10,
    ) -> list[list[Substitute]]:
        """Like `substitutes`, for many words at once. It runs the model in batches.

        Args:
            places: The text, start and end of each word or phrase.
            sources: The source of each text, for a translation model.
            count: The maximum number of substitutes for each.
        """
        places = list(places)
        if sources is not None and len(sources) != len(places):
            raise RanklensError(tr("there must be one source for each text"))
        given = zip(places, sources or [None] * len(places), strict=True)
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
        """Replace words as `analyze augment` does. Returns `text` if no replacement is safe.

        Args:
            text: The text to edit.
            seed: The random seed.
            source: The sentence that `text` translates. A translation model needs it.
            replacements: The maximum number of words to replace.
            threshold: The minimum score of a replacement. The default is 0.42.
            protect: Words and phrases that are never replaced or inserted.
        """
        options = AugmentOptions(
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
        inputs = ExampleSet.of([OriginalExample("", tuple(parts))])
        # Search for more replacements than are needed, so that the seed has a choice.
        pipeline = Pipeline(inputs, replace(options, copies=3), self._check, self._finder)
        for _ in pipeline.run():
            pass
        return next((row.parts[-1].text for row in new_examples(pipeline.result(), options)), text)

    def _slot(self, text: str, start: int, end: int, source: str | None) -> Slot:
        word = text[start:end]
        if not (0 <= start < end <= len(text) and word.strip()):
            raise RanklensError(
                tr(
                    "the span {start}:{end} has no word. The text has {length} characters",
                    start=start,
                    end=end,
                    length=len(text),
                )
            )
        start += len(word) - len(word.lstrip())
        language = self._language or language_of(text[max(0, start - 500) : end + 500])
        return Slot(text, start, start + len(word.strip()), language, source)
