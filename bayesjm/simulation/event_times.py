"""Random event times, by inverting the likelihood's own cumulative hazard."""

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.likelihood.likelihood import Likelihood, linear_predictor
from bayesjm.likelihood.panels import whole

_CEILING = 50.0  # no exponential draw reaches it, and capping there keeps one subject from swamping a running sum


class EventTimes:
    """Times between each subject's entry and `end`."""

    def __init__(self, likelihood: Likelihood, cohort: Cohort, end: np.ndarray) -> None:
        self.likelihood = likelihood
        self.causes = len(likelihood.layout.causes)
        self.spans = likelihood.hazard.panels(cohort, np.arange(len(cohort)), cohort.entry, end)
        self.span, time, self.weight = likelihood.hazard.nodes(self.spans)
        subject = self.spans.owner[self.span]
        self.rows = likelihood.hazard_rows(cohort, subject, time)
        self.first_node = np.searchsorted(subject, np.arange(len(cohort) + 1))
        self.span_start = np.searchsorted(self.span, np.arange(len(self.spans.owner)))
        self.elapsed = np.append(0, np.cumsum(self.weight))

    def draw(
        self, copies: Cohort, thetas: np.ndarray, b: np.ndarray, censoring: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The time and cause of every subject in `copies`, which holds the cohort once for each row of `thetas`."""
        found = [self._bracket(*pair, rng) for pair in zip(thetas, np.split(b, len(thetas)), strict=True)]
        size = len(self.first_node) - 1
        subject = np.concatenate([copy * size + part[0] for copy, part in enumerate(found)])
        span, needed, guess = (np.concatenate([part[k] for part in found]) for k in (1, 2, 3))
        early = self.spans.lo[span] < censoring[subject]
        subject = subject[early]
        time, hazards = self._solve(copies, thetas, b, subject, span[early], needed[early], guess[early])
        which = np.argmax(hazards / rng.exponential(size=hazards.shape), axis=0)
        stop = censoring.copy()
        cause = np.zeros(len(censoring), np.int64)
        cause[subject] = np.where(time <= censoring[subject], 1 + which, 0)
        stop[subject] = np.minimum(time, censoring[subject])
        return stop, cause

    def _bracket(self, theta: np.ndarray, b: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Who fails, in which span, the hazard to gather in that span, and a guess at the time it takes."""
        hazard = np.exp(np.minimum(linear_predictor(self.rows, theta, b), 600)).reshape(self.causes, -1).sum(axis=0)
        mass = np.minimum(hazard * self.weight, _CEILING)
        gathered = np.append(0, np.cumsum(mass))
        level = gathered[self.first_node[:-1]] + rng.exponential(size=len(b))
        subject = np.flatnonzero(level < gathered[self.first_node[1:]])
        level = level[subject]
        node = np.searchsorted(gathered, level, "right") - 1
        start = self.span_start[self.span[node]]
        guess = np.maximum(self.elapsed[node] - self.elapsed[start], 0) + (level - gathered[node]) / hazard[node]
        return subject, self.span[node], level - gathered[start], guess

    def _solve(
        self,
        copies: Cohort,
        thetas: np.ndarray,
        b: np.ndarray,
        subject: np.ndarray,
        span: np.ndarray,
        needed: np.ndarray,
        taken: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The times, and each cause's hazard there: bracketed Newton on the logs of time and of gathered hazard."""
        lo = self.spans.lo[span]
        low = np.zeros(len(lo))
        high = self.spans.hi[span] - lo
        shortest = np.maximum(1e-12 * np.abs(lo), 1e-100)
        taken = np.clip(taken, shortest, high)
        hazards = np.ones((self.causes, len(lo)))
        open_ = np.arange(len(lo))
        for _ in range(40):
            if not len(open_):
                break
            now = taken[open_]
            end = lo[open_] + taken[open_]
            owner, time, weight = self.likelihood.hazard.nodes(whole(lo[open_], end))
            last = np.searchsorted(owner, np.arange(len(open_)), "right")
            owner = np.insert(owner, last, np.arange(len(open_)))
            time = np.insert(time, last, end)
            eta = linear_predictor(self.likelihood.hazard_rows(copies, subject[open_][owner], time), thetas, b)
            rates = np.exp(np.clip(eta, -600, 600)).reshape(self.causes, -1)
            hazards[:, open_] = rates[:, last + np.arange(len(open_))]
            gathered = np.bincount(owner, rates.sum(axis=0) * np.insert(weight, last, 0))
            with np.errstate(all="ignore"):
                miss = np.log(needed[open_] / gathered)
                step = now * np.exp(miss * gathered / (now * hazards[:, open_].sum(axis=0)))
            low[open_] = np.where(miss > 0, now, low[open_])
            high[open_] = np.where(miss > 0, high[open_], now)
            inside = (step >= low[open_]) & (step <= high[open_])
            taken[open_] = np.maximum(np.where(inside, step, (low + high)[open_] / 2), shortest[open_])
            # Newton squares the error, so the step just taken from a miss of 3e-3 leaves about 1e-5.
            open_ = open_[~(inside & (np.abs(miss) < 3e-3)) & (np.abs(taken[open_] - now) > 1e-6 * now)]
        return lo + taken, hazards
