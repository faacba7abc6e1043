"""Formats are known as wholes. What is not known is refused, and never half read."""

import bz2
import json
import lzma
import re
import shlex

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from analyze.cli import main
from analyze.corpus import CorpusError, read_corpus
from tests.analyze.corpus.helpers import jsonl, table, texts

PAIRS = [
    ("The ferry leaves at noon.", "Die Fähre geht am Mittag."),
    ("Close the gate, please.", "Schließ bitte das Tor."),
    ("Nobody saw the fox.", "Niemand sah den Fuchs."),
]


def tsv(*rows):
    return table(rows, delimiter="\t")


def objects(source, target, /, **others):
    return jsonl({**others, source: s, target: t} for s, t in PAIRS)


def chat(*turns, roles=("user", "assistant")):
    return [{"role": roles[index % 2], "content": turn} for index, turn in enumerate(turns)]


def typed(text):
    return [{"type": "text", "text": text}]


def unit(source, target):
    marked = target.replace(" ", " <ph>&lt;br&gt;</ph>", 1)
    return (
        f'<tu><note>x</note><tuv xml:lang="de-DE"><seg>{marked}</seg></tuv>'
        f'<tuv xml:lang="EN-GB"><seg><hi>{source}</hi></seg></tuv></tu>'
    )


TMX = f'<tmx><header srclang="en"/><body>{"".join(unit(*pair) for pair in PAIRS)}</body></tmx>'
SAME = {
    "corpus.en-de": "".join(f"{s} ||| {t}\n" for s, t in PAIRS),
    "origin.jsonl": objects("prompt", "response", source="crawl"),
    "origin-and-target.jsonl": objects("input", "target", source="crawl"),
    "origin-and-languages.jsonl": objects("en", "de", source="crawl"),
    "query.jsonl": objects("query", "response"),
    "half-known.jsonl": objects("utterance", "response"),
    "other-half.jsonl": objects("question", "gold"),
    "original.jsonl": objects("original", "translation"),
    "indonesian.jsonl": objects("id", "de"),
    "summary.jsonl": objects("text", "summary", source="news"),
    "squad.jsonl": jsonl({"question": s, "answers": {"text": [t, "x"]}} for s, t in PAIRS),
    "alpaca.jsonl": jsonl(
        {"instruction": s, "text": f"Q: {s} A: {t}", "output": t} for s, t in PAIRS
    ),
    "repeated-prompt.jsonl": jsonl(
        {"instruction": s, "input": s[:8], "output": t} for s, t in PAIRS
    ),
    "wrapped.json": json.dumps({"version": 2, "data": [{"src": s, "tgt": t} for s, t in PAIRS]}),
    "pretty.json": "\n".join(json.dumps({"src": s, "tgt": t}, indent=1) for s, t in PAIRS),
    "ids.tsv": tsv(*((f"ch2_p{n}", *pair) for n, pair in enumerate(PAIRS))),
    "codes.tsv": tsv(*(("en", "de", *pair) for pair in PAIRS)),
    "domains.tsv": tsv(*(("news", *pair) for pair in PAIRS)),
    "locales.csv": table([("en-GB", "de_AT"), *PAIRS]),
    "scripts.tsv": tsv(("eng_Latn", "deu_Latn"), *PAIRS),
    "spelled.csv": table([("English (UK)", "German"), *PAIRS]),
    "chinese.csv": table([("问题", "答案"), *PAIRS]),
    "numbered.csv": table([("sentence1", "sentence2"), *PAIRS]),
    "unfamiliar.csv": table([("Nr", "Frage", "Antwort"), *((n, *p) for n, p in enumerate(PAIRS))]),
    "titled.csv": "Export of Monday\n\n" + table([("source", "target"), *PAIRS]),
    "joined.tsv": tsv(("src", "tgt"), PAIRS[0], ("src", "tgt"), *PAIRS[1:]),
    "camel.tsv": tsv(
        ("srcLang", "tgtLang", "srcString", "tgtString"), *(("en", "de", *p) for p in PAIRS)
    ),
    "windows.tsv": tsv(*PAIRS).encode("cp1252"),
    "memory.tmx": TMX,
    "a.tsv.xz": lzma.compress(tsv(*PAIRS).encode()),
    "a.tsv.bz2": bz2.compress(tsv(*PAIRS).encode()),
    "a.jsonl.zst": pa.compress(objects("en", "de").encode(), "zstd", asbytes=True),
    "preference.jsonl": objects("prompt", "chosen", rejected="No, thank you very much."),
}
CHATS = {
    "parts.jsonl": jsonl({"messages": chat(typed(s), typed(t))} for s, t in PAIRS),
    "capitals.jsonl": jsonl({"messages": chat(*p, roles=("User", "Assistant"))} for p in PAIRS),
    "gemini.jsonl": jsonl(
        {
            "contents": [
                {"role": r, "parts": [{"text": t}]}
                for r, t in zip(("user", "model"), p, strict=True)
            ]
        }
        for p in PAIRS
    ),
    "bare.jsonl": jsonl(chat(*pair) for pair in PAIRS),
    "rounds.jsonl": jsonl({"conversation": [{"human": s, "assistant": t}]} for s, t in PAIRS),
    "strings.jsonl": jsonl({"conversations": pair, "source": "forum"} for pair in PAIRS),
    "copies.jsonl": jsonl({"prompt": p[0], "messages": chat(*p), "answer": "42"} for p in PAIRS),
    "json.csv": table(
        [("id", "messages"), *((n, json.dumps(chat(*p))) for n, p in enumerate(PAIRS))]
    ),
    "pandas.csv": table(
        [("messages",), *((str(chat(*p)).replace("}, {", "}\n {"),) for p in PAIRS)]
    ),
    "unanswered.jsonl": jsonl({"messages": chat(s), "response": t} for s, t in PAIRS),
    "completion.jsonl": jsonl({"completion": chat(*p)[1:], "prompt": chat(*p)[:1]} for p in PAIRS),
    "sharegpt-chosen.json": json.dumps(
        [
            {
                "conversations": [{"from": "human", "value": s}],
                "chosen": {"from": "gpt", "value": t},
                "rejected": {"from": "gpt", "value": "Weiß nicht."},
            }
            for s, t in PAIRS
        ]
    ),
    "whole-chosen.jsonl": jsonl(
        {"prompt": s, "chosen": chat(s, t), "rejected": chat(s, "Nein.")} for s, t in PAIRS
    ),
    "transcripts.jsonl": jsonl(
        {
            "chosen": f"\n\nHuman: {s}\n\nAssistant: {t}",
            "rejected": f"\n\nHuman: {s}\n\nAssistant: Nein.",
        }
        for s, t in PAIRS
    ),
    "openai-preference.jsonl": jsonl(
        {
            "input": {"messages": chat(s)},
            "preferred_output": chat(s, t)[1:],
            "non_preferred_output": chat(s, "Nein.")[1:],
        }
        for s, t in PAIRS
    ),
}


