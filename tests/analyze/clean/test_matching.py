"""A verdict reaches the rows with the judged text, and no others."""

import csv
import json

import polars as pl
import pytest
import torch

from analyze import load
from analyze.clean.recorded import recorded_examples
from analyze.corpus import Message, Row
from analyze.examples.originals import Originals
from dumper import Dumper
from tests.analyze.clean.test_clean import PAIRS, clean
from tests.analyze.models.helpers import analyze, lossless_tokenizer, wordpiece_tokenizer

SOME = [
    (f"{source} Nr. {n}", f"{target} No. {n}.") for n, (source, target) in enumerate(PAIRS[7:67])
]
TOKENIZER = lossless_tokenizer([*(text for pair in SOME for text in pair), "=+#:?!,'"], chat=True)


def record(folder, examples, task="seq2seq", tokenizer=TOKENIZER, ids=None):
    """Each example is a pair of token lists: the inputs and the labels."""
    sides = [[torch.tensor(side) for side in own] for own in zip(*examples, strict=True)]
    inputs, labels = (
        torch.nn.utils.rnn.pad_sequence(side, True, padding)
        for side, padding in zip(sides, (tokenizer.pad_token_id, -100), strict=True)
    )
    torch.manual_seed(0)
    with Dumper(folder / "dump", tokenizer, task=task, top_k=2, strict=True) as dump:
        logits = torch.randn(*labels.shape, len(tokenizer))
        dump.record(1, {"input_ids": inputs, "labels": labels}, logits, example_ids=ids)
    return folder / "dump"


def encoded(pairs, tokenizer=TOKENIZER):
    return [tuple(map(tokenizer.encode, pair)) for pair in pairs]


def causal(prompt, answer, masked=True):
    start, end = (TOKENIZER.encode(text, add_special_tokens=False) for text in (prompt, answer))
    return start + end, ([-100] * len(start) if masked else start) + end


def rows_of(pairs):
    return [Row(n, n, source, target) for n, (source, target) in enumerate(pairs, 1)]


def matched(folder, rows, truncated=False):
    """The numbers of the rows that some example matches. The corpus must be accepted."""
    dump = load(folder)
    examples = recorded_examples(dump)
    originals = Originals(rows, dump, examples)
    originals.require_same_corpus()
    found = (originals.find(*example, truncated=truncated) for example in examples.iter_rows())
    return {row.number for row in found if row}


EDITS = (
    lambda text: text.replace(". ", ". 1"),
    lambda text: text + "!",
    lambda text: text[:-1],
    lambda text: text.replace(".", ","),
    lambda text: text.lower(),
    lambda text: text.split(" ", 1)[1],
    lambda text: text + " And more.",
    lambda text: text.replace(" ", "", 1),
)
FORMS = {
    "seq2seq": lambda s, t: encoded([(s, t)])[0],
    "seq2seq with a prefix": lambda s, t: encoded([(f"translate: {s} #", t)])[0],
    "causal": lambda s, t: causal(s + "\n", t),
    "causal with a template": lambda s, t: causal(f"# Task: {s} # Reply:", t),
    "causal with the prompt in the loss": lambda s, t: causal(f"de: {s} en:", t, False),
}


@pytest.mark.parametrize("form", FORMS)
def test_an_edit_of_either_side_ends_the_match(tmp_path, form):
    dump = record(tmp_path, [FORMS[form](*pair) for pair in SOME], form.split()[0])
    pairs = [(edit(s), t) for edit, (s, t) in zip(EDITS, SOME, strict=False)]
    pairs += [(s, edit(t)) for edit, (s, t) in zip(EDITS, SOME[len(pairs) :], strict=False)]
    unedited = SOME[len(pairs) :]
    assert matched(dump, rows_of(unedited[::-1] + pairs)) == set(range(1, len(unedited) + 1))


def test_text_that_was_deleted_from_many_rows_is_not_taken_for_a_template(tmp_path):
    spam = [(s, t + " Click here." * (n % 3 == 0)) for n, (s, t) in enumerate(SOME)]
    dump = record(tmp_path, encoded(spam))
    assert matched(dump, rows_of(SOME)) == {n + 1 for n in range(60) if n % 3}


@pytest.mark.parametrize("source", [slice(None), slice(20), slice(-20, None)])
@pytest.mark.parametrize("target", [slice(None), slice(14), slice(-14, None)])
def test_a_truncated_example_fits_the_file_but_judges_no_row(tmp_path, source, target):
    pairs = [(f"{n} {s} {s}", f"{n} {t} {t}") for n, (s, t) in enumerate(SOME)]
    dump = record(tmp_path, encoded((f"translate: {s[source]}", t[target]) for s, t in pairs))
    everything = set(range(1, 61))
    assert matched(dump, rows_of(pairs), truncated=True) == everything
    assert matched(dump, rows_of(pairs)) == (everything if source == target else set())


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_begin_and_end_alike_are_told_apart(tmp_path, form):
    pairs = [
        (f"Read this text: {n}. Is it good or bad?", ("good", "bad")[n % 2]) for n in range(90)
    ]
    dump = record(tmp_path, [FORMS[form](*pair) for pair in pairs[:45]], form.split()[0])
    assert matched(dump, rows_of(pairs)) == set(range(1, 46))


def test_a_template_can_put_text_between_the_columns_of_a_prompt(tmp_path):
    pairs = [(s + f"\n\nContext {n}." * (n % 2), t) for n, (s, t) in enumerate(SOME)]
    prompts = ((s.replace("\n\n", " # Input: "), t) for s, t in pairs)
    dump = record(tmp_path, [FORMS["causal with a template"](*pair) for pair in prompts], "causal")
    pairs[1] = SOME[1]
    assert matched(dump, rows_of(pairs)) == set(range(1, 61)) - {2}


