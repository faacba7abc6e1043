"""`analyze report --follow`: rewrites the report while the run trains."""

import time
from collections.abc import Callable, Sequence

from analyze.dump import Dump
from analyze.progress import tell
from analyze.report.build import Report
from analyze.report.show import watch
from dumper import format as fmt
from reports.locale import tr

# The pause is a multiple of the last report's CPU time, so that training keeps most of the CPU.
_PAUSE_FACTOR, _LEAST_PAUSE_SECONDS = 4, 2.0


def follow(
    load: Callable[[], Dump],
    build: Callable[[Dump], Report],
    outputs: Sequence[str],
    overwrite: bool,
) -> Dump:
    """Save a live report whenever the run has new files. Returns the run once it has ended."""
    report, reported, pause = None, None, 0.0
    dumps = watch(load, lambda: pause)
    try:
        for dump in dumps:
            if dump.ended:
                break
            started = time.process_time()
            files = {file.path for kind in fmt.step_tables() for file in dump.files(kind)}
            if files != reported:
                report, reported = build(dump), files
                for output in outputs:
                    report.save(output, live=True, overwrite=overwrite)
                names = ", ".join(outputs)
                tell(tr("wrote {names}, up to step {step:,}", names=names, step=dump.last_step))
            pause = max(_PAUSE_FACTOR * (time.process_time() - started), _LEAST_PAUSE_SECONDS)
    except KeyboardInterrupt:
        if report:
            for output in outputs:
                report.save(output)  # so that an open page stops calling itself live
        raise
    return dump
