import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from analyze.corpus import CorpusError, Message, read_corpus
from tests.analyze.corpus.helpers import jsonl, table, texts

PAIRS = [
    ("Good morning, everyone.", "大家早上好。"),
    ("The train leaves at eight.", "火车八点出发。"),
    ("I have lost my keys again.", "我又把钥匙弄丢了。"),
    ("=1+1 is a formula", "这是一个公式"),
]
CLEAN = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


SAME = {
    "clean.tsv": CLEAN,
    "bom.tsv": CLEAN.encode("utf-8-sig"),
    "utf16.txt": CLEAN.encode("utf-16"),
    "utf16-unmarked.tsv": CLEAN.encode("utf-16-le"),
    "gb18030.tsv": CLEAN.encode("gb18030"),
    "crlf.TSV": CLEAN.replace("\n", "\r\n"),
    "cr.tsv": CLEAN.replace("\n", "\r"),
    "blank.tsv": "\n" + CLEAN.replace("\n", "\n  \n\t\n"),
    "spaces.tsv": CLEAN.replace("\t", " \t "),
    "extra.tsv": CLEAN.replace("\n", "\tCC-BY\t\n"),
    "ragged.tsv": "en\tzh\tnote\n" + CLEAN.replace("\n", "\tchecked\n", 1),
    "header.tsv": "English \tChinese\n" + CLEAN,
    "packed.tsv.gz": gzip.compress(CLEAN.encode()),
    "quoted.tsv": table(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
    "excel.tsv": CLEAN.replace(PAIRS[0][0], f'"{PAIRS[0][0]}"'),
    "commas.csv": table(PAIRS),
    "semicolons.csv": table(PAIRS, delimiter=";"),
    "declared.csv": "sep=;\n" + table(PAIRS, delimiter=";"),
    "reversed.csv": table([("Target", "Source"), *(pair[::-1] for pair in PAIRS)]),
    "pandas.csv": table([("", "en", "zh"), *((i, *pair) for i, pair in enumerate(PAIRS))]),
    "numbered.tsv": table(((i, *pair) for i, pair in enumerate(PAIRS)), delimiter="\t"),
    "named.jsonl": jsonl({"id": "a", "target": t, "source": s} for s, t in PAIRS),
    "dolly.jsonl": jsonl({"instruction": s, "context": "", "response": t} for s, t in PAIRS),
    "nested.jsonl": jsonl({"id": "a", "translation": {"en": s, "zh": t}} for s, t in PAIRS),
    "array.json": json.dumps([{"prompt": s, "completion": t} for s, t in PAIRS], indent=1),
    "lists.jsonl": jsonl(PAIRS),
}


@pytest.mark.parametrize("name", SAME)
def test_files_as_people_save_them_give_the_clean_result(read, name):
    corpus = read(name, SAME[name])
    assert texts(corpus) == PAIRS
    assert [row.number for row in corpus.rows] == [1, 2, 3, 4]


def test_parquet(tmp_path):
    pq.write_table(pa.Table.from_pylist([{"de": s, "en": t} for s, t in PAIRS]), tmp_path / "p")
    assert texts(read_corpus(tmp_path / "p", columns="en,de")) == [pair[::-1] for pair in PAIRS]


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Why?" "Because."', '"Warum?" "Darum."'), ("Yes.", "Ja.")],
        [('"It opens here.', "Es beginnt."), ("Between.", "Dazwischen."), ("End.", 'Ende."')],
        [('"A whole quotation."', "Ein Zitat."), ("Yes.", "Ja.")],
        [('"Never closed', "Offen"), ('A 5" disk', "Eine Diskette")],
    ],
)
def test_quotes_in_a_raw_tsv_are_text(read, pairs):
    assert texts(read("raw.tsv", "".join(f"{s}\t{t}\n" for s, t in pairs))) == pairs


