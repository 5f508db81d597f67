"""A maximum of the likelihood, with what every question about it needs."""

from dataclasses import dataclass
from functools import cached_property

from bayesjm.inference.ml import quadrature
from bayesjm.inference.ml.estimates import Estimates
from bayesjm.inference.ml.maximise import Maximum
from bayesjm.inference.problem import Problem


@dataclass(eq=False, repr=False)
class MaximumLikelihood:
    """What a `Posterior` is to a Bayesian fit."""

    estimates: Estimates
    points: int | None  # of quadrature, if the user chose them

    @property
    def maximum(self) -> Maximum:
        return self.estimates.maximum

    @property
    def problem(self) -> Problem:
        return self.maximum.surface.problem

    @property
    def log_likelihood(self) -> float:
        return self.maximum.log_likelihood

    @property
    def n_parameters(self) -> int:
        return len(self.maximum.u)

    @property
    def converged(self) -> bool:
        return self.maximum.converged and not self.estimates.at_saddle

    @cached_property
    def error(self) -> quadrature.Error:
        """What a finer rule of quadrature would change."""
        return quadrature.measure(self.maximum)
