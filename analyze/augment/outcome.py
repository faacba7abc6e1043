"""What an augmentation did, and what it did not."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from analyze.augment.examples import Augmented
from analyze.augment.options import Options
from analyze.augment.plan import Plan
from reports.locale import Phrase, join_list, tr

NOT_NEEDED = tr("not needed for --rows")


@dataclass(frozen=True)
class Outcome:
    changed: int  # examples that gave a new row
    warnings: list[Phrase]
    notes: list[Phrase]


def outcome(plan: Plan, rows: Sequence[Augmented], options: Options, asked: bool) -> Outcome:
    """`asked`: the swaps come from a model at hand."""
    changed = len({(row.example_id, row.original) for row in rows})
    repeats = tr("each new row would repeat a row that exists")
    rest = NOT_NEEDED if len(rows) == options.rows else repeats
    unchanged = plan.unchanged + Counter({rest: len(plan.examples) - changed})
    notes = [
        tr("{count:,} unchanged: {reason}", count=count, reason=reason)
        for reason, count in unchanged.most_common()
    ]
    if unused := _unused(plan, rows, options):
        notes.append(
            tr(
                "{count:,} of the {total:,} listed pairs were never used: {pairs}",
                count=len(unused),
                total=len(options.pairs or ()),
                pairs=join_list(f"{word}/{other}" for word, other in unused),
            )
        )
    return Outcome(changed, _warnings(rows, options, asked), notes)


def _unused(plan: Plan, rows: Sequence[Augmented], options: Options) -> list[tuple[str, str]]:
    def keys(*pair: str) -> frozenset[str]:
        return frozenset(" ".join(map(plan.language.key, text.split())) for text in pair)

    used = {keys(swap.word, swap.synonym) for row in rows for swap in row.swaps}
    return [pair for pair in options.pairs or () if keys(*pair) not in used]


def _warnings(rows: Sequence[Augmented], options: Options, asked: bool) -> list[Phrase]:
    warnings = []
    if not rows and not asked:
        warnings.append(
            tr(
                "no replacement was safe enough: record more of the corpus (analyze score), or "
                "review the list from analyze synonyms and pass it as --synonyms"
            )
        )
    if options.rows and len(rows) < options.rows:
        warnings.append(
            tr(
                "only {count:,} of the {rows:,} rows could be made",
                count=len(rows),
                rows=options.rows,
            )
        )
    return warnings
