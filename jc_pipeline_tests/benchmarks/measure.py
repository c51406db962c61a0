"""What every benchmark shares. A benchmark module defines `run(folder, quick)`, which yields figures."""

import os
import subprocess
import time
from dataclasses import dataclass


@dataclass
class Figure:
    what: str
    value: float
    unit: str
    beside: str = ""  # the peer, floor or target


@dataclass
class Cost:
    wall_s: float
    cpu_s: float
    peak_mb: float


def cost_of(command, code=0, **popen):
    """Run a whole command. CPU includes its children; the peak is that of its largest process."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), **{"stdout": subprocess.DEVNULL, **popen})
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == code, f"{command} exited with {process.returncode}"
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