@pytest.mark.parametrize("name", [*SAME, *CHATS])
def test_each_format_gives_the_same_rows(read, name):
    corpus = read(name, (SAME | CHATS)[name])
    assert texts(corpus) == PAIRS
    assert [row.number for row in corpus.rows] == [1, 2, 3]
    roles = ["user", "assistant"] if name in CHATS else []
    assert all([turn.role for turn in row.messages] == roles for row in corpus.rows)
    assert not any("not read" in note for note in corpus.notes)


def test_all_columns_of_a_prompt_are_in_it(read):
    row = {"question": "Which floats?", "choices": ["oak", "iron"], "context": "Oak is light."}
    (found,) = read("a.jsonl", jsonl([row | {"answer": "oak"}])).rows
    assert found.source == "Oak is light.\n\nWhich floats?\n\noak\niron"
    rare = [
        {"instruction": "Add.", "input": "" if n else "2 and 2", "output": "4"} for n in range(900)
    ]
    assert read("a.jsonl", jsonl(rare[::-1])).rows[-1].source == "Add.\n\n2 and 2"


def test_alpaca_with_a_system_prompt_and_a_history_is_a_chat(read):
    row = {
        "instruction": "More.",
        "output": "Beta.",
        "system": "Spell.",
        "history": [["Go.", "Alpha."]],
    }
    corpus = read("a.json", json.dumps([row]))
    assert [(turn.role, turn.content) for turn in corpus.rows[0].messages] == [
        ("system", "Spell."), ("user", "Go."), ("assistant", "Alpha."), ("user", "More."),
        ("assistant", "Beta."),
    ]  # fmt: skip
    assert "\n  system: 'Spell.'\n  user: 'Go.'" in corpus.preview()


