"""What a result without findings does not show, and which checkpoint to use."""

from collections.abc import Collection, Iterable, Iterator

from analyze.checks.catalog import RESULT_CODES
from analyze.checks.findings import Finding, Skipped
from analyze.stats.answers import AnswerStats
from analyze.stats.checkpoints import Checkpoints
from analyze.stats.learning import Learning
from dumper import format as fmt
from reports.locale import Phrase, join_list, join_sentences, tr

_MAX_TIES = 4
_OBSTACLES = {
    "off": tr("they were turned off"),
    "no-model": tr("the recorder was given no transformers model"),
    "inputs": tr("the model's inputs are more than token ids"),
    "sharded": tr("the model is sharded across processes"),
    "alone": tr("the other processes could not take part"),
    "memory": tr("there was not enough free memory"),
    "failed": tr("the model raised an error"),
}


def limits(
    learning: Learning, skipped: Iterable[Skipped], found: Collection[str]
) -> Iterator[Phrase]:
    """Yield a sentence for each result that is poor or unknown, although it is no finding.

    Args:
        learning: The run's verdict.
        skipped: The checks that could not run.
        found: The codes of the problems that were found.
    """
    if learning.poor_answers:
        step, answers = learning.output
        stats = AnswerStats.of(answers)
        yield tr(
            "The model's own output is still poor: of {count:,} answers that it generated at step "
            "{step:,}, {repeats:,} repeat themselves and {endless:,} do not stop.",
            count=stats.count,
            step=step,
            repeats=stats.repeats,
            endless=stats.count - stats.stopped,
        )
    for why in filter(None, map(_OBSTACLES.get, learning.probes.obstacles)):
        if learning.probes.scorings:
            yield tr("Some of the default probes were skipped, because {why}.", why=why)
        else:
            yield tr("The default probes were skipped, because {why}.", why=why)
    # The recorder has no general prompts for a model with random weights, which cannot forget.
    probes = learning.probes
    is_new = probes.base and fmt.GENERAL not in probes.trends and not probes.obstacles
    for item in skipped:
        sentences = {
            "not-learning": tr("Learning could not be checked, because {why}.", why=item.reason),
            "overfitting": tr("Overfitting could not be checked, because {why}.", why=item.reason),
            "forgetting": tr("Forgetting could not be checked, because {why}.", why=item.reason),
        }
        if item.code in sentences and not (is_new and item.code == "forgetting"):
            yield sentences[item.code]
    if "eval-in-train" in found:
        yield tr(
            "The evaluation set has training examples, so it can hide overfitting and favor late "
            "checkpoints."
        )
    yield tr(
        "Saving, exporting and serving are not covered. To check them, run analyze verify MODEL."
    )


def describe_best(checkpoints: Checkpoints, findings: Iterable[Finding]) -> Phrase | None:
    """Sentences that name the best checkpoint and those that are as good. None without a best."""
    if not (best := checkpoints.best):
        return None
    name = tr("The best checkpoint is {path} (step {step:,}).", path=best.path, step=best.step)
    said = [name, checkpoints.reason]
    if tied := [item for item in checkpoints.each if item.within_noise]:
        nearest = sorted(tied, key=lambda item: item.loss or 0.0)[:_MAX_TIES]
        steps = join_list(
            tr("step {step:,}", step=step) for step in sorted(c.step for c in nearest)
        )
        said.append(tr("Within noise of it: {steps}.", steps=steps))
    return join_sentences([*said, fault_in_best(checkpoints, findings)])


def fault_in_best(checkpoints: Checkpoints, findings: Iterable[Finding]) -> Phrase | None:
    """A caveat, if the best checkpoint was saved after an error had begun."""
    # A bad result, such as forgetting, is what the choice of the best checkpoint already weighs.
    starts = [
        f.first_step for f in findings if f.severity == "error" and f.code not in RESULT_CODES
    ]
    if not starts or not checkpoints.best or checkpoints.best.step < min(starts):
        return None
    if checkpoints.each[0].step >= min(starts):
        return tr(
            "Every checkpoint, including this one, was trained with the error. Fix the error and "
            "train again."
        )
    return tr(
        "Every checkpoint from step {step:,} on, including this one, was trained with the error. "
        "Fix the error and resume from an earlier checkpoint.",
        step=min(starts),
    )
