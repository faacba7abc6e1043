"""SentencePiece's files, and fairseq's batches and numbering."""

import random
from collections import Counter
from itertools import pairwise
from types import SimpleNamespace

import polars as pl
import pytest
import sentencepiece
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

import analyze
from dumper import Dumper, DumperWarning
from dumper.vocabulary.segmentation import count_impossible_pairs
from dumper.vocabulary.table import Vocabulary
from examples.translator import synthetic

PAIRS = [(pair.source, pair.target) for pair in synthetic.generate(300)]
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>"]
PAD, EOS, ROWS = 1, 2, 8


@pytest.fixture(scope="module", params=["unigram", "bpe"])
def prefix(request, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("pieces") / "pieces"
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(text for pair in PAIRS for text in pair), model_prefix=prefix,
        model_type=request.param, vocab_size=200, character_coverage=1.0, minloglevel=2,
        user_defined_symbols=["<2de>"],
    )  # fmt: skip
    return prefix


@pytest.fixture(scope="module")
def model(prefix):
    return sentencepiece.SentencePieceProcessor(model_file=f"{prefix}.model")


def own_order(model):
    return model.id_to_piece(list(range(len(model))))


def by_frequency(model):
    """As fairseq-preprocess builds its dictionary."""
    counts = Counter(p for pair in PAIRS for text in pair for p in model.encode(text, out_type=str))
    return [*SPECIALS, *(piece for piece, _ in counts.most_common())]


def fairseq_batch(model, tokens):
    def padded(side, start=(), end=(EOS,), **where):
        rows = (map(tokens.index, model.encode(pair[side], out_type=str)) for pair in PAIRS[:ROWS])
        rows = [torch.tensor([*start, *row, *end]) for row in rows]
        return pad_sequence(rows, True, PAD, **where)

    inputs = {"src_tokens": padded(0, padding_side="left")}
    inputs["prev_output_tokens"] = padded(1, start=[EOS], end=[])
    return {"id": torch.arange(ROWS) + 70, "net_input": inputs, "target": padded(1), "ntokens": 1}


def recorded(folder, tokenizer, batch, width, with_loss=False):
    labels = batch.get("target", batch.get("labels"))
    logits = torch.randn(*labels.shape, width, generator=torch.Generator().manual_seed(0))
    loss = cross_entropy(logits.mT, labels, ignore_index=PAD, reduction="sum")
    with Dumper(folder / "dump", tokenizer, task="seq2seq", strict=True) as dump:
        dump.record(1, batch, (logits, {"attn": []}), loss=loss if with_loss else None)
    return analyze.load(folder / "dump")


def assert_shows_the_text(dump):
    rows = dump.records.sort("row").collect()
    texts = [
        tuple(dump.vocabulary.decode([i for i in row[key] if i > EOS]) for key in keys)
        for row in rows.iter_rows(named=True)
        for keys in [("input_ids", "labels")]
    ]
    assert texts == PAIRS[:ROWS]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["processor", ".model", ".vocab"])
@pytest.mark.parametrize("is_offset", [False, True])
def test_sentencepiece_in_each_form_and_order(tmp_path, prefix, model, form, is_offset):
    tokens = [*SPECIALS, *own_order(model)[3:]] if is_offset else own_order(model)
    tokenizer = model if form == "processor" else f"{prefix}{form}"
    dump = recorded(tmp_path, tokenizer, fairseq_batch(model, tokens), len(tokens))
    assert_shows_the_text(dump)
    assert list(dump.vocabulary.role_ids("eos")) == [EOS]
    assert list(dump.vocabulary.role_ids("unk")) == [3 if is_offset else 0]


@pytest.mark.parametrize("shape", ["fairseq", "fairseq of the same size", "plain"])
def test_another_numbering_is_never_shown_as_text(tmp_path, model, shape):
    tokens = by_frequency(model)
    batch = fairseq_batch(model, tokens)
    if shape == "plain":
        batch = {"input_ids": batch["net_input"]["src_tokens"], "labels": batch["target"]}
    width = len(model) + (shape != "fairseq of the same size")
    with pytest.warns(DumperWarning, match="toolkit's vocabulary"):
        dump = recorded(tmp_path, model, batch, width)
    assert dump.vocabulary.decode([20, 21]) == "⟨id 20⟩ ⟨id 21⟩"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", ["object", "file"])
def test_a_fairseq_batch_with_its_dictionary(tmp_path, model, form):
    tokens = by_frequency(model)
    (tmp_path / "dict.de.txt").write_text("".join(f"{token} 1\n" for token in tokens[4:]))
    dictionary = SimpleNamespace(symbols=tokens) if form == "object" else tmp_path / "dict.de.txt"
    batch = fairseq_batch(model, tokens)
    dump = recorded(tmp_path, dictionary, batch, len(tokens), with_loss=form == "object")
    assert_shows_the_text(dump)
    assert set(dump.records.collect()["example_id"]) == set(map(str, range(70, 70 + ROWS)))
    assert dump.tokens.select(pl.len()).collect().item() == (batch["target"] != PAD).sum()
    assert [f.code for f in analyze.diagnose(dump).findings if f.severity != "note"] == []


@settings(max_examples=25)
@given(seed=st.integers())
def test_no_text_gives_an_impossible_pair(prefix, model, seed):
    draw = random.Random(seed)
    ids = model.encode("".join(draw.choices(own_order(model), k=30)).replace("▁", " "))
    side = Vocabulary(f"{prefix}.vocab", None, None, {}).target
    assert count_impossible_pairs(pairwise(ids), side.pieces, side.scores) == 0


@pytest.mark.parametrize(
    ("name", "content"),
    [("counts.vocab", "▁the\t120\n"), ("dict.txt", "the\n"), ("pieces.model", "text")],
)
def test_a_file_of_another_kind_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name} is not a valid"):
        Vocabulary(tmp_path / name, None, None, {})
