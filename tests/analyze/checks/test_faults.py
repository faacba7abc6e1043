"""The quick part of the benchmark: really trained, on generated text."""

from dataclasses import replace
from pathlib import Path

import pytest

from analyze.checks.catalog import CODES
from benchmarks.faults.broken import broken
from benchmarks.faults.corpora import generated
from benchmarks.faults.healthy import healthy
from benchmarks.faults.table import alarms, is_named
from benchmarks.faults.training import Workshop
from tests.analyze.checks.helpers import check

RECIPES = {recipe.slug: recipe for recipe in [*broken(), *healthy()]}
SHORT = {"steps": 4, "every": 1}
# A run, and what is changed to make it quick or to suit the generated text.
QUICK = {
    "labels-shifted-twice--causal-loss-on-seq2seq": SHORT,
    "labels-shifted-twice--a-tenth-of-rows-no-tokenizer": {"steps": 8, "every": 1},
    "labels-not-shifted--the-loss-does-not-shift": SHORT,
    "decoder-start-missing--no-tokenizer": SHORT,
    "answer-visible--decoder-without-a-mask": {"steps": 200, "rate": 6e-3, "dropout": 0},
    "eos-masked--two-turns-left-padding": SHORT,
    "padding-in-loss--pad-left-in-the-labels": SHORT,
    "no-targets--masked-lm-half-of-rows": SHORT,
    "prompt-in-loss--chatml": SHORT,
    "loss-mask-misplaced--starts-late": SHORT,
    "loss-mask-misplaced--separator-token-mid-run": SHORT | {"onset": 3},
    "attention-mask-wrong--holes-at-eos": SHORT,
    "masked-lm-targets--unmasked-tokens-stay": SHORT,
    "bos-doubled--template-and-tokenizer": SHORT,
    "bos-missing--stripped": SHORT,
    "eos-missing--never-appended": SHORT,
    "special-token-as-text--endoftext-in-pieces": SHORT,
    "targets-truncated--cut-then-eos-is-added": SHORT,
    "token-not-learned--frozen-row-from-scratch": {"steps": 100, "dropout": 0},
    "tokenizer-mismatch--labels-in-the-source-s-pieces": SHORT,
    "unknown-tokens--a-tenth-in-another-script": {"steps": 8, "every": 1},
    "language-tag--last-instead-of-first": SHORT,
    "language-tag--the-source-s-tag-on-the-target": SHORT,
    "pairs-unrelated--all-rows": {"steps": 8, "every": 1},
    "text-garbled--entities": SHORT,
    "template-debris--a-list": SHORT,
    "data-repeated--four-workers": {"steps": 24, "every": 100},
    "data-repeated--two-ranks": SHORT,
    "data-repeated--a-resume-replays": {"steps": 16, "restart": 7, "every": 100},
    "data-not-shuffled--sorted-file": {"steps": 32, "every": 100, "rows": 300},
    "non-finite--logits-overflow-mid-run": {"steps": 8, "onset": 6},
    "learning-rate-zero--zero-throughout": {"steps": 8},
    "weights-frozen--optimizer-holds-copies": {"steps": 8},
    "predictions-collapsed--masked-lm-rate-0-1": {"steps": 32, "every": 100},
    "source-ignored--no-dropout": {"steps": 16, "every": 100},
    "loss-mismatch--divided-twice": SHORT,
    "healthy--pad-is-eos-and-unk-masked-by-position-no-bos": {"steps": 32, "every": 100},
    "healthy--chinese-chunks-that-cut-characters": SHORT,
    "healthy--very-long-documents": SHORT,
    "healthy--html-data": SHORT,
    "healthy--left-padding-pad-is-bos": SHORT,
    "healthy--packed-with-positions": SHORT,
    "healthy--sampled-with-replacement": {"steps": 24, "every": 100},
    "healthy--untrained-tied-embeddings": SHORT,
    "healthy--another-stop-token": SHORT,
    "healthy--supervised-role-headers": SHORT,
    "healthy--json-answers": SHORT,
    "healthy--dpo": SHORT,
    "healthy--dialogue": {"steps": 8, "every": 1},
    "healthy--no-dropout": {"steps": 16, "every": 100},
    "healthy--mbart-25-tags-last": SHORT,
    "healthy--masked-lm-on-short-rows": {"steps": 32},
}


@pytest.fixture(scope="module")
def workshop():
    return Workshop(generated(seed=3), seed=3)


@pytest.mark.parametrize("slug", QUICK)
def test_a_run_is_named_by_its_fault_and_by_nothing_else(workshop, tmp_path, slug):
    recipe = replace(RECIPES[slug], **QUICK[slug])
    workshop.train(recipe, tmp_path)
    findings = check(tmp_path).findings
    assert is_named(recipe, findings) if recipe.code else findings == ()
    assert alarms(recipe, findings) == []


def test_the_benchmark_has_two_variants_of_every_kind_and_the_quick_part_one():
    kinds = [recipe.code for recipe in broken()]
    tests = Path(__file__).parents[1]
    files = [*tests.glob("checks/rules/test_*.py"), tests / "report" / "test_summary.py"]
    tested = "".join(path.read_text("utf-8") for path in files)
    benchmarked = {code for code in CODES if f'"{code}"' not in tested}
    assert all(kinds.count(code) >= 2 for code in benchmarked)
    assert {RECIPES[slug].code for slug in QUICK} >= {*benchmarked, None}