def test_a_thumbs_down_is_known(read):
    rows = ({"messages": chat(*pair), "label": pair != PAIRS[2]} for pair in PAIRS)
    corpus = read("a.jsonl", jsonl(rows))
    assert [row.known_bad for row in corpus.rows] == [False, False, True]
    assert "marks as bad answers: 1" in corpus.notes[0]


def test_ids_are_found_by_name_or_by_their_look(read):
    assert [row.id for row in read("a.tsv", SAME["ids.tsv"]).rows] == ["ch2_p0", "ch2_p1", "ch2_p2"]
    assert read("a.jsonl", objects("en", "de", uuid="x")).rows[0].id == "x"
    assert read("a.tsv", SAME["codes.tsv"]).rows[0].id is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", objects("lead", "tail", body="It was a long day.")),
        ("a.jsonl", objects("question", "answer", persona="You are a ferryman.")),
        ("a.jsonl", objects("source", "target", instruction="Put it into German.")),
        ("a.jsonl", objects("clinical_note", "summary")),
        ("a.jsonl", objects("context", "question")),
        (
            "a.csv",
            table(
                [("fr", "en", "de"), *((f"Le mot {n} est ici.", *p) for n, p in enumerate(PAIRS))]
            ),
        ),
        ("a.tsv", tsv(*((f"It was day {n} of May.", *pair) for n, pair in enumerate(PAIRS)))),
    ],
)
def test_when_unsure_it_shows_the_columns_and_a_call_that_works(read, name, content):
    with pytest.raises(CorpusError) as refusal:
        read(name, content)
    message = str(refusal.value)
    assert all(text in message for text in PAIRS[0])
    for call in re.findall(r"--columns (\S+?)(?:, or|$)", message) or [""]:
        assert read(name, content, columns=shlex.split(call)[0]).rows[0].target == PAIRS[0][1]


def test_a_refusal_keeps_its_lines_on_the_terminal(tmp_path):
    (tmp_path / "a.jsonl").write_text(objects("lead", "tail", body="Red \x1b[31m is here."))
    result = CliRunner().invoke(main, ["score", "model", str(tmp_path / "a.jsonl")])
    assert result.exit_code == 2 and "\n  2. 'lead': 'The ferry" in result.stderr
    assert "\x1b" not in result.stderr


def test_text_that_is_passed_over_is_named(read):
    rows = ({"question": s, "answer": t, "why": "It is so, they say."} for s, t in PAIRS)
    assert "column 'why' was not read" in read("a.jsonl", jsonl(rows)).notes[0]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '[\n{"src": "a",\n "tgt": "b"}\n{"src": "c"}]', "line 4 is not JSON"),
        ("a.csv", CHATS["json.csv"].replace("}]", "}", 1), "line 2: .*not a JSON list of turns"),
        ("a.jsonl", jsonl([{"messages": chat("a", "b", roles="AB")}]), "a chat of 'a', 'b'"),
        ("a.csv", "source,target\n,Eins.\n,Zwei.\n", "empty source or target in every row"),
        ("a.xlf", '<?xml version="1.0"?><xliff/>', "is not TMX"),
        ("a.tmx", TMX[:-9], "not well-formed"),
        ("a.tsv.zst", SAME["a.jsonl.zst"][:-9], "cannot be read"),
    ],
)
def test_a_broken_file_names_its_fault(read, name, content, message):
    with pytest.raises(CorpusError, match=message):
        read(name, content)


def test_a_folder_is_its_shards_in_order(tmp_path):
    (tmp_path / "README.md").write_text("About it")
    (tmp_path / "part-2.tsv").write_text(tsv(("src", "tgt"), PAIRS[0]), "utf-8")
    (tmp_path / "part-3.tsv").write_text(tsv(("tgt", "src"), PAIRS[1][::-1]), "utf-8")
    (tmp_path / "part-10.tsv.xz").write_bytes(lzma.compress(tsv(PAIRS[2]).encode()))
    assert texts(read_corpus(tmp_path)) == PAIRS
    (tmp_path / "part-11.tsv").write_text(tsv(("prompt", "answer"), PAIRS[0]), "utf-8")
    with pytest.raises(CorpusError, match=r"part-11\.tsv: its columns are not those of part-2"):
        read_corpus(tmp_path)


