"""Families and links. All that is known of a family is here, but for its log density in `kernels/densities.py`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy import special, stats

from bayesjm.data.outcomes import Support
from bayesjm.errors import FormulaError
from bayesjm.kernels import densities
from bayesjm.spec.parameters import POSITIVE
from bayesjm.spec.priors import DEGREES_OF_FREEDOM, Prior

type Array = np.ndarray

_TINY = 1e-300
_MAX_COUNT = 2 * 10**9  # beyond it, rounding hides the width of a likelihood whose only error is that of sampling


@dataclass(frozen=True)
class Link:
    apply: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    spread: float  # the SD of the latent error, where there is one: the unit in which priors are set
    pymc_inverse: Callable[[Any, Any], Any]  # of the module pymc and η


def _exp(eta: Array) -> Array:
    return np.exp(np.minimum(eta, 700))


LINKS = {
    "identity": Link(lambda mu: mu, lambda eta: eta, 0.0, lambda pm, eta: eta),
    "log": Link(np.log, _exp, 1.0, lambda pm, eta: pm.math.exp(eta)),
    "logit": Link(special.logit, special.expit, np.pi / np.sqrt(3), lambda pm, eta: pm.math.sigmoid(eta)),
    "probit": Link(special.ndtri, special.ndtr, 1.0, lambda pm, eta: pm.math.invprobit(eta)),
    "cloglog": Link(
        apply=lambda mu: np.log(-np.log1p(-mu)),
        inverse=lambda eta: -np.expm1(-_exp(eta)),
        spread=np.pi / np.sqrt(6),
        pymc_inverse=lambda pm, eta: -pm.math.expm1(-pm.math.exp(eta)),
    ),
}


@dataclass(frozen=True)
class FamilyParameter:
    name: str
    prior: Prior  # the default. Its bounds are the parameter's
    start: float
    is_scale: bool = False  # of the residuals, in the response's unit
    limit: float | None = None  # at which the family becomes a simpler one

    def default(self, spread: float, residual_spread: float) -> tuple[Prior, float]:
        """The prior and the starting value. Those of a scale are multiples of the response's spreads."""
        if not self.is_scale:
            return self.prior, self.start
        centre, width, df = self.prior.arguments
        return replace(self.prior, arguments=(centre, width * spread, df)), self.start * residual_spread


_SIGMA = FamilyParameter("sigma", Prior("StudentT", (0.0, 1.0, 3.0), POSITIVE), start=0.6, is_scale=True)
_ZERO = FamilyParameter("zero_probability", Prior("Beta", (1.0, 1.0), (0.0, 1.0)), start=0.2, limit=0.0)


@dataclass(frozen=True, kw_only=True)
class Family:
    """The functions end with mu, the inverse link of η; n, the number of trials; and each of the `parameters`."""

    support: Support
    codes: Mapping[str, int]  # the compiled density for each link; the first link is the default
    parameters: tuple[FamilyParameter, ...] = ()
    constant: Callable[[Array, Array], Array]  # of y and n: what the compiled density leaves out
    draw: Callable[..., Array]
    mean: Callable[..., Array] = lambda mu, n, *_: mu * n
    variance: Callable[..., Array]
    cdf: Callable[..., Array]
    pymc: Callable[..., Any]
    normal: bool = False  # whether y is normal about η, so that a normal b_i has a normal conditional
    max_count: float = np.inf
    includes: tuple[str, ...] = ()  # the families that this one becomes when its further parameters are at their limits
    remedies: Mapping[str, str] = field(default_factory=dict)  # the family to advise when a statistic is too high

    @property
    def discrete(self) -> bool:
        return self.support in ("count", "binary", "trials")

    def pearson(self, y: Array, *given: Array) -> Array:
        """The Pearson residual, (y - E y) / SD(y)."""
        return (y - self.mean(*given)) / np.sqrt(np.maximum(self.variance(*given), _TINY))

    def in_pymc(self, link: str, eta: Any, n: Any, *parameters: Any) -> Any:
        """The distribution of y, as PyMC's ``.dist`` gives it. The arguments may be tensors."""
        import pymc as pm

        return self.pymc(pm, LINKS[link].pymc_inverse(pm, eta), n, *parameters)


