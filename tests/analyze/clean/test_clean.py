"""The dumps here come from a translator made by hand, which is sure of all but the spoiled rows."""

import csv
import gzip
import json
import random

import pytest
import torch

from dumper import Dumper
from examples.translator import data, synthetic
from tests.analyze.models.helpers import analyze, lossless_tokenizer, save_model

ROWS, SPOILED = 400, (7, 120, 121, 400)


def corpus_pairs():
    unique = {pair.target: pair for pair in synthetic.generate(2 * ROWS)}
    pairs = [(pair.source, pair.target) for pair in unique.values()][:ROWS]
    return [(s, s if number in SPOILED else t) for number, (s, t) in enumerate(pairs, 1)]


PAIRS = corpus_pairs()
LINES = [f"doc_{n}\t{source}\t{target}\r\n" for n, (source, target) in enumerate(PAIRS, 1)]


def record(folder, numbers, name=lambda number: number, split="corpus", pairs=PAIRS, **settings):
    tokenizer = lossless_tokenizer(text for pair in pairs for text in pair)
    chosen = [data.Pair(str(number), *pairs[number - 1]) for number in numbers]
    torch.manual_seed(0)
    options = {"task": "seq2seq", "every": 1, "top_k": 2, "strict": True, "settings": settings}
    with Dumper(folder, tokenizer, **options) as dump:
        for step, group in enumerate(data.by_length(data.encode(tokenizer, chosen), 100), 1):
            batch = data.collate(group, tokenizer.pad_token_id, torch.device("cpu"))
            labels = batch.tensors["labels"].clamp(0)[..., None]
            sure = torch.tensor([len(set(pairs[int(n) - 1])) > 1 for n in batch.ids])[:, None, None]
            logits = torch.zeros(*labels.shape[:2], len(tokenizer))
            logits.scatter_(2, labels, sure * (8 + torch.rand(labels.shape)))
            ids = [name(int(number)) for number in batch.ids] if name else None
            dump.record(step, batch.tensors, logits, example_ids=ids, split=split)
    return folder


@pytest.fixture(scope="module")
def scored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scored")
    return record(folder, range(1, ROWS + 1), example_ids="row numbers", row_ids=False)


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "in.tsv").write_text("".join(LINES), "utf-16", newline="")
    return tmp_path / "in.tsv"


def clean(dump, corpus, *options, output="out.tsv"):
    return analyze("clean", dump, "--corpus", corpus, "-o", corpus.parent / output, *options)


def missing(dump, corpus, *options):
    """The numbers of the rows that were removed. The others must be as they were."""
    result = clean(dump, corpus, "--overwrite", *options)
    assert result.exit_code == 0, result.stderr
    kept = (corpus.parent / "out.tsv").read_bytes()
    gone = tuple(n for n, line in enumerate(LINES, 1) if line not in kept.decode("utf-16"))
    assert kept == "".join(line for n, line in enumerate(LINES, 1) if n not in gone).encode(
        "utf-16"
    )
    return gone


def test_suspects_go_and_are_written_with_their_reasons(scored, corpus, tmp_path):
    assert missing(scored, corpus, "--removed", tmp_path / "gone.jsonl") == SPOILED
    rows = [json.loads(line) for line in (tmp_path / "gone.jsonl").read_text("utf-8").splitlines()]
    assert [(r["row"], r["row_id"], r["source"], r["reason"]) for r in rows] == [
        (n, f"doc_{n}", PAIRS[n - 1][0], "untranslated") for n in SPOILED
    ]


def test_a_share_or_certain_reasons(scored, corpus):
    gone = missing(scored, corpus, "--share", "5%")
    assert len(gone) == 20 and set(SPOILED) < set(gone)
    assert missing(scored, corpus, "--reason", "junk") == ()
    assert "choose from" in clean(scored, corpus, "--reason", "rude").stderr


@pytest.mark.parametrize("name", ["list.jsonl", "list.csv"])
def test_an_edited_list_is_obeyed(scored, corpus, tmp_path, name):
    listed = tmp_path / name
    analyze("suspects", scored, "-o", listed)
    lines = listed.read_text("utf-8").splitlines()
    if name == "list.csv":
        rows = [row for row in csv.DictReader(lines) if row["example_id"] != "7"]
        with listed.open("w", encoding="utf-8-sig", newline="") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(r | {"suspect": "TRUE"} if r["example_id"] == "9" else r for r in rows)
    else:
        rows = [
            row | {"suspect": row["suspect"] != (row["example_id"] in ("7", "9"))}
            for row in map(json.loads, lines)
        ]
        listed.write_text("\n".join(map(json.dumps, rows)))
    assert missing(scored, corpus, "--suspects", listed) == (9, *SPOILED[1:])


