"""Reproduce each report and its healthy twin, check their dumps, and print the table.

    python -m benchmarks.first_try $DATA --dumps first-try-dumps

Dumps that are already there are kept, so the benchmark can be stopped and taken up again.
"""

import argparse
import shutil
import sys
from pathlib import Path

import torch
import transformers

import analyze
from analyze.checks.diagnosis import diagnose
from benchmarks.faults.corpora import public
from benchmarks.faults.training import Workshop
from benchmarks.first_try import data, objective, updates
from benchmarks.first_try.bench import Bench, Report

REPORTS = [*data.REPORTS, *objective.REPORTS, *updates.REPORTS]
SIDES = ("broken", "twin")


def reproduce(report: Report, side: str, workshop: Workshop, dumps: Path) -> float:
    """The run's figure, which is written last and so marks its dump as whole."""
    path = dumps / f"{report.name}--{side}"
    figure = path.with_suffix(".figure")
    if not figure.exists():
        shutil.rmtree(path, ignore_errors=True)
        figure.write_text(str(report.run(Bench(workshop, path, side == "broken"))))
        print(path.name, figure.read_text(), file=sys.stderr)
    return float(figure.read_text())


def said(path: Path) -> str:
    findings = diagnose(analyze.load(path, cache=False)).findings
    return ", ".join(f"{item.severity} `{item.code}`" for item in findings) or "nothing"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of Tatoeba, TICO-19 and Dolly")
    parser.add_argument("--dumps", type=Path, default=Path("first-try-dumps"))
    parser.add_argument("--only", default="", help="only reports whose name holds this")
    options = parser.parse_args()
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    workshop = Workshop(public(options.data, "report"), seed=1)
    print("| Report | Metric | Broken | Twin | Findings: broken | Findings: twin |")
    print("|---|---|--:|--:|---|---|")
    for report in (report for report in REPORTS if options.only in report.name):
        cells = [f"[{report.name}]({report.address})", report.figure]
        cells += [f"{reproduce(report, side, workshop, options.dumps):.3g}" for side in SIDES]
        cells += [said(options.dumps / f"{report.name}--{side}") for side in SIDES]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
