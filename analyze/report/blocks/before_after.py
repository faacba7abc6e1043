"""The answers of the base model beside those of each checkpoint, and what became more likely."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from statistics import mode
from typing import Any

import polars as pl

from analyze.dump.probes import ProbeScores, read_probes
from analyze.examples.decoded import key_column
from analyze.report.blocks import labels
from analyze.report.blocks.answers import (
    Question,
    Reply,
    generates,
    one_line,
    read_questions,
    read_replies,
)
from analyze.report.blocks.examples import display
from analyze.report.section import PROBE_SPLIT_NAMES, ReportContext
from analyze.stats.answers import AnswerStats
from analyze.stats.scorings import RaisedToken, raised_tokens
from dumper import format as fmt
from reports.document import (
    Block,
    Cell,
    Choice,
    Column,
    Columns,
    Details,
    Example,
    ExampleLink,
    Paragraph,
    Piece,
    Public,
    SectionLink,
    Span,
    Strong,
    Table,
    Text,
    private,
)
from reports.locale import Phrase, join_clauses, join_sentences, tr, trc
from reports.text import format_number

ProbeId = tuple[str, str]  # the split of its records, and its example id

_TRAIN, _EVAL, _GENERAL = (PROBE_SPLIT_NAMES[name] for name in fmt.PROBE_SETS)
# In the order of the page.
SET_TITLES = {
    _EVAL: tr("Held-out rows"),
    fmt.PROBE: tr("Your probes"),
    _TRAIN: tr("Training rows"),
    _GENERAL: tr("General prompts"),
}
_EXAMPLE_TITLES = {
    _EVAL: tr("A held-out row"),
    fmt.PROBE: tr("One of your probes"),
    _TRAIN: tr("A training row"),
    _GENERAL: tr("A general prompt"),
}
_MAX_CHECKPOINTS, _MAX_UNSAVED = 12, 7  # to choose from
_PREDICTED_ROWS, _OPEN_ROWS = 8, 4  # of each set
_RAISED, _FEATURED_RAISED = 8, 4
_FEATURED_STEPS = 4
_RANKED_TOKENS = 256  # of a probe whose ranks the page holds
_EVEN_ENTROPY = 0.9  # of the highest possible


@dataclass(frozen=True, eq=False)
class Snapshot:
    """The probes' records at one step, with the replies in them."""

    scores: ProbeScores
    replies: Mapping[ProbeId, Reply]

    @property
    def step(self) -> int:
        return self.scores.step

    @property
    def title(self) -> Phrase:
        return tr("Before training") if self.step == 0 else tr("Step {step:,}", step=self.step)