def test_a_typed_list_and_a_wrong_one(scored, corpus, tmp_path):
    listed = tmp_path / "list.txt"
    listed.write_text("3\ndoc_5\n")
    assert missing(scored, corpus, "--suspects", listed) == (3, 5)
    listed.write_text("3\n999\n")
    assert (
        f"line 2 of {tmp_path / 'list.txt'} names '999'"
        in clean(scored, corpus, "--suspects", listed, output="b.tsv").stderr
    )
    listed.write_text('{"example_id": "3", "text": "Quite other words."}\n')
    assert missing(scored, corpus, "--suspects", listed) == ()


@pytest.mark.parametrize("name", [None, lambda n: n - 1, lambda n: f"doc_{n}"])
def test_a_training_run_judges_only_what_it_saw(corpus, tmp_path, name):
    numbers = random.Random(0).sample(range(1, 301), 300)
    dump = record(tmp_path / "dump", numbers, name, "train")
    assert missing(dump, corpus) == SPOILED[:3]
    assert "did not score 100 kept rows" in clean(dump, corpus, "--overwrite").stdout


def test_an_id_that_names_different_rows_removes_none_of_them(corpus, tmp_path):
    dump = record(tmp_path / "dump", range(1, 301), lambda n: "7" if n == 8 else n, "train")
    assert "did not score 102" in clean(dump, corpus, "--share", 0.9).stdout
    assert LINES[6] + LINES[7] in (tmp_path / "out.tsv").read_bytes().decode("utf-16")


