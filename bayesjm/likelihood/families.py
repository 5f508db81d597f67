"""Families and links: all that is known of one outside its compiled log density."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from bayesjm.errors import FormulaError
from bayesjm.kernels import densities
from bayesjm.spec.model import Support

type Array = np.ndarray


@dataclass(frozen=True)
class Link:
    apply: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    spread: float  # the SD of the latent error, where there is one: the unit in which priors are set


LINKS = {
    "identity": Link(lambda mean: mean, lambda eta: eta, 0.0),
    "log": Link(np.log, lambda eta: np.exp(np.minimum(eta, 700)), 1.0),
    "logit": Link(special.logit, special.expit, np.pi / np.sqrt(3)),
    "probit": Link(special.ndtri, special.ndtr, 1.0),
    "cloglog": Link(
        lambda mean: np.log(-np.log1p(-mean)), lambda eta: -np.expm1(-np.exp(np.minimum(eta, 700))), np.pi / np.sqrt(6)
    ),
}


@dataclass(frozen=True)
class Family:
    """The functions take mu, the inverse link of η; then the number of trials; then the auxiliary parameters.

    `draw` takes a generator before those, and `cdf` a response.
    """

    support: Support
    codes: Mapping[str, int]  # the compiled density for each link; the first is the default
    auxiliary: tuple[str, ...]
    constant: Callable[[Array, Array], Array]  # of y and the trials: what the compiled density leaves out
    draw: Callable[..., Array]
    variance: Callable[..., Array]
    cdf: Callable[..., Array]
    mean: Callable[..., Array] = lambda mu, n, *_: mu * n

    @property
    def discrete(self) -> bool:
        return self.support in ("count", "binary", "trials")


def _factorial(y: Array, n: Array) -> Array:
    return -special.gammaln(y + 1)


def _poisson(rng: np.random.Generator, mu: Array, n: Array) -> Array:
    return rng.poisson(np.minimum(mu, 1e18))  # NumPy refuses more, and a draw from a wide prior can ask for it


def _binomial(support: Support) -> Family:
    return Family(
        support,
        {"logit": densities.LOGIT, "probit": densities.PROBIT, "cloglog": densities.CLOGLOG},
        (),
        lambda y, n: -np.log1p(n) - special.betaln(y + 1, n - y + 1) if support == "trials" else 0 * y,
        lambda rng, mu, n: rng.binomial(n.astype(np.int64), mu),
        lambda mu, n: n * mu * (1 - mu),
        lambda y, mu, n: stats.binom.cdf(y, n, mu),
    )


def _zero_inflated(base: Family, code: int) -> Family:
    return Family(
        "count",
        {"log": code},
        (*base.auxiliary, "zero_probability"),
        base.constant,
        lambda rng, mu, n, *a: base.draw(rng, mu, n, *a[:-1]) * (rng.random(np.shape(mu)) >= a[-1]),
        lambda mu, n, *a: (1 - a[-1]) * (base.variance(mu, n, *a[:-1]) + a[-1] * mu**2),
        lambda y, mu, n, *a: a[-1] * (y >= 0) + (1 - a[-1]) * base.cdf(y, mu, n, *a[:-1]),
        lambda mu, n, *a: (1 - a[-1]) * mu,
    )


_TINY = 1e-300
_POISSON = Family(
    "count",
    {"log": densities.POISSON},
    (),
    _factorial,
    _poisson,
    lambda mu, n: mu,
    lambda y, mu, n: stats.poisson.cdf(y, mu),
)
_NEGATIVE_BINOMIAL = Family(
    "count",
    {"log": densities.NEGATIVE_BINOMIAL},
    ("size",),
    _factorial,
    lambda rng, mu, n, size: _poisson(rng, rng.gamma(size, mu / size), n),
    lambda mu, n, size: mu + mu**2 / size,
    lambda y, mu, n, size: stats.nbinom.cdf(y, size, size / (size + mu)),
)

FAMILIES = {
    "gaussian": Family(
        "real",
        {"identity": densities.GAUSSIAN},
        ("sigma",),
        lambda y, n: np.full(len(y), -0.5 * np.log(2 * np.pi)),
        lambda rng, mu, n, sigma: mu + sigma * rng.standard_normal(np.shape(mu)),
        lambda mu, n, sigma: sigma**2 + 0 * mu,
        lambda y, mu, n, sigma: special.ndtr((y - mu) / sigma),
    ),
    "bernoulli": _binomial("binary"),
    "binomial": _binomial("trials"),
    "poisson": _POISSON,
    "negativebinomial": _NEGATIVE_BINOMIAL,
    "t": Family(
        "real",
        {"identity": densities.STUDENT},
        ("sigma", "df"),
        lambda y, n: 0 * y,
        lambda rng, mu, n, sigma, df: mu + sigma * rng.standard_t(df, np.shape(mu)),
        lambda mu, n, sigma, df: sigma**2 * df / (df - 2) + 0 * mu,
        lambda y, mu, n, sigma, df: special.stdtr(df, (y - mu) / sigma),
    ),
    "gamma": Family(
        "positive",
        {"log": densities.GAMMA},
        ("shape",),
        lambda y, n: -np.log(y),
        lambda rng, mu, n, shape: np.maximum(rng.gamma(shape, mu / shape), _TINY),
        lambda mu, n, shape: mu**2 / shape,
        lambda y, mu, n, shape: special.gammainc(shape, y * shape / mu),
    ),
    "beta": Family(
        "unit",
        {"logit": densities.BETA},
        ("precision",),
        lambda y, n: -np.log(y) - np.log1p(-y),
        lambda rng, mu, n, phi: rng.beta(mu * phi + _TINY, (1 - mu) * phi + _TINY).clip(_TINY, 1 - 2**-53),
        lambda mu, n, phi: mu * (1 - mu) / (1 + phi),
        lambda y, mu, n, phi: special.betainc(mu * phi, (1 - mu) * phi, y),
    ),
    "zero_inflated_poisson": _zero_inflated(_POISSON, densities.ZERO_POISSON),
    "zero_inflated_negativebinomial": _zero_inflated(_NEGATIVE_BINOMIAL, densities.ZERO_NEGATIVE),
}


def resolve(family: str, link: str | None) -> tuple[str, str, Support]:
    """Check a family and its link by name, and fill in the default link."""
    if not isinstance(family, str) or family not in FAMILIES:
        raise FormulaError(f"The family {family!r} is not supported. Choose from {', '.join(FAMILIES)}.")
    links = list(FAMILIES[family].codes)
    if link is not None and link not in links:
        raise FormulaError(f"The {family} family has no link {link!r}. Choose from {', '.join(links)}.")
    return family, link or links[0], FAMILIES[family].support
