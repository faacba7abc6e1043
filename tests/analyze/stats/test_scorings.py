"""What the default probes show: losses, answers, general ability and the best checkpoint."""

import math

import numpy as np
import pytest

from analyze.dump.probes import read_probes
from analyze.stats.answers import Answer, _has_loop
from analyze.stats.forgetting import measure_ability
from analyze.stats.learning import assess_learning
from analyze.stats.scorings import raised_tokens, score_probes
from tests.analyze.checks.helpers import EOS, SECRET
from tests.analyze.stats import scripted as s


def test_two_steps_are_compared_on_the_rows_that_both_have(tmp_path):
    rows = s.curve("train", {0: 3.0, 20: 2.0}, noise=0.1)
    joined_later = s.probe(20, "train", 30, [50.0] * 3)
    trend = score_probes(s.dump(tmp_path, [*rows, joined_later])).trends["train"]
    before, after = -np.array([row["label_logprob"][0] for row in rows]).reshape(2, -1)
    assert [w.nll for w in trend.windows] == pytest.approx([before.mean(), after.mean()], 1e-4)
    paired = np.std(before - after, ddof=1) / math.sqrt(len(before))
    assert trend.error(trend.start, trend.end) == pytest.approx(paired, 1e-3)


def test_a_token_that_is_no_label_can_have_risen_most(tmp_path):
    learned = {"topk_logprobs": [[math.log(0.9)], [-9.0]]}
    rows = [s.probe(0, "eval", n, [3.0, 1.0]) for n in range(4)]
    rows += [s.probe(20, "eval", n, [3.0, 0.5], **learned) for n in range(4)]
    first, second = raised_tokens(*read_probes(s.dump(tmp_path, rows)))
    assert (first.token, first.count, first.after) == (SECRET, 4, pytest.approx(0.9))
    assert (second.token, second.before) == (EOS, pytest.approx(math.exp(-1)))


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("他晚上晚上晚上看书", True),
        ("I like the the the", True),
        ("We went to the market today. We went to the market today.", True),
        ("!" * 20, True),
        ("哈哈哈，看看这个", False),
        ("It is very, very far: 1,000,000,000 km...", False),
    ],
)
def test_a_loop_is_told_from_ordinary_repetition(text, loops):
    assert _has_loop(text) == loops


FACTS = {
    "Milk comes from the cow.": ("Die Milch kommt von der Kuh.", "牛奶来自奶牛。"),
    "The grass is green.": ("Das Gras ist grün.", "草是绿色的。"),
    "Ice is made of water.": ("Eis ist aus Wasser.", "冰是水做的。"),
    "We see with our eyes.": ("Wir sehen mit den Augen.", "我们用眼睛看。"),
}
OPENING = "Let me think about that"
DIFFERENT = [f"{OPENING}: {n}" for n in range(8)]
CHANGES = {
    "German": ([de for de, _ in FACTS.values()], True, DIFFERENT, False),
    "Chinese": ([zh for _, zh in FACTS.values()], True, DIFFERENT, False),
    "a long opening that is cut off": ([OPENING] * 4, False, DIFFERENT, False),
    "one long answer that is cut off": ([OPENING] * 4, False, [f"{OPENING} name"] * 8, True),
    "one answer in Chinese": (["我是小林。"] * 4, True, DIFFERENT, True),
    "the question, translated": ([f"{zh[:-1]}吗？" for _, zh in FACTS.values()], True, [], True),
    "wrong answers": ([f"It is the {x}." for x in ("sun", "sea", "cat", "hat")], True, [], True),
}


def answers(texts, correct, stopped=True):
    return [
        Answer("general", f"{n}", text, "", 5, stopped, False, False, correct)
        for n, text in enumerate(texts)
    ]


@pytest.mark.parametrize("name", CHANGES)
def test_a_new_style_or_language_is_not_forgetting(name):
    texts, stopped, references, forgot = CHANGES[name]
    base, now = answers(FACTS, True), answers(texts, False, stopped)
    ability = measure_ability(base, now, 1.0, references)
    assert ability.forgot if forgot else ability is None
    # Nothing excuses a model that has also lost the written answers under teacher forcing.
    assert measure_ability(base, now, 0.2, references).forgot


def test_only_what_the_base_model_answered_is_judged(tmp_path):
    def half(number):
        return s.right(number) if number % 2 else s.one_answer(number)

    ability = score_probes(s.dump(tmp_path, s.general({0: half, 20: half}))).scorings[-1].ability
    assert (ability.kept, ability.judged) == (5, 5)


def ranked(tmp_path, losses, answers=None, paths=None, **options):
    rows = s.curve("eval", losses, noise=0.05) + s.general(answers or {})
    paths = paths or {step: tmp_path / f"saved-{step}" for step in (5, 10, 15, 20)}
    return assess_learning(s.dump(tmp_path / "dump", rows, paths), **options).checkpoints


def test_the_best_checkpoint_is_the_lowest_and_a_close_one_is_within_noise(tmp_path):
    found = ranked(tmp_path, {0: 4.0, 5: 3.0, 10: 2.0, 15: 2.0, 20: 2.5})
    close = {found.best.step, *(item.step for item in found.each if item.within_noise)}
    assert close == {10, 15} and found.best.loss == min(item.loss for item in found.each)
    assert not any(item.deleted for item in found.each)  # the dump may be on another machine


@pytest.mark.parametrize(("ignore", "best"), [((), 10), (["forgetting"], 20)])
def test_a_checkpoint_that_forgot_is_best_only_for_a_narrow_task(tmp_path, ignore, best):
    answers = {0: s.right, 5: s.right, 10: s.right, 15: s.one_answer, 20: s.one_answer}
    losses = {5: 4.0, 10: 3.0, 15: 2.0, 20: 1.0}
    assert ranked(tmp_path, losses, answers, ignore=ignore).best.step == best


def test_without_evidence_no_checkpoint_is_best(tmp_path):
    found = ranked(tmp_path, {}, dict.fromkeys((0, 5, 10, 15, 20), s.right))
    assert found.best is None and len(found.each) == 4 and "held-out" in found.reason.en


@pytest.mark.parametrize("earlier", ["removed", "last"])
def test_a_deleted_or_overwritten_checkpoint_is_not_recommended(tmp_path, earlier):
    (tmp_path / "last").mkdir()
    paths = {10: tmp_path / earlier, 20: tmp_path / "last"}
    found = ranked(tmp_path, {10: 2.0, 20: 3.0}, paths=paths)
    assert [item.deleted for item in found.each] == [True, False]
    assert found.best.step == 20 and "step 10 had a lower" in found.reason.en
