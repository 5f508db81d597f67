"""One timed case of bayesjm, in this process: ``python cases.py CASE SEED``. It prints one line of JSON."""

import json
import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

import bayesjm as bj
from bayesjm.checks.fitted import Fitted
from bayesjm.checks.random_effects import check_random_effects
from bayesjm.parallel import Workers

BILIRUBIN, DEATH = "log(bili) ~ year + (1 + year | id)", "Surv(years, death) ~ drug + age"
GLMMS = {  # Bambi fits a subject's effects as independent, so these do too
    "epilepsy": ("seizures ~ trt * visit_c + log_base + age_c + (1 + visit_c || id)", "poisson"),
    "toenail": ("severe ~ treatment * month + (1 | id)", "bernoulli"),
}
type Figures = dict[str, float]


def timed[T](work: Callable[[], T]) -> tuple[T, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def fitted(build: Callable[[], bj.Model], seed: int, **settings: Any) -> tuple[bj.Fit, Figures]:
    fit, seconds = timed(lambda: build().fit(random_seed=seed, progressbar=False, cores=2, **settings))
    figures = {"seconds": seconds, "ess": fit.summary()["ess_bulk"].min(), "r_hat": fit.diagnose().max_r_hat}
    return fit, figures | {"divergences": fit.diagnose().divergences}


def glmm(name: str, seed: int) -> Figures:
    formula, family = GLMMS[name]
    return fitted(partial(bj.glmm, formula, getattr(bj.datasets, name)(), family), seed)[1]


def pbc(seed: int, *, use: bool = True) -> Figures:
    visits, subjects = bj.datasets.pbc()
    fit, figures = fitted(partial(bj.joint, BILIRUBIN, DEATH, visits, subjects, time="year"), seed)
    if use:
        figures["check"] = timed(lambda: fit.check_random_effects(random_seed=seed, progressbar=False).summary())[1]
        alive = subjects.query("death == 0 or years > 5")["id"]
        question = {"event_data": subjects, "ids": alive, "landmark": 5, "times": [6, 8, 10], "random_seed": seed}
        figures["predict"] = timed(partial(fit.predict_survival, visits, **question))[1]
    return figures


def three_markers(seed: int) -> Figures:
    markers = [BILIRUBIN, "albumin ~ year + (1 + year | id)", "hepato ~ year + (1 | id)"]
    families = ["gaussian", "gaussian", "bernoulli"]
    return fitted(partial(bj.joint, markers, DEATH, *bj.datasets.pbc(), time="year", family=families), seed)[1]


def another_model(seed: int) -> Figures:
    """With a handful of draws, the whole fit's time bounds the time until sampling starts."""
    formulas = "albumin ~ ns(year, df=2) + sex + (1 + year | id)", "Surv(years, death) ~ sex + age"
    build = partial(bj.joint, *formulas, *bj.datasets.pbc(), time="year", baseline="weibull")
    return {"seconds": fitted(build, seed, draws=4, tune=4)[1]["seconds"]}


def cohort(size: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A linear marker with about ten visits a subject, and a hazard that follows its value."""
    rng = np.random.default_rng(seed)
    level, slope, x = rng.normal(0.5, 1, size), rng.normal(0.1, 0.2, size), rng.normal(size=size)
    rate, growth = np.exp(-3.6 + 0.4 * x + level), slope
    with np.errstate(invalid="ignore"):
        event = np.nan_to_num(np.log1p(growth * rng.exponential(size=size) / rate) / growth, nan=np.inf)
    stop = np.minimum(event, rng.uniform(4, 8, size))
    subject, visit = np.nonzero(0.48 * np.arange(17) <= stop[:, None])
    y = rng.normal(level[subject] + slope[subject] * 0.48 * visit, 0.4)
    subjects = pd.DataFrame({"id": range(size), "stop": stop, "status": event == stop, "x": x})
    return pd.DataFrame({"id": subject, "t": 0.48 * visit, "y": y}), subjects


def scale(size: int, seed: int, replicates: int = 0, **settings: Any) -> Figures:
    visits, subjects = cohort(size, seed)
    build = partial(bj.joint, "y ~ t + (1 + t | id)", "Surv(stop, status) ~ x", visits, subjects, time="t")
    fit, figures = fitted(build, seed, **settings)
    if replicates:
        # The method would refuse chains this short, so call what it calls.
        posterior = fit._posterior
        thetas = np.resize(posterior.thetas, (replicates, len(posterior.theta_mean)))

        def check() -> pd.DataFrame:
            model = Fitted(posterior.problem, posterior.theta_mean)
            return check_random_effects(model, thetas, np.random.default_rng(seed), Workers(cores=2)).summary()

        figures["check"] = timed(check)[1]
    return figures | {"visits": len(visits), "steps": fit.idata["sample_stats"]["n_steps"].mean().item()}


CASES: dict[str, Callable[[int], Figures]] = {
    "pbc": pbc,
    "cold": partial(pbc, use=False),
    "three_markers": three_markers,
    "epilepsy": partial(glmm, "epilepsy"),
    "toenail": partial(glmm, "toenail"),
    "another_model": another_model,
    "1000": partial(scale, 1000),
    "10000": partial(scale, 10_000),
    "100000": partial(scale, 100_000, replicates=39, chains=2, tune=20, draws=10),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bj.ConvergenceWarning)
    result = CASES[sys.argv[1]](int(sys.argv[2]))
    print(json.dumps(result | {"peak_gib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20}))
