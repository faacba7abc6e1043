"""`--no-text`, applied to a finished report or comparison.

`reports.privacy` hides the text in the document. In its `data`, even a number may be a token id and
a key may be the user's text, so only the keys that `_shared_data` lists are kept.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from analyze.report.blocks.settings import is_impersonal, is_known
from analyze.report.section import PROBE_SPLIT_NAMES
from analyze.stats import Statistics
from analyze.stats.probes import PROBE_SPLITS
from dumper import format as fmt
from reports.document import Document
from reports.privacy import without_text, wording_without_text

_SPLITS = (*fmt.TRAINING_SPLITS, fmt.EVAL, *PROBE_SPLITS, *PROBE_SPLIT_NAMES.values())
_NORMS = (fmt.GRAD_NORM, fmt.GRAD_NORM_CLIPPED, fmt.GRAD_NORM_LOCAL)
_SCALARS = (fmt.LOSS, fmt.LOSS_SCALE, fmt.SKIPPED, fmt.WEIGHTS, fmt.DROPPED, *_NORMS)
_RATE = re.compile(rf"{fmt.LEARNING_RATE}(/[0-9]+)?")
_DUMP_FILE = re.compile(
    rf"attempt\d+-process\d+(/({'|'.join(fmt.SCHEMAS)})-[-s0-9a-f*]+\.parquet)?$"
)


def for_sharing(
    document: Document,
    statistics: Sequence[Statistics],
    runs: Iterable[str] = (),
    groups: Iterable[str] = (),
) -> Document:
    """The document without the user's text, with numbers in place of the user's names.

    Args:
        document: A report or a comparison.
        statistics: Those of its runs.
        runs: The names of the runs, if there are several.
        groups: The names of the data groups.
    """
    splits = {
        split
        for own in statistics
        for split in (*own.totals["split"], *own.scalars["split"].unique())
    }
    splits |= {example.split for example in document.examples}
    scalars = {name for own in statistics for name in own.scalars["name"].unique()}
    metrics = {name for name in scalars if name not in _SCALARS and not _RATE.fullmatch(name)}
    names = {name: f"#{number}" for number, name in enumerate(runs, 1)}
    groups = {*groups, *(example.group for example in document.examples)} - {""}
    for kind, own in (("group", groups), ("metric", metrics), ("split", splits - set(_SPLITS))):
        names |= {name: f"{kind}-{n}" for n, name in enumerate(sorted(own), 1)}
    names |= {name: name for name in (*_SPLITS, *scalars - metrics)}
    data = _shared(document.data, _shared_data(names))
    return replace(without_text(document, names), data=data)


def _shared(value: Any, rule: Any) -> Any:
    """A rule is a function, or a rule for each key that is kept. It applies to a list's items."""
    if value is None or rule is _keep:
        return value
    if isinstance(value, list | tuple):
        return [] if rule is _drop else [_shared(item, rule) for item in value]
    if isinstance(rule, dict):
        return {key: _shared(item, rule[key]) for key, item in value.items() if key in rule}
    return rule(value)


def _shared_data(names: Mapping[str, str]) -> dict[str, Any]:
    """The rule for a report's data, and a comparison's."""
    name = names.get

    def keys(kept: str, **others: Any) -> dict[str, Any]:
        return dict.fromkeys(kept.split(), _keep) | others

    def metrics(row: Mapping[str, Any]) -> dict[str, Any]:
        return {key: name(value) if key == "split" else value for key, value in row.items()}

    def by_name(rule: Any) -> Any:
        """The rule for a dict whose keys are splits or groups."""
        return lambda parts: {names[key]: _shared(part, rule) for key, part in parts.items()}

    def wording(text: Any) -> Any:
        return wording_without_text(text, names)

    span = "first_step last_step"
    classes = keys(span, classes=keys("labels precision recall f1"), confusion=keys("count"))
    run = keys(
        f"task {span} attempts processes every shift findings scored_fraction",
        name=name, split=name, splits=name, model=_settings, settings=_settings,
        curves=by_name(metrics),
    )  # fmt: skip
    finding = f"code severity certainty {span} affected examined unit symptoms"
    checkpoint = keys(
        "step held_out_loss general_ability general_prompts within_noise forgot deleted", path=_drop
    )
    return keys(
        "version top_k bleu_unit skipped probes figures caveat",
        run=run,
        summary=keys(
            "severity learning",
            verdict=wording,
            text=wording,
            story=keys(f"{span} level", text=wording),
            start=metrics,
            end=metrics,
        ),
        checkpoints=checkpoint,
        best_checkpoint=checkpoint,
        before_and_after=keys("step totals", path=_drop, answers=_drop, raised_tokens=_drop),
        curves=by_name(metrics),
        totals=by_name(metrics),
        groups=by_name(keys("status mix", splits=by_name(_keep))),
        checks=keys(
            "passed ignored examples recorded_examples promises lost_files readable "
            "scored_fraction",
            split=name,
        ),
        findings=keys(finding, example=_drop, message=wording, title=wording, fix=wording),
        **dict.fromkeys(("preferences", "rewards"), keys("first last", curves=by_name(_keep))),
        classes=by_name(classes),
        optimizer=keys(
            "warmup_end restarts skipped skipped_steps",
            settings=_settings,
            scalars=keys("step value", name=name, split=name),
        ),
        tokens=keys(f"{span} by_frequency by_position"),
        terms=keys("given seen curve"),
        suspects=keys(
            "examples share_seen skill source_use weak judged flagged spike_steps "
            "unfinished cut_to_length looked_for blind_spots",
            first=keys("score reason step"),
            spikes=keys("step loss usual basis examples widespread", carriers=keys("key share")),
        ),
        synonyms=keys("trust notes first_step", pairs=_drop),
        about=keys("ranklens dropped_batches", damaged=keys("", path=_file, reason=_drop)),
        runs=run,
        comparisons=keys(
            "paired examples steps non_finite differences bands",
            **dict.fromkeys(("baseline", "run", "split", "baseline_split"), name),
            tokens=_drop,
            changed_examples=_drop,
        ),
        settings=_settings,
    )


def _keep(value: Any) -> Any:
    return value


def _drop(value: Any) -> None:
    return None


def _settings(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _shared(item, _settings) for key, item in value.items() if is_known(key)}
    return value if is_impersonal(value) else None


def _file(path: str) -> str | None:
    match = _DUMP_FILE.search(path)
    return match[0] if match else None
