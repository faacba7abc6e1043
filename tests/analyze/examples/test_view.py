"""However a batch spells an example, every feature reads the same one."""

import numpy as np
import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import analyze
from analyze.dump.ragged import Ragged
from analyze.examples.alignment import RecordDecoder, text_offsets
from analyze.examples.decoded import decode_examples
from analyze.examples.passages import PassageDecoder
from analyze.examples.ranks import BANDS, BUCKETS, ranks_of
from analyze.examples.rows import preview_rows
from tests.analyze.helpers import open_dumper
from tests.analyze.suspects.helpers import ranking_of

PIECES = ["<pad>", "</s>", "▁User:", "▁Assistant:", *(f"▁w{number}" for number in range(12))]
PAD, EOS, USER, ASSISTANT, W = range(5)


def write(path, rows, shift=True, left=False, mask=True, by="labels"):
    """Record rows of (ids, how many of them are prompt)."""
    width = max(len(ids) for ids, _ in rows) + 1

    def padded(lists):
        fills = ([PAD] * (width - len(row)) for row in lists)
        pairs = zip(lists, fills, strict=True)
        return torch.tensor([fill + row if left else row + fill for row, fill in pairs])

    ids = padded([ids for ids, _ in rows])
    learned = padded([[at >= prompt for at in range(len(ids))] for ids, prompt in rows]).bool()
    fed, taught = (np.s_[:], np.s_[:]) if shift else (np.s_[:, :-1], np.s_[:, 1:])
    if not shift:
        learned[:, 1:] &= ids[:, :-1] != PAD
    batch = {"input_ids": ids[fed], "labels": ids.masked_fill(~learned, -100)[taught]}
    if by == "loss_mask":
        batch |= {"labels": ids[taught], "loss_mask": learned[taught]}
    if mask:
        batch["attention_mask"] = ids[fed] != PAD
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(*batch["labels"].shape, len(PIECES), generator=generator)
    specials = {"pad": PAD, "eos": EOS}
    with open_dumper(path, PIECES, task="causal", shift=shift, special_ids=specials) as dumper:
        dumper.record(1, batch, logits, example_ids=range(len(rows)))
    return analyze.load(path)


def words(ids):
    return " ".join(PIECES[id_][1:] for id_ in ids if id_ != EOS)


WORDS = st.integers(W, len(PIECES) - 1)
PAIRS = st.tuples(
    st.just([]) | st.lists(WORDS, min_size=2, max_size=4), st.lists(WORDS, min_size=1, max_size=4)
)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    pairs=st.lists(PAIRS, min_size=1, max_size=3),
    spelling=st.tuples(*[st.booleans()] * 3, st.sampled_from(["labels", "loss_mask"])),
)
def test_every_reader_finds_the_same_prompt_and_answer(tmp_path_factory, pairs, spelling):
    rows = [([*prompt, *answer, EOS], len(prompt)) for prompt, answer in pairs]
    dump = write(tmp_path_factory.mktemp("dump"), rows, *spelling)
    records = dump.records.collect()
    aligned = RecordDecoder.of(dump).align(records)
    source, text, _ = aligned.sides(aligned.answer)
    assert list(zip(source.to_list(), text.to_list(), strict=True)) == pairs
    labels = Ragged.of(records["label_id"]).values
    assert aligned.tokens.values[aligned.targets].tolist() == labels.tolist()

    whole = [ids for ids, _ in rows]
    assert text_offsets(aligned).texts == [*map(words, whole)]
    assert [row.text for row in preview_rows(dump).all_rows] == whole
    assert [[t.id for t in e.tokens] for e in decode_examples(dump, records)] == whole
    parts = [[part.text for part in passage.parts] for passage in PassageDecoder.of(dump)(records)]
    assert parts == [[words(side) for side in pair if side] for pair in pairs]


@pytest.mark.parametrize("shift", [True, False])
@pytest.mark.parametrize("prompt_in_loss", [False, True])
def test_suspects_know_the_whole_prompt(tmp_path, shift, prompt_in_loss):
    random = np.random.default_rng(0)
    sides = random.integers(W, len(PIECES), (30, 2, 3)).tolist()
    pairs = [([USER, *question, ASSISTANT], answer) for question, answer in sides]
    rows = [([*p, *answer, EOS], 0 if prompt_in_loss else len(p)) for p, answer in pairs]
    found = ranking_of(write(tmp_path, rows, shift)).sort(pl.col("example_id").cast(int))
    assert found["source", "text"].rows() == [tuple(map(words, pair)) for pair in pairs]


def test_ties_count_against_a_label_and_every_rank_has_one_band():
    records = pl.DataFrame({"label_rank": [[1, 1, None], None], "label_ties": [[0, 4, None], None]})
    assert ranks_of(records).to_list() == [1, 5, None]
    bands = pl.DataFrame({"rank": range(1, 1_200)}).select(**BANDS)
    assert (bands.sum_horizontal() == 1).all()
    assert bands.sum().row(0) == (1, 2, 7, 90, 900, 199)
    assert BUCKETS == {
        **{"rank_1": "1", "rank_2_3": "2–3", "rank_4_10": "4–10", "rank_11_100": "11–100"},
        **{"rank_101_1000": "101–1,000", "rank_beyond": ">1,000"},
    }
