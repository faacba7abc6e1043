"""Reproduce each report and its healthy twin, and print what `check` and `verify` say of them.

    python -m benchmarks.first_try $DATA first-try

Base models and runs that are already in the folder are kept. Delete a run to record it again.
"""

import argparse
import csv
import functools
from pathlib import Path
from typing import Any

import torch
import transformers

import analyze
from benchmarks.first_try import serving, training
from benchmarks.first_try.bench import Bench

CASES = vars(training) | vars(serving)


@functools.cache  # many reports share a twin
def check_and_verify(bench: Bench, run: Path, served: Any) -> list[str]:
    """One line for each finding, and one for the verdict."""
    dump = analyze.load(run / "dumps", cache=False)
    findings = analyze.diagnose(dump).findings
    lines = [f"check: {item.severity} {item.code}: {item.message}" for item in findings]
    tokenizer = None if isinstance(served, Path) else bench.tokenizer()
    try:
        result = analyze.verify(served, dump, tokenizer)
    except analyze.RanklensError as error:
        return [*lines, f"verify: cannot decide: {error}"]
    lines.append(f"verify: {result.verdict}")
    return lines + [f"verify: {item.code}: {item.message}" for item in result.findings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of tatoeba-en-de.tsv and dolly.jsonl")
    parser.add_argument("folder", type=Path, help="where to keep the models and dumps")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="names from reports.tsv")
    parser.add_argument("--metrics-only", action="store_true", help="run neither check nor verify")
    options = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    bench = Bench(options.data, options.folder)
    with Path(__file__).with_name("reports.tsv").open(encoding="utf-8") as file:
        names = [report["name"] for report in csv.DictReader(file, delimiter="\t")]
    for name in options.only or names:
        for side in ("broken", "twin"):
            outcome = CASES[name.replace("-", "_")](bench, side == "broken")
            print(f"{name}, {side}: {outcome.metric} {outcome.value:.3f}", flush=True)
            if not options.metrics_only:
                for line in check_and_verify(bench, outcome.run, outcome.served):
                    print(f"    {line}", flush=True)


if __name__ == "__main__":
    main()
