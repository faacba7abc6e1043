"""Faults that take real words to show, under a stand-in model that reads one word at a time."""

import json
import random
import re

import polars as pl
import pytest
import torch

import analyze
from analyze.suspects.ranking import Ranking
from analyze.suspects.reasons import NOTES
from dumper import Dumper
from examples.translator.synthetic import generate
from tests.analyze.suspects.helpers import pad, ranking_of, run

ANIMALS = "dog cat horse whale eagle tiger mouse sheep snake camel otter rabbit monkey zebra"
PLACES = "forest desert river garden valley island village mountain meadow harbour"
DEEDS = "sleep hunt play swim hide rest feed wander"
ZH = {
    "who": {"I": "我", "You": "你", "We": "我们", "They": "他们", "Doctors": "医生"},
    "does": {"want": "想要", "like": "喜欢", "need": "需要", "sell": "出售", "see": "看见"},
    "what": {"the tea": "茶", "the book": "书", "this car": "汽车", "that fish": "鱼", "it": "它"},
    "when": {"in the day": "白天", "at night": "晚上", "as a rule": "通常", "on and off": "偶尔"},
}


def record(path, pairs, task="seq2seq", helped=None):
    """A word costs 2 nats, or 9 if no other row has it. `helped` says whose prompts save one."""
    rows = [[re.findall(r" ?[^\W一-鿿]+| ?\S", f" {text}") for text in pair] for pair in pairs]
    pieces = ["<pad>", "</s>", *sorted({word for row in rows for side in row for word in side})]
    ids = {piece: index for index, piece in enumerate(pieces)}
    sources, targets = ([[ids[word] for word in row[side]] for row in rows] for side in (0, 1))
    inputs, labels = sources, [[*target, 1] for target in targets]
    if task == "causal":
        inputs = [source + row for source, row in zip(sources, labels, strict=True)]
        labels = [[-100] * len(source) + row for source, row in zip(sources, labels, strict=True)]
    inputs, labels = pad(inputs, 0), pad(labels, -100)
    known = labels.clamp(0)
    uses = torch.bincount(torch.tensor([i for row in targets for i in set(row)] + [1] * 9))
    noise = torch.rand(labels.shape, generator=torch.Generator().manual_seed(0))
    cost = torch.where(uses[known] > 1, 0.5 + 3 * noise, 9.0)
    ended = torch.tensor([piece in ".。?" for piece in pieces])[known.roll(1, 1)]
    cost = torch.where(known == 1, torch.where(ended, 0.2 + noise / 5, 10.0), cost)
    logits = ((1 - (-cost).exp()) / len(pieces)).log()[..., None].repeat(1, 1, len(pieces))
    logits = logits.scatter(2, known[..., None], -cost[..., None]).roll(-(task == "causal"), 1)
    gain = helped and torch.tensor(helped)[:, None].sub(0.3) * (1 + 2 * noise)
    vocabulary = [piece.replace(" ", "▁") for piece in pieces]
    with Dumper(path, vocabulary, task=task, special_ids={"pad": 0, "eos": 1}) as dumper:
        dumper.record(
            1,
            {"input_ids": inputs, "attention_mask": inputs != 0, "labels": labels},
            logits,
            example_ids=range(len(pairs)),
            split="corpus",
            contrast_logprobs=None if helped is None else -cost - gain,
        )
    return path


def flagged(path):
    """The reason and the marked text of each suspect, by row."""
    found = ranking_of(analyze.load(path)).filter("suspect")
    marks = pl.col("tokens").list.sort().list.eval(pl.element().struct.field("token"))
    marks = marks.list.join("").str.replace_all("␣", " ").str.strip_chars()
    rows = found.select(pl.col("example_id").cast(int), "reason", marks).rows()
    return {row: (reason, marked) for row, reason, marked in rows}


def chats(count):
    rng = random.Random(0)
    for _ in range(count):
        animal, place, deed = (rng.choice(words.split()) for words in (ANIMALS, PLACES, DEEDS))
        more = rng.choice(["", " It is at home there.", " That is what you have to know of it."])
        yield (
            f"{rng.choice(['Can', 'Will', 'Does'])} a {animal} {deed} in the {place} with you?",
            f"The {animal} likes to {deed} in the {place}, and so do they.{more}",
        )


ASKED = "Can a dog swim in the river with you?"
SPOILED = [
    (ASKED, "The camel likes to rest in the desert, and so do they."),
    (ASKED, "The dog likes to swim in the"),
    (ASKED, ASKED),
    (ASKED, "The dog likes to swim" + " in the river" * 6 + "."),
    (ASKED, "Le chien aime nager dans la rivière avec vous."),
    ("Translate that a dog can swim to French.", "Le chien aime nager dans la rivière avec vous."),
]


def test_spoiled_answers_get_their_reasons_and_marks(tmp_path):
    helped = [0.0] + [1.0] * 305
    found = flagged(record(tmp_path, [*SPOILED, *chats(300)], "causal", helped))
    assert found.pop(5, ("", ""))[0] != "wrong-language"
    reasons = ["misaligned", "cut-off", "echo", "loop", "wrong-language"]
    assert {row: reason for row, (reason, _) in found.items()} == dict(enumerate(reasons))
    assert (found[1][1], found[2][1]) == ("the", ASKED)
    assert found[3][1].endswith("in the river in the river")
    assert Ranking(analyze.load(tmp_path)).reliability.blind_spots == ()


def test_a_label_for_each_item_of_a_list_is_no_loop(tmp_path):
    listed = (f"Is it an animal: {', '.join(ANIMALS.split())}?", "It is, " * 13 + "It is.")
    found = flagged(record(tmp_path, [listed, SPOILED[3], *chats(300)], "causal"))
    assert [row for row, (reason, _) in found.items() if reason == "loop"] == [1]


