"""How kernels are compiled, and where their machine code is kept."""

import hashlib
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numba
import platformdirs

# Reordering sums lets loops use vector instructions. NaN and infinity keep their meaning.
_OPTIONS: Any = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}


def _cache_folder() -> Path:
    """One folder for each version of the sources: numba alone misses an edit to a callee in another file."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
    root = numba.config.CACHE_DIR or platformdirs.user_cache_dir("bayesjm")  # type: ignore[attr-defined]
    return Path(root) / f"kernels-{digest.hexdigest()[:16]}"


CACHE = _cache_folder()


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    config: Any = numba.config
    previous, config.CACHE_DIR = config.CACHE_DIR, str(CACHE)
    try:
        return numba.njit(function, **(_OPTIONS | {"no_cfunc_wrapper": True} | options))
    finally:
        config.CACHE_DIR = previous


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


def announce(compiled: Any) -> bool:
    """Whether calling this kernel is about to compile it. If so, it says so."""
    cold = not compiled.signatures and not any(CACHE.glob(f"*/*.{compiled.__name__}-*.nbi"))
    if cold:
        print(f"bayesjm is compiling its {compiled.__name__} kernel. This happens once on a machine.", flush=True)
    return cold


@contextmanager
def compiling_aside(compiled: Any, signature: tuple[Any, ...]) -> Iterator[None]:
    """Have another process put a kernel in the cache while the block runs: numba compiles on one thread only."""
    if not announce(compiled):
        yield
        return
    script = f"import pickle, sys; from {compiled.__module__} import {compiled.__name__} as f; "
    script += "f.compile(pickle.loads(bytes.fromhex(sys.argv[1])))"
    command = [sys.executable, "-P", "-c", script, pickle.dumps(signature).hex()]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}) as process:
        try:
            yield
            process.wait()
        finally:
            process.kill()
