"""How kernels are compiled, and where their machine code is kept."""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numba
import platformdirs
from numba.core import event

from bayesjm import interrupts

# Reordering sums lets loops use vector instructions. NaN and infinity keep their meaning.
_OPTIONS: Any = {"nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


def _cache_folder() -> Path | None:
    """One folder for each version of the sources: numba alone misses an edit to a callee in another file.

    If it cannot be written there is no cache. A shared temporary folder would let other users choose the code we run.
    """
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("bayesjm")  # type: ignore[attr-defined]
    folder = Path(root) / f"kernels-{digest.hexdigest()[:16]}"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return None
    return folder


CACHE = _cache_folder()


class _StopBetweenPasses(event.Listener):
    """Acts on a waiting Ctrl-C before the compiler's next pass."""

    def __init__(self, waiting: threading.Event) -> None:
        self.waiting = waiting

    def on_start(self, _: event.Event) -> None:
        if self.waiting.is_set() and threading.current_thread() is threading.main_thread():
            raise KeyboardInterrupt

    def on_end(self, _: event.Event) -> None:
        pass


def _interruptible(compile_for: Callable[[Any], Any], signature: Any) -> Any:
    with interrupts.deferred() as waiting, event.install_listener("numba:run_pass", _StopBetweenPasses(waiting)):
        return compile_for(signature)


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    config: Any = numba.config
    previous = config.CACHE_DIR
    config.CACHE_DIR = str(CACHE)
    try:
        compiled: Any = numba.njit(function, **(_OPTIONS | {"cache": bool(CACHE), "no_cfunc_wrapper": True} | options))
    finally:
        config.CACHE_DIR = previous
    if not config.DISABLE_JIT:
        compiled.compile = partial(_interruptible, compiled.compile)
    return compiled


def kernel(function: Callable[..., Any]) -> Any:
    """A kernel that Python calls. It may allocate."""
    return _compile(function, _nrt=True)


def helper(function: Callable[..., Any]) -> Any:
    """A kernel for other kernels. It cannot allocate, which spares it counting references to its arrays."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, cache=False)


def scalar(function: Callable[..., Any]) -> Any:
    """A helper that is pasted into its callers' loops, so that those can be vectorised."""
    return _compile(function, _nrt=False, no_cpython_wrapper=True, cache=False, forceinline=True)


def merged(function: Callable[..., Any]) -> Any:
    """A kernel that is merged into its callers before they are compiled.

    Each level of calls optimises all the code below it once more, so a level saved shortens the first fit.
    """
    return _compile(function, _nrt=True, inline="always")


def bound(compiled: Any, first: tuple[Any, ...], *dimensions: int) -> Callable[..., Any]:
    """A kernel with its first arguments given. The others must be contiguous arrays of floats, of so many dimensions.

    Calling the compiled function itself spares numba from working out the arguments' types at every call.
    """
    others = (numba.types.Array(numba.float64, each, "C") for each in dimensions)
    return partial(compiled.compile((*map(numba.typeof, first), *others)), *first)


def announce(compiled: Any) -> bool:
    """Whether calling this kernel is about to compile it. If so, it says so."""
    if compiled.signatures or (CACHE and any(CACHE.glob(f"*/*.{compiled.__name__}-*.nbi"))):
        return False
    when = "This happens once on a machine."
    if not CACHE:
        when = "To do so only once, set NUMBA_CACHE_DIR to a folder that can be written."
    print(f"bayesjm is compiling its {compiled.__name__} kernel. {when}", flush=True)
    return True


@contextmanager
def compiling_aside(compiled: Any, signature: tuple[Any, ...]) -> Iterator[None]:
    """Have another process put a kernel in the cache while the block runs: numba compiles on one thread only."""
    if not announce(compiled) or not CACHE:
        yield
        return
    script = f"import pickle, sys; from {compiled.__module__} import {compiled.__name__} as f; "
    script += "f.compile(pickle.loads(bytes.fromhex(sys.argv[1])))"
    command = [sys.executable, "-P", "-c", script, pickle.dumps(signature).hex()]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # In a session of its own it does not receive the terminal's Ctrl-C, and so prints no second traceback.
    with subprocess.Popen(command, env=environment, start_new_session=True) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()
