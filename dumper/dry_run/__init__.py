"""Record a dump before training starts, without affecting training. `preflight` checks it."""

from dumper.dry_run.run import DryRun, record_dry_run

__all__ = ["DryRun", "record_dry_run"]
