"""The runs of the benchmark, in the sets that are reported apart."""

from benchmarks.faults.broken import broken
from benchmarks.faults.data import data_runs
from benchmarks.faults.healthy import healthy
from benchmarks.faults.tuned import tuned

SETS = {"symptoms": [*broken(), *healthy()], "data": data_runs(), "tuned": tuned()}
