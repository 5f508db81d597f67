"""Simulated studies that between them use every model option, each with its true parameters."""

import numpy as np
import oracle
import pandas as pd
from scipy import special, stats

import bayesjm as bj


def several_markers(subjects, seed, **options):
    """Two markers with their own missing values, competing risks, value and slope, and an interaction."""
    rng = np.random.default_rng(seed)
    sd, correlation = np.array([0.8, 0.4, 1.8]), np.array([[1, 0.3, 0.5], [0.3, 1, -0.2], [0.5, -0.2, 1]])
    b0, b1, b2 = rng.multivariate_normal(np.zeros(3), correlation * np.outer(sd, sd), subjects).T[:, :, None]
    x = rng.integers(2, size=(subjects, 1))

    def level(t):
        return 0.5 + b0 + (0.1 + b1) * t

    def logit(t):
        return -0.3 + 0.2 * t + b2

    hazards = [
        lambda t: -3.4 + np.log(1.3) + 0.3 * np.log(t) + 0.4 * x + (0.5 + 0.3 * x) * level(t) + 1.0 * (0.1 + b1),
        lambda t: -2.6 + np.log(0.8) - 0.2 * np.log(t) + 0.5 * logit(t),
    ]
    stop, cause = oracle.event_times(rng, hazards, rng.uniform(3, 6, subjects))
    time = np.arange(0, 6, 0.25)[None]
    y, z = rng.normal(level(time), 0.4), rng.binomial(1, special.expit(logit(time))).astype(float)
    y[rng.random(y.shape) < 0.1], z[rng.random(z.shape) < 0.2] = np.nan, np.nan
    table = pd.DataFrame({"id": range(subjects), "stop": stop, "x": x[:, 0]})
    model = bj.joint(
        ["y ~ t + (1 + t | id)", "z ~ t + (1 | id)"],
        "Surv(stop, status) ~ x",
        oracle.long_table(time, stop, y=y, z=z),
        table.assign(status=np.array(["alive", "dead", "moved"])[cause]),
        time="t",
        family=["gaussian", "bernoulli"],
        association={"y": [bj.Association("value", by="x"), "slope"], "z": "value"},
        causes=["dead", "moved"],
        censored="alive",
        baseline="weibull",
        **options,
    )
    terms = "Intercept", "shape", "x", "value(y)", "value(y):x", "slope(y)", "value(z)"
    truth = {("y", "Intercept"): 0.5, ("y", "t"): 0.1, ("y", "sigma"): 0.4, ("z", "Intercept"): -0.3, ("z", "t"): 0.2}
    for part, values in {"dead": (-3.4, 1.3, 0.4, 0.5, 0.3, 1.0, 0), "moved": (-2.6, 0.8, 0, 0, 0, 0, 0.5)}.items():
        truth |= {(part, term): value for term, value in zip(terms, values, strict=True)}
    effects = "y: Intercept", "y: t", "z: Intercept"
    truth |= {("id", f"sd({effect})"): value for effect, value in zip(effects, sd, strict=True)}
    truth |= {("id", f"corr({effects[j]}, {effects[i]})"): correlation[i, j] for i in range(3) for j in range(i)}
    return model, truth


def histories(subjects, seed):
    """The area under a marker and its lagged value, strata, and a treatment that starts at a visit."""
    rng = np.random.default_rng(seed)
    b0, b1 = (rng.normal(size=(subjects, 2)) * [0.8, 0.4]).T[:, :, None]
    sex, switch = rng.integers(2, size=(subjects, 1)), rng.choice([1.0, 2.0, 9.0], (subjects, 1))

    def log_hazard(t):
        lagged, area = 0.2 + b0 + b1 * np.maximum(t - 1, 0), (0.2 + b0) * t + b1 * t**2 / 2
        return -2.0 + 0.6 * sex * (t > 2) - 0.7 * (t >= switch) + 0.5 * lagged + 0.15 * area

    stop, status = oracle.event_times(rng, [log_hazard], rng.uniform(3, 6, subjects))
    time = np.arange(0, 6, 0.5)[None]
    visits = oracle.long_table(time, stop, y=rng.normal(0.2 + b0 + b1 * time, 0.4), treated=1 * (time >= switch))
    table = pd.DataFrame(
        {"id": range(subjects), "stop": stop, "status": status, "sex": np.array(["f", "m"])[sex[:, 0]]}
    )
    model = bj.joint(
        "y ~ t + (1 + t || id)",
        "Surv(stop, status) ~ treated + strata(sex)",
        visits,
        table,
        time="t",
        association=[bj.Association("value", lag=1), "area"],
        baseline="piecewise",
        knots=[2],
    )
    truth = {
        ("y", "Intercept"): 0.2,
        ("y", "t"): 0,
        ("y", "sigma"): 0.4,
        ("id", "sd(Intercept)"): 0.8,
        ("id", "sd(t)"): 0.4,
    }
    event = {"treated": -0.7, "value(y, lag=1)": 0.5, "area(y)": 0.15, "sex=f: Intercept": -2, "sex=m: Intercept": -2}
    event |= {"sex=f: interval(2)": 0, "sex=m: interval(2)": 0.6}
    return model, truth | {("status", term): value for term, value in event.items()}


