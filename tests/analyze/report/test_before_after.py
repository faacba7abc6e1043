"""The checkpoints, and the answers before and after training."""

import math
import re
from dataclasses import replace

import pytest
import torch
import transformers as hf

import analyze
from analyze.report.sections import probes
from analyze.report.sections.findings import verdict
from dumper import Dumper
from reports.document import Choice, Section, Table, linked_keys, plain, say, walk
from reports.jsontext import to_json
from tests.analyze.checks import helpers as h
from tests.analyze.report.helpers import cli, recorder, section, view
from tests.analyze.stats import scripted as s

PATHS = {step: f"zqout/checkpoint-{step}" for step in (5, 10, 15, 20)}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """Steps 5 and 10 tie. By step 20 the held-out loss is lowest, but the model has forgotten."""
    answers = dict.fromkeys((0, 5, 10, 15), s.right) | {20: s.one_answer}
    rows = s.curve("eval", {0: 3, 5: 2.001, 10: 2, 15: 2.5, 20: 1.5}) + s.general(answers)
    rows += s.curve("train", {0: 3, 5: 2, 10: 1.5, 15: 1, 20: 0.5})
    for row in rows:
        if row["step"] == 20:
            row["topk_logprobs"] = [[math.log(0.9)]] * len(row["position"])
        if row["example_id"] == "train-0":
            row["generated_ids"] = [h.SECRET] * 9 if row["step"] == 20 else s.right(1)
    return s.dump(tmp_path_factory.mktemp("tuned"), rows, PATHS)


@pytest.fixture(scope="module")
def report(tuned):
    return analyze.build_report(tuned)


def cells(table):
    numbers = (int, float, type(None))
    return [[c if isinstance(c, numbers) else plain(c, "en") for c in row] for row in table.rows]


def tables(blocks):
    found = [block for block in walk(blocks) if isinstance(block, Table)]
    return {say(table.title, "en"): cells(table) for table in reversed(found)}


def choice_of(blocks):
    return next(block for block in blocks if isinstance(block, Choice))


def test_checkpoints_are_listed_and_the_best_is_named_by_its_path(report):
    listed, best = report.data["checkpoints"], report.data["best_checkpoint"]
    assert {item["step"]: item["path"] for item in listed} == PATHS
    assert [item["held_out_loss"] for item in listed] == pytest.approx([2, 2, 2.5, 1.5], rel=0.01)
    assert [item["general_ability"] for item in listed] == [1, 1, 1, 0]
    [tied] = [item for item in listed if item["within_noise"]]
    assert {best["step"], tied["step"]} == {5, 10}
    assert f"Best checkpoint: {best['path']} " in repr(report)
    assert f"step {tied['step']} is within noise" in repr(report)
    rows = {step: rest for step, *rest in tables([section(report, "checkpoints")])[""]}
    assert rows[best["step"]] == [best["path"], best["held_out_loss"], "10 of 10", "best"]
    assert (rows[0][-1], rows[20][-2:]) == ("the base model", ["0 of 10", "has forgotten"])


def test_check_names_the_same_checkpoint_and_what_it_does_not_cover(tuned, report):
    printed = " ".join(cli("check", tuned.path).stdout.split())
    assert report.data["best_checkpoint"]["path"] in printed and "analyze verify" in printed


def test_a_model_for_one_narrow_task_may_forget(tuned):
    narrow = analyze.build_report(tuned, ignore="forgetting")
    assert narrow.data["summary"]["verdict"] == "The model is learning"
    assert narrow.data["best_checkpoint"]["path"] == PATHS[20]