class BeforeAfter:
    """Compares the earliest answers to the probes with later ones.

    Args:
        run: The run.
        own: The `step` and the `key` of the records of the user's probes that may be shown.
    """

    def __init__(self, run: ReportContext, own: pl.DataFrame) -> None:
        self._run = run
        best = run.learning.checkpoints.best
        self._best_step = best.step if best else None
        self.snapshots = [self._snapshot(scores) for scores in self._choose_steps(own)]

    def _choose_steps(self, own: pl.DataFrame) -> list[ProbeScores]:
        """The first step, the checkpoints and the last step, with all their probes."""
        run = self._run
        scorings = run.learning.probes.scorings
        steps = [scoring.step for scoring in scorings] or own["step"].unique().sort().to_list()
        written = {scoring.step for scoring in scorings if scoring.answers}
        if written := written.union(own.drop_nulls("generated_ids")["step"]):
            steps = [steps[0], *(step for step in steps[1:] if step in written)]
        if saved := {item.step for item in run.learning.checkpoints.each}.intersection(steps):
            steps = sorted({steps[0], *saved, steps[-1]})
        limit = _MAX_CHECKPOINTS if saved else _MAX_UNSAVED
        chosen = {*labels.evenly(steps, limit), *(s for s in steps if s == self._best_step)}
        records = run.fetch(own.filter(pl.col("step").is_in(chosen))["key"].to_list())
        found = []
        for step in sorted(chosen):
            scores = ProbeScores(step, False, None, records.clear())
            # One step at a time, since all steps of a long run would fill the memory.
            for default in read_probes(run.dump.select(steps=step))[:1] if scorings else ():
                renamed = default.records.with_columns(pl.col("split").replace(PROBE_SPLIT_NAMES))
                scores = replace(default, records=renamed.with_columns(key_column()))
            both = pl.concat([scores.records, records.filter(step=step)], how="diagonal_relaxed")
            found.append(replace(scores, records=both))
        return found

    def _snapshot(self, scores: ProbeScores) -> Snapshot:
        shown = self._with_replies(scores)
        replies = read_replies(self._run, shown)
        return Snapshot(scores, dict(zip(_ids(shown), replies, strict=True)))

    def _with_replies(self, scores: ProbeScores) -> pl.DataFrame:
        records = scores.records.filter(pl.col("reason").ne_missing(fmt.REJECTED))
        if generates(self._run):
            return records.drop_nulls("generated_ids")
        return records.filter(pl.int_range(pl.len()).over("split") < _PREDICTED_ROWS)

    @cached_property
    def _questions(self) -> dict[ProbeId, Question]:
        """The probes that have a reply at any step, in the order of the page."""
        each = [self._with_replies(snapshot.scores) for snapshot in self.snapshots]
        records = pl.concat(each, how="diagonal_relaxed")
        records = records.unique(["split", "example_id"], keep="first", maintain_order=True)
        found = zip(_ids(records), read_questions(self._run, records), strict=True)
        return dict(sorted(found, key=lambda item: list(SET_TITLES).index(item[0][0])))

    @cached_property
    def _raised(self) -> dict[int, list[RaisedToken]]:
        """The tokens that gained the most since the first snapshot, by step."""
        first, *later = self.snapshots
        dump, entropy = self._run.dump, first.scores.records["entropy"].explode().mean()
        # From random weights, which spread their probability evenly, every common token gains.
        even = _EVEN_ENTROPY * math.log(max(dump.header.logit_width or 0, 1))
        if dump.task in fmt.CLASS_TASKS or not isinstance(entropy, float) or entropy > even > 0:
            return {}
        return {
            item.step: raised_tokens(first.scores, item.scores, _RAISED, list(SET_TITLES))
            for item in later
        }

    def examples(self) -> list[Example]:
        """The ranks of the default probes that the last comparison links to."""
        ends = dict.fromkeys((self.snapshots[-1], self.snapshots[0]))
        names = {id_[1] for id_ in self.snapshots[-1].replies}
        is_shown = pl.col("split").is_in((_TRAIN, _EVAL)) & pl.col("example_id").is_in(names)
        records = pl.concat((end.scores.records for end in ends), how="diagonal_relaxed")
        examples = display(self._run.dump, records.filter(is_shown), limit=_RANKED_TOKENS)
        return [replace(example, listed=False) for example in examples]

    def blocks(self) -> list[Block]:
        """The comparison, with a choice of the later step. It opens at the last one."""
        later = self.snapshots[1:] or self.snapshots
        options = [Details(self._name(item), self._compare(item)) for item in later]
        if not options[-1].blocks:
            return []
        saved = self._run.learning.checkpoints.each
        label = tr("Checkpoint") if saved else tr("Show")
        notes = []
        if generates(self._run) and self._questions:
            notes.append(tr("An answer that ends in “…” did not stop within the length limit."))
        if any(id_[0] == _GENERAL for id_ in self._questions):
            notes.append(tr("✓ marks an answer that contains the expected word or number."))
        if any(self._raised.values()):
            notes.append(
                tr(
                    "A token’s probability is a mean over the positions at which either model "
                    "gives it at least 10%."
                )
            )
        if missing := len({item.step for item in saved} - {item.step for item in self.snapshots}):
            notes.append(tr("Checkpoints that cannot be chosen here: {count:,}.", count=missing))
        choice = Choice(label, options, len(options) - 1)
        return [choice, Paragraph(join_sentences(notes), muted=True)] if notes else [choice]

    def _name(self, snapshot: Snapshot) -> Phrase:
        name = snapshot.title
        if path := snapshot.scores.path:
            name = private(join_clauses([name, labels.last_folder(path)]), name)
        if snapshot.step == self._best_step:
            name = tr("{value} ({note})", value=name, note=tr("best"))
        return name

    def _compare(self, after: Snapshot) -> list[Block]:
        sides = list(dict.fromkeys((self.snapshots[0], after)))
        totals = _habits(sides) if generates(self._run) else self._accuracy(sides)
        summaries = [[table] for table in (totals, self._raised_table(after)) if table]
        blocks: list[Block] = [Columns(summaries)] if summaries else []
        for split, title in SET_TITLES.items() if self._run.options.text else ():
            ids = [id_ for id_ in self._questions if id_[0] == split and id_ in after.replies]
            ids.sort(key=lambda id_: not _is_lost(id_, sides))
            if ids:
                blocks.append(self._answers(ids[:_OPEN_ROWS], sides, title))
            if more := ids[_OPEN_ROWS:]:
                folded = tr("{title}: {count} more", title=title, count=len(more))
                blocks.append(Details(folded, [self._answers(more, sides)]))
        return blocks

    def _answers(
        self, ids: Sequence[ProbeId], sides: Sequence[Snapshot], title: Text = ""
    ) -> Table:
        """One set's prompts and answers. A general prompt has many right answers."""
        is_own = ids[0][0] != _GENERAL
        has_reference = is_own and any(self._questions[id_].reference for id_ in ids)
        sides = [side for side in sides if any(id_ in side.replies for id_ in ids)]
        # The page has room for the ranks of one comparison.
        is_linked = is_own and sides[-1] is self.snapshots[-1]
        titles = [
            self._prompt_title,
            *[self._reference_title] * has_reference,
            *(s.title for s in sides),
        ]
        rows: list[list[Cell]] = []
        for id_ in ids:
            question = self._questions[id_]
            replies = [_cell(side.replies.get(id_), is_linked) for side in sides]
            rows.append([question.prompt, *[question.reference] * has_reference, *replies])
        return Table([*map(Column, titles)], rows, title)

    @property
    def _prompt_title(self) -> Phrase:
        names = {"causal": labels.PROMPT, "seq2seq": tr("Source")}
        return names.get(self._run.dump.task, tr("Text"))

    @property
    def _reference_title(self) -> Phrase:
        is_translator = self._run.dump.task == "seq2seq"
        return trc("translation", "Reference") if is_translator else tr("Reference")

    def _accuracy(self, sides: Sequence[Snapshot]) -> Table | None:
        """The accuracy on all rows of each set of default probes, of which only a few are shown."""
        rows: list[list[Cell]] = []
        for name, trend in reversed(list(self._run.learning.probes.trends.items())):
            windows = [trend.at(side.step) for side in sides]
            values = [window.top1 if window else None for window in windows]
            rows.append([SET_TITLES[PROBE_SPLIT_NAMES[name]], trend.end.examples, *values])
        columns = [Column(tr("Probes")), Column(labels.EXAMPLES, "integer")]
        columns += [Column(side.title, "percent") for side in sides]
        return Table(columns, rows, labels.TOP1) if rows else None

    def _raised_table(self, after: Snapshot) -> Table | None:
        token = self._run.dump.vocabulary.token
        rows: list[list[Cell]] = [
            [Piece(token(item.token)), item.before, item.after, item.count]
            for item in _by_rise(self._raised.get(after.step, ()))
        ]
        columns = [Column(side.title, "percent") for side in (self.snapshots[0], after)]
        columns = [Column(labels.TOKEN), *columns, Column(tr("Positions"), "integer")]
        title = tr("The tokens whose probability rose most")
        return Table(columns, rows, title) if rows else None

    def featured(self, wanted: ProbeId | None) -> list[Block]:
        """One probe before and after, for the first screen: `wanted`, or else a typical one."""
        first, last = self.snapshots[0], self.snapshots[-1]
        ids = [id_ for id_ in self._questions if id_ in last.replies]
        if not ids or last.scores.is_base:
            return []

        id_ = wanted if wanted and wanted in ids else _typical(ids, first, last)
        answered = [snapshot for snapshot in self.snapshots if id_ in snapshot.replies]
        shown = {answered[0].step, self._best_step, last.step}
        if not self._run.learning.checkpoints.each:
            shown = set(labels.evenly([item.step for item in answered], _FEATURED_STEPS))
        question = self._questions[id_]
        lines = [(self._prompt_title, question.prompt)]
        if question.reference and id_[0] != _GENERAL:
            lines.append((self._reference_title, question.reference))
        lines += [(item.title, item.replies[id_].spans) for item in answered if item.step in shown]
        rows: list[list[Cell]] = [[name, one_line(spans)] for name, spans in lines]
        table = Table([Column(Public(""))] * 2, rows)
        link = SectionLink(Public("probes"), tr("See all answers."))
        heading = Strong(_EXAMPLE_TITLES[id_[0]]), Public(" · "), link
        return [Paragraph(heading), table, *self._accuracy_in_brief(), *self._raised_in_brief(last)]

    def _accuracy_in_brief(self) -> list[Block]:
        trend = self._run.learning.probes.trends.get(fmt.EVAL)
        if generates(self._run) or not trend or len(trend.windows) < 2:
            return []
        text = tr(
            "Top-1 accuracy on {count:,} held-out rows went from {start} to {end}.",
            count=trend.end.examples,
            start=format_number(trend.start.top1, "percent"),
            end=format_number(trend.end.top1, "percent"),
        )
        return [Paragraph(text)]

    def _raised_in_brief(self, after: Snapshot) -> list[Block]:
        spans: list[Span] = []
        for item in _by_rise(self._raised.get(after.step, [])[:_FEATURED_RAISED]):
            token = Piece(self._run.dump.vocabulary.token(item.token))
            spans += [tr(", "), token, Public(f"\xa0{item.before:.0%}→{item.after:.0%}")]
        title = Strong(tr("Tokens that became more likely, over all probes: "))
        return [Paragraph((title, *spans[1:]))] if spans else []

    def to_data(self) -> list[dict[str, Any]]:
        """The `before_and_after` of the JSON report: an item for each step, the earliest first."""
        token = self._run.dump.vocabulary.token
        return [
            {
                "step": snapshot.step,
                "path": snapshot.scores.path,
                "answers": [asdict(r.answer) for r in snapshot.replies.values() if r.answer],
                "totals": asdict(_stats(snapshot, list(snapshot.replies))),
                "raised_tokens": [
                    asdict(item) | {"token": token(item.token)}
                    for item in self._raised.get(snapshot.step, ())
                ],
            }
            for snapshot in self.snapshots
        ]


