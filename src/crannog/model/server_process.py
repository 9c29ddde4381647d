"""Settings for a process that relays many streams and holds secrets."""

import contextlib
import ctypes
import gc
import resource
from collections.abc import Iterator

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def prepare_to_serve() -> int:
    """Returns how many files it may have open."""
    # Or glibc gives each relayed chunk back to the kernel, and the next one faults it in again.
    with contextlib.suppress(AttributeError):  # Other C libraries have no such call.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, 16 << 20)
    # A core file would hold secrets. The hard limit stays, since sandboxes inherit it.
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (open_files, open_files))
    return open_files


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """For imports, which make no garbage. Looking for some would take a fifth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
