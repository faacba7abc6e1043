"""Dumps here are recorded from logits made by hand, so that the model backs what a test says."""

import json
import re

import pytest
import torch

from analyze.corpus import read_corpus
from dumper import Dumper
from examples.translator import data, synthetic
from tests.analyze.models.helpers import analyze, lossless_tokenizer, wordpiece_tokenizer

BACKED = {
    **{"big": "enormous", "old": "shabby", "started": "began", "cars": "automobile"},
    **{"tablets": "pills", "positive": "negative", "hours": "days", "hardly": "barely"},
    **{"quick": "fast", "医生": "大夫", "阳性": "阴性"},
}
LISTED = {word: synonym for word, synonym in BACKED.items() if word != "quick"}


def record(folder, tokenizer, task, rows, split="corpus", ids=True):
    """Record (input ids, labels) rows. Each word of BACKED has its partner in second place."""
    partners = {}
    for word, synonym in BACKED.items():
        for space in ("", " "):
            for case in (str.lower, str.title):
                texts = (space + case(text) for text in (word, synonym))
                ours, theirs = (tokenizer.encode(t, add_special_tokens=False) for t in texts)
                if len(ours) == len(theirs) == 1:
                    partners[ours[0]] = theirs[0]
    with Dumper(folder / "dump", tokenizer, task=task, top_k=3, strict=True) as dump:
        for number, (inputs, labels) in enumerate(rows, 1):
            logits = torch.zeros(len(labels), len(tokenizer))
            for position, label in enumerate(labels):
                if label >= 0:
                    logits[position, partners.get(label, label)] = 11
                    logits[position, label] = 12
            logits = logits.roll(-1, 0) if task == "causal" else logits
            batch = {"input_ids": torch.tensor([inputs]), "labels": torch.tensor([labels])}
            names = [number] if ids else None
            splits = split if isinstance(split, str) else split[number - 1]
            # Twice, as examples recur in training.
            for _ in range(2):
                dump.record(1, batch, logits[None], example_ids=names, split=splits)
    lines = "".join(f"{word}\t{synonym}\n" for word, synonym in LISTED.items())
    (folder / "pairs.tsv").write_text("word\tsynonym\n" + lines, "utf-8")


def tokenizer_for(texts, **options):
    words = [w for pair in BACKED.items() for w in pair]
    spellings = [s + case(w) for w in words for s in ("", " ") for case in (str.lower, str.title)]
    return lossless_tokenizer([*texts, *spellings], **options)


def record_targets(folder, targets, **options):
    tokenizer = tokenizer_for(targets)
    rows = [(tokenizer.encode(f"Satz {n}"), tokenizer.encode(t)) for n, t in enumerate(targets)]
    record(folder, tokenizer, "seq2seq", rows, **options)


def augment(folder, *options, output="new.jsonl"):
    listed = ("--synonyms", folder / "pairs.tsv", "--language", "en")
    return analyze(
        "augment", folder / "dump", "-o", folder / output, "--overwrite", *listed, *options
    )


def rows(folder, *options):
    result = augment(folder, *options)
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in (folder / "new.jsonl").read_text("utf-8").splitlines()]


CHANGED = {
    "It is a big  house.": "It is an enormous  house.",
    "Big dogs bark.": "Enormous dogs bark.",
    "An old coat is warm.": "A shabby coat is warm.",
    "The show started late.": "The show began late.",
    "She swallowed her tablets.": "She swallowed her pills.",
}
UNCHANGED = [
    "The show has started.",  # "began" is no participle
    "They sell cars.",  # "automobile" is singular
    "Take 2 tablets.",
    "It took hours.",
    "I hardly slept.",
    "The test was positive.",
    "We saw Big Ben.",
    "We met Jan old Brook.",  # it may be part of the name
    "Call `make big thing` or see example.org/ big/ now.",
    "He gave a quick nod.",  # backed, but not in the list
]


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    folder = tmp_path_factory.mktemp("english")
    targets = [*CHANGED, *UNCHANGED, "My big secret."]
    record_targets(folder, targets, split=["corpus"] * (len(targets) - 1) + ["eval"])
    return folder


def test_only_safe_words_change_and_they_keep_their_form(english):
    found = rows(english)
    assert {row["original"]: row["target"] for row in found} == CHANGED
    assert [(row["example_id"], row["source"]) for row in found] == [
        (str(n + 1), f"Satz {n}") for n in range(len(CHANGED))
    ]
    for row in found:
        (swap,) = row["replacements"]
        assert row["original"][swap["start"] :].startswith(swap["word"])


