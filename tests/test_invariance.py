"""No answer depends on where zero lies, on units, on a trend that all subjects share, or on order and labels."""

from dataclasses import dataclass

import numpy as np
import oracle
import pandas as pd
import pytest

import bayesjm as bj

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
SHORT = {"draws": 400, "tune": 200, "chains": 2, "random_seed": 1, "progressbar": False}
SLOPES, PLAIN = "y ~ t + (1 + t | id)", "Surv(entry, stop, status) ~ x + arm"

# The arguments that differ from the plain model's, and for each term the powers of the units of the marker, of time
# and of x in its coefficient. Terms whose meaning depends on a zero, such as x beside x:t, are left out.
USUAL = {"x": (0, 0, -1), "value(y)": (-1, 0, 0)}
MODELS = {
    "value": ({}, USUAL),
    "slope": ({"association": ["value", "slope"]}, USUAL | {"slope(y)": (-1, 1, 0)}),
    "area": ({"association": "area"}, {"x": (0, 0, -1), "area(y)": (-1, -1, 0)}),
    "average": ({"association": "average"}, {"x": (0, 0, -1), "average(y)": (-1, 0, 0)}),
    "lag": ({"association": bj.Association("value", lag=1)}, {"x": (0, 0, -1)}),
    "shared": ({"association": "shared"}, {"x": (0, 0, -1), "shared(Intercept)": (-1, 0, 0)}),
    "by": (
        {"association": bj.Association("value", by="x"), "event_formula": f"{PLAIN} + x:t"},
        {"value(y):x": (-1, 0, -1)},
    ),
    "by time": ({"association": bj.Association("value", by="t")}, {"x": (0, 0, -1), "value(y):t": (-1, -1, 0)}),
    "weibull": ({"baseline": "weibull"}, USUAL | {"shape": (0, 0, 0)}),
    "piecewise": ({"baseline": "piecewise"}, USUAL),
    "strata": ({"event_formula": "Surv(entry, stop, status) ~ x + strata(arm)"}, USUAL),
    "changing covariate": ({"event_formula": f"{PLAIN} + dose"}, USUAL | {"dose": (0, 0, -1)}),
    "causes": ({"event_formula": "Surv(entry, stop, cause) ~ x", "causes": ["status", "b"], "censored": "no"}, USUAL),
    "spline marker": ({"formula": "y ~ ns(t, 2) + arm + (1 + t | id)"}, USUAL),
    "t errors": ({"family": "t"}, USUAL),
    "late entry": ({"formula": "y ~ t + (1 | id)"}, USUAL),
}


@dataclass(frozen=True)
class Change:
    time_zero: float = 0.0
    time_unit: float = 1.0
    marker_zero: float = 0.0
    marker_unit: float = 1.0
    trend: float = 0.0
    x_zero: float = 0.0
    x_unit: float = 1.0
    relabel: bool = False

    @classmethod
    def draw(cls, rng, trend):
        time_unit, marker_unit, x_unit = 10.0 ** rng.uniform(-2, 2.5, 3)
        time_zero = rng.choice([-70, 60, 1974]) * time_unit
        marker_zero, x_zero = rng.uniform(50, 200, 2) * rng.choice([-1, 1], 2)
        return cls(time_zero, time_unit, marker_zero, marker_unit, trend * rng.choice([-8, 8]), x_zero, x_unit, True)

    def time(self, t):
        return self.time_zero + self.time_unit * t

    def label(self, ids):
        return [f"p{7919 * i % 1009}" for i in ids] if self.relabel else list(ids)

    def tables(self, visits, subjects):
        visits = visits.assign(
            id=self.label(visits.id),
            t=self.time(visits.t),
            y=self.marker_unit * (visits.y + self.marker_zero + self.trend * visits.t),
            dose=self.x_unit * (visits.dose + self.x_zero),
        )
        subjects = subjects.assign(
            id=self.label(subjects.id),
            entry=self.time(subjects.entry),
            stop=self.time(subjects.stop),
            x=self.x_unit * (subjects.x + self.x_zero),
            arm=subjects.arm.map({"a": "z", "b": "b"}) if self.relabel else subjects.arm,
        )
        return [table.sample(frac=1, random_state=0) if self.relabel else table for table in (visits, subjects)]


def study(name, seed):
    visits, subjects = oracle.joint_study(150, seed, noise=0.3, rate=-2.2)
    rng = np.random.default_rng(seed)
    subjects["arm"] = rng.choice(["a", "b"], len(subjects))
    subjects["cause"] = np.where(subjects.status, rng.choice(["status", "b"], len(subjects)), "no")
    subjects["entry"] = rng.uniform(0, 1, len(subjects)) * (subjects.id > 0) * (name == "late entry")
    visits["dose"] = 1.0 * (visits.t >= rng.uniform(0, 6, len(subjects))[visits.id])
    subjects = subjects[subjects.entry < subjects.stop]
    return visits[visits.id.isin(subjects.id)], subjects


def answers(name, visits, subjects, change):
    """In the original units: the posterior means, their Monte Carlo errors, and the estimates by maximum likelihood."""
    options, terms = MODELS[name]
    options = {"formula": SLOPES, "event_formula": PLAIN, "time": "t"} | options
    if name == "lag":
        options["association"] = bj.Association("value", lag=change.time_unit)
        terms = terms | {f"value(y, lag={change.time_unit:g})": (-1, 0, 0)}
    chosen = change.label(subjects.id[subjects.stop > 2][:3])
    visits, subjects = change.tables(visits, subjects)
    model = bj.joint(data=visits, event_data=subjects, **options)
    units = np.prod(np.power([change.marker_unit, change.time_unit, change.x_unit], list(terms.values())), axis=1)

    fit = model.fit(**SHORT)
    rows = fit.summary().loc["status"].loc[list(terms)]
    times = change.time(np.array([3.0, 5.0]))
    own = fit.predict_survival(ids=chosen, landmark=change.time(1.9), times=times, draws=800, random_seed=1)
    risks = pd.concat(
        [own.set_index("id").loc[chosen], fit.standardised_survival(times=times, draws=100, random_seed=1)]
    )
    effective = np.concatenate([rows.ess_bulk, np.full(len(own), fit.diagnose().min_ess), [100, 100]])
    mean, sd = (np.append(rows[column] / units, risks[column]) for column in ("mean", "sd"))
    best = model.fit_ml().summary().loc["status"].loc[list(terms)]
    return mean, sd / np.sqrt(effective), best[["estimate", "se"]].to_numpy() / units[:, None]


@pytest.mark.parametrize("name", MODELS)
def test_no_answer_depends_on_the_coding_of_the_data(name):
    seed = list(MODELS).index(name)
    visits, subjects = study(name, seed)
    # Only a spline can absorb a trend, and a lag gives the trend a kink that the spline has no knot for.
    change = Change.draw(np.random.default_rng(seed), trend=name not in ("weibull", "piecewise", "lag"))
    mean, error, best = answers(name, visits, subjects, Change())
    new_mean, new_error, new_best = answers(name, visits, subjects, change)
    np.testing.assert_array_less(np.abs(new_mean - mean), 4 * np.hypot(error, new_error))
    np.testing.assert_array_less(np.abs(new_best - best), 0.02 * best[:, [1, 1]])
