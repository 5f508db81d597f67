"""The check of the rest of the model: each marker's family and course over time, and the event times."""

from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesjm.checks import advice, reading
from bayesjm.checks.compare import CURVE, Check, Comparison, Rule
from bayesjm.checks.estimates import Estimates, estimate
from bayesjm.checks.examined import Examined
from bayesjm.checks.ranks import LEVEL
from bayesjm.checks.replicates import Key, Measured, Workers, replicate
from bayesjm.checks.residuals import Groups, Variogram, means, variance_between_subjects
from bayesjm.checks.survival import Halves, kaplan_meier
from bayesjm.checks.timeline import Timeline
from bayesjm.data.cohort import Cohort
from bayesjm.inference.problem import Problem
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.simulation.simulator import Simulator

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RULES = {
    "overdispersion": Rule(scale="ranks"),
    "zeros": Rule(scale="ranks"),
    "residual_kurtosis": Rule(scale="ranks"),
    "mean_over_time": CURVE,
    "variance_over_time": Rule("greater", "root", curve=True),
    "residual_over_time": CURVE,
    "variogram": Rule("greater", "root", curve=True),
    "variance_by_group": Rule("greater", "root", curve=True),
    "variance_between_subjects": Rule("greater"),
    # The fit leaves the curve so little freedom that a gap of 0.01 can be many SDs, and yet matter to nobody.
    "survival": Rule("greater", curve=True, tolerance=0.02),
    "survival_by_marker": Rule(),
}
_SURVIVAL_POINTS = 20


def check_observations(
    problem: Problem,
    theta: np.ndarray,
    thetas: np.ndarray,
    rng: np.random.Generator,
    workers: Workers,
    *,
    time: str | None = None,
    bins: int = 8,
    visits: str = "history",
) -> "ObservationCheck":
    """`theta` is the estimate, and `thetas` has a draw for each replicate."""
    if not (isinstance(bins, Integral) and bins >= 2):
        raise ValueError(f"bins must be a whole number, at least 2, not {bins!r}.")
    likelihood = problem.likelihood
    cohort = problem.cohort
    measure = Observations(likelihood, cohort, time, bins)
    simulator = Simulator(likelihood, cohort, visits)
    measured = replicate(problem, simulator, measure, theta, thetas, rng, workers)
    return ObservationCheck(measure, measured, reading.visits(simulator), int(rng.integers(2**63)))


class Observations:
    """The `Measure` of this check. Its intervals and groups come from the observed data, and serve every replicate."""

    def __init__(self, likelihood: Likelihood, cohort: Cohort, time: str | None, bins: int) -> None:
        spec = likelihood.spec
        markers = range(len(spec.markers))
        self.likelihood = likelihood
        self.examined = Examined.of(spec, cohort)
        self.timelines = [Timeline.of(spec, cohort, k, time, bins) for k in markers]
        self.variograms = [Variogram.of(spec, cohort, k) for k in markers]
        self.groups = [Groups.of(spec, cohort, k) for k in markers]
        self.halves = [Halves.of(spec, cohort, k) for k in markers if spec.event]
        # Evenly spaced: at one of its own event times, the observed curve would always have just dropped.
        origin = spec.event.origin if spec.event else 0
        self.times = np.linspace(origin, np.quantile(cohort.stop, 0.95), _SURVIVAL_POINTS + 1)
        # By label: the cause, counted from 1, and the marker
        self.pairs = {
            f"{cause} by {marker.name}": (c, k)
            for c, cause in enumerate(spec.event.causes if spec.event else (), 1)
            for k, marker in enumerate(spec.markers)
        }

    def __call__(self, cohort: Cohort, theta: np.ndarray, count: int) -> Measured:
        spec = self.likelihood.spec
        estimates = estimate(self.likelihood, self.examined, cohort, theta, count, densities=False)
        values: dict[Key, np.ndarray] = {}
        leads = {}
        for k, marker in enumerate(spec.markers):
            values |= {(name, marker.name): each for name, each in self._marker(estimates, k).items()}
            leads[marker.name] = estimates.leads(self.examined.markers.index(k))
        causes = cohort.cause.reshape(count, -1)
        for c, name in enumerate(spec.event.causes if spec.event else (), 1):
            values["survival", name] = kaplan_meier(cohort, c, self.times, count)
            leads[name] = np.sum(causes == c, axis=1, keepdims=True)
        for label, (c, k) in self.pairs.items():
            values["survival_by_marker", label] = self.halves[k].log_hazard_ratio(cohort, c, count)
            leads[label] = np.sum(causes == c, axis=1, keepdims=True)
        return Measured(values, leads, estimates.ordered_score)

    def _marker(self, estimates: Estimates, k: int) -> dict[str, np.ndarray]:
        cohort = estimates.cohort
        support = self.likelihood.spec.markers[k].support
        count, subjects, _ = estimates.mean.shape
        seen = ~np.isnan(cohort.y[:, k])
        y = cohort.y[seen, k] / cohort.trials[seen, k].clip(min=1)
        residual = estimates.residual[seen, k]
        data_set = cohort.subject[seen] // subjects
        width = len(self.timelines[k].centres)
        overall = partial(means, cell=data_set, count=count)
        cell = data_set * width + self.timelines[k].bin(cohort)[seen]
        over_time = partial(means, cell=cell, count=count, width=width)

        out = {}
        if support in ("count", "trials"):
            out = {"overdispersion": overall(residual**2), "zeros": overall(1.0 * (y == 0))}
        elif support != "binary":
            out["residual_kurtosis"] = overall((residual**2) ** 2) / overall(residual**2) ** 2 - 3
        mean = out["mean_over_time"] = over_time(y)
        if support != "binary":  # whose mean is all there is
            out["variance_over_time"] = over_time((y - mean.ravel()[cell]) ** 2)
        out["residual_over_time"] = over_time(residual)

        arguments = cohort, k, estimates.residual[:, k], count
        if variogram := self.variograms[k]:
            out["variogram"] = variogram.measure(*arguments)
        if support != "binary":
            if groups := self.groups[k]:
                out["variance_by_group"] = groups.measure(*arguments)
            out["variance_between_subjects"] = variance_between_subjects(*arguments)
        return out