def test_protected_words_and_weak_backing(english):
    assert len(rows(english, "--protect", "big,tablet", "--protect", "old coat")) == 1
    # A term needs no support from the top-k list.
    weak = rows(english, "--min-probability", 0.5)
    assert {row["replacements"][0]["kind"] for row in weak} == {"term"}


@pytest.mark.parametrize("output", ["new.jsonl", "new.tsv"])
def test_the_output_loads_as_it_is(english, tmp_path, output):
    import datasets

    assert augment(english, output=output).exit_code == 0
    assert [row.target for row in read_corpus(english / output).rows] == list(CHANGED.values())
    load = datasets.Dataset.from_json if output.endswith("l") else datasets.Dataset.from_csv
    options = {} if output.endswith("l") else {"delimiter": "\t"}
    table = load(str(english / output), cache_dir=str(tmp_path), **options)
    assert list(table["target"]) == list(CHANGED.values())


def test_copies_are_seeded_distinct_and_new(tmp_path):
    targets = [
        f"The big {a} saw the old {b} and started out." for a, b in (("cat", "fox"), ("dog", "hen"))
    ]
    record_targets(tmp_path, targets)
    options = ("--copies", 9, "--replacements", 2)
    found = rows(tmp_path, *options)
    assert len({row["target"] for row in found} - set(targets)) == len(found) == 2 * 6
    assert rows(tmp_path, *options) == found != rows(tmp_path, *options, "--seed", 1)


def test_chinese_keeps_its_script_and_its_meaning(tmp_path):
    tokenizer = tokenizer_for(["来了", "结果是", "來了"])

    def ids(*words):
        return [i for word in words for i in tokenizer.encode(word, add_special_tokens=False)]

    targets = [ids("医生", "来了"), ids("结果是", "阳性")]
    record(tmp_path, tokenizer, "seq2seq", [(ids("big"), target) for target in targets])
    assert [row["target"] for row in rows(tmp_path, "--language", "zh")] == ["大夫来了"]


def test_prompts_stay_even_when_they_are_in_the_loss(tmp_path):
    tokenizer = tokenizer_for(["How is it?", "It is so big.", "user", "assistant"], chat=True)
    turns = [
        {"role": "user", "content": "How is it?"},
        {"role": "assistant", "content": "It is so big."},
    ]
    ids = tokenizer.apply_chat_template(turns, return_dict=True)["input_ids"]
    record(tmp_path, tokenizer, "causal", [(ids, ids)])
    (row,) = rows(tmp_path)
    assert row["messages"] == [turns[0], {"role": "assistant", "content": "It is so enormous."}]
    assert read_corpus(tmp_path / "new.jsonl").rows[0].target == "It is so enormous."


@pytest.mark.parametrize(
    "prompt",
    [
        "### Instruction:\nHow is it?\n\n### Response:",
        "Human: How is it? Assistant: It is old. Human: How is it? Assistant:",
    ],
)
def test_prompts_in_the_loss_are_told_by_their_markers(tmp_path, prompt):
    texts = [f"{prompt} It is so big.", prompt.partition("?")[0]]  # the second was cut short
    tokenizer = tokenizer_for(texts)
    record(tmp_path, tokenizer, "causal", [(ids, ids) for ids in map(tokenizer.encode, texts)])
    (row,) = rows(tmp_path)
    assert (row["prompt"], row["completion"]) == (prompt, "It is so enormous.")


def test_a_chat_that_was_cut_before_its_answer_is_left_alone(tmp_path):
    tokenizer = tokenizer_for(["How is it?", "It is so big.", "user", "assistant"], chat=True)
    turns = [{"role": "user", "content": "How is it?"}]
    chats = [turns, turns, [*turns, {"role": "assistant", "content": "It is so big."}]]
    encoded = [tokenizer.apply_chat_template(c, return_dict=True)["input_ids"] for c in chats]
    record(tmp_path, tokenizer, "causal", [(ids, ids) for ids in encoded])
    assert [row["example_id"] for row in rows(tmp_path)] == ["3"]


def test_a_prompt_and_its_completion(tmp_path):
    tokenizer = tokenizer_for(["How is it? It is so big."])
    ids, prompt = (
        tokenizer.encode("How is it? It is so big."),
        len(tokenizer.tokenize("How is it?")),
    )
    record(tmp_path, tokenizer, "causal", [(ids, [-100] * prompt + ids[prompt:])])
    (row,) = rows(tmp_path)
    assert (row["prompt"], row["completion"]) == ("How is it?", "It is so enormous.")