def test_rows_that_share_their_answer_are_told_apart_by_their_source(tmp_path):
    pairs = [(f"Is it {n}?", "Yes.") for n in range(60)] + [("Is it 7?", "Yes.")]
    dump = record(tmp_path / "dump", [8], None, "train", pairs)
    (tmp_path / "in.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in pairs))
    assert "did not score 59" in clean(dump, tmp_path / "in.tsv").stdout


@pytest.mark.parametrize("lines", [LINES[1:], LINES[:-1], LINES[::-1]])
def test_a_shortened_or_reordered_file_loses_the_same_rows(scored, corpus, tmp_path, lines):
    corpus.write_text("".join(lines), "utf-8", newline="")
    assert clean(scored, corpus).exit_code == 0
    kept = [line for line in lines if LINES.index(line) + 1 not in SPOILED]
    assert (tmp_path / "out.tsv").read_bytes().decode() == "".join(kept)


@pytest.mark.parametrize("pairs", [[(t, s) for s, t in PAIRS], PAIRS[:100]])
def test_another_file_is_refused_and_nothing_is_written(scored, corpus, tmp_path, pairs):
    corpus.write_text("".join(f"{source}\t{target}\n" for source, target in pairs), "utf-8")
    result = clean(scored, corpus, "--removed", tmp_path / "gone.tsv")
    assert result.exit_code == 2 and "does not match the dump" in result.stderr
    assert [path.name for path in tmp_path.iterdir() if path.is_file()] == ["in.tsv"]


def test_no_input_is_overwritten(scored, corpus, tmp_path):
    before = corpus.read_bytes()
    (tmp_path / "old.tsv").write_text("mine")
    (tmp_path / "link.tsv").symlink_to(corpus)
    for result, message in (
        (clean(scored, corpus, output="link.tsv"), "is an input"),
        (clean(scored, corpus, "--removed", corpus), "is an input"),
        (clean(scored, corpus, "--removed", tmp_path / "out.tsv"), "the same name"),
        (clean(scored, corpus, output="out.jsonl"), "same extension"),
        (clean(scored, corpus, output="out.pdf"), "same extension"),
        (clean(scored, corpus, "--removed", tmp_path / "gone.xlsx"), "must end in one of"),
        (clean(scored, corpus, "--removed", corpus, "--overwrite"), "is an input"),
        (clean("no-dump", corpus, output="old.tsv"), "--overwrite"),
        (clean("no-dump", corpus, "--removed", tmp_path / "old.tsv"), "--overwrite"),
        (analyze("suspects", scored, "-o", corpus), "--overwrite"),
        (analyze("suspects", scored, "-o", tmp_path / "list.xlsx"), "must end in one of"),
        (analyze("clean", scored, "--corpus", tmp_path, "-o", tmp_path / "a"), "is an input"),
    ):
        assert result.exit_code == 2 and message in result.stderr
    assert corpus.read_bytes() == before


def test_a_dump_of_the_first_release_counted_an_unfamiliar_header_as_a_row(tmp_path):
    pairs = [("de-DE", "en-US"), *PAIRS]
    dump = record(tmp_path / "dump", range(1, ROWS + 2), pairs=pairs, example_ids="row numbers")
    lines = [f"{source}\t{target}\n" for source, target in pairs]
    (tmp_path / "in.tsv").write_text("".join(lines), "utf-8")
    assert clean(dump, tmp_path / "in.tsv").exit_code == 0
    kept = [line for number, line in enumerate(lines) if number not in SPOILED]
    assert (tmp_path / "out.tsv").read_text("utf-8") == "".join(kept)


def test_aligned_files(scored, tmp_path):
    for side, name in enumerate(("in.de.gz", "in.en.gz")):
        (tmp_path / name).write_bytes(gzip.compress("\n".join(p[side] for p in PAIRS).encode()))
    clean(scored, tmp_path / "in.de.gz", "--targets", tmp_path / "in.en.gz", output="out.de.gz")
    sides = [gzip.decompress((tmp_path / f"out.{code}.gz").read_bytes()) for code in ("de", "en")]
    kept = [pair for number, pair in enumerate(PAIRS, 1) if number not in SPOILED]
    assert list(zip(*(side.decode().splitlines() for side in sides), strict=True)) == kept


def test_a_saved_dataset_loads_again_and_keeps_its_other_split(scored, tmp_path):
    import datasets

    rows = [{"translation": {"de": s, "en": t}, "n": n} for n, (s, t) in enumerate(PAIRS, 1)]
    splits = {"train": rows, "test": rows[:9]}
    saved = datasets.DatasetDict({k: datasets.Dataset.from_list(v) for k, v in splits.items()})
    saved.save_to_disk(tmp_path / "in", num_shards={"train": 3, "test": 1})
    assert clean(scored, tmp_path / "in", output="out").exit_code == 0
    before, after = (datasets.load_from_disk(tmp_path / name) for name in ("in", "out"))
    assert after["train"].to_list() == [row for row in rows if row["n"] not in SPOILED]
    assert after["test"].to_list() == rows[:9]
    assert after["train"]._fingerprint != before["train"]._fingerprint
    assert "exists" in clean(scored, tmp_path / "in", output="out").stderr


@pytest.mark.parametrize("template", [True, False])
def test_chats_from_score_match_and_known_bad_answers_stay(tmp_path, template):
    call = {"role": "assistant", "tool_calls": [{"name": "look", "arguments": {}}]}
    rows = [
        {
            "messages": [
                *([{"role": "system", "content": "Translate."}] * (n % 2)),
                {"role": "user", "content": source},
                *([call, {"role": "tool", "content": "found"}] * (n % 3 == 0)),
                {"role": "assistant", "content": target},
                *(
                    [{"role": "user", "content": "Sure?"}, {"role": "assistant", "content": "Yes."}]
                    * (n % 4 == 0)
                ),
            ],
            "label": n >= 10,
        }
        for n, (source, target) in enumerate(PAIRS[:20])
    ]
    corpus = tmp_path / "in.json"
    corpus.write_text(json.dumps(rows, indent=2))
    tokenizer = lossless_tokenizer([json.dumps(rows, ensure_ascii=False)], chat=template)
    save_model(tmp_path / "model", "causal", tokenizer)
    analyze("score", tmp_path / "model", corpus, "-o", tmp_path / "dump")
    result = clean(tmp_path / "dump", corpus, "--share", 0.5, output="out.json")
    assert result.exit_code == 0, result.stderr
    assert (tmp_path / "out.json").read_text() == json.dumps(rows[:10], indent=2)
    edited = json.dumps(rows).replace("Sure?", "Sure!").replace("Translate.", "Translate!")
    corpus.write_text(edited)
    clean(tmp_path / "dump", corpus, "--share", 0.99, "--skip-mismatches", output="edited.json")
    kept = [row for n, row in enumerate(json.loads(edited)) if n < 10 or n % 4 != 2]
    assert json.loads((tmp_path / "edited.json").read_text()) == kept


@pytest.mark.parametrize("name", ["list.parquet", "list.json", "list.tsv"])
def test_a_list_has_the_format_of_its_extension(scored, corpus, tmp_path, name):
    analyze("suspects", scored, "-o", tmp_path / name)
    starts = {"list.parquet": b"PAR1", "list.json": b"[{", "list.tsv": b"example_id\t"}
    assert (tmp_path / name).read_bytes().startswith(starts[name])
    assert missing(scored, corpus, "--suspects", tmp_path / name) == SPOILED


def test_row_numbers_on_one_line(scored, corpus, tmp_path):
    for name, line in [("a.txt", "3, 5 9"), ("a.txt", "3，5、9"), ("a.csv", "3,5,9")]:
        (tmp_path / name).write_text(line, "utf-8")
        assert missing(scored, corpus, "--suspects", tmp_path / name) == (3, 5, 9)
    (tmp_path / "a.txt").write_text("1,234")
    result = clean(scored, corpus, "--suspects", tmp_path / "a.txt", "--overwrite")
    assert "names '1,234', which matches no row" in result.stderr


def test_the_duplicates_that_are_kept_are_named(scored, corpus):
    corpus.write_text("".join([*LINES, LINES[0], LINES[SPOILED[0] - 1]]), "utf-16", newline="")
    assert "Kept 1 row with the reason duplicate: row 401." in clean(scored, corpus).stdout
