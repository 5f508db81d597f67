"""The simulated studies of the calibration. They are drawn with NumPy alone, not by bayesjm's own simulator."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import bayesjm as bj

# The intercept, the coefficient of time, and the SDs of the random intercept and slope.
PARAMETERS = {
    "gaussian": (0.0, 0.3, 1.0, 0.5),
    "poisson": (0.5, 0.1, 0.8, 0.3),
    "bernoulli": (-0.5, 0.3, 1.5, 0.7),
    "joint": (0.0, 0.15, 1.0, 0.25),
}
TREATMENT, CORRELATION, ASSOCIATION, LOG_BASELINE = 0.4, 0.3, 0.7, -2.8
MODES = {"bimodal": 0.95, "mild_bimodal": 0.9}  # an effect of variance 1 has its modes at ± this


@dataclass(frozen=True)
class Setting:
    family: str  # or "joint": a Gaussian marker whose current value drives dropout
    slope: bool
    subjects: int
    truth: str = "normal"  # the intercept's distribution, or "wrong_trend" or "omitted_covariate"

    def __str__(self) -> str:
        return f"{self.family}-{'slope' if self.slope else 'intercept'}-{self.subjects}-{self.truth}"


def standard_effects(truth: str, rng: np.random.Generator, size: int) -> np.ndarray:
    """With mean 0 and variance 1."""
    if truth == "t3":
        return rng.standard_t(3, size) / np.sqrt(3)
    if truth == "exponential":
        return rng.exponential(size=size) - 1
    if mode := MODES.get(truth):
        return rng.choice([-mode, mode], size) + rng.normal(0, np.sqrt(1 - mode**2), size)
    return rng.standard_normal(size)


def simulate(setting: Setting, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The visits and the subjects."""
    n, (intercept, trend, sd0, sd1) = setting.subjects, PARAMETERS[setting.family]
    subjects = pd.DataFrame({"id": np.arange(n), "x": np.arange(n) % 2})
    z = standard_effects(setting.truth, rng, n)
    level = intercept + TREATMENT * subjects["x"].to_numpy() + sd0 * z
    rise = trend + setting.slope * sd1 * (CORRELATION * z + np.sqrt(1 - CORRELATION**2) * rng.standard_normal(n))
    if setting.truth == "omitted_covariate":  # a fifth of the subjects lie 2.5 SDs higher
        level += 2.5 * sd0 * (rng.random(n) < 0.2)
    if setting.family == "joint":
        subjects["years"], subjects["dropout"] = _dropout(level, rise, rng)
        t = np.arange(9) + rng.uniform(-0.2, 0.2, (n, 9)) * (np.arange(9) > 0)
        seen = (t < subjects["years"].to_numpy()[:, None]) & ((rng.random(t.shape) > 0.1) | (t == 0))
    else:
        fewest, most = (3, 12) if setting.family == "bernoulli" else (1, 8)
        t = np.tile(np.linspace(0, 3.5, most), (n, 1))
        seen = np.arange(most) < rng.integers(fewest, most + 1, (n, 1))
    who, t = np.nonzero(seen)[0], t[seen]
    eta = level[who] + rise[who] * t - (setting.truth == "wrong_trend") * sd0 * 0.5 * (t - 1.75) ** 2
    if setting.family == "poisson":
        y = rng.poisson(np.exp(np.minimum(eta, 20)))
    elif setting.family == "bernoulli":
        y = (rng.logistic(size=len(eta)) < eta).astype(int)
    else:
        y = rng.normal(eta, 0.5 if setting.family == "joint" else 1.0)
    return pd.DataFrame({"id": who, "x": who % 2, "t": t, "y": y}), subjects


def _dropout(level: np.ndarray, rise: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The hazard is exp(LOG_BASELINE + ASSOCIATION × (level + rise × t)), whose integral can be inverted."""
    rate, growth = np.exp(LOG_BASELINE + ASSOCIATION * level), ASSOCIATION * rise
    inside = growth * rng.exponential(size=len(level)) / rate
    time = np.where(inside > -1, np.log1p(np.maximum(inside, -1 + 1e-15)) / growth, np.inf)
    censoring = rng.uniform(4, 8, len(level))
    return np.minimum(time, censoring), (time < censoring).astype(int)


def build(setting: Setting, rng: np.random.Generator, **options: object) -> bj.Model:
    """The model of a new study. `options` go to `bj.glmm` or `bj.joint`."""
    visits, subjects = simulate(setting, rng)
    formula = f"y ~ t + x + ({'1 + t' if setting.slope else '1'} | id)"
    if setting.family == "joint":
        return bj.joint(formula, "Surv(years, dropout) ~ x", visits, subjects, time="t", **options)
    return bj.glmm(formula, visits, setting.family, time="t", **options)
