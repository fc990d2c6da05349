"""The peak memory of a process."""

from __future__ import annotations

import re
import resource
from pathlib import Path


def peak_memory() -> int:
    """This process's largest resident size so far, in bytes."""
    # On Linux, getrusage starts a new process at the size of its parent.
    if (status := Path("/proc/self/status")).exists():
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", status.read_text())[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
