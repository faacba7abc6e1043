import numpy as np
import polars as pl

import analyze
from analyze.suspects.occurrences import COLUMNS, ExampleDecoder, read_occurrences
from analyze.suspects.text_signals import TextBaseline
from tests.analyze.suspects import helpers as toy


def test_a_pair_is_not_evidence_for_itself(tmp_path):
    a, b, c = toy.SOURCE, toy.SOURCE + 2, toy.SOURCE + 4
    words = [(a, a)] * 20 + [(b, b)] * 20 + [(a, b), (c, c)]
    pairs = [
        toy.Pair(str(n), [s, s + 1], [t + toy.WORDS, t + toy.WORDS + 1])
        for n, (s, t) in enumerate(words)
    ]
    dump = analyze.load(toy.record(tmp_path, pairs))
    seen = read_occurrences(pl.concat(dump.read(columns=COLUMNS)), ExampleDecoder.of(dump))
    signals = TextBaseline.fit(seen, np.ones(len(pairs), bool)).signals(seen)
    usual, misaligned, unique = signals["source_odds"][[0, 40, 41]]
    assert usual < 0 < misaligned
    assert unique == 0