_BINOMIAL = Family(
    support="trials",
    codes={"logit": densities.LOGIT, "probit": densities.PROBIT, "cloglog": densities.CLOGLOG},
    constant=lambda y, n: -np.log1p(n) - special.betaln(y + 1, n - y + 1),
    draw=lambda rng, mu, n: rng.binomial(n.astype(np.int64), mu),
    variance=lambda mu, n: n * mu * (1 - mu),
    cdf=lambda y, mu, n: stats.binom.cdf(y, n, mu),
    pymc=lambda pm, mu, n: pm.Binomial.dist(n, mu),
    max_count=_MAX_COUNT,
    includes=("bernoulli",),
)
_POISSON = Family(
    support="count",
    codes={"log": densities.POISSON},
    constant=lambda y, n: -special.gammaln(y + 1),
    draw=lambda rng, mu, n: rng.poisson(np.minimum(mu, 1e18)),  # NumPy refuses more, and a wide prior can ask for it
    variance=lambda mu, n: mu,
    cdf=lambda y, mu, n: stats.poisson.cdf(y, mu),
    pymc=lambda pm, mu, n: pm.Poisson.dist(mu),
    max_count=_MAX_COUNT,
    remedies={"overdispersion": "negativebinomial", "zeros": "zero_inflated_poisson"},
)
_NEGATIVE_BINOMIAL = Family(
    support="count",
    codes={"log": densities.NEGATIVE_BINOMIAL},
    parameters=(FamilyParameter("size", Prior("LogNormal", (1.5, 2.0), POSITIVE), start=3.0, limit=np.inf),),
    constant=_POISSON.constant,
    draw=lambda rng, mu, n, size: _POISSON.draw(rng, rng.gamma(size, mu / size), n),
    variance=lambda mu, n, size: mu + mu**2 / size,
    cdf=lambda y, mu, n, size: stats.nbinom.cdf(y, size, size / (size + mu)),
    pymc=lambda pm, mu, n, size: pm.NegativeBinomial.dist(mu=mu, alpha=size),
    includes=("poisson",),
    remedies={"zeros": "zero_inflated_negativebinomial"},
)


def _zero_inflated(counts: Family, **own: Any) -> Family:
    """A mixture of the counts and a point mass at 0, whose probability is the last parameter."""
    return Family(
        support="count",
        parameters=(*counts.parameters, _ZERO),
        constant=counts.constant,
        draw=lambda rng, mu, n, *a: counts.draw(rng, mu, n, *a[:-1]) * (rng.random(np.shape(mu)) >= a[-1]),
        mean=lambda mu, n, *a: (1 - a[-1]) * mu,
        variance=lambda mu, n, *a: (1 - a[-1]) * (counts.variance(mu, n, *a[:-1]) + a[-1] * mu**2),
        cdf=lambda y, mu, n, *a: a[-1] * (y >= 0) + (1 - a[-1]) * counts.cdf(y, mu, n, *a[:-1]),
        max_count=counts.max_count,
        **own,
    )


