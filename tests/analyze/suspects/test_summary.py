from functools import partial

import analyze
from analyze.suspects import summary
from tests.analyze.suspects.helpers import make_pairs, record


def test_the_latest_examples_are_scored_with_their_earlier_occurrences(tmp_path, monkeypatch):
    early, late = make_pairs(400)[:300], make_pairs(400)[300:]
    dump = analyze.load(record(tmp_path, late + early + late))
    monkeypatch.setattr(summary, "_TOKENS", 3_000)
    found = summary.summarize(dump)
    assert 40 < found.examples.height < 100
    assert set(found.examples["example_id"]) <= {pair.id for pair in late}
    assert set(found.examples["sightings"]) == {2}
    assert (found.reliability.examples, found.reliability.share_seen) == (400, 1)


def test_a_part_of_the_dump_is_not_reported_as_all_that_was_recorded(tmp_path, monkeypatch):
    dump = analyze.load(record(tmp_path, make_pairs(400)))
    monkeypatch.setattr(summary, "sample", partial(summary.sample, targets=1_000))
    reliability = summary.summarize(dump).reliability
    assert reliability.examples < 400
    assert reliability.share_seen is None and not reliability.partial
