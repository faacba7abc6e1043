"""Reading a whole dump in bounded memory: jobs, their cache and workers, and the sample."""

from analyze.scan.passes import Frames, Job, scan, scan_many, stream, sum_by

__all__ = ["Frames", "Job", "scan", "scan_many", "stream", "sum_by"]