FAMILIES = {
    "gaussian": Family(
        support="real",
        codes={"identity": densities.GAUSSIAN},
        parameters=(_SIGMA,),
        constant=lambda y, n: np.full(len(y), -0.5 * np.log(2 * np.pi)),
        draw=lambda rng, mu, n, sigma: mu + sigma * rng.standard_normal(np.shape(mu)),
        variance=lambda mu, n, sigma: sigma**2 + 0 * mu,
        cdf=lambda y, mu, n, sigma: special.ndtr((y - mu) / sigma),
        pymc=lambda pm, mu, n, sigma: pm.Normal.dist(mu, sigma),
        normal=True,
        remedies={"residual_kurtosis": "t"},
    ),
    "bernoulli": replace(
        _BINOMIAL,
        support="binary",
        constant=lambda y, n: 0 * y,
        pymc=lambda pm, mu, n: pm.Bernoulli.dist(mu),
        includes=("binomial",),
    ),
    "binomial": _BINOMIAL,
    "poisson": _POISSON,
    "negativebinomial": _NEGATIVE_BINOMIAL,
    "t": Family(
        support="real",
        codes={"identity": densities.STUDENT},
        parameters=(_SIGMA, FamilyParameter("df", DEGREES_OF_FREEDOM, start=8.0, limit=np.inf)),
        constant=lambda y, n: 0 * y,
        draw=lambda rng, mu, n, sigma, df: mu + sigma * rng.standard_t(df, np.shape(mu)),
        variance=lambda mu, n, sigma, df: sigma**2 * df / (df - 2) + 0 * mu,
        cdf=lambda y, mu, n, sigma, df: special.stdtr(df, (y - mu) / sigma),
        pymc=lambda pm, mu, n, sigma, df: pm.StudentT.dist(df, mu=mu, sigma=sigma),
        includes=("gaussian",),
    ),
    "gamma": Family(
        support="positive",
        codes={"log": densities.GAMMA},
        parameters=(FamilyParameter("shape", Prior("LogNormal", (1.5, 2.5), POSITIVE), start=3.0),),
        constant=lambda y, n: -np.log(y),
        draw=lambda rng, mu, n, shape: np.maximum(rng.gamma(shape, mu / shape), _TINY),
        variance=lambda mu, n, shape: mu**2 / shape,
        cdf=lambda y, mu, n, shape: special.gammainc(shape, y * shape / mu),
        pymc=lambda pm, mu, n, shape: pm.Gamma.dist(shape, shape / mu),
    ),
    "beta": Family(
        support="unit",
        codes={"logit": densities.BETA},
        parameters=(FamilyParameter("precision", Prior("LogNormal", (2.5, 2.5), POSITIVE), start=10.0),),
        constant=lambda y, n: -np.log(y) - np.log1p(-y),
        draw=lambda rng, mu, n, phi: rng.beta(mu * phi + _TINY, (1 - mu) * phi + _TINY).clip(_TINY, 1 - 2**-53),
        variance=lambda mu, n, phi: mu * (1 - mu) / (1 + phi),
        cdf=lambda y, mu, n, phi: special.betainc(mu * phi, (1 - mu) * phi, y),
        pymc=lambda pm, mu, n, phi: pm.Beta.dist(mu * phi, (1 - mu) * phi),
    ),
    "zero_inflated_poisson": _zero_inflated(
        _POISSON,
        codes={"log": densities.ZERO_POISSON},
        pymc=lambda pm, mu, n, zero: pm.ZeroInflatedPoisson.dist(1 - zero, mu),
        includes=("poisson",),
        remedies={"overdispersion": "zero_inflated_negativebinomial"},
    ),
    "zero_inflated_negativebinomial": _zero_inflated(
        _NEGATIVE_BINOMIAL,
        codes={"log": densities.ZERO_NEGATIVE},
        pymc=lambda pm, mu, n, size, zero: pm.ZeroInflatedNegativeBinomial.dist(1 - zero, mu=mu, alpha=size),
        includes=("poisson", "negativebinomial", "zero_inflated_poisson"),
    ),
}


def resolve(name: str, link: str | None) -> tuple[str, str, Support, float]:
    """Check a family and its link by name, and fill in the default link. The rest is what its responses may be."""
    if not isinstance(name, str) or name not in FAMILIES:
        raise FormulaError(f"The family {name!r} is not supported. Choose from {', '.join(FAMILIES)}.")
    family = FAMILIES[name]
    links = list(family.codes)
    if link is not None and link not in links:
        raise FormulaError(f"The {name} family has no link {link!r}. Choose from {', '.join(links)}.")
    return name, link or links[0], family.support, family.max_count
