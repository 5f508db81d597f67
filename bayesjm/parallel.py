"""The one seam through which chains, replicates and studies run in parallel, and their progress bar."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Workers:
    """Where a long job runs, and whether it shows its progress. The results do not depend on it."""

    cores: int | None = None
    executor: Any = None
    progressbar: bool = False

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task], sizes: Sequence[int], description: str
    ) -> Iterator[Result]:
        """`run`, with a progress bar on which each task counts for its size."""
        with progress(sum(sizes), description, self.progressbar) as bar:
            for size, result in zip(sizes, run(function, tasks, self.executor, self.cores), strict=True):
                bar.update(size)
                yield result


def batches(values: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(values, range(size, len(values), size))