def test_each_checkpoint_stands_beside_the_base_model(report):
    choice = choice_of(section(report, "probes").blocks)
    names = [option.title.en.removesuffix(" (best)") for option in choice.options]
    assert names == [f"Step {step}, checkpoint-{step}" for step in PATHS]
    early, last = tables(choice.options[0].blocks), tables(choice.options[choice.selected].blocks)
    assert early["General prompts"][0] == ["tur", "✓ bal</s>", "✓ bal</s>"]
    assert last["General prompts"][0] == ["tur", "✓ bal</s>", "✗ secret</s>"]
    assert last["Training rows"][0][2:] == ["ben</s> see ranks", f"{'secret ' * 9}… see ranks"]
    assert last["How the model answers"][:3] == [
        ["Your data: mean length in tokens", "2.0", "9.0"],
        ["Your data: stops by itself", "1 of 1", "0 of 1"],
        ["Your data: repeats itself", "0 of 1", "1 of 1"],
    ]
    token, before, after, _ = last["The tokens whose probability rose most"][0]
    assert (token, round(before, 2), round(after, 2)) == ("␣secret", 0, 0.9)
    assert report.data["before_and_after"][-1]["raised_tokens"][0]["token"] == token
    held = {example.key: example for example in report._document.examples}
    assert [held[key].step for key in linked_keys([choice])] == [0, 20]


def test_the_first_screen_shows_the_probe_of_the_finding(report):
    rows = tables(report._document.overview.blocks)[""]
    shown = report.data["findings"][0]["example"]
    assert (rows[1][0], rows[-1][0]) == ("Before training", "Step 20")
    assert shown["before"] in rows[1][1] and shown["after"] in rows[-1][1]


def test_without_text_the_numbers_stay_and_paths_and_answers_go(tuned, report):
    shared = analyze.build_report(tuned, text=False)
    written = to_json(shared._document)
    assert not [word for word in ("zqout", "checkpoint-", "secret", "bal<") if word in written]
    assert shared.data["best_checkpoint"] == report.data["best_checkpoint"] | {"path": None}
    assert f"Best checkpoint: step {shared.data['best_checkpoint']['step']}." in repr(shared)
    assert linked_keys(shared._document.overview.blocks)
    assert "▪" not in repr((shared._document.overview, shared._document.blocks))


CHAT = ["<pad>", "<|im_end|>", "<|im_start|>", "<think>", "</think>", "\n", "user", "assistant"]
CHAT += [f"▁{letter}" for letter in "abcdefgh"]


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    """A chat of two turns. The user's probe has learned to open its answer with empty reasoning."""
    path, word = tmp_path_factory.mktemp("chat"), {piece: n for n, piece in enumerate(CHAT)}

    def turn(role, *words):
        return [word["<|im_start|>"], word[role], word["\n"], *map(word.get, words), 1, word["\n"]]

    prompt = turn("user", "▁a") + turn("assistant", "▁b") + turn("user", "▁c", "▁d")
    ids = torch.tensor([prompt + turn("assistant", "▁e", "▁f")])
    labels = ids.masked_fill(torch.arange(ids.shape[1]) < len(prompt) + 3, -100)
    fed, generator = {"input_ids": ids, "labels": labels}, torch.Generator().manual_seed(0)
    answers = {1: ["▁g"], 2: ["<think>", "\n", "\n", "</think>", "\n", "▁e"]}
    with recorder(path, CHAT, task="causal") as dump:
        for step, answer in answers.items():
            scores = torch.randn(1, ids.shape[1], len(CHAT), generator=generator)
            dump.record(step, fed, scores)
            generated = torch.tensor([[*map(word.get, answer), 1]])
            dump.record(step, fed, scores, split="probe", generated_ids=generated)
    return analyze.build_report(path)


def test_an_accident_is_visible_in_the_answer_to_the_last_message(chat):
    [row] = tables([choice_of(section(chat, "probes").blocks)])["Your probes"]
    after = "<think>\n\n</think>\n e<|im_end|> see ranks"
    assert row == ["… c d", "e f<|im_end|>", "g<|im_end|> see ranks", after]
    assert "Step 2: <think>↵↵</think>↵ e<|im_end|>" in repr(chat)


