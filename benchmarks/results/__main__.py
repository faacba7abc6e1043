"""Train healthy runs and runs with a bad result, check their dumps, and print the table.

    python -m benchmarks.results $DATA --seed 1

Runs that are already there are kept, so the benchmark can be stopped and taken up again.
"""

import argparse
import json
import re
import shutil
import sys
import time
from pathlib import Path

import torch
import transformers

import analyze
from benchmarks.faults.corpora import SUITES, public
from benchmarks.faults.training import Workshop
from benchmarks.results.runs import RUNS, Run
from benchmarks.results.training import train

CODES = ("not-learning", "overfitting", "forgetting", "chosen-falling")
_LOSSES = "unseen-loss.json"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of Tatoeba, TICO-19 and Dolly")
    parser.add_argument("--suite", choices=SUITES, default="report")
    parser.add_argument("--seed", type=int, help="default: 1 to report, 2 to calibrate")
    parser.add_argument("--dumps", type=Path, default=Path("out/results"))
    parser.add_argument("--only", default="", help="only runs whose name matches this pattern")
    parser.add_argument("--tiny", action="store_true", help="leave out the pretrained models")
    options = parser.parse_args()
    seed = SUITES.index(options.suite) + 1 if options.seed is None else options.seed
    dumps = options.dumps / f"{options.suite}-{seed}"
    runs = [run for run in RUNS if re.search(options.only, run.slug)]
    runs = [run for run in runs if not (options.tiny and run.pretrained)]
    torch.set_num_threads(1)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    workshop = Workshop(public(options.data, options.suite), seed)
    for run in runs:
        folder, started = dumps / run.slug, time.process_time()
        if not (folder / _LOSSES).exists():
            shutil.rmtree(folder, ignore_errors=True)
            losses = train(workshop, run, folder / "dumps")
            (folder / _LOSSES).write_text(json.dumps(losses))
            print(f"{time.process_time() - started:5.1f} s  {run.slug}", file=sys.stderr)
    print(table(runs, dumps))


def table(runs: list[Run], dumps: Path) -> str:
    """Each run's warnings, and how many runs of each kind were judged correctly."""
    lines = ["| Run | Expected | Loss on unseen rows | Warnings | Not checked |", "|---" * 5 + "|"]
    found: dict[Run, set[str]] = {}
    for run in runs:
        diagnosis = analyze.diagnose(analyze.load(dumps / run.slug / "dumps", cache=False))
        found[run] = {finding.code for finding in diagnosis.problems}
        before, after = json.loads((dumps / run.slug / _LOSSES).read_text())
        skipped = [item.code for item in diagnosis.skipped if item.code in CODES]
        cells = [run.name, run.code or "", f"{before:.3f} to {after:.3f}"]
        lines.append(
            f"| {' | '.join([*cells, ', '.join(sorted(found[run])), ', '.join(skipped)])} |"
        )
    healthy = [run for run in runs if not run.code]
    alarms = sum(not found[run].isdisjoint(CODES) for run in healthy)
    lines += ["", f"- Healthy runs with any of the four warnings: {alarms} of {len(healthy)}."]
    for code in CODES:
        named = [code in found[run] for run in runs if run.code == code]
        lines.append(f"- `{code}`: {sum(named)} of {len(named)} found.")
    return "\n".join(lines)


if __name__ == "__main__":
    main()