class ObservationCheck(Check):
    """The result of `Fit.check_observations`. Print it for the table and its reading."""

    _about = "outcome"

    def __init__(self, measure: Observations, measured: Measured, visits: str, seed: int) -> None:
        self._visits = visits
        self._measure = measure
        self._spec = measure.likelihood.spec
        self._markers = {marker.name: k for k, marker in enumerate(self._spec.markers)}
        values = {
            key: np.where(np.isnan(each), np.nanmean(each, axis=0), each) for key, each in measured.values.items()
        }
        super().__init__(Measured(values, measured.leads, measured.score), _RULES, adjust=True, seed=seed)

    @property
    def reading(self) -> list[str]:
        """Paragraphs on what the check does and does not show. They name no subject."""
        found = [
            f"The outcome {label} {self._advice(name, label, test)} ({name}, p = {test.p_value:.3f})."
            for (name, label), test in self._tests.items()
            if test.flagged
        ]
        meaning = (
            "This is evidence against the model as a whole, and one fault can show in several statistics. Any of "
            "these can also make the check of the random effects fail, so mend it before changing their distribution."
            if self.p_value <= LEVEL
            else "An ordinary value does not show that the model is right. A missing covariate, above all, can pass."
        )
        return [
            reading.verdict(self, self._tests, "the fitted model"),
            *([reading.lead_in(self.p_value) + " ".join(found)] if found else []),
            meaning,
            self._visits,
            *reading.cautions(self._tests, self._adjustment, 0, self.replicates),
        ]

    def curves(self) -> pd.DataFrame:
        """Each curve by ``statistic``, ``outcome`` and ``time``, with its simultaneous 95% envelope.

        ``axis`` names what ``time`` holds, which for a marker is the mean time or lag observed in each interval.
        """
        bands = {}
        for (name, label), test in self._tests.items():
            if name == "survival":
                band = test.band().clip(0, 1).assign(time=self._measure.times, axis=self._spec.time)
            elif name == "variogram" and (variogram := self._measure.variograms[self._markers[label]]):
                band = test.band().assign(time=variogram.centres, axis=f"lag in {variogram.column}")
            elif name.endswith("over_time"):
                timeline = self._measure.timelines[self._markers[label]]
                band = test.band().assign(time=timeline.centres, axis=timeline.name)
            else:
                continue
            bands[name, label] = band.set_index(["axis", "time"])
        return pd.concat(bands, names=["statistic", "outcome"]).reset_index()

    def group_variances(self) -> pd.DataFrame:
        """The mean squared residual by ``outcome`` and ``group``, relative to the marker's overall one.

        Each marker has a simultaneous 95% envelope. A binary marker, or one with no covariate but time, has no rows.
        """
        bands = [
            test.band().assign(outcome=label, group=groups.labels)
            for (name, label), test in self._tests.items()
            if name == "variance_by_group" and (groups := self._measure.groups[self._markers[label]])
        ]
        columns = ["outcome", "group", "observed", "expected", "lower", "upper"]
        return pd.concat(bands, ignore_index=True)[columns] if bands else pd.DataFrame(columns=columns)

    def plot(self) -> "Figure":
        """Every statistic among its replicates: a curve in its envelope, and a number on its histogram."""
        from bayesjm.plots.checks import plot_observations

        return plot_observations(self)

    def _advice(self, name: str, label: str, test: Comparison) -> str:
        if name == "survival":
            return advice.of_cause(test, self._spec, None)
        if name == "survival_by_marker":
            return advice.of_cause(test, self._spec, self._measure.pairs[label][1])
        k = self._markers[label]
        timeline = self._measure.timelines[k]
        variogram = self._measure.variograms[k]
        axis = variogram.column if variogram and name == "variogram" else timeline.column
        return advice.of_marker(name, test, self._spec.markers[k], axis, len(timeline.centres))