def test_a_folders_splits_are_not_mixed(tmp_path):
    for split, pairs in (("train", PAIRS), ("test", PAIRS[:1])):
        rows = pa.Table.from_pylist([{"en": s, "de": t} for s, t in pairs])
        pq.write_table(rows, tmp_path / f"{split}-00000-of-00001.parquet")
    corpus = read_corpus(tmp_path)
    assert texts(corpus) == PAIRS and "only train was read" in corpus.notes[0]


@pytest.mark.parametrize(
    ("answer", "name", "labels", "bad"),
    [
        ("answer", "label", [0] * 600 + [1, 2], 0),
        ("answer", "label", [0, 1, 1], 0),
        ("completion", "label", [0] * 600 + [1, 2], 0),
        ("completion", "label", [0, 1, 1], 1),
        ("answer", "label", [False, True, True], 1),
        ("answer", "thumbs_up", [0, 0, 1], 2),
    ],
)
def test_numbered_topics_are_not_thumbs(read, answer, name, labels, bad):
    rows = [("prompt", answer, name), *((*PAIRS[0], label) for label in labels)]
    assert sum(row.known_bad for row in read("a.csv", table(rows)).rows) == bad


@pytest.mark.parametrize(
    "rows",
    [
        [("Ticket", "Queue"), *((f"Printer {n} is down.", "AB"[n % 2]) for n in range(10))],
        [("评论", "情感"), *(("很好" + "啊" * n, ("正面", "负面")[n % 2]) for n in range(10))],
        [("ticket.body", "Queue (old)"), *((f"Desk {n} is wet.", "AB"[n % 2]) for n in range(10))],
        [("frage", "antwort"), *PAIRS],
        [("Clean_Copy", "Draft"), *PAIRS],
        [("utterance",), *(pair[:1] for pair in PAIRS)],
    ],
)
def test_unfamiliar_headers(read, rows):
    corpus = read("a.csv", table(rows))
    assert [row.target for row in corpus.rows] == [row[-1] for row in rows[1:]]
    assert not corpus.notes


def test_bare_words_above_sentences_may_be_a_header_or_an_example(read):
    content = tsv(("Welcome", "Willkommen"), *PAIRS)
    with pytest.raises(CorpusError, match=r"line 1 .*'Welcome'.*--header or --no-header"):
        read("a.tsv", content)
    assert texts(read("a.tsv", content, header=True)) == PAIRS
    assert len(read("a.tsv", content, header=False).rows) == 4
    assert len(read("a.tsv", content + tsv(("Contents", "Inhalt"))).rows) == 5


def documents(source, target, **others):
    pairs = [{**others, source: s, target: t} for s, t in PAIRS]
    return [{"id": n, "lines": lines} for n, lines in enumerate([[], pairs[:2], pairs[2:]])]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.json",
            json.dumps(documents("en_sentence", "de_sentence", no=1, en_speaker="Dr. A. Li")),
        ),
        ("a.json", json.dumps({"data": documents("source", "target", speaker="agent")})),
        ("a.jsonl", jsonl(documents("question", "answer"))),
        ("a.json", json.dumps({"all": [{"translation": {"en": s, "de": t}} for s, t in PAIRS]})),
    ],
)
def test_pairs_inside_documents_are_rows(read, name, content):
    assert texts(read(name, content)) == PAIRS


def test_an_example_with_a_list_of_pairs_stays_one_row(read):
    rows = ({"src": s, "tgt": t, "hints": [{"src": "x", "tgt": "y"}]} for s, t in PAIRS)
    assert texts(read("a.jsonl", jsonl(rows))) == PAIRS


def test_lists_of_sentences_are_not_cut_to_their_first(read):
    with pytest.raises(CorpusError, match="line 1: column 'de' has a list of sentences"):
        read("a.jsonl", jsonl([{"en": [s for s, _ in PAIRS], "de": [t for _, t in PAIRS]}]))


