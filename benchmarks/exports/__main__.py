"""Fine-tune, export in right and wrong ways, verify each export, and print the tables.

    python -m benchmarks.exports $DATA --work out/exports

Runs and results that are already there are kept, so the benchmark can be stopped and continued.
"""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers

import analyze
from benchmarks.exports.cases import CHAT_CASES, TRANSLATOR_CASES, Case
from benchmarks.exports.training import Run, train_chat_model, train_translator
from benchmarks.faults.corpora import SUITES

MODELS = {
    "SmolLM2-135M": (train_chat_model, CHAT_CASES),
    "t5-small": (train_translator, TRANSLATOR_CASES),
}
_COLUMNS = ("kept", "mean_difference", "same_top_token", "loss")


def verify_case(case: Case, run: Run) -> dict[str, Any]:
    """The JSON of `analyze verify`, and the processor seconds that it took."""
    file = run.folder / f"{case.name}.json"
    if not file.exists():
        with tempfile.TemporaryDirectory(dir=run.folder) as folder:
            export = case.export(run, Path(folder))
            start = sum(os.times()[:4])
            try:
                result = analyze.verify(export, run.dump).to_data()
            except analyze.RanklensError as error:
                result = {"verdict": "exit 2", "error": str(error), "findings": [], "step": None}
            file.write_text(json.dumps(result | {"seconds": sum(os.times()[:4]) - start}))
    return json.loads(file.read_text())


def table_row(case: Case, result: dict[str, Any]) -> str:
    codes = [finding["code"] for finding in result["findings"]]
    passes = result["verdict"] in ("same", "close") and result["step"] == case.step
    is_right = codes == [case.code] if case.code else passes
    figures = [(result.get("weights") or {}).get(name) for name in _COLUMNS]
    cells = [
        case.name,
        result["verdict"],
        ", ".join(f"{finding['code']} ({finding['cause']})" for finding in result["findings"]),
        "" if case.code is None else "yes" if is_right else "**no**",
        str(result["step"] or ""),
        *("" if value is None else f"{value:.3f}" for value in figures),
        f"{result['seconds']:.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of Tatoeba, TICO-19 and Dolly")
    parser.add_argument("--work", type=Path, default=Path("out/exports"))
    parser.add_argument("--suite", choices=SUITES, default="report")
    parser.add_argument("--only", default="", help="only cases whose model or name contains this")
    options = parser.parse_args()
    torch.set_num_threads(1)
    os.environ.update(OMP_NUM_THREADS="1", LLAMA_ARG_THREADS="1")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for model, (train, cases) in MODELS.items():
        if not (chosen := [case for case in cases if options.only in f"{model} {case.name}"]):
            continue
        run = Run(options.work / options.suite / model, options.data, options.suite)
        if not (finished := run.folder / "trained").exists():
            shutil.rmtree(run.folder, ignore_errors=True)
            train(run)
            finished.touch()
        print(f"\n| {model} | verdict | findings | right | step | {' | '.join(_COLUMNS)} | CPU s |")
        print("|---" * 4 + "|--:" * 6 + "|")
        for case in chosen:
            print(table_row(case, verify_case(case, run)), flush=True)


if __name__ == "__main__":
    main()
