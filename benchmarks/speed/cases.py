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

CORES = 2
BILIRUBIN, DEATH = "log(bili) ~ year + (1 + year | id)", "Surv(years, death) ~ drug + age"
GLMMS = {  # Bambi fits a subject's effects as independent, so these do too
    "epilepsy": ("seizures ~ trt * visit_c + log_base + age_c + (1 + visit_c || id)", "poisson"),
    "toenail": ("severe ~ treatment * month + (1 | id)", "bernoulli"),
}
type Figures = dict[str, float]


def timed[T](work: Callable[[], T], prefix: str = "") -> tuple[T, Figures]:
    """The seconds by the clock and of all the processors, and the process's peak of memory so far."""
    clock, cpu = time.perf_counter(), time.process_time()
    result = work()
    figures = {"seconds": time.perf_counter() - clock, "cpu_seconds": time.process_time() - cpu}
    figures["peak_gib"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return result, {prefix + name: value for name, value in figures.items()}


def fitted(build: Callable[[], bj.Model], seed: int, **settings: Any) -> tuple[bj.Fit, Figures]:
    """The ESS is the smallest, bulk or tail, in the summary. The bulk's alone flatters negatively correlated draws."""
    fit, figures = timed(lambda: build().fit(random_seed=seed, cores=CORES, **settings))
    diagnosis = fit.diagnose()
    return fit, figures | {
        "ess": fit.summary()[["ess_bulk", "ess_tail"]].min(axis=None),
        "r_hat": diagnosis.max_r_hat,
        "divergences": diagnosis.divergences,
        "converged": diagnosis.ok,
        "steps": fit._posterior.draws.statistics["n_steps"].mean(),
        "thin_effects": diagnosis.settings.thin_effects,
    }


def glmm(name: str, seed: int, **settings: Any) -> Figures:
    formula, family = GLMMS[name]
    return fitted(partial(bj.glmm, formula, getattr(bj.datasets, name)(), family), seed, **settings)[1]


def pbc(seed: int, *, use: bool = True, **settings: Any) -> Figures:
    visits, subjects = bj.datasets.pbc()
    fit, figures = fitted(partial(bj.joint, BILIRUBIN, DEATH, visits, subjects, time="year"), seed, **settings)
    if use:
        figures |= timed(lambda: fit.check_random_effects(random_seed=seed, cores=CORES).summary(), "check_")[1]
        figures |= timed(lambda: fit.loo(cores=CORES), "loo_")[1]
        alive = subjects.query("death == 0 or years > 5")["id"]
        question = {"event_data": subjects, "ids": alive, "landmark": 5, "times": [6, 8, 10], "random_seed": seed}
        figures |= timed(partial(fit.predict_survival, visits, **question), "predict_")[1]
    return figures


def three_markers(seed: int, **settings: Any) -> Figures:
    markers = [BILIRUBIN, "albumin ~ year + (1 + year | id)", "hepato ~ year + (1 | id)"]
    families = ["gaussian", "gaussian", "bernoulli"]
    build = partial(bj.joint, markers, DEATH, *bj.datasets.pbc(), time="year", family=families)
    return fitted(build, seed, **settings)[1]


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


def many_markers(effects: int, seed: int, correlated: bool, subjects: int = 300) -> bj.Model:
    """Gaussian markers at eight visits, each with a random intercept and slope."""
    rng = np.random.default_rng(seed)
    b = rng.multivariate_normal(np.zeros(effects), 0.7 * np.eye(effects) + 0.3, subjects)
    visits = pd.DataFrame({"id": np.repeat(range(subjects), 8), "t": np.tile(np.arange(8) / 2, subjects)})
    for k, (level, slope) in enumerate(b[visits["id"]].T.reshape(effects // 2, 2, -1)):
        visits[f"y{k}"] = rng.normal(level + 0.3 * slope * visits["t"], 0.5)
    return bj.glmm([f"y{k} ~ t + (1 + t | id)" for k in range(effects // 2)], visits, correlated=correlated)


def registry(size: int, seed: int) -> bj.Model:
    return bj.joint("y ~ t + (1 + t | id)", "Surv(stop, status) ~ x", *cohort(size, seed), time="t")


def scale(size: int, seed: int, *, use: bool = False, **settings: Any) -> Figures:
    """Making the tables is timed too, but takes a negligible share."""
    fit, figures = fitted(partial(registry, size, seed), seed, **settings)
    if use:
        print(figures, file=sys.stderr, flush=True)
        figures |= timed(lambda: fit.loo(cores=CORES), "loo_")[1]
        figures |= timed(lambda: fit.check_random_effects(random_seed=seed, cores=CORES).summary(), "check_")[1]
    return figures


def centres(count: int, seed: int) -> Figures:
    """Three subjects in each centre, with four visits each."""
    rng = np.random.default_rng(seed)
    subject, t = np.indices((3 * count, 4)).reshape(2, -1)
    y = rng.normal(0.2 * t + rng.normal(0, 0.6, count)[subject // 3] + rng.normal(0, 1, 3 * count)[subject], 0.7)
    visits = pd.DataFrame({"centre": subject // 3, "id": subject, "t": t, "y": y})
    return fitted(partial(bj.glmm, "y ~ t + (1 | centre/id)", visits), seed)[1]


def many_effects(effects: int, seed: int, *, correlated: bool = True) -> Figures:
    return fitted(partial(many_markers, effects, seed, correlated), seed)[1]


CASES: dict[str, Callable[[int], Figures]] = {
    "pbc": pbc,
    "pbc_blocked": partial(pbc, use=False, sampler="blocked"),
    "cold": partial(pbc, use=False),
    "three_markers": three_markers,
    "three_markers_blocked": partial(three_markers, sampler="blocked"),
    "epilepsy": partial(glmm, "epilepsy"),
    "toenail": partial(glmm, "toenail"),
    "toenail_blocked": partial(glmm, "toenail", sampler="blocked"),
    "another_model": another_model,
    "4_effects": partial(many_effects, 4),
    "8_effects": partial(many_effects, 8),
    "16_effects": partial(many_effects, 16),
    "30_effects": partial(many_effects, 30, correlated=False),
    "300_centres": partial(centres, 300),
    "3000_centres": partial(centres, 3000),
    "1000": partial(scale, 1000),
    "10000": partial(scale, 10_000),
    "10000_nuts": partial(scale, 10_000, sampler="nuts"),
    "100000": partial(scale, 100_000, use=True),
    "1000000": partial(scale, 1_000_000, sampler="blocked", chains=1, tune=10, draws=10),
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", bj.ConvergenceWarning)
    print(json.dumps(CASES[sys.argv[1]](int(sys.argv[2]))))