def test_without_contrast_it_says_what_it_cannot_see_and_how_to(tmp_path):
    dump = record(tmp_path / "dump", list(chats(300)), "causal")
    said = " ".join(run("suspects", dump).stdout.split())
    assert "No suspects found" in said
    assert "the dump was not made with analyze score --contrast" in said
    assert "analyze score MODEL DATA --contrast" in said
    run("report", dump, "-o", tmp_path / "report.json", "--no-text")
    data = json.loads((tmp_path / "report.json").read_text())["suspects"]
    assert "misaligned" not in data["looked_for"]
    (spot,) = data["blind_spots"]
    assert (spot["reasons"], spot["cause"]) == (["misaligned"], "no-contrast")
    assert spot["command"].endswith("--contrast")


def test_a_model_that_ignores_the_prompts_gives_no_all_clear(tmp_path):
    record(tmp_path, list(chats(300)), "causal", helped=[0.3] * 300)
    (spot,) = Ranking(analyze.load(tmp_path)).reliability.blind_spots
    assert (spot.reasons, spot.cause) == (("misaligned",), "prompts-unused")


def test_answers_that_are_all_cut_to_a_length_get_a_warning(tmp_path):
    pairs = [(prompt, " ".join(answer.split()[:18])) for prompt, answer in chats(300)]
    assert "seem to be truncated" in run("suspects", record(tmp_path, pairs, "causal")).stderr


@pytest.mark.parametrize("task", ["seq2seq", "causal"])
def test_a_translation_with_one_wrong_word_is_found(tmp_path, task):
    pairs = [(pair.source, pair.target) for pair in generate(400)]
    slips = [
        ("Vor zwei Jahren war ein Mann glücklich.", "Five years ago, a man was happy."),
        ("Vor zwei Jahren war ein Mann nicht glücklich.", "Two years ago, a man was happy."),
    ]
    found = flagged(record(tmp_path, slips * 10 + pairs, task))
    assert found[0] == ("changed-number", "Five")
    assert found[1][0] == "lost-negation"


def test_a_rare_lost_negation_comes_first_but_may_be_a_free_translation(tmp_path):
    pairs = [(pair.source, pair.target) for pair in generate(400)]
    slip = ("Vor zwei Jahren war ein Mann nicht glücklich.", "Two years ago, a man was happy.")
    first = ranking_of(analyze.load(record(tmp_path, [slip, *pairs]))).row(0, named=True)
    assert (first["example_id"], first["reason"], first["suspect"]) == ("0", "lost-negation", False)


def test_defects_are_suspects_and_refusals_and_duplicates_are_only_listed(tmp_path):
    pairs = list(dict(chats(100)).items())
    planted = {
        "empty": (ASKED, ""),
        "placeholder": (ASKED, "The {{animal}} likes to swim in the river, and so do they."),
        "markup-only": (ASKED, "<p><br></p>"),
        "refusal": ("What is the way to do it?", "I'm sorry, but I cannot help with that request."),
        "duplicate": pairs[3],
    }
    dump = record(tmp_path, [*pairs, *planted.values()], "causal", [1.0] * (len(pairs) + 5))
    found = ranking_of(analyze.load(dump))
    listed = found.filter(pl.col("suspect") | pl.col("reason").is_in(NOTES))
    assert set(listed.select("example_id", "reason", "suspect").rows()) == {
        (str(row), reason, reason not in NOTES) for row, reason in enumerate(planted, len(pairs))
    }


def test_a_sound_idiom_is_no_foreign_language(tmp_path):
    rng, pairs = random.Random(0), []
    for _ in range(400):
        who, does, what, when = (rng.choice(list(words.items())) for words in ZH.values())
        english = " ".join(part[0] for part in (who, does, what, when))
        pairs.append((f"{english}.", f"{who[1]}{when[1]}{does[1]}{what[1]}。"))
    odd = [("Better late than never.", "亡羊补牢。"), ("We like the tea.", "Nous aimons le thé.")]
    found = flagged(record(tmp_path, odd + pairs))
    assert list(found) == [1]


def test_names_numbers_and_addresses_need_no_translation(tmp_path):
    pairs = [(pair.source, pair.target) for pair in generate(400)]
    copies = [pairs[0][0], "1969", "Anna Karenina", "iPhone 12", "https://example.org/help"]
    assert list(flagged(record(tmp_path, [(text, text) for text in copies] + pairs))) == [0]


def test_other_tasks_among_translations_are_not_judged_as_translations(tmp_path):
    pairs = [(pair.source, pair.target) for pair in generate(400)]
    german = "Wir haben gestern keinen einzigen Apfel gekauft."
    others = [
        (pairs[0][0], german),
        ("Translate to German: we did not buy a single apple yesterday.", german),
        *[(f"Was ist {n} mal 3?", str(3 * n)) for n in range(11, 31)],
    ]
    found = flagged(record(tmp_path, others + pairs, "causal"))
    wrong = [row for row in found if found[row][0] in ("wrong-language", "changed-number")]
    assert wrong == [0]


def test_answers_in_another_language_are_not_translations(tmp_path):
    pairs = [(q, pair.source) for (q, _), pair in zip(chats(300), generate(300), strict=True)]
    sums = [(f"What is {n} times 3?", f"Das Ergebnis ist {3 * n}.") for n in range(11, 31)]
    found = flagged(record(tmp_path, sums + pairs, "causal"))
    assert [row for row in found if row < len(sums)] == []
