"""`analyze augment` without a model: replacements from the top-k lists of a dump."""

from collections import Counter
from dataclasses import replace

from analyze.augment.examples import ExampleSet, OriginalExample, Replacement
from analyze.augment.filters import ReplacementFilter
from analyze.augment.inputs import inputs_from_dump
from analyze.augment.options import AugmentOptions
from analyze.augment.usage import CorpusUsage
from analyze.corpus import Corpus
from analyze.dump import Dump
from analyze.progress import track, working
from analyze.synonyms.mine import mine
from analyze.text import grammar
from reports.locale import tr

_NO_SYNONYM = tr("their top-k lists have no usable synonym. --model finds more")
_REJECTED = tr("every replacement was rejected as unsafe")


def replacements_from_dump(
    dump: Dump, options: AugmentOptions, corpus: Corpus | None = None
) -> ExampleSet:
    """Find the examples that can change, each with the replacements that pass every filter.

    Args:
        dump: The recorded run.
        options: The command's options.
        corpus: The training data, to edit instead of the decoded tokens.
    """
    listed = [word for pair in options.pairs or () for word in pair]
    thesaurus = mine(dump, options.terms, options.language, known=listed)
    inputs, language = inputs_from_dump(dump, options, corpus, thesaurus), thesaurus.language
    rules = ReplacementFilter.of(language, thesaurus.names, options.protect)
    with working(tr("counting neighbouring words")):
        usage = CorpusUsage(inputs.examples, language, options.terms)
    proposed = [example for example in inputs.examples if example.swaps]
    filtered = (
        _filtered(example, rules, usage, listed=options.pairs is not None)
        for example in track(proposed, tr("filtering replacements"))
    )
    kept = [example for example in filtered if example.swaps]
    unchanged = inputs.unchanged + Counter(
        {_NO_SYNONYM: len(inputs.examples) - len(proposed), _REJECTED: len(proposed) - len(kept)}
    )
    warnings = [*thesaurus.trust.notes, *inputs.warnings]
    return replace(inputs, examples=kept, warnings=warnings, unchanged=unchanged, language=language)


def _filtered(
    example: OriginalExample, rules: ReplacementFilter, usage: CorpusUsage, listed: bool
) -> OriginalExample:
    kept: dict[tuple[int, int, str], Replacement] = {}
    protected = rules.protected_characters([part.text for part in example.parts])
    for found in sorted(example.swaps, key=lambda swap: swap.probability or 0):
        text, start, end = example.parts[found.part].text, found.start, found.end
        nearby = grammar.nearby(text, start, end)
        synonym = grammar.spell_like(found.synonym, found.word, nearby, rules.language)
        swap, before = replace(found, synonym=synonym), text[max(0, start - 60) : start]
        if (
            not any(protected[swap.part][start:end])
            and rules.allows_position(text, start, end)
            and rules.allows(text, swap)
            and grammar.same_inflection(swap.word, synonym, before, rules.language)
            and usage.supports(text, swap, strict=not listed)
        ):
            kept[swap.part, start, synonym] = swap
    return replace(example, swaps=tuple(swap for _, swap in sorted(kept.items())))