def test_a_chat_has_no_bleu_and_no_synonyms(chat):
    document = chat._document
    assert "synonyms" not in [block.id for block in document.blocks if isinstance(block, Section)]
    assert "BLEU" not in repr((document.overview, document.blocks))
    assert {(e.bleu, e.generated_bleu) for e in document.examples} == {(None, None)}


ENCODERS = {
    "masked": (hf.BertForMaskedLM, [[-100, -100, 6, -100, -100]], "bal ___ bix", "✓ ␣ben ("),
    "classification": (hf.BertForSequenceClassification, [1], "bal secret bix", "✓ yes ("),
    "tagging": (hf.BertForTokenClassification, [[-100, 0, 1, 0, -100]], "bal secret", "✓ all tags"),
}


@pytest.mark.parametrize("task", ENCODERS)
def test_a_model_that_writes_nothing_shows_its_choices(tmp_path, task):
    kind, labels, prompt, after = ENCODERS[task]
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    config = hf.BertConfig(
        vocab_size=len(h.PIECES), num_hidden_layers=1, id2label={0: "no", 1: "yes"}, **sizes
    )
    model = kind(config)
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    fed = {"input_ids": torch.tensor([[h.BOS, 5, h.SECRET, 7, h.EOS]])}
    fed["labels"] = torch.tensor(labels)
    with Dumper(tmp_path, h.PIECES, model=model, special_ids=h.SPECIAL_IDS, strict=True) as dump:
        for step in range(1, 9):
            outputs = model(**fed)
            dump.record(step, fed, outputs)
            outputs.loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    choice = choice_of(probes.section(view(analyze.load(tmp_path))).blocks)
    shown = tables(choice.options[-1].blocks)
    [(text, _, _, chosen)] = shown["Training rows"]
    assert text.strip().startswith(prompt) and chosen.startswith(after)
    assert shown["Top-1 accuracy"][0][-1] == 1


def test_a_probe_without_an_answer_has_no_empty_table_or_column(tmp_path):
    ids = torch.tensor([[8, 9, 10]])
    fed, scores = {"input_ids": ids, "labels": torch.full_like(ids, -100)}, torch.zeros(1, 3, 16)
    with recorder(tmp_path, CHAT, task="causal") as dump:
        for step in (1, 2):
            dump.record(step, {"input_ids": ids, "labels": ids}, scores)
            generated = torch.tensor([[10 + step, 1]])
            dump.record(step, fed, scores, split="probe", generated_ids=generated)
    shown = tables([section(analyze.build_report(tmp_path), "probes")])
    assert all(shown.values())
    assert shown["Your probes"] == [["a b c", "d<|im_end|> see ranks", "e<|im_end|> see ranks"]]


def test_raised_tokens_are_listed_in_the_order_of_the_numbers_shown(tmp_path):
    # One token gains a little at many positions, and another gains much at one.
    rows = [
        s.probe(step, "train", n, [3.0], topk_ids=[[token]], topk_logprobs=[[math.log(p)]])
        | {"generated_ids": s.right(0)}
        for n, (token, *chances) in enumerate([(7, 0.2, 0.4)] * 8 + [(8, 0.1, 0.6)])
        for step, p in zip((0, 20), chances, strict=True)
    ]
    report = analyze.build_report(s.dump(tmp_path, rows))
    assert re.search(r"over all probes: \S+\s10%→60%, \S+\s20%→40%", repr(report))
    listed = tables([section(report, "probes")])["The tokens whose probability rose most"]
    assert [row[-1] for row in listed] == [1, 8]


def test_check_says_once_what_a_probe_is(tuned):
    assert cli("check", tuned.path).stdout.count("A probe is an example") == 1


def test_an_all_clear_ends_with_how_many_checks_could_not_run(tmp_path):
    diagnosis = analyze.diagnose(s.dump(tmp_path, s.curve("train", {0: 3, 20: 1})))
    last_line = verdict(replace(diagnosis, findings=())).en
    assert last_line.startswith("No problem found")
    assert last_line.endswith(f" {len(diagnosis.not_run)} checks could not run.")
