"""Replicated data sets, measured in batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayesjm import parallel
from bayesjm.data.cohort import Cohort
from bayesjm.inference.problem import Problem
from bayesjm.simulation.simulator import Simulator

type Key = tuple[str, str]  # a statistic, and the effect, marker or cause that it is of
type Measure = Callable[[Cohort, np.ndarray, int], Measured]  # of a cohort, θ, and the cohort's number of data sets

_BATCH = 2**16  # rows of the likelihood at a time: enough to hide the cost of building a design
_IN_MEMORY = 2**23  # rows whose replicates may be in the making at once


@dataclass(frozen=True)
class Measured:
    """Data sets run along the first axis of every array."""

    values: dict[Key, np.ndarray]  # (data set, point)
    leads: dict[str, np.ndarray]  # by the key's second part: the directions of the score that matter most to it
    score: np.ndarray

    @classmethod
    def join(cls, parts: Sequence["Measured"]) -> "Measured":
        return cls(
            {key: np.concatenate([part.values[key] for part in parts]) for key in parts[0].values},
            {key: np.concatenate([part.leads[key] for part in parts]) for key in parts[0].leads},
            np.concatenate([part.score for part in parts]),
        )

    def take(self, chosen: np.ndarray) -> "Measured":
        values = {key: each[chosen] for key, each in self.values.items()}
        return Measured(values, {key: each[chosen] for key, each in self.leads.items()}, self.score[chosen])


@dataclass(frozen=True)
class Workers:
    """Where the batches run. The results do not depend on it."""

    cores: int | None = None
    executor: Any = None
    progressbar: bool = False

    def run[Result](
        self, function: Callable[[Any], Result], thetas: np.ndarray, size: int, rows: int, rng: np.random.Generator
    ) -> list[Result]:
        """Call `function` on each batch of `size` rows of `thetas`, paired with a seed."""
        batches = [thetas[lo : lo + size] for lo in range(0, len(thetas), size)]
        tasks = zip(batches, rng.integers(2**63, size=len(batches)), strict=True)
        cores = self.cores or min(parallel.available_cores(), max(_IN_MEMORY // rows, 2))
        results = []
        with parallel.progress(len(thetas), "Replicates", self.progressbar) as bar:
            for batch, result in zip(batches, parallel.run(function, tasks, self.executor, cores), strict=True):
                results.append(result)
                bar.update(len(batch))
        return results


def replicate(
    problem: Problem,
    simulator: Simulator,
    measure: Measure,
    theta: np.ndarray,
    thetas: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
) -> Measured:
    """Measure at `theta` the observed data, which come first, and a replicate for each row of `thetas`."""
    observed = measure(problem.cohort, theta, 1)
    rows = len(problem.rows.y)
    batch = partial(_batch, simulator, measure, theta)
    size = max((1 + 3 * bool(problem.likelihood.spec.event)) * _BATCH // rows, 1)  # a hazard needs many designs
    return Measured.join([observed, *workers.run(batch, thetas, size, rows, rng)])


def _batch(simulator: Simulator, measure: Measure, theta: np.ndarray, task: tuple[np.ndarray, int]) -> Measured:
    thetas, seed = task
    return measure(simulator.records(thetas, np.random.default_rng(seed)), theta, len(thetas))
