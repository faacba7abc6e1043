import json

import pytest
from click.testing import CliRunner

import analyze
from analyze.checks import diagnosis
from analyze.checks.catalog import FILES
from analyze.checks.evidence import CannotRun
from analyze.checks.extent import Extent
from analyze.checks.findings import CATEGORY_TITLES
from analyze.checks.rule import Detection, Fix, Passed, Verified, check
from analyze.cli import main
from dumper import Dumper
from reports.locale import tr
from reports.markdown import to_markdown
from tests.analyze.checks import helpers

SAID = tr("said")
FAULT = Detection(SAID, Extent(1, 1, 1, 1))


def with_checks(monkeypatch, *outcomes, fix=SAID):
    def detector(outcome):
        def detect(evidence):
            if isinstance(outcome, CannotRun):
                raise outcome
            return outcome

        return detect

    checks = [check(f"c{n}", SAID, fix)(detector(item)) for n, item in enumerate(outcomes)]
    monkeypatch.setattr(diagnosis, "CHECKS", checks)
    monkeypatch.setattr(diagnosis, "BY_CATEGORY", {"loss": checks})


def run(*arguments):
    return CliRunner().invoke(main, ["check", "--no-cache", *map(str, arguments)])


@pytest.mark.parametrize(
    ("outcomes", "state", "options"),
    [
        ([Verified(), None, CannotRun(SAID)], "proven", ()),
        ([Verified(), Passed("audit=True")], "watched", ("audit=True",)),
        ([Verified(), CannotRun(SAID, "model=")], "watched", ("model=",)),
        ([None], "watched", ()),
        ([CannotRun(SAID, "model=")], "unchecked", ("model=",)),
        ([Verified(), FAULT], "broken", ()),
    ],
)
def test_a_category_has_the_state_proven_only_if_no_option_would_show_more(
    tmp_path, monkeypatch, outcomes, state, options
):
    with_checks(monkeypatch, *outcomes)
    (promise,) = helpers.check(helpers.record(tmp_path, steps=1)).promises
    assert (promise.state, promise.options) == (state, options)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "loop"),
        ({"trainer": "Lightning"}, "loop"),
        ({"trainer": "Seq2SeqTrainer"}, "trainer"),
        ({"trainer": "Mine", "packing": False}, "trl"),
    ],
)
def test_a_fix_is_in_the_trainers_words(tmp_path, monkeypatch, settings, words):
    with_checks(monkeypatch, FAULT, fix=Fix(*(tr(x) for x in ("loop", "trainer", "trl"))))
    (finding,) = helpers.check(helpers.record(tmp_path, steps=1, settings=settings)).findings
    assert finding.fix.en == words


def test_an_all_clear_says_what_it_covers(tmp_path):
    helpers.record(tmp_path, tokenizer=None)
    promises = {
        item["name"]: item for item in json.loads(run(tmp_path, "--json").stdout)["promises"]
    }
    assert {*promises, "objective"} == set(CATEGORY_TITLES) == set(FILES)
    assert (promises["data"]["state"], promises["resume"]["state"]) == ("watched", "unchecked")
    assert "tokenizer=" in promises["data"]["options"]
    opening = to_markdown(analyze.build_report(analyze.load(tmp_path), text=False)._document).text
    for text in (run(tmp_path).stdout, opening):
        assert "Data: no problem found" in text and "tokenizer=" in text
        assert "Training signal" not in text and "Resuming" not in text


def test_a_scored_corpus_is_not_judged_as_a_training_run(tmp_path):
    def double_in_one_batch(ids, step, rng):
        return [helpers.BOS, *ids] if step == 2 else ids

    helpers.record(tmp_path, double_in_one_batch, loss=None, steps=3, split="corpus")
    text = run(tmp_path, "--verbose").stdout
    assert "16 of the 48 examples" in text and "Data: no problem found" in text
    for unwanted in ("Weight updates", "Loss computation", "Stability", "training step", "audit="):
        assert unwanted not in text


def test_only_the_defects_that_were_found_are_listed(tmp_path):
    def placeholder(ids, step, rng):
        return [helpers.BOS, len(helpers.PIECES) - 1, helpers.EOS]

    helpers.record(tmp_path, placeholder, tokenizer=[*helpers.PIECES[:-1], "{{name}}"], steps=1)
    (found,) = (f for f in helpers.check(tmp_path).findings if f.code == "template-debris")
    assert found.message.en.endswith("training: answers with an unfilled placeholder (16).")


def test_checks_that_could_not_run_take_one_line_unless_asked_for(tmp_path):
    skipped = helpers.check(helpers.record(tmp_path, tokenizer=None)).skipped
    codes = {item.code for item in skipped} - {"resume-broken"}  # it was never resumed
    brief, verbose = run(tmp_path).stdout, run(tmp_path, "--verbose").stdout
    assert f"{len(codes)} checks could not run" in brief
    assert all(code in verbose and code not in brief for code in codes)


@pytest.mark.parametrize(
    ("outcomes", "line"),
    [
        ([None, CannotRun(SAID)], "no problem found"),
        ([FAULT, None, FAULT], "2 problems"),
        ([CannotRun(SAID)], "not checked, because said"),
    ],
)
def test_a_category_reads_plainly(tmp_path, monkeypatch, outcomes, line):
    with_checks(monkeypatch, *outcomes)
    assert f"Loss computation: {line}" in run(helpers.record(tmp_path, steps=1)).stdout


@pytest.mark.parametrize("harmed", [1, 3, 4])
@pytest.mark.parametrize("gone", [True, False])
def test_a_dump_with_lost_files_is_not_clear(tmp_path, monkeypatch, harmed, gone):
    record = Dumper.record
    monkeypatch.setattr(
        Dumper, "record", lambda self, *a, **k: (record(self, *a, **k), self.flush())
    )
    files = sorted(helpers.record(tmp_path, steps=4).rglob("records-*"))
    assert len(files) == 4
    for file in files[:harmed]:
        file.unlink() if gone else file.write_bytes(b"damaged")
    result = run(tmp_path, "--strict")
    assert result.exit_code == 2
    assert ("No verdict" in result.stdout) == (harmed > 2)
    assert ("no problem found" in result.stdout) == (harmed < 2)
    assert helpers.check(tmp_path).fails()


@pytest.mark.parametrize(
    ("code", "options"),
    [
        # Nothing says that the tokenizer adds BOS, or which id is EOS, or what the loss counts.
        ("bos-missing", {"row": helpers.strip_bos}),
        ("eos-masked", {"batch": helpers.mask_eos, "tokenizer": None, "special_ids": None}),
        ("padding-in-loss", {"batch": lambda t, _: t.update(labels=t["input_ids"]), "loss": None}),
        ("text-garbled", {"tokenizer": [x.replace("secret", "&amp;") for x in helpers.PIECES]}),
    ],
)
def test_what_rests_on_a_guess_is_only_suspected(tmp_path, code, options):
    (finding,) = helpers.check(helpers.record(tmp_path, steps=4, **options)).findings
    assert (finding.code, finding.confirmed) == (code, False)
