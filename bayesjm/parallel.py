"""The one seam through which chains, replicates and studies run in parallel, and their progress bar."""

import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
from tqdm import tqdm

type Seed = int | np.random.Generator | None

_BAR = "{desc} {percentage:3.0f}% |{bar:30}| {elapsed}, {remaining} to go"
_LINE = "{desc}: {percentage:.0f}% after {elapsed}, about {remaining} to go"
_SHORT = 0.5  # seconds, before which a job shows no bar
_LONG = 60.0  # seconds, after which a job writes a line to a log, and between such lines
_AHEAD = 4  # tasks for each thread of a cluster, so that none is idle and few results wait


def available_cores() -> int:
    return int(numba.config.NUMBA_DEFAULT_NUM_THREADS)  # type: ignore[attr-defined]


def run[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], executor: Any = None, cores: int | None = None
) -> Generator[Result, None, None]:
    """Results in the order of the tasks, each of which carries its own seed.

    `executor` is a `concurrent.futures.Executor` or a Dask client. Without one, the tasks run on `cores` threads,
    which is enough because the kernels release the interpreter's lock.
    """
    if hasattr(executor, "register_plugin"):
        yield from _run_on_dask(function, tasks, executor)
        return
    if executor is not None:
        if not hasattr(executor, "map"):
            raise TypeError(
                f"executor must be a Dask client or a concurrent.futures.Executor, not a {type(executor).__name__}. "
                "For a Dask cluster, pass Client(cluster)."
            )
        yield from executor.map(function, list(tasks))
        return
    threads = ThreadPoolExecutor(cores or available_cores())
    try:
        yield from threads.map(function, tasks)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)


def _run_on_dask[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], client: Any
) -> Generator[Result, None, None]:
    """The function holds the data, so it goes to each worker once, as a plugin, and the tasks only name it.

    Dask would drop the copies of scattered data whenever a worker is idle, and send them again.
    """
    from distributed import WorkerPlugin

    holder: Any = WorkerPlugin()
    holder.function = function
    name = f"bayesjm-{uuid.uuid4()}"
    client.register_plugin(holder, name)
    waiting: deque[Any] = deque()
    try:
        for task in tasks:
            waiting.append(client.submit(_Call(name, task), pure=False))
            if len(waiting) > _AHEAD * max(sum(client.nthreads().values()), 1):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        client.cancel(list(waiting))
        client.unregister_worker_plugin(name)


@dataclass(frozen=True)
class _Call:
    """It hides a task from Dask, which would search a tuple or a list for tasks of its own."""

    plugin: str
    task: Any

    def __call__(self) -> Any:
        from distributed import get_worker

        holder: Any = get_worker().plugins[self.plugin]
        return holder.function(self.task)


class _Progress(tqdm):
    """Its total may be only an estimate, and grows if the job goes beyond it."""

    total: float

    def count_after_first(self) -> None:
        """Count one step. The clock starts after the first, which may include compiling and so foretells nothing."""
        if not self.n:
            self.unpause()
        self.update()

    def update(self, n: float | None = 1) -> bool | None:
        if (done := self.n + (n or 0)) > self.total:
            self.total = 1.25 * done
        return super().update(n)


class _Lines:
    """Turns what tqdm would draw over and over into a whole line now and then."""

    def __init__(self) -> None:
        self.silent_since = time.monotonic()

    def write(self, text: str) -> None:
        if text.strip() and time.monotonic() - self.silent_since >= _LONG:
            print(text.strip(), file=sys.stderr, flush=True)
            self.silent_since = time.monotonic()

    def flush(self) -> None:
        pass


_LINES_OF_JOB: ContextVar[_Lines | None] = ContextVar("lines", default=None)


@contextmanager
def one_job() -> Iterator[None]:
    """The steps in the block count their time together, so that several short ones are not silent in a log."""
    token = _LINES_OF_JOB.set(_Lines())
    try:
        yield
    finally:
        _LINES_OF_JOB.reset(token)


def progress(total: int, description: str, shown: bool) -> _Progress:
    """A bar in a terminal or a notebook. A log gets no bar, and only a long job writes to it: a line a minute."""
    options: dict[str, Any] = {"bar_format": _BAR, "mininterval": 0.25, "delay": _SHORT}
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    if shown and not is_notebook and not sys.stderr.isatty():
        often = _LONG / 20  # by then a step can estimate its time
        options = {"bar_format": _LINE, "mininterval": often, "delay": often, "file": _LINES_OF_JOB.get() or _Lines()}
    return _Progress(total=total, desc=description, disable=not shown, leave=False, miniters=1, smoothing=0, **options)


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