def test_stray_quotes_do_not_fuse_csv_rows(read):
    corpus = read("stray.csv", '"Open,Auf\nBetween,Dazwischen\nShut,Zu"\n')
    assert texts(corpus) == [('"Open', "Auf"), ("Between", "Dazwischen"), ("Shut", 'Zu"')]
    assert texts(read("valid.csv", 'a,b\n"c, d\ne",f\n')) == [("a", "b"), ("c, d\ne", "f")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", "", "has no rows"),
        ("a.tsv", "source\ttarget\n", "has no rows"),
        ("a.tsv", "My corpus\n\n" + CLEAN, "line 1 has 1 cell.*title"),
        ("a.tsv", CLEAN + "One two.\t一\t二。\n", "line 5 has 3 cells instead of 2"),
        ("a.tsv", CLEAN.replace("\n", "\t\n") + "One two.\t一\t二。\n", "line 5 has 3 cells"),
        ("a.tsv", "Grüß\tx\n".encode() + "Süße Äpfel\tx\n".encode("cp1252") * 3, "line 2 is not"),
        ("a.tsv", "en\tzh\n" + CLEAN + "One\ttwo.\t一二。\n", "line 6 has 3 cells"),
        ("a.tsv", CLEAN.replace("\n", "\tCC0\n") + "One. 一。\tCC0\n", "line 5 has 2 cell"),
        ("a.csv", '"Open,Auf\nBetween,Dazwischen\nShut",Zu\n', "lines 1 to 3 may be one row"),
        ("a.tsv", "Exported\tMonday\nsource\ttarget\n" + CLEAN, "line 2 looks like a header"),
        ("a.tsv", CLEAN + "no separator\n", "line 5 has 1 cell"),
        ("a.tsv", CLEAN.encode() + b"caf\xe9 \tx\n", "line 5 is not UTF-8"),
        ("a.csv", "a,b\nc,d\nwell, then,e\n", "line 3 has 3 cells"),
        ("a.csv", 'a,b\n"c, d,e\nf,g\n', "line 2 has a stray or unclosed quote"),
        ("a.jsonl", '{"source": "a", "target": "b"}\n{"source": "a"', "line 2 is not JSON"),
        ("a.jsonl", '{"source": "a", "target": "\\ud83d"}', "line 1: .*surrogate"),
        ("a.jsonl", '{"source": "a", "target": {"b": 1}}', "line 1: found a dict"),
        ("a.jsonl", '{"text": "alone"}', "a source and a target column are needed"),
        ("a.parquet", b"PAR1 cut off", "not a complete Parquet file"),
        ("a.xlsx", b"PK\x03\x04", "not a complete Excel workbook"),
        ("a.zip", b"PK\x03\x04", "Unpack it"),
    ],
)
def test_unreadable_files_name_the_cause_and_line(read, name, content, message):
    with pytest.raises(CorpusError, match=f"{name}: .*{message}"):
        read(name, content, paired=True)


def test_an_older_encoding_is_named_with_a_word_to_check_it_by(read):
    corpus = read("a.tsv", "Yes\tJa\nGreetings\tSchöne Grüße\n".encode("cp1252"))
    assert texts(corpus)[1] == ("Greetings", "Schöne Grüße")
    assert "CP1252, as in 'Schöne'" in corpus.notes[0]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1254", "Yarın sabah kardeşimle çarşıya gideceğiz, ışıkları açık bırakma."),
        ("cp1250", "Zítra ráno půjdeme s bratrem na tržiště, nezapomeň zhasnout světla."),
        ("cp1251", "Завтра утром мы с братом пойдём на рынок."),
        ("koi8-r", "Завтра утром мы с братом пойдём на рынок."),
        ("mac-roman", "Für die Brüder wäre ein größerer Markt schöner."),
        ("cp1253", "Αύριο το πρωί θα πάμε στην αγορά με τον αδελφό μου."),
        ("cp1255", "מחר בבוקר נלך לשוק עם אחי הגדול."),
        ("cp1256", "سنذهب إلى السوق صباح الغد مع أخي."),
        ("cp874", "พรุ่งนี้เช้าเราจะไปตลาดกับพี่ชาย"),
    ],
)
def test_windows_encodings(read, encoding, text):
    content = f"We go to the market.\t{text}\n" * 5
    assert read("a.tsv", content.encode(encoding)).rows[0].target == text


