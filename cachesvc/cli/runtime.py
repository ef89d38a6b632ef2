"""Settings of the interpreter and the C library that suit a long-lived cache."""

import contextlib
import ctypes
import gc
import resource
import sys

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def tune() -> None:
    # What imports made lives for ever, so no collection need walk it again.
    gc.freeze()
    # With its defaults, glibc maps and unmaps fresh pages for every response of a few hundred KB.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)
    # Each watcher holds a socket, and the usual soft limit is far below maxWatchers.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
