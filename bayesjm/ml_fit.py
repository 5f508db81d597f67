"""A model fitted by maximum likelihood."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesjm.errors import ConvergenceError, ConvergenceWarning, DataError, warn
from bayesjm.inference.absorption import distorted_associations
from bayesjm.inference.describe import Description
from bayesjm.inference.maximum_likelihood import MaximumLikelihood
from bayesjm.inference.ml import quadrature
from bayesjm.inference.ml.estimates import Estimates, critical_value
from bayesjm.inference.ml.maximise import maximise
from bayesjm.inference.ml.profile import Profile
from bayesjm.inference.ml.unbounded import why_unbounded
from bayesjm.inference.problem import Problem
from bayesjm.likelihood.reported import Key, report, summary_index
from bayesjm.parallel import run
from bayesjm.plug_in import PlugIn


class MLFit(PlugIn):
    """The maximum-likelihood fit of a model, as `Model.fit_ml` returns it. Print it for an overview."""

    def __init__(self, estimates: Estimates, description: Description, points: int | None) -> None:
        super().__init__(estimates)
        self._description = description
        self._maximum = estimates.maximum
        self._ml = MaximumLikelihood(estimates, points)

    def __repr__(self) -> str:
        rule = quadrature.describe(self._maximum.surface.rule)
        lines = [
            f"{self._description.title}: {'; '.join(self._description.counts)}",
            "Maximum likelihood" + f" ({rule})" * (not quadrature.is_linear(self._likelihood.spec)),
            f"log-likelihood {self.log_likelihood:.2f}, AIC {self.aic:.1f}, BIC {self.bic:.1f}, "
            f"{self.n_parameters} parameters",
        ]
        table = self.summary().to_string(float_format="{:.4g}".format, na_rep="")
        return "\n".join([*lines, "", table, "", *self._failures, *self._estimates.boundary_messages(), self._accuracy])

    @property
    def log_likelihood(self) -> float:
        """With b_i integrated out, and with every constant."""
        return self._maximum.log_likelihood

    @property
    def n_parameters(self) -> int:
        """The number estimated, those of the baseline hazard included."""
        return len(self._maximum.u)

    @property
    def aic(self) -> float:
        """-2 log-likelihood + 2 parameters."""
        return 2 * (self.n_parameters - self.log_likelihood)

    @property
    def bic(self) -> float:
        """-2 log-likelihood + parameters × log n, with n the measurements of a GLMM or a joint model's subjects."""
        cohort = self._problem.cohort
        size = len(cohort) if self._problem.likelihood.spec.event else np.count_nonzero(~np.isnan(cohort.y))
        return float(self.n_parameters * np.log(size) - 2 * self.log_likelihood)

    @property
    def converged(self) -> bool:
        """Whether the search ended within 0.02 standard errors of a maximum."""
        return self._maximum.converged and not self._estimates.at_saddle

    @property
    def singular(self) -> bool:
        """Whether the estimate of G is singular: an SD of 0, or effects that are perfectly correlated."""
        return self._estimates.singular

    @property
    def parameters(self) -> pd.Series:
        """The estimates by (part, term), just inside any boundary, for `Model.simulate` and `Fit.shrinkage`."""
        index = summary_index(self._estimates.quantities)
        return pd.Series(self._plugged.reported[0, 0], index, name="estimate", copy=True)

    def summary(self, *, ci_prob: float = 0.95, full: bool = False) -> pd.DataFrame:
        """The estimates, indexed by (part, term) as in `Fit.summary`.

        Parameters
        ----------
        ci_prob
            The level of the Wald interval, which is formed on the log scale for an SD and on Fisher's z scale for a
            correlation. Those of `profile` are better.
        full
            Also give the coefficients of a spline or piecewise baseline.

        Returns
        -------
        DataFrame
            ``estimate``; ``se``, from the observed information of all parameters; ``lower`` and ``upper``; and, for
            coefficients, the Wald ``z`` and ``p_value``. `se` is NaN on a boundary, and infinite for a parameter that
            the data do not determine.
        """
        estimates = self._estimates
        tested = np.isfinite(estimates.se) & [q.variable in ("beta", "gamma", "alpha") for q in estimates.quantities]
        z = np.divide(estimates.value, estimates.se, out=np.full(len(tested), np.nan), where=tested)
        columns = estimates.value, estimates.se, *estimates.wald(ci_prob), z, 2 * special.ndtr(-np.abs(z))
        names = ["estimate", "se", "lower", "upper", "z", "p_value"]
        table = pd.DataFrame(np.column_stack(columns), summary_index(estimates.quantities), names)
        return table.iloc[self._places(full)]

    def profile(
        self, terms: Key | str | Sequence[Key | str] | None = None, *, ci_prob: float = 0.95, cores: int | None = None
    ) -> pd.DataFrame:
        """Profile-likelihood intervals: the values that a likelihood-ratio test on 1 df would not reject.

        Parameters
        ----------
        terms
            A (part, term), a term, or a list of those. By default, every row of `summary`.
        ci_prob
            The level.
        cores
            How many parameters to profile at once.

        Returns
        -------
        DataFrame
            ``estimate``, ``lower`` and ``upper``. An end is the parameter's own bound if the likelihood never falls far
            enough, and NaN, with a warning, if the profile could not be followed.
        """
        z = critical_value(ci_prob)
        estimates = self._estimates
        places = self._find(terms)
        if not self.converged:
            raise ConvergenceError(f"There is no maximum to profile from. {self._failures[0]}")
        ends = list(run(lambda place: Profile(estimates, place).interval(z), places, cores=cores))
        table = pd.DataFrame(ends, summary_index(estimates.quantities)[places], ["lower", "upper"])
        if failed := table.index[table.isna().any(axis=1)].tolist():
            message = f"The profile of {failed} could not be followed: the likelihood may have several peaks."
            warn(message, ConvergenceWarning)
        table.insert(0, "estimate", estimates.value[places])
        return table

    def check_quadrature(self, points: Sequence[int] | None = None) -> pd.DataFrame:
        """Refit with other numbers of quadrature points, to see whether they change the answer.

        Parameters
        ----------
        points
            For each effect. By default, one rule that is much finer than this fit's.

        Returns
        -------
        DataFrame
            A row for this fit and one for each refit: ``rule``, ``log_likelihood``, its ``change``, the
            ``largest_shift`` of an estimate in standard errors, that estimate's ``part`` and ``term``, and ``matters``,
            which is true for a shift of 0.05 or a change of 0.02.
        """
        problem = self._problem
        own = self._maximum
        summary = self.summary()
        rules = [
            quadrature.read_points(each, len(own.surface.rule.nodes))
            for each in np.ravel([] if points is None else points).tolist()
        ]
        rows: list[tuple[Any, ...]] = [
            (quadrature.describe(own.surface.rule), self.log_likelihood, 0.0, 0.0, "", "", False, self.converged)
        ]
        for rule in rules or [quadrature.finer(problem, own.surface.rule)]:
            found = maximise(problem, rule, own.theta, space=own.surface.space, exact=True)
            moved = report(problem.likelihood, found.theta)[self._places()] - summary["estimate"]
            shifts = (moved / summary["se"]).abs().fillna(0)
            error = quadrature.Error(found.log_likelihood - self.log_likelihood, shifts.max())
            figures = found.log_likelihood, error.change, error.shift
            rows.append((quadrature.describe(rule), *figures, *shifts.idxmax(), not error.small, found.converged))
        names = ["rule", "log_likelihood", "change", "largest_shift", "part", "term", "matters", "converged"]
        return pd.DataFrame(rows, columns=names)

    @property
    def _accuracy(self) -> str:
        error = self._ml.error
        spec = self._likelihood.spec
        if quadrature.is_linear(spec):
            return "The integral over the random effects is exact."
        verdict = "More points do not change the answer" if error.small else "More points change the answer"
        if not error.small and error.shift < quadrature.MAX_SHIFT:
            verdict = "More points hardly change the estimates"
        return (
            f"{verdict}: the log-likelihood moves by {error.change:+.3f}, and the estimates by up to {error.shift:.2f} "
            f"standard errors.{'' if error.small else ' See check_quadrature().'}"
        )

    @cached_property
    def _failures(self) -> list[str]:
        stopped = (
            "The search did not reach a maximum, so do not use these numbers. Try more quadrature_points or a simpler "
            "model, or use fit()."
        )
        if not self.converged:
            return [stopped, *self._estimates.flat_messages()]
        return self._estimates.flat_messages() + distorted_associations(self._problem, self._maximum.theta)

    def _places(self, full: bool = False) -> list[int]:
        quantities = self._estimates.quantities
        smoothing = {quantity.parent for quantity in quantities}
        return [k for k, quantity in enumerate(quantities) if (full or quantity.shown) and k not in smoothing]

    def _find(self, terms: Any) -> list[int]:
        if terms is None:
            return self._places()
        known = {k: self._estimates.quantities[k] for k in self._places(full=True)}
        places = []
        for term in [terms] if isinstance(terms, str | tuple) else terms:
            if not (matches := [k for k, quantity in known.items() if term in (quantity.key, quantity.term)]):
                raise ValueError(f"{term!r} is not a parameter. Choose from {self.summary().index.tolist()}.")
            places += matches
        return places


