"""Ctrl-C during work that calls Python back from C.

Python discards an exception that is raised in such a callback or in a finaliser, and LLVM and HDF5 run many of both. So
the signal is noted there, and acted on where it is safe.
"""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred() -> Iterator[threading.Event]:
    """Hold Ctrl-C back until the block ends. The event is set when one is waiting, so the block can end early."""
    waiting = threading.Event()
    receives_signals = threading.current_thread() is threading.main_thread()
    if not receives_signals or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield waiting  # a program's own handler, or that of an enclosing block, stays in charge
        return
    signal.signal(signal.SIGINT, lambda *_: waiting.set())
    try:
        yield waiting
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if waiting.is_set():
            raise KeyboardInterrupt from None
