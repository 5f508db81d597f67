"""The one seam through which chains, replicates and studies run in parallel, and their progress bar."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from tqdm import tqdm

type Seed = int | np.random.Generator | None


def available_cores() -> int:
    return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)  # type: ignore[attr-defined]


def run[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], executor: Any = None, cores: int | None = None
) -> Generator[Result, None, None]:
    """Results in the order of the tasks, each of which carries its own seed.

    `executor` is a `concurrent.futures.Executor` or a Dask client. Without one, the tasks run on `cores` threads,
    which is enough because the kernels release the interpreter's lock.
    """
    if executor is not None:
        pool = executor.get_executor(pure=False) if hasattr(executor, "get_executor") else executor
        yield from pool.map(function, list(tasks))
        return
    threads = ThreadPoolExecutor(cores or available_cores())
    try:
        yield from threads.map(function, tasks)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def progress(total: int, description: str, shown: bool) -> tqdm:
    layout = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}, {remaining} to go"
    return tqdm(total=total, desc=description, disable=not shown, bar_format=layout, mininterval=0.25, leave=False)