def _by_rise(tokens: Sequence[RaisedToken]) -> list[RaisedToken]:
    """Tokens are chosen by their gain over all positions, but listed by the rise that is shown."""
    return sorted(tokens, key=lambda item: round(item.before, 2) - round(item.after, 2))


def _ids(records: pl.DataFrame) -> list[ProbeId]:
    return records["split", "example_id"].rows()


def _cell(reply: Reply | None, is_linked: bool) -> Cell:
    if reply is None:
        return ()
    link = Public(" "), ExampleLink(reply.key, tr("see ranks"))
    return reply.spans + link if is_linked else reply.spans


def _typical(ids: Sequence[ProbeId], first: Snapshot, last: Snapshot) -> ProbeId:
    """A row of the run's own data that went the way that most of them went."""
    own = [id_ for id_ in ids if id_[0] != _GENERAL] or ids
    if not (compared := [id_ for id_ in own if id_ in first.replies]):
        return own[0]
    changed = {id_: first.replies[id_].text != last.replies[id_].text for id_ in compared}
    right = {id_: last.replies[id_].is_right for id_ in compared}
    usually_right = mode(right.values())
    # A class that was guessed by luck before training shows nothing.
    usually_changed = usually_right or mode(changed.values())
    return max(compared, key=lambda i: (right[i] == usually_right, changed[i] == usually_changed))