def maximum_of(fit: object) -> MaximumLikelihood:
    """The one way in for functions that take a user's fits, since an `MLFit` shows users nothing but its methods."""
    if not isinstance(fit, MLFit):
        raise TypeError("This takes two results of fit_ml(). For results of fit(), use bayesjm.compare().")
    return fit._ml  # noqa: SLF001


def fit_ml(problem: Problem, description: Description, points: int | None) -> MLFit:
    rule = None if points is None else quadrature.read_points(points, len(problem.likelihood.layout.sd))
    if rule is None or quadrature.is_linear(problem.likelihood.spec):
        found = quadrature.maximise_accurately(problem)
    else:
        found = maximise(problem, rule, exact=True)
    if not np.isfinite(found.log_likelihood):
        raise ConvergenceError("The likelihood is not finite at the starting values. Look for extreme data.")
    if found.unbounded:
        raise DataError(why_unbounded(problem, found.surface.space.escaped(found.theta)))
    fit = MLFit(Estimates(found), description, points)
    inaccurate = points is None and fit._ml.error.shift > 2 * quadrature.MAX_SHIFT
    for message in fit._failures + [fit._accuracy] * inaccurate:
        warn(message, ConvergenceWarning)
    for message in fit._estimates.boundary_messages():
        warn(message)
    return fit
