"""Do the labels, the fed tokens and the loss line up?"""

from collections import Counter

import numpy as np

from analyze.checks.evidence import Evidence
from analyze.checks.losses import column, fits_other_alignment, misfit
from analyze.checks.order import is_preference_data
from analyze.checks.rows import IGNORED, Row
from analyze.checks.rule import GENERATIVE, CannotRun, Detection, Marks, check, in_rows
from analyze.checks.spread import Spread, find_spread
from reports.document import Phrase


def _first_target(evidence: Evidence, row: Row) -> Marks:
    at = next((i for i, id_ in enumerate(row.labels) if i and id_ != IGNORED), 0)
    if evidence.task == "causal":
        return {"input": [at], "labels": [at]}
    return {"decoder_input": [at], "labels": [at]} if row.decoder else {"labels": [at]}


def _other_alignment(evidence: Evidence) -> set[int]:
    fits = fits_other_alignment(evidence.batches)
    return {batch.call for batch, other in zip(evidence.batches, fits, strict=True) if other}


def _with_lead(evidence: Evidence, lead: int, by_data: Phrase, by_loss: Phrase) -> Detection | None:
    """Rows where the token that is scored lies `lead` places after the last one fed."""
    other = _other_alignment(evidence)
    compared = {batch.call for batch in evidence.batches}
    # A batch whose loss is unknown is taken to be like most.
    usually = 2 * len(other) > len(compared)
    if not compared and all(row.lag is None for row in evidence.rows):
        raise CannotRun(
            "the batches had neither a loss nor the tokens that the decoder was fed",
            "批次中既没有损失，也没有解码器的输入",
        )

    def find(row: Row) -> Marks | None:
        flipped = row.call in other or (usually and row.call not in compared)
        lag = 1 - row.shift if row.lag is None and flipped else row.lag
        wrong = lag is not None and min(lag + (row.shift != flipped), 2) == lead
        return _first_target(evidence, row) if wrong else None

    return in_rows(
        evidence.rows, find, by_loss if other else by_data, floor=0.002, strength=0.7, least=1
    )


@check(
    "labels-shifted-twice",
    Phrase("Labels are shifted twice", "标签被移位了两次"),
    Phrase(
        "Shift in one place. transformers' causal models shift inside their loss, so give them "
        "labels equal to input_ids; a seq2seq loss must not shift. If your own loop shifts and "
        "its loss does not, pass shift=False to Dumper.",
        "只在一处移位。transformers 的因果模型会在损失内部移位，labels 应等于 input_ids；"
        "seq2seq 的损失不应移位。若循环自行移位而损失不移位，请给 Dumper 传 shift=False。",
    ),
    GENERATIVE,
)
def labels_shifted_twice(evidence: Evidence) -> Detection | None:
    """The model learns the token after next. The labels run ahead of the inputs and the loss
    shifts them again, or the batch is clean and its loss equals the NLL of the following label.

    Silent on a loop that shifts its own labels and says `shift=False`.
    """
    return _with_lead(
        evidence,
        2,
        Phrase(
            "The labels already run ahead of the inputs and are shifted again, so the model "
            "learns to predict the token after next.",
            "标签已领先于输入，又被再次移位，模型学到的是预测下下个词元。",
        ),
        Phrase(
            "The loss equals the NLL of each following label: it shifts labels that were already "
            "aligned, so the model learns to predict the token after next.",
            "损失等于后一个标签的 NLL：它对已对齐的标签再次移位，模型学到的是预测下下个词元。",
        ),
    )