def _is_lost(id_: ProbeId, sides: Sequence[Snapshot]) -> bool:
    """Whether a probe was answered correctly before, and no longer is."""
    replies = (side.replies.get(id_) for side in sides)
    return [reply and reply.is_right for reply in replies] == [True, False]


def _stats(snapshot: Snapshot, ids: Sequence[ProbeId]) -> AnswerStats:
    return AnswerStats.of([answer for id_ in ids if (answer := snapshot.replies[id_].answer)])


def _habits(sides: Sequence[Snapshot]) -> Table | None:
    """How long the answers are, and how many stop and repeat. Both sides have the same prompts."""
    rows: list[list[Cell]] = []
    for title, is_general in ((tr("Your data"), False), (SET_TITLES[_GENERAL], True)):
        ids = [id_ for id_ in sides[-1].replies if (id_[0] == _GENERAL) == is_general]
        shared = [id_ for id_ in ids if id_ in sides[0].replies]
        stats: list[AnswerStats | None] = [_stats(side, shared) for side in sides]
        if not shared:  # nothing was generated from the model at first
            stats = [None] * (len(sides) - 1) + [_stats(sides[-1], ids)]
        if not stats[-1] or not stats[-1].count:
            continue
        cells = [_habit_cells(own) if own else [None] * 3 for own in stats]
        names = tr("mean length in tokens"), tr("stops by itself"), tr("repeats itself")
        for name, *values in zip(names, *cells, strict=True):
            rows.append([tr("{name}: {value}", name=title, value=name), *values])
    columns = [Column(Public("")), *(Column(side.title, "number") for side in sides)]
    return Table(columns, rows, tr("How the model answers")) if rows else None


def _habit_cells(stats: AnswerStats) -> list[Cell]:
    counts = (labels.out_of(count, stats.count) for count in (stats.stopped, stats.repeats))
    return [format_number(stats.length, "score"), *counts]