def test_an_unknown_token_stands_only_for_text_that_the_tokenizer_lacks(tmp_path):
    tokenizer = wordpiece_tokenizer(["the", "cafe", "is", "here", "there", "big", *"a.你好，"])
    texts = ["The CAFÉ is here.", "The beach is big.", "A ☃ is there.", "你好，世界", "A shed."]
    dump = record(tmp_path, encoded(zip(texts, texts, strict=True), tokenizer), tokenizer=tokenizer)
    texts[-1] = "A cafe."
    assert matched(dump, rows_of(zip(texts, texts, strict=True))) == {1, 2, 3, 4}


@pytest.mark.parametrize("learned", ["answers", "last answer", "everything"])
def test_chats_match_in_every_turn(tmp_path, learned):
    chats, examples = [], []
    for n, (source, target) in enumerate(SOME):
        turns = [("system", f"Be brief {n % 3}.")] * (n in (0, 10))
        turns += [("user", "Hello."), ("assistant", "Hi.")] * (n % 3)
        chats.append([*turns, ("user", source), ("assistant", target)])
        ids, labels = [], []
        for index, (role, text) in enumerate(chats[-1], 1):
            own, masked = causal(f"<|start|>{role}\n", f"{text}<|end|>\n")
            answer = role == "assistant" and (learned == "answers" or index == len(chats[-1]))
            ids += own
            labels += own if learned == "everything" else masked if answer else [-100] * len(own)
        examples.append((ids, labels))
    dump = record(tmp_path, examples, "causal")
    chats[0][0], chats[1][1] = ("system", "Be brief"), ("assistant", "Hi!")
    del chats[2][:2]
    rows = [
        Row(n, n, *SOME[n - 1], tuple(Message(*turn) for turn in turns))
        for n, turns in enumerate(chats, 1)
    ]
    assert matched(dump, rows) == set(range(4, 61))


def cleaned(folder, pairs, *options):
    corpus = folder / "in.jsonl"
    corpus.write_text("".join(json.dumps({"prompt": s, "completion": t}) + "\n" for s, t in pairs))
    result = clean(folder / "dump", corpus, "--overwrite", *options, output="out.jsonl")
    assert result.exit_code == 0, result.stderr
    lines = (folder / "out.jsonl").read_text().splitlines()
    return [tuple(json.loads(line).values()) for line in lines]


def test_a_number_removes_one_row_and_an_id_removes_the_copies_too(tmp_path):
    record(tmp_path, encoded(SOME), ids=range(60))
    pairs, listed = [*SOME, SOME[2], SOME[3]], tmp_path / "list.txt"
    listed.write_text("3\n")
    assert cleaned(tmp_path, pairs, "--suspects", listed) == pairs[:2] + pairs[3:]
    listed.write_text("example_id\n3\n")
    assert cleaned(tmp_path, pairs, "--suspects", listed) == pairs[:3] + pairs[4:-1]


@pytest.mark.parametrize("change", ["none", "garbled", "no hash", "other dump"])
def test_a_reviewed_list_finds_its_rows_in_an_edited_file(tmp_path, change):
    pairs = [("=1+1", "+2"), *SOME]
    dump, listed = record(tmp_path, encoded(pairs), ids=range(61)), tmp_path / "list.csv"
    analyze("suspects", dump, "-o", listed)
    table = pl.read_csv(listed).with_columns(suspect=pl.col("example_id").is_in([0, 5, 9]))
    if change == "garbled":
        table = table.with_columns(text=pl.lit("???"), example_id=pl.lit("1E+15"))
    table.drop(["text_hash"] * (change == "no hash")).write_csv(listed, separator=";")
    edited = [*pairs[:9], (pairs[9][0], "Repaired."), *pairs[11:], pairs[5]][::-1]
    if change == "other dump":
        dump.rename(tmp_path / "first")
        record(tmp_path, encoded(edited[10:40]), ids=range(30))
    kept = [pair for pair in edited if pair not in (pairs[0], pairs[5])]
    assert cleaned(tmp_path, edited, "--suspects", listed) == kept


def test_removed_rows_are_safe_to_review_and_serve_as_a_list(tmp_path):
    pairs, listed, gone = [("=1+1", "@two"), *SOME], tmp_path / "list.txt", tmp_path / "gone.csv"
    record(tmp_path, encoded(pairs))
    listed.write_text("1\n2\n")
    cleaned(tmp_path, pairs, "--suspects", listed, "--removed", gone)
    assert [*csv.reader(gone.read_text("utf-8").splitlines())][1][:2] == ["'=1+1", "'@two"]
    assert cleaned(tmp_path, pairs[::-1], "--suspects", gone) == pairs[:1:-1]


def test_defects_need_no_recording_and_copies_and_refusals_go_on_request(tmp_path):
    record(tmp_path, encoded([*SOME, ("Wo?", "")]))
    refusal = ("Wie?", "I'm sorry, but I cannot help with that.")
    sound = [*SOME, SOME[0], refusal]
    pairs = [*sound, ("Wo?", ""), ("Wer?", "Dear {{name}},"), ("Was?", "<p></p>")]
    assert set(cleaned(tmp_path, pairs)).isdisjoint(pairs[-3:])
    assert cleaned(tmp_path, sound, "--reason", "duplicate") == [*SOME, refusal]
    assert cleaned(tmp_path, sound, "--reason", "refusal") == sound[:-1]