@check(
    "labels-not-shifted",
    Phrase("Labels are not shifted", "标签没有移位"),
    Phrase(
        "Score logits[:, :-1] against labels[:, 1:]. A seq2seq decoder must be fed the labels "
        "shifted right, behind a start token.",
        "用 logits[:, :-1] 对 labels[:, 1:] 计算损失。seq2seq 解码器的输入应是右移一位、"
        "以起始词元开头的标签。",
    ),
    GENERATIVE,
)
def labels_not_shifted(evidence: Evidence) -> Detection | None:
    """The loss scores the token that was just fed, so the model learns to copy. The labels equal
    the fed tokens and nothing shifts them, or the loss equals the unshifted NLL. Without either
    proof, a model that comes to repeat its input is a suspicion.

    Silent on masked LMs, and on untrained tied embeddings, which repeat from the start.
    """
    return _with_lead(
        evidence,
        0,
        Phrase(
            "Each label is the token that was just fed, so the model learns to copy its input.",
            "每个标签就是刚输入的词元，模型学到的是复制输入。",
        ),
        Phrase(
            "The loss equals the NLL of the token that was just fed: it does not shift the "
            "labels, so the model learns to copy its input.",
            "损失等于刚输入词元的 NLL：它没有对标签移位，模型学到的是复制输入。",
        ),
    ) or _learned_to_echo(evidence)


def _learned_to_echo(evidence: Evidence) -> Detection | None:
    if evidence.batches and np.median(misfit(evidence.batches, "nll")) < 0.01:
        return None
    targets = evidence.targets
    targets = targets[targets.fed != targets.label]
    echoes = (targets.top_ids[:, 0] == targets.fed) & (targets.top_logprobs[:, 0] > -1.5)
    spread = find_spread(targets.step, echoes, 0.5, 5, "tokens")
    if spread is None or spread.first_step == targets.step[0]:
        return None
    row = evidence.all_rows[targets.row[echoes][-1]]
    message = Phrase(
        "The model has come to predict the token that it was just fed, as it does when the loss "
        "does not shift the labels.",
        "模型变得总是预测刚输入的词元，损失没有对标签移位时就会如此。",
    )
    return Detection(message, spread, "warning", False, row, _first_target(evidence, row))


@check(
    "decoder-start-missing",
    Phrase("The decoder has no start token", "解码器缺少起始词元"),
    Phrase(
        "Put the decoder's start token before the target and then slice, or pass only labels and "
        "let the model build decoder_input_ids.",
        "先在目标前加上解码器起始词元再切片，或只传 labels，让模型自行构造 decoder_input_ids。",
    ),
    ("seq2seq",),
)
def decoder_start_missing(evidence: Evidence) -> Detection | None:
    """The decoder's first input is a word of the target, so that word is never predicted, and
    generation starts from a token that training never showed.

    Silent on language tags in that place, as mBART has them.
    """
    fed = [(row, row.decoder) for row in evidence.rows if row.decoder]
    if not fed:
        raise CannotRun("the batches had no decoder_input_ids", "批次中没有 decoder_input_ids")
    firsts = Counter(decoder[0] for _, decoder in fed)
    usual = {id_ for id_, count in firsts.items() if count >= 0.6 * len(fed)}
    if not evidence.vocabulary.known:
        # A tag stands only at a row's edges, and either ends the row too or is one of a few.
        inside = {id_ for row, _ in fed for id_ in row.text[1:-1]}
        tags = set(firsts) - inside
        usual |= {decoder[0] for row, decoder in fed if decoder[0] == row.text[-1]} - inside
        usual |= tags if len(firsts) <= 4 else set()
    words = set(firsts) - usual - evidence.roles.specials
    return in_rows(
        [row for row, _ in fed],
        lambda row: (
            {"decoder_input": [0], "labels": []}
            if len(words) > 1 and row.decoder and row.decoder[0] in words
            else None
        ),
        Phrase(
            "The decoder's first input is the target's first word and not a start token, so the "
            "model never learns how to begin.",
            "解码器的第一个输入是目标的第一个词而不是起始词元，模型永远学不会如何开头。",
        ),
    )


