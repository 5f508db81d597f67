"""A run of either sampler. Each chain is a task with its own seed, and keeps only the draws that were asked for."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from bayesjm import memory
from bayesjm.errors import warn
from bayesjm.inference.problem import Problem
from bayesjm.inference.sampling import blocked
from bayesjm.inference.sampling.choice import SAMPLERS, choose_sampler
from bayesjm.inference.sampling.density import State, WhitenedPosterior
from bayesjm.inference.sampling.effects_file import Slot, writing
from bayesjm.inference.sampling.nutpie_chain import STATISTICS as STATISTICS
from bayesjm.inference.sampling.nutpie_chain import run_nuts
from bayesjm.parallel import Seed, available_cores, one_job, progress, run

_TRACE_BYTES = 400  # that nutpie and we hold for each step of a chain, warm-up included, apart from its parameters
_CHAIN_BYTES = 10_000  # for a chain's task and results, however short it is
_EFFECTS_BYTES = 2**30  # of draws of b_i, beyond which they are thinned unasked
_FEWEST_KEPT = 20  # draws of b_i a chain, if there is room: with fewer, their mixing cannot be examined
_FEWEST_FOR_INTERVALS = 100  # draws of b_i in all


class Target(Protocol):
    """A log posterior, in coordinates that make it about a standard normal."""

    problem: Problem
    size: int  # of a position
    others: int  # the values that are recorded beside θ and b

    def useful_threads(self) -> int: ...

    def bind(self) -> tuple[Callable[[np.ndarray], tuple[float, np.ndarray]], State]: ...


@dataclass(frozen=True)
class Settings:
    draws: int = 1000
    tune: int = 400
    chains: int = 4
    target_accept: float = 0.85
    thin_effects: int = 1
    sampler: str = "auto"

    def __post_init__(self) -> None:
        for name in ("draws", "tune", "chains", "thin_effects"):
            value = getattr(self, name)
            if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < 1:
                raise ValueError(f"{name} must be a positive whole number, not {value!r}.")
            object.__setattr__(self, name, int(value))  # NumPy's integers overflow in products
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}.")
        if not isinstance(self.sampler, str) or self.sampler not in SAMPLERS:
            raise ValueError(f"sampler must be 'auto', 'nuts' or 'blocked', not {self.sampler!r}.")

    @property
    def kept(self) -> int:
        """The draws of b_i that a chain keeps."""
        return -(-self.draws // self.thin_effects)


@dataclass(frozen=True)
class Draws:
    theta: np.ndarray  # (chain, draw, parameter)
    effects: np.ndarray  # (chain, kept draw, subject, effect): those of draws 0, thin_effects, 2 thin_effects, ...
    statistics: dict[str, np.ndarray]  # (chain, draw)
    settings: Settings
    sampler: str | None = None  # "nuts" or "blocked"; None if another program made the draws


def sample(
    problem: Problem,
    settings: Settings,
    random_seed: Seed = None,
    *,
    cores: int | None = None,
    executor: Any = None,
    progressbar: bool = False,
    effects_file: Path | None = None,
    prepare: Callable[[], Target] | None = None,
    others: int = 0,
    earlier: Draws | None = None,
) -> Draws:
    """It returns every draw or raises: an interrupted run leaves nothing behind.

    `prepare` makes another density than the problem's own. The draws of its `others` values come after those of θ.
    `earlier` draws are the beginning of the chains, which go on from their last θ after a new warm-up.
    """
    cores = min(cores or available_cores(), settings.chains)
    check_memory(problem, settings, cores, effects_file is not None, others)
    if prepare and settings.sampler == "blocked":
        raise ValueError(
            'sampler="blocked" cannot be used with an edited graph, or with a prior that only the graph has, since '
            'such a graph may tie the subjects together. Use sampler="nuts".'
        )
    _warn_of_few_effects(settings)
    first = earlier.settings.draws if earlier else 0
    seeds = np.random.default_rng(random_seed).integers(2**63, size=settings.chains).tolist()
    if earlier:  # the seed of the earlier draws must not give them again
        seeds = np.random.default_rng([first, *seeds]).integers(2**63, size=settings.chains).tolist()
    last_thetas = list(earlier.theta[:, -1]) if earlier else [None] * settings.chains
    steps = settings.tune + settings.draws - first
    shape = settings.chains, settings.kept, len(problem.cohort), len(problem.likelihood.layout.sd)
    effects = np.empty(0 if effects_file else shape)
    chains = []
    with one_job(), ExitStack() as stack:
        homes: Sequence[Slot | np.ndarray] = list(effects)
        if effects_file:
            homes = stack.enter_context(writing(effects_file, shape, remote=executor is not None))
        rooms = [_after_earlier(home, chain, earlier, settings) for chain, home in enumerate(homes)]
        target = prepare() if prepare else WhitenedPosterior(problem, progressbar)
        sampler = choose_sampler(target, settings.sampler, settings.tune, progressbar)
        cores = min(cores, target.useful_threads())
        bar = stack.enter_context(progress(settings.chains * steps, "Sampling", progressbar))
        supervisor = stack.enter_context(_Supervisor(bar.update))
        is_local = executor is None
        job = partial(_run_chain, _Job(target, settings, sampler, first), supervisor if is_local else None)
        reachable = rooms if is_local or effects_file else [None] * settings.chains
        results = stack.enter_context(
            closing(run(job, map(_ChainTask, seeds, last_thetas, reachable), executor, cores))
        )
        for room, (theta, b, statistics) in zip(rooms, results, strict=True):
            chains.append((theta, statistics))
            if b is not None and isinstance(room, np.ndarray):
                room[:] = b
            if not is_local:
                bar.update(steps)
    if effects_file:
        effects = np.load(effects_file, mmap_mode="r")
    theta = np.stack([chain[0] for chain in chains])
    statistics = {name: np.stack([chain[1][name] for chain in chains]) for name in chains[0][1]}
    if earlier:
        theta = np.concatenate([earlier.theta, theta], axis=1)
        statistics = {name: np.hstack([earlier.statistics[name], new]) for name, new in statistics.items()}
    return Draws(theta, effects, statistics, settings, sampler)


def _warn_of_few_effects(settings: Settings) -> None:
    kept = settings.chains * settings.kept
    if kept < _FEWEST_FOR_INTERVALS <= settings.chains * settings.draws:
        warn(
            f"thin_effects={settings.thin_effects} keeps one draw of b_i in so many, which is only {kept} in all. "
            "Intervals for a single subject will be too narrow. The population's parameters keep all their draws."
        )


def _after_earlier(home: Slot | np.ndarray, chain: int, earlier: Draws | None, settings: Settings) -> Slot | np.ndarray:
    """Begin a chain's draws of b with the earlier ones, and return the room that is left."""
    if earlier is None:
        return home
    b = earlier.effects[chain, :: settings.thin_effects // earlier.settings.thin_effects]
    if isinstance(home, np.ndarray):
        home[: len(b)] = b
        return home[len(b) :]
    with home.open() as file:
        file.writelines(draw.tobytes() for draw in b)
    return replace(home, offset=home.offset + b.nbytes)


def thinned_to_fit(problem: Problem, settings: Settings, cores: int | None) -> Settings:
    """With `thin_effects` raised to its smallest multiple at which the draws of b_i take a bounded share of memory."""
    each_draw = 8 * settings.chains * len(problem.cohort) * len(problem.likelihood.layout.sd)
    wanted = max(_EFFECTS_BYTES // max(each_draw, 1), 2 * _FEWEST_KEPT)  # rounding the multiple up may halve them
    kept = max(min(wanted, _room(problem, settings, min(cores or available_cores(), settings.chains))), 1)
    return replace(settings, thin_effects=settings.thin_effects * -(-settings.kept // kept))


def check_memory(problem: Problem, settings: Settings, cores: int, on_disk: bool, others: int = 0) -> None:
    """Refuse a job that would not fit in the memory that is free."""
    working, each_draw = _bytes(problem, settings, cores, others)
    advice = "Use fewer draws, warm-up steps, chains, cores or parameters."
    if not on_disk and (room := _room(problem, settings, cores, others)) >= 1:
        thin = int(np.ceil(settings.draws / room))
        advice = f"Keep fewer draws of b_i with thin_effects={thin}, or keep them on disk with effects_file=."
    memory.require(working + (0 if on_disk else each_draw * settings.kept), "This fit", advice)


def _room(problem: Problem, settings: Settings, cores: int, others: int = 0) -> int:
    """The draws of b_i a chain that free memory would hold, with some to spare."""
    working, each_draw = _bytes(problem, settings, cores, others)
    return int((0.8 * memory.available() - working) // max(each_draw, 1))


def _bytes(problem: Problem, settings: Settings, cores: int, others: int) -> tuple[int, int]:
    """Those of the work, and those of one more kept draw of b_i in each chain."""
    layout = problem.likelihood.layout
    values = len(problem.cohort) * len(layout.sd)
    working = 8 * (values + len(layout.levels)) * (4 * len(layout.population) + 150 * cores)
    working += 8 * 4 * settings.chains * settings.draws * len(layout)
    working += 8 * others * (4 * settings.chains * settings.draws + 150 * cores)
    working += settings.chains * (_CHAIN_BYTES + _TRACE_BYTES * (settings.tune + settings.draws))
    return working, 8 * values * (settings.chains + cores)  # a chain that ran elsewhere arrives as a copy


class _Supervisor:
    """Counts the steps of the chains that run in this process. When its block ends, they stop and it waits for them.

    A chain that was still calling Python while the interpreter shut down would abort the process.
    """

    def __init__(self, count_step: Callable[[], Any]) -> None:
        self.count_step = count_step
        self.stopped = threading.Event()
        self.threads: set[threading.Thread] = set()

    def __enter__(self) -> "_Supervisor":
        return self

    def __exit__(self, *_: Any) -> None:
        self.stopped.set()
        for thread in list(self.threads):
            thread.join()


class _Job(NamedTuple):
    """What the chains of a run share."""

    target: Target
    settings: Settings
    sampler: str
    first: int  # the number of the first draw to make


class _ChainTask(NamedTuple):
    seed: int
    last_theta: np.ndarray | None  # of its earlier draws
    room: Slot | np.ndarray | None  # for its draws of b; None if they are to be sent back


def _run_chain(
    job: _Job, supervisor: _Supervisor | None, chain: _ChainTask
) -> tuple[np.ndarray, np.ndarray | None, dict[str, np.ndarray]]:
    """The draws of θ, those of b unless the chain has room for them, and the sampler's statistics."""
    target, settings, sampler, first = job
    supervisor = supervisor or _Supervisor(lambda: None)
    supervisor.threads.add(threading.current_thread())
    problem = target.problem
    rng = np.random.default_rng(chain.seed)
    thetas = np.full((settings.draws - first, len(problem.start) + target.others), np.nan)
    kept_before = -(-first // settings.thin_effects)
    room = chain.room
    if room is None:
        room = np.empty((settings.kept - kept_before, len(problem.cohort), len(problem.likelihood.layout.sd)))
    with _keeping(room) as keep:

        def record(draw: int, state: State) -> None:
            thetas[draw], b = state.record(rng)
            if (first + draw) % settings.thin_effects == 0:
                keep((first + draw) // settings.thin_effects - kept_before, b)

        statistics = (_by_blocks if sampler == "blocked" else _by_nuts)(job, chain, supervisor, record)
    if not np.isfinite(thetas[:, : len(problem.start)]).all():
        raise RuntimeError("A chain stopped before it was complete.")
    return thetas, room if chain.room is None and isinstance(room, np.ndarray) else None, statistics


@contextmanager
def _keeping(room: Slot | np.ndarray) -> Iterator[Callable[[int, np.ndarray], Any]]:
    """A function that is given each kept draw of b in turn, with its number."""
    if isinstance(room, np.ndarray):
        yield room.__setitem__
    else:
        with room.open() as file:
            yield lambda _, b: file.write(b.tobytes())


def _start(target: Target, last_theta: np.ndarray | None, seed: int) -> np.ndarray:
    """nutpie takes its first scales from the gradient here. At ±1 they are all about 1, which is right."""
    position = 2.0 * np.random.default_rng(seed).integers(2, size=target.size) - 1
    position[: len(target.problem.likelihood.layout.population)] *= 1.5  # wider than the posterior, as R-hat assumes
    if last_theta is not None:
        assert isinstance(target, WhitenedPosterior)
        known = target.coordinates_of(last_theta)
        position[: len(known)] = np.where(np.isfinite(known), known, 0)
    return position


def _by_nuts(
    job: _Job, chain: _ChainTask, supervisor: _Supervisor, record: Callable[[int, State], None]
) -> dict[str, np.ndarray]:
    target, settings, _, first = job
    density, state = target.bind()

    def visit(draw: int, position: np.ndarray) -> None:
        if draw >= 0:
            density(position)
            record(draw, state)
        supervisor.count_step()

    return run_nuts(
        density,
        target.size,
        partial(_start, target, chain.last_theta),
        visit,
        tune=settings.tune,
        draws=settings.draws - first,
        target_accept=settings.target_accept,
        seed=chain.seed,
        stopped=supervisor.stopped,
    )


def _by_blocks(
    job: _Job, chain: _ChainTask, supervisor: _Supervisor, record: Callable[[int, State], None]
) -> dict[str, np.ndarray]:
    target, settings, _, first = job
    assert isinstance(target, WhitenedPosterior)
    start = _start(target, chain.last_theta, chain.seed)
    running = blocked.Chain(target, start, settings.target_accept, np.random.default_rng([chain.seed, 1]))

    def count_step() -> None:
        if supervisor.stopped.is_set():
            raise RuntimeError("A chain stopped before it was complete.")
        supervisor.count_step()

    for _ in running.warm_up(settings.tune):
        count_step()
    sweeps = []
    for draw in range(settings.draws - first):
        sweeps.append(running.draw())
        record(draw, running.state)
        count_step()
    return dict(zip(blocked.Sweep._fields, map(np.array, zip(*sweeps, strict=True)), strict=True))