@pytest.mark.parametrize("target", ["Schöne Grüße.", "Привет всем.", "大家好。"])
@pytest.mark.parametrize("line", [1, 20, 41])
def test_a_stray_byte_in_utf8_is_named(read, target, line):
    lines = [f"Greeting {n}.\t{target}\n".encode() for n in range(40)]
    lines.insert(line - 1, b"The rose.\tDer Ros\xe9.\n")
    with pytest.raises(CorpusError, match=f"line {line} is not UTF-8"):
        read("a.tsv", b"".join(lines))


def test_a_very_long_line_is_a_row(read):
    long = "word, " * 50_000 + "end"
    assert read("a.csv", table([*PAIRS, ("Long.", long)])).rows[-1].target == long


def test_options_settle_what_cannot_be_known(read):
    content = "links\trechts\nGrüße\tgreetings\n".encode("cp1252")
    corpus = read("a.tsv", content, encoding="cp1252", header=True, columns="2,1")
    assert texts(corpus) == [("greetings", "Grüße")]
    assert texts(read("a.tsv", "it\tes\n", header=False)) == [("it", "es")]
    with pytest.raises(CorpusError, match="no column 'fr': the columns are 'de', 'en'"):
        read("a.tsv", "de\ten\na\tb\n", columns="de,fr")


def test_an_empty_cell_is_reported_and_keeps_its_number(read):
    corpus = read("a.tsv", "a\tb\nc\t\ne\tf\n")
    assert [row.number for row in corpus.rows] == [1, 3]
    assert [(row.number, row.source) for row in corpus.incomplete] == [(2, "c")]
    assert "target: 1," in corpus.notes[0] and "line 2" in corpus.notes[0]


def test_plain_text_keeps_commas_quotes_and_separators(read):
    lines = ['"Well, yes", she said.', "One\u2028line, still."]
    assert texts(read("a.txt", "\n\n".join(lines))) == [(None, line) for line in lines]
    assert texts(read("a.tsv", CLEAN, paired=False)) == [(None, t) for _, t in PAIRS]


def test_aligned_files(tmp_path):
    (tmp_path / "a.de").write_text("eins\n\ndrei\nvier\n\n")
    (tmp_path / "a.en").write_text("one\ntwo\nthree\r\nfour", encoding="utf-16")
    corpus = read_corpus(tmp_path / "a.de", tmp_path / "a.en")
    assert texts(corpus) == [("eins", "one"), ("drei", "three"), ("vier", "four")]
    assert "line 2" in corpus.notes[0]
    (tmp_path / "a.en").write_text("one\ntwo\n")
    with pytest.raises(CorpusError, match=r"has 4 lines .* has 2"):
        read_corpus(tmp_path / "a.de", tmp_path / "a.en")


def test_chats(read):
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    (row,) = read("a.jsonl", jsonl([{"conversations": turns}])).rows
    assert row.messages == (Message("user", "Hi"), Message("assistant", "Hello"))
    assert (row.source, row.target) == ("Hi", "Hello")


CELL = st.text('ab ,;"\t\n好', max_size=8).map(lambda text: text.strip() + "x")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(CELL, CELL), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_a_csv_writer_wrote_reads_back(read, pairs, delimiter, quoting):
    content = table([("source", "target"), *pairs], delimiter=delimiter, quoting=quoting)
    try:
        assert texts(read("a.tsv" if delimiter == "\t" else "a.csv", content)) == pairs
    except CorpusError as error:
        # A line break in a cell can look exactly like two stray quotes.
        assert "may be one row in quotes" in str(error)


@settings(max_examples=600, derandomize=True, deadline=None)
@given(
    st.sampled_from(sorted(SAME)),
    st.lists(st.tuples(st.integers(0, 400), st.integers(0, 9), st.binary(max_size=4)), max_size=4),
    st.sampled_from([None, True, False]),
)
def test_damaged_files_give_rows_or_a_corpus_error(read, name, edits, paired):
    content = SAME[name]
    data = bytearray(content.encode() if isinstance(content, str) else content)
    for start, length, new in edits:
        data[start : start + length] = new
    try:
        corpus = read(name, bytes(data), paired=paired)
    except CorpusError as error:
        assert name in str(error)
    else:
        assert all(row.target.encode() for row in corpus.rows)