@check(
    "loss-mismatch",
    Phrase("The loss is not what the labels imply", "损失与标签对不上"),
    Phrase(
        "Check the loss's denominator: a second division for gradient accumulation, a factor for "
        "the number of processes, or a mean over padding too. Give record() the loss before any "
        "division for accumulation.",
        "检查损失的分母：是否为梯度累积多除了一次、乘了进程数，或把填充也计入了平均。"
        "传给 record() 的损失应是为梯度累积做除法之前的值。",
    ),
)
def loss_mismatch(evidence: Evidence) -> Detection | None:
    """The loss is a steady multiple of the NLL of the recorded labels, or is averaged over
    positions that have no label. It also names a loop that shifts its own labels without saying
    `shift=False`, which makes every recorded rank wrong.

    Silent on label smoothing, added terms, summed losses and preference losses.
    """
    batches = [batch for batch in evidence.batches if batch.nll > 0.02]
    if len(batches) < 2:
        raise CannotRun(
            "fewer than two whole batches were recorded with their loss",
            "带有损失的完整批次不足两个",
        )
    if other := _other_alignment(evidence):
        steps = [batch.step for batch in evidence.batches if batch.call in other]
        message = Phrase(
            "The loss uses the other alignment than the one that Dumper was given, so the "
            "recorded ranks are those of the wrong labels. Correct its shift= argument.",
            "损失所用的对齐方式与告知 Dumper 的相反，记录的排名对应的是错误的标签。请改正 shift=。",
        )
        spread = Spread(steps[0], steps[-1], len(steps), len(evidence.batches), "batches")
        return Detection(message, spread, "warning")
    if len(evidence.padding_targets) > 0.01 * sum(batch.targets for batch in batches):
        raise CannotRun(
            "the labels hold padding, which the loss may or may not count",
            "标签中含有填充，无法确定损失是否计入了它",
        )
    if is_preference_data(evidence):
        return None
    names = ("loss", "nll", "uniform_nll", "targets", "rows", "width", "step")
    loss, nll, uniform, count, rows, width, step = (column(batches, name) for name in names)
    ratio = loss / nll
    # From the end backwards, as the fault may have started mid-run.
    sums = [_near(ratio, factor, 0.02) for factor in (count, count / rows)]
    sums.append(_near(ratio, rows, 0.15) & (np.ptp(ratio / rows) > 0.01))
    excused = _near(ratio, 1, 0.08) | max(sums, key=np.sum) * (max(map(np.mean, sums)) > 0.8)
    steady = _lasting(_near(ratio, np.median(ratio[-2:]), 0.02) & ~excused)
    diluted = _lasting(
        (
            _near(ratio, count / (rows * width), 0.01)
            | _near(ratio * rows * (width - 1), count, 0.01)
        )
        & (ratio < 0.995)
    )
    factor = float(np.median(ratio[-2:]))
    if factor > 1 and steady.sum() > 1:
        # Smoothing or an added term looks like a factor for as long as the NLL barely moves.
        error = np.std(ratio[steady]) * np.mean(nll[steady])
        gap = (loss - nll)[steady]
        with np.errstate(all="ignore"):
            smoothed = np.std(gap / (uniform - nll)[steady]) * np.mean((uniform - nll)[steady])
        steady &= 5 * error < np.fmin(np.std(gap), abs(smoothed))
    if diluted.sum() >= 3 and np.median(ratio[diluted]) < 0.95:
        hits = diluted
        message = Phrase(
            "The loss is averaged over all positions, those without a label too, so it reads "
            f"{np.median(ratio[diluted]):.2g} times the labels' NLL and varies with the padding.",
            "损失对所有位置（包括没有标签的位置）取平均，"
            f"因此是标签 NLL 的 {np.median(ratio[diluted]):.2g} 倍，并随填充量变化。",
        )
    elif steady.sum() >= 3 or (steady.sum() == 2 and np.ptp(ratio[steady]) < 1e-3 * factor):
        hits = steady
        message = Phrase(
            f"The loss is steadily {factor:.3g} times the NLL of the labels. Smoothing, an added "
            "term or a sum does not explain that.",
            f"损失稳定地是标签 NLL 的 {factor:.3g} 倍，标签平滑、附加项或求和都无法解释。",
        )
    else:
        return None
    spread = Spread(int(step[hits][0]), int(step[-1]), int(hits.sum()), len(batches), "batches")
    return Detection(message, spread, "warning")


def _near(values: np.ndarray, target: np.ndarray | float, tolerance: float) -> np.ndarray:
    return np.abs(values - target) <= tolerance * np.abs(target)


def _lasting(flags: np.ndarray) -> np.ndarray:
    """The flags that hold from some point to the end."""
    return np.logical_and.accumulate(flags[::-1])[::-1]
