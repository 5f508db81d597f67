"""Whole records simulated on a cohort's design, many replicates at a time."""

from dataclasses import replace

import numpy as np

from bayesjm.design.cohort import Cohort
from bayesjm.inference.conditional import draw_effects
from bayesjm.inference.event_times import EventTimes
from bayesjm.inference.follow_up import FollowUp
from bayesjm.likelihood.families import FAMILIES
from bayesjm.likelihood.likelihood import Likelihood, linear_predictor, log_likelihood

_REJECTION_ROUNDS = 30


class Simulator:
    """`thetas` is (replicate, parameter). Results hold the whole cohort once for each replicate in turn."""

    def __init__(self, likelihood: Likelihood, cohort: Cohort) -> None:
        self.likelihood, self.cohort = likelihood, cohort
        self.entry_rows = likelihood.entry_rows(cohort)
        if likelihood.spec.event:
            self.follow_up = FollowUp(cohort, str(likelihood.spec.time))
            self.event_times = EventTimes(likelihood, cohort, np.where(cohort.cause, cohort.stop.max(), cohort.stop))

    def records(self, thetas: np.ndarray, rng: np.random.Generator, b: np.ndarray | None = None) -> Cohort:
        """New event times, visits and responses, for new random effects or for the given ones."""
        b = self.effects(thetas, rng) if b is None else b
        copies = self.copies(len(thetas))
        if self.likelihood.spec.event:
            copies = self.follow_up.visits(copies, *self.events(copies, thetas, b, rng), rng)
        return replace(copies, y=draw_responses(self.likelihood, copies, thetas, b, rng))

    def copies(self, count: int) -> Cohort:
        return self.cohort.repeat(count)

    def effects(self, thetas: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """New b_i. With delayed entry they are those of subjects who survive to entry."""
        return np.concatenate([self._effects(theta, rng) for theta in thetas])

    def events(
        self, copies: Cohort, thetas: np.ndarray, b: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each subject's time and cause."""
        return self.event_times.draw(copies, thetas, b, self.follow_up.censoring_times(copies, rng), rng)

    def _effects(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        distribution, size = self.likelihood.distribution(theta), len(self.cohort)
        b = distribution.draw(rng, size)
        if self.entry_rows is None:
            return b
        dead = np.ones(size, bool)
        for _ in range(_REJECTION_ROUNDS):
            dead &= log_likelihood(self.entry_rows, theta, b[:, None])[:, 0] < -rng.exponential(size=size)
            if not dead.any():
                return b
            b[dead] = distribution.draw(rng, dead.sum())
        # Survival to entry is too rare for these subjects to wait for: draw from the conditional itself.
        for i in np.flatnonzero(dead):
            rows = self.entry_rows._replace(
                start=self.entry_rows.start[:, i : i + 2].copy(), constant=self.entry_rows.constant[i : i + 1]
            )
            b[i] = draw_effects(self.likelihood, rows, theta, rng)[0]
        return b


def draw_responses(
    likelihood: Likelihood, cohort: Cohort, thetas: np.ndarray, b: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """New responses wherever the cohort has one. The rows of `thetas` serve equal runs of subjects."""
    y = np.full_like(cohort.y, np.nan)
    for k, marker in enumerate(likelihood.spec.markers):
        visit = np.flatnonzero(~np.isnan(cohort.y[:, k]))
        rows = likelihood.visit_rows(cohort, k, visit)
        mu = likelihood.inverse_link(k, linear_predictor(rows, thetas, b))
        replicate = rows.subject // (len(cohort) // len(thetas))
        auxiliary = [values[replicate] for values in likelihood.auxiliary(k, thetas)]
        y[visit, k] = FAMILIES[marker.family].draw(rng, mu, rows.n, *auxiliary)
    return y
