"""The most memory that this process has held. Workers import this, so it needs no psutil."""

import ctypes
import re
import sys
from pathlib import Path


class _WindowsCounters(ctypes.Structure):  # PROCESS_MEMORY_COUNTERS
    _fields_ = (
        ("size", ctypes.c_uint32),
        ("page_faults", ctypes.c_uint32),
        ("peak_working_set", ctypes.c_size_t),
        ("others", ctypes.c_size_t * 7),
    )


def peak_rss_mb(pid: int | None = None) -> float | None:
    """Only Linux gives the peak of another process."""
    if sys.platform == "linux":
        # getrusage would give the coordinator's peak, which a child inherits.
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid or 'self'}/status").read_text())
        return int(peak[1]) * 1024 / 1e6 if peak else None
    if sys.platform == "darwin":
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    if sys.platform == "win32":
        counters, this_process = _WindowsCounters(), ctypes.c_void_p(-1)
        read = ctypes.windll.kernel32.K32GetProcessMemoryInfo
        if read(this_process, ctypes.pointer(counters), ctypes.sizeof(counters)):
            return counters.peak_working_set / 1e6
    return None
