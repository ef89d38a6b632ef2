"""Settings of the interpreter and the C library that suit a long-lived cache."""

import contextlib
import ctypes
import gc
import resource
import sys
import threading
import time

from cachesvc.memory import trim

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_TRIM_EVERY = 10.0


def tune() -> None:
    # What imports made lives for ever, so no collection need walk it again.
    gc.freeze()
    gc.enable()
    # With its defaults, glibc maps and unmaps fresh pages for every response of a few hundred KB.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)
        mallopt(_M_TRIM_THRESHOLD, 4 << 20)
        threading.Thread(target=_keep_trimming, name="trim", daemon=True).start()
    # Each watcher holds a socket, and the usual soft limit is far below maxWatchers.
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _keep_trimming() -> None:
    """After a burst, glibc keeps every free page that lies below one in use."""
    while True:
        time.sleep(_TRIM_EVERY)
        trim()
