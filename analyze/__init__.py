"""Read a dump that `dumper` recorded, check it for problems, and write a report.

    import analyze

    dump = analyze.load("dumps")
    for finding in analyze.diagnose(dump).findings:
        print(finding.severity, finding.code, finding.message)
    analyze.build_report(dump).save("report.html")

load          Open a dump. Its tables are Polars frames.
diagnose      Run the checks, as `analyze check` does.
statistics    Compute accuracy, loss, ranks and BLEU over the steps.
build_report  Build the report, as `analyze report` does.
preflight     Check a trainer or a data loader before training.
verify        Check that an exported model is the trained one, as `analyze verify` does.
Substituter   Replace words with near-synonyms during training.

Wrong arguments and unreadable input raise `RanklensError`. For the commands, run `analyze --help`.
"""

from typing import TYPE_CHECKING, Any

from _ranklens.private import import_own
from analyze.errors import RanklensError

# Not lazy: loading the packages of these names later would put them in the functions' place.
from analyze.preflight import preflight
from analyze.verify import verify

if TYPE_CHECKING:
    from analyze.augment.substituter import Substituter
    from analyze.checks.diagnosis import diagnose
    from analyze.checks.findings import Diagnosis, Finding
    from analyze.dump import Dump, load
    from analyze.report.build import Report, build_report
    from analyze.stats import Statistics, statistics

__all__ = [
    "Diagnosis",
    "Dump",
    "Finding",
    "RanklensError",
    "Report",
    "Statistics",
    "Substituter",
    "build_report",
    "diagnose",
    "load",
    "preflight",
    "statistics",
    "verify",
]

# Imported on first use, so that a command starts without loading Polars.
_MODULES = {
    "Diagnosis": "checks.findings",
    "Dump": "dump",
    "Finding": "checks.findings",
    "Report": "report.build",
    "Statistics": "stats",
    "Substituter": "augment.substituter",
    "build_report": "report.build",
    "diagnose": "checks.diagnosis",
    "load": "dump",
    "statistics": "stats",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_own(f"analyze.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """For `help(analyze)` and tab completion."""
    return [*globals(), *_MODULES]
