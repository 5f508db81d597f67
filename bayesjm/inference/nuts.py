"""NUTS, by nutpie. Each chain is a task with its own seed, and keeps only the draws that were asked for."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import psutil
from nutpie.compiled_pyfunc import from_pyfunc

from bayesjm.inference.parallel import Seed, available_cores, progress, run
from bayesjm.inference.problem import Problem
from bayesjm.inference.target import Target

# nutpie's names for the sampler's statistics, and ArviZ's
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "logp": "lp",
    "depth": "tree_depth",
    "maxdepth_reached": "reached_max_treedepth",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
}


@dataclass(frozen=True)
class Settings:
    draws: int = 1000
    tune: int = 400
    chains: int = 4
    target_accept: float = 0.85
    thin_effects: int = 1

    def __post_init__(self) -> None:
        for name in ("draws", "tune", "chains", "thin_effects"):
            if not isinstance(value := getattr(self, name), int | np.integer) or value < 1:
                raise ValueError(f"{name} must be a positive whole number, not {value!r}.")
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must lie between 0 and 1, not {self.target_accept!r}.")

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


def sample(
    problem: Problem,
    settings: Settings,
    random_seed: Seed = None,
    *,
    cores: int | None = None,
    executor: Any = None,
    progressbar: bool = False,
    effects_file: Path | None = None,
) -> Draws:
    """It returns every draw or raises: an interrupted run leaves nothing behind."""
    cores = min(cores or available_cores(), settings.chains)
    check_memory(problem, settings, cores, effects_file is not None)
    shape = settings.chains, settings.kept, len(problem.cohort), len(problem.likelihood.layout.sd)
    if effects_file:
        effects_file.touch(exist_ok=False)  # another fit may be reading it
        np.lib.format.open_memmap(effects_file, "w+", float, shape)
    effects, chains = np.empty(shape if not effects_file else 0), []
    seeds = np.random.default_rng(random_seed).integers(2**63, size=settings.chains).tolist()
    stopped = threading.Event()
    try:
        target = Target(problem)
        cores = min(cores, target.useful_threads())
        with progress(settings.chains * (settings.tune + settings.draws), "Sampling", progressbar) as bar:

            def tick() -> None:
                bar.update()
                if stopped.is_set():
                    raise InterruptedError

            task = partial(_run_chain, target, settings, effects_file, tick if executor is None else None)
            for chain, (theta, b, statistics) in enumerate(run(task, enumerate(seeds), executor, cores)):
                chains.append((theta, statistics))
                if b is not None:
                    effects[chain] = b
                if executor is not None:
                    bar.update(settings.tune + settings.draws)
    except BaseException:
        stopped.set()
        if effects_file:
            effects_file.unlink()
        raise
    if effects_file:
        effects = np.load(effects_file, mmap_mode="r")
    statistics = {name: np.stack([chain[1][name] for chain in chains]) for name in STATISTICS.values()}
    return Draws(np.stack([chain[0] for chain in chains]), effects, statistics, settings)


def check_memory(problem: Problem, settings: Settings, cores: int, on_disk: bool) -> None:
    """Refuse a job that would not fit in the memory that is free."""
    parameters, values = len(problem.start), len(problem.cohort) * len(problem.likelihood.layout.sd)
    working = 8 * (values * (4 * parameters + 150 * cores) + 4 * settings.chains * settings.draws * parameters)
    each_draw = 0 if on_disk else 8 * values * (settings.chains + cores)  # a running chain has a buffer of its own
    needed, free = working + each_draw * settings.kept, psutil.virtual_memory().available
    if needed <= free:
        return
    room = (0.8 * free - working) // each_draw if each_draw else 0
    advice = "Use fewer draws, cores or parameters."
    if room >= 1:
        thin = int(np.ceil(settings.draws / room))
        advice = f"Keep fewer draws of b_i with thin_effects={thin}, or keep them on disk with effects_file=."
    raise MemoryError(f"This fit needs about {needed / 2**30:.1f} GiB, and {free / 2**30:.1f} GiB are free. {advice}")


def _run_chain(
    target: Target, settings: Settings, file: Path | None, tick: Callable[[], None] | None, task: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray | None, dict[str, np.ndarray]]:
    chain, seed = task
    (density, state), rng = target.bind(), np.random.default_rng(seed)
    thetas = np.full((settings.draws, len(state.theta)), np.nan)
    effects = np.load(file, mmap_mode="r+")[chain] if file else np.empty((settings.kept, *state.effects(rng).shape))
    draw = -settings.tune

    def record(position: np.ndarray) -> dict[str, np.ndarray]:
        """nutpie calls this once for each draw and stores what it returns, the warm-up too, so that is kept tiny."""
        nonlocal draw
        if draw >= 0:
            density(position)
            thetas[draw] = state.theta
            b = state.effects(rng)
            if draw % settings.thin_effects == 0:
                effects[draw // settings.thin_effects] = b
        draw += 1
        if tick:
            tick()
        return {"number": np.array([draw], float)}

    def start(seed: int) -> np.ndarray:
        """nutpie takes its first scales from the gradient here. At ±1 they are all about 1, which is right."""
        position = 2.0 * np.random.default_rng(seed).integers(2, size=target.size) - 1
        position[: len(state.theta)] *= 1.5  # wider than the posterior, as R-hat assumes
        return position

    model = from_pyfunc(
        target.size,
        lambda: density,
        lambda *_: record,
        [np.dtype(float)],
        [(1,)],
        ["number"],
        make_initial_point_fn=start,
    )
    # Without `blocking=False` nutpie would answer Ctrl-C with a partial trace.
    trace = nutpie.sample(
        model,
        draws=settings.draws,
        tune=settings.tune,
        chains=1,
        seed=seed,
        target_accept=settings.target_accept,
        progress_bar=False,
        blocking=False,
        return_raw_trace=True,
    ).wait()
    if draw != settings.draws or not np.isfinite(thetas).all():
        raise RuntimeError(f"Chain {chain} stopped before it was complete.")
    (table,) = trace.get_arrow_trace()[1]
    statistics = {ours: np.asarray(table.column(name).to_numpy())[settings.tune :] for name, ours in STATISTICS.items()}
    return thetas, None if file else effects, statistics