@pytest.mark.parametrize("ids", [True, False])
def test_corpus_undoes_a_lossy_tokenizer_and_must_match(tmp_path, ids):
    texts = ["Zoë's CAFÉ  is a big ☃ place (really)!", "Paris has a big tower."]
    words = re.findall(r"\w+|\S", "zoe's cafe is a place (really)! paris has tower. big enormous")
    tokenizer = wordpiece_tokenizer(words)
    encoded = [tokenizer.encode(text) for text in texts]
    record(tmp_path, tokenizer, "masked", [(row, row) for row in encoded], ids=ids)
    corpus = tmp_path / "corpus.tsv"
    corpus.write_text("".join(f"{text}\n" for text in texts), "utf-8")
    found = {row["original"]: row["text"] for row in rows(tmp_path, "--corpus", corpus)}
    assert found == {text: text.replace("a big", "an enormous") for text in texts}
    assert "left out 1 examples with unknown tokens" in augment(tmp_path).stderr

    before = (tmp_path / "new.jsonl").read_bytes()
    corpus.write_text(corpus.read_text("utf-8").replace("tower", "river"), "utf-8")
    refused = augment(tmp_path, "--corpus", corpus)
    assert refused.exit_code == 2 and "does not match the dump" in refused.stderr
    assert (tmp_path / "new.jsonl").read_bytes() == before
    assert len(rows(tmp_path, "--corpus", corpus, "--skip-mismatches")) == 1
    assert "is an input" in augment(tmp_path, "--corpus", corpus, output="corpus.tsv").stderr


def test_a_dump_of_evaluation_alone_is_refused(tmp_path):
    record_targets(tmp_path, ["It is a big house."], split="eval")
    result = augment(tmp_path)
    assert result.exit_code == 2 and "train" in result.stderr


def test_mined_pairs_serve_and_siblings_do_not(tmp_path):
    synonyms = [("big", "large"), ("sofa", "couch"), ("child", "kid"), ("bought", "purchased")]
    synonyms += [("buy", "purchase")]
    siblings = [("red", "blue"), ("summer", "winter"), ("man", "woman")]
    pairs = synthetic.generate(1500)
    tokenizer = lossless_tokenizer(text for pair in pairs for text in (pair.source, pair.target))
    partner = torch.arange(len(tokenizer))
    for words in synonyms + siblings:
        a, b = tokenizer.convert_tokens_to_ids([f"▁{word}" for word in words])
        partner[a], partner[b] = b, a
    encoded = data.encode(tokenizer, pairs)
    with Dumper(tmp_path / "dump", tokenizer, task="seq2seq", top_k=2, strict=True) as dump:
        for group in data.by_length(encoded, 300):
            batch = data.collate(group, tokenizer.pad_token_id, torch.device("cpu"))
            labels = batch.tensors["labels"].clamp(0)[..., None]
            logits = torch.zeros(*labels.shape[:2], len(tokenizer))
            logits.scatter_(2, partner[labels], 14).scatter_(2, labels, 15)
            dump.record(1, batch.tensors, logits, example_ids=batch.ids, split="corpus")
    assert analyze("augment", tmp_path / "dump", "-o", tmp_path / "new.jsonl").exit_code == 0
    found = map(json.loads, (tmp_path / "new.jsonl").read_text("utf-8").splitlines())
    pairs = ((s["word"], s["synonym"]) for row in found for s in row["replacements"])
    swaps = {frozenset(old.split()) ^ frozenset(new.split()) for old, new in pairs}
    assert set(map(frozenset, synonyms)) <= swaps and swaps.isdisjoint(map(frozenset, siblings))


def test_corpus_keeps_every_column_of_the_row(tmp_path):
    record_targets(tmp_path, ["It is a big house."])
    own = {"uid": "h-1", "source": "crawl", "query": "Satz 0", "response": "It is a big house."}
    (tmp_path / "in.jsonl").write_text(json.dumps(own | {"votes": [3, 1]}))
    (row,) = rows(tmp_path, "--corpus", tmp_path / "in.jsonl")
    assert row.pop("uid").startswith(own.pop("uid") + "-")
    assert row.items() >= (own | {"response": "It is an enormous house.", "votes": [3, 1]}).items()
    assert (row["example_id"], row["row"], row["row_id"]) == ("1", 1, "h-1")
    (again,) = read_corpus(tmp_path / "new.jsonl").rows
    assert (again.source, again.target) == ("Satz 0", "It is an enormous house.")


def test_a_mined_pair_from_a_dump_must_pass_the_entailment_model(tmp_path, entailment):
    record_targets(tmp_path, ["It is a big house.", "It is an enormous house!", "Her big toe."])
    (tmp_path / "pairs.tsv").write_text("word\tsynonym\ttrusted\nbig\tenormous\ttrue\n")
    entailment.rejected = {"toe"}
    assert [row["target"] for row in rows(tmp_path)] == ["It is an enormous house."]
    assert len(entailment.read) == 2
