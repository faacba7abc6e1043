"""A dump of a run that has not begun, made without leaving a trace. `preflight` judges it."""

from dumper.dry_run.run import DryRun, record_dry_run

__all__ = ["DryRun", "record_dry_run"]
