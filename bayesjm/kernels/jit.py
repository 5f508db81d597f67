"""How kernels are compiled, and where their machine code is kept."""

import hashlib
from collections.abc import Callable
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


def announce(compiled: Any) -> None:
    """Say so if calling this kernel is about to compile it."""
    if not compiled.signatures and not any(CACHE.glob(f"*/*.{compiled.__name__}-*.nbi")):
        print(f"bayesjm is compiling its {compiled.__name__} kernel. This happens once on a machine.", flush=True)