def memory(default, *directions):
    units = (
        unit(*pair).replace("<tu>", f'<tu srclang="{code}">' if code else "<tu>")
        for pair, code in zip(PAIRS, directions, strict=True)
    )
    return f'<tmx><header srclang="{default}"/><body>{"".join(units)}</body></tmx>'


def test_the_direction_of_a_tmx_unit_overrides_the_header(read):
    assert texts(read("a.tmx", memory("de", "en", "en-GB", "EN"))) == PAIRS
    assert texts(read("a.tmx", memory("*all*", "", "en", ""))) == PAIRS
    mixed = memory("en", "", "de", "")
    with pytest.raises(CorpusError, match="different source languages"):
        read("a.tmx", mixed)
    assert texts(read("a.tmx", mixed, columns="EN-GB,de-DE")) == PAIRS


@pytest.mark.parametrize(
    ("segment", "text"),
    [
        ("One line.<ph>&lt;br/&gt;</ph>The next.", "One line. The next."),
        ("Hello <ph>{0}</ph>you<ph/>.", "Hello you."),
        ("第一行<ph/>第二行", "第一行第二行"),
        ("un<bpt>&lt;b&gt;</bpt>tie<ept>&lt;/b&gt;</ept>d", "untied"),
        pytest.param("<hi>" * 3000 + "Deep." + "</hi>" * 3000, "Deep.", id="deep"),
    ],
)
def test_inline_codes_in_tmx(read, segment, text):
    assert read("a.tmx", TMX.replace(PAIRS[0][0], segment)).rows[0].source == text


def test_llama_factory_parts_and_loss_weights(read):
    def turn(role, weight, **parts):
        content = [{"type": kind, "value": value} for kind, value in parts.items()]
        return {"role": role, "content": content, "loss_weight": weight}

    call = {"name": "tide", "arguments": {"port": "Kiel"}}
    turns = [
        turn("user", 0.0, text="Hi."),
        turn("assistant", 0.0, text="Hello."),
        turn("user", 0.0, text="When is high tide?"),
        turn("assistant", 1.0, reasoning="Look it up.", tool_call=json.dumps(call)),
    ]
    (row,) = read("a.jsonl", jsonl([{"messages": turns}])).rows
    assert [turn.trained for turn in row.messages[1::2]] == [False, True]
    assert row.messages[-1].calls == [call]
    assert row.messages[-1].extra.keys() == {"reasoning_content", "tool_calls"}
    assert row.messages[-1].extra["reasoning_content"] == "Look it up."


TAGGED = "Ann\tB-PER\nsails\tO\nhome\tO\n\nKiel\tB-LOC\nis\tO\nwet\tO\n"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", TAGGED),
        ("a.conll", "-DOCSTART- -X- O\n\n" + TAGGED.replace("\t", " NN ")),
        ("a.txt", "北 B-LOC\n京 I-LOC\n好 O\n"),
        ("a.tsv", "Ann\tNNP\nsails\tVBZ\n.\t.\n\nIt\tPRP\nrains\tVBZ\n"),
        ("a.conllu", "# text = Go on\n1\tGo" + "\t_" * 8 + "\n2\ton" + "\t_" * 8 + "\n"),
        ("a.csv", "Word,Tag\n" + TAGGED.replace("\t", ",")),
        ("a.tsv", "Ann sails home .\tB-PER O O O\nKiel is wet .\tB-LOC O O O\n"),
        ("a.jsonl", jsonl([{"id": "0", "tokens": ["Ann", "sails"], "ner_tags": [1, 0]}])),
        ("a.csv", table([("tokens", "ner_tags"), (["Ann", "sails"], ["B-PER", "O"])])),
    ],
)
def test_tagged_tokens_are_not_pairs(read, name, content):
    with pytest.raises(CorpusError, match="data for token classification"):
        read(name, content)


def test_text_beside_its_tags_is_plain_text(read):
    rows = ({"text": s, "tokens": s.split(), "ner_tags": [0, 0]} for s, _ in PAIRS)
    assert texts(read("a.jsonl", jsonl(rows))) == [(None, s) for s, _ in PAIRS]
