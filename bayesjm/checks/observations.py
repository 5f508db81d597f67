"""The check of the rest of the model: each marker's family and course over time, and the event times."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesjm.checks import reading
from bayesjm.checks.compare import CURVE, Check, Rule
from bayesjm.checks.estimates import Estimates, estimate
from bayesjm.checks.examined import Examined
from bayesjm.checks.ranks import LEVEL
from bayesjm.checks.replicates import Key, Measured, Workers, replicate
from bayesjm.checks.timeline import Timeline
from bayesjm.design.cohort import Cohort
from bayesjm.inference.kaplan_meier import KaplanMeier
from bayesjm.inference.problem import Problem
from bayesjm.inference.simulate import Simulator
from bayesjm.likelihood.likelihood import Likelihood

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RULES = {
    "overdispersion": Rule(scale="ranks"),
    "zeros": Rule(scale="ranks"),
    "residual_kurtosis": Rule(scale="ranks"),
    "mean_over_time": CURVE,
    "variance_over_time": Rule("greater", "root", curve=True),
    "residual_over_time": CURVE,
    "survival": CURVE,
}
_SURVIVAL_POINTS = 20
_ADVICE = {
    "overdispersion": "varies more about each subject's own mean than its family allows: try a further random effect "
    'or, for counts, family="negativebinomial"',
    "zeros": "has more zeros than expected: for counts, try a zero-inflated family",
    "residual_kurtosis": 'has residuals with heavier tails than expected: look for wrong entries, or try family="t"',
    "mean_over_time": "has a mean that departs from the fitted course: try a spline of time",
    "variance_over_time": "has a variance that departs from the fitted course: try another form of random slope",
    "residual_over_time": "departs from the subjects' own fitted curves at some times: try a spline of time",
    "survival": "has a Kaplan-Meier curve that the model does not reproduce: the baseline, the association or the "
    "course of a marker may be wrong",
}
_IF_LOW = {
    "overdispersion": "varies less about each subject's own mean than its family implies",
    "zeros": "has fewer zeros than expected",
    "residual_kurtosis": "has residuals with lighter tails than expected",
}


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
    likelihood, cohort = problem.likelihood, problem.cohort
    timelines = [Timeline.of(likelihood.spec, cohort, k, time, bins) for k in range(len(likelihood.spec.markers))]
    # Evenly spaced: at one of its own event times, the observed curve would always have just dropped.
    times = np.linspace(0, np.quantile(cohort.stop, 0.95), _SURVIVAL_POINTS + 1)
    measure = Observations(likelihood, Examined.of(likelihood.spec, cohort), timelines, times)
    simulator = Simulator(likelihood, cohort, visits)
    measured = replicate(problem, simulator, measure, theta, thetas, rng, workers)
    return ObservationCheck(measure, measured, reading.visits(simulator), int(rng.integers(2**63)))


@dataclass(frozen=True)
class Observations:
    """The `Measure` of this check."""

    likelihood: Likelihood
    examined: Examined
    timelines: Sequence[Timeline]  # for each marker
    times: np.ndarray  # at which survival is compared

    def __call__(self, cohort: Cohort, theta: np.ndarray, count: int) -> Measured:
        spec = self.likelihood.spec
        estimates = estimate(self.likelihood, self.examined, cohort, theta, count, densities=False)
        values: dict[Key, np.ndarray] = {}
        leads = {}
        for k, marker in enumerate(spec.markers):
            values |= {(name, marker.name): each for name, each in self._marker(estimates, k).items()}
            leads[marker.name] = estimates.leads(self.examined.markers.index(k))
        for c, name in enumerate(spec.event.causes if spec.event else ()):
            records = zip(
                *(a.reshape(count, -1) for a in (cohort.stop, cohort.cause == c + 1, cohort.entry)), strict=True
            )
            values["survival", name] = np.array([KaplanMeier(*record).survival(self.times) for record in records])
            leads.setdefault(name, np.sum(cohort.cause.reshape(count, -1) == c + 1, axis=1, keepdims=True))
        return Measured(values, leads, estimates.ordered_score)

    def _marker(self, estimates: Estimates, k: int) -> dict[str, np.ndarray]:
        cohort, support, timeline = estimates.cohort, self.likelihood.spec.markers[k].support, self.timelines[k]
        (count, subjects, _), seen = estimates.mean.shape, ~np.isnan(cohort.y[:, k])
        y, residual = cohort.y[seen, k] / cohort.trials[seen, k].clip(min=1), estimates.residual[seen, k]
        data_set, width = cohort.subject[seen] // subjects, len(timeline.centres)
        cell = data_set * width + timeline.bin(cohort)[seen]

        def means(values: np.ndarray, where: np.ndarray = data_set, width: int = 1) -> np.ndarray:
            """NaN where a replicate has no visit."""
            sums, sizes = (np.bincount(where, weights, count * width) for weights in (values, None))
            return np.divide(sums, sizes, out=np.full(len(sums), np.nan), where=sizes > 0).reshape(count, width)

        out = {}
        if support in ("count", "trials"):
            out = {"overdispersion": means(residual**2), "zeros": means(1.0 * (y == 0))}
        elif support != "binary":
            out["residual_kurtosis"] = means((residual**2) ** 2) / means(residual**2) ** 2 - 3
        mean = out["mean_over_time"] = means(y, cell, width)
        if support != "binary":  # whose mean is all there is
            out["variance_over_time"] = means((y - mean.ravel()[cell]) ** 2, cell, width)
        return out | {"residual_over_time": means(residual, cell, width)}


class ObservationCheck(Check):
    """The result of `Fit.check_observations`. Print it for the table and its reading."""

    _about = "outcome"

    def __init__(self, measure: Observations, measured: Measured, visits: str, seed: int) -> None:
        self._visits = visits
        self._measure, self._spec = measure, measure.likelihood.spec
        values = {
            key: np.where(np.isnan(each), np.nanmean(each, axis=0), each) for key, each in measured.values.items()
        }
        super().__init__(Measured(values, measured.leads, measured.score), _RULES, adjust=True, seed=seed)

    @property
    def reading(self) -> list[str]:
        """Paragraphs on what the check does and does not show. They name no subject."""
        found = [
            f"The outcome {label} {(_ADVICE if test.high else _IF_LOW)[name]} ({name}, p = {test.p_value:.3f})."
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

        ``axis`` names what ``time`` holds, which for a marker is the mean of the observed visits in each interval.
        """
        timelines = {
            marker.name: line for marker, line in zip(self._spec.markers, self._measure.timelines, strict=True)
        }
        bands = {}
        for (name, label), test in self._tests.items():
            if name == "survival":
                band = test.band().clip(0, 1).assign(time=self._measure.times, axis=self._spec.time)
                bands[name, label] = band.set_index(["axis", "time"])
            elif test.rule.curve:
                band = test.band().assign(time=timelines[label].centres, axis=timelines[label].name)
                bands[name, label] = band.set_index(["axis", "time"])
        return pd.concat(bands, names=["statistic", "outcome"]).reset_index()

    def plot(self) -> "Figure":
        """Every statistic among its replicates: a curve in its envelope, and a number on its histogram."""
        from bayesjm.plots.checks import plot_observations

        return plot_observations(self)