def centres(subjects, seed):
    """Counts with an exposure, centres above subjects and crossed raters, an average association and a spline."""
    rng = np.random.default_rng(seed)
    centre, time = rng.integers(15, size=(subjects, 1)), np.arange(0, 6, 1.0)[None]
    level = 1 + rng.normal(0, 0.5, 15)[centre] + rng.normal(0, 0.6, (subjects, 1))
    stop, status = oracle.event_times(rng, [lambda t: -2.7 + 0.7 * (level + 0.05 * t)], rng.uniform(3, 6, subjects))
    rater, weeks = rng.integers(8, size=(subjects, 6)), rng.choice([1.0, 2.0], (subjects, 6))
    y = rng.poisson(weeks * np.exp(level + 0.1 * time))
    model = bj.joint(
        "y ~ t + offset(log(weeks)) + (1 | id) + (1 | centre) + (1 | rater)",
        "Surv(stop, status) ~ 1",
        oracle.long_table(time, stop, y=y, weeks=weeks, centre=centre, rater=rater),
        pd.DataFrame({"id": range(subjects), "stop": stop, "status": status}),
        time="t",
        family="poisson",
        association="average",
    )
    truth = {("y", "Intercept"): 1, ("y", "t"): 0.1, ("id", "sd(Intercept)"): 0.6, ("centre", "sd(Intercept)"): 0.5}
    return model, truth | {("status", "average(y)"): 0.7, ("rater", "sd(Intercept)"): 1e-3}


def late_entry_tables(subjects, seed):
    """Only those who live to their entry are seen, so the sample holds too few subjects with a high b."""
    rng = np.random.default_rng(seed)
    b, entry = rng.normal(size=(4 * subjects, 1)), rng.uniform(0, 3, 4 * subjects)
    stop, status = oracle.event_times(rng, [lambda t: -1.2 + 1.2 * b + 0 * t], entry + 3)
    seen = np.flatnonzero(stop > entry)[:subjects]
    time = entry[seen, None] + np.arange(0, 3, 0.75)
    visits = oracle.long_table(time, stop[seen], y=rng.normal(1 + 0.2 * time + b[seen], 0.5))
    return visits, pd.DataFrame(
        {"id": range(subjects), "entry": entry[seen], "stop": stop[seen], "status": status[seen]}
    )


def late_entry(subjects, seed):
    tables = late_entry_tables(subjects, seed)
    options = {"time": "t", "association": "shared", "baseline": "piecewise", "knots": 1}
    truth = {("y", "Intercept"): 1, ("y", "t"): 0.2, ("y", "sigma"): 0.5, ("id", "sd(Intercept)"): 1}
    truth |= {("status", "shared(Intercept)"): 1.2, ("status", "Intercept"): -1.2}
    return bj.joint("y ~ t + (1 | id)", "Surv(entry, stop, status) ~ 1", *tables, **options), truth


_SKEWED = stats.skewnorm(4)
# A draw of b with mean 0, and its parameters
SHAPES = {
    "t": (lambda rng, n: 0.8 * rng.standard_t(4, n), {"sd(Intercept)": 0.8 * np.sqrt(2), "df": 4}),
    "skewnormal": (
        lambda rng, n: 2 * (_SKEWED.rvs(n, random_state=rng) - _SKEWED.mean()),
        {"sd(Intercept)": 2 * _SKEWED.std(), "slant(Intercept)": 4},
    ),
    "mixture": (
        lambda rng, n: rng.normal(np.where(rng.random(n) < 0.3, -1.4, 0.6), 0.4),
        {"sd(Intercept)": 1, "weight(1)": 0.3, "weight(2)": 0.7, "mean(1: Intercept)": -1.4, "mean(2: Intercept)": 0.6},
    ),
}

SHAPES["flexible"] = SHAPES["mixture"][0], {"sd(Intercept)": 1}  # its bends have no true value in these data


def _shaped(distribution):
    def study(subjects, seed):
        draw, values = SHAPES[distribution]
        data = oracle.glmm_study("gaussian", subjects, seed, draw=draw)
        truth = oracle.glmm_truth("gaussian") | {("id", term): value for term, value in values.items()}
        return bj.glmm("y ~ t + x + (1 | id)", data, distribution=distribution, time="t"), truth

    return study


def _family(name):
    def study(subjects, seed):
        data, (family, link, *_) = oracle.glmm_study(name, subjects, seed), oracle.FAMILIES[name]
        model = bj.glmm(f"{oracle.left_side(name)} ~ t + x + (1 | id)", data, family, link=link, time="t")
        return model, oracle.glmm_truth(name)

    return study


JOINT = {study.__name__: study for study in (several_markers, histories, centres, late_entry)}
STUDIES = (
    JOINT | {f"{name}_effects": _shaped(name) for name in SHAPES} | {name: _family(name) for name in oracle.FAMILIES}
)
