"""CPU time that a wall clock on the training thread does not see."""

import threading
import time


def writer_seconds() -> float:
    [thread] = (thread for thread in threading.enumerate() if "ranklens" in thread.name)
    return time.clock_gettime(time.pthread_getcpuclockid(thread.ident or 0))
