"""Questions answered with θ fixed at its estimate, and b_i at its conditional mode."""

from collections.abc import Iterable
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from bayesjm.inference.ml.estimates import Estimates, critical_value
from bayesjm.inference.posterior import Posterior
from bayesjm.inference.sampling.nuts import Draws, Settings
from bayesjm.likelihood.families import LINKS
from bayesjm.parallel import Seed
from bayesjm.prediction import predict as steps
from bayesjm.prediction.predictor import Predictor, Target, choose_markers
from bayesjm.prediction.targets import subject_target
from bayesjm.spec.new_data import read_rows
from bayesjm.summaries import effects, residuals
from bayesjm.summaries.shrinkage import extreme_table, modes, shrinkage_table, unpooled


class PlugIn:
    def __init__(self, estimates: Estimates) -> None:
        self._estimates = estimates
        self._problem = estimates.maximum.surface.problem
        self._theta = estimates.maximum.theta
        self._likelihood = estimates.likelihood

    @cached_property
    def _plugged(self) -> Posterior:
        """A posterior of one draw, so that the Bayesian fit's code serves here too."""
        b = modes(self._problem, self._theta)
        draws = Draws(self._theta[None, None], b[None, None], {}, Settings(draws=1, chains=1))
        return Posterior(self._likelihood, self._problem, draws)

    def random_effects(self) -> pd.DataFrame:
        """The empirical Bayes estimates, which take the population parameters as known.

        Returns
        -------
        DataFrame
            A row for each ``id`` and ``effect``: the conditional ``mode``, which is lme4's ``ranef``, and the
            conditional ``mean`` and ``sd``. Where b is not normal there may be several modes, and that column is left
            out.
        """
        fitted = self._problem.marginal(self._theta)
        spec = self._likelihood.spec
        keys = pd.MultiIndex.from_product([self._problem.cohort.ids, spec.effects], names=["id", "effect"])
        columns = {"mode": fitted.modes[:, 0]} if fitted.distribution.is_normal else {}
        columns |= {"mean": fitted.mean, "sd": np.sqrt(np.diagonal(fitted.covariance, axis1=1, axis2=2))}
        return keys.to_frame(index=False).assign(**{name: values.ravel() for name, values in columns.items()})

    def shrinkage(self) -> pd.DataFrame:
        """As `Fit.shrinkage`, without the columns of the full posterior."""
        table = shrinkage_table(self._problem, self._theta)
        theta = self._theta.copy()
        if absent := [self._likelihood.layout.sd[k] for k in self._estimates.zero]:
            theta[absent] = self._estimates.space.start[absent]  # no multiple of an SD of 0 makes a flat prior
            estimate, se = (values.ravel() for values in unpooled(self._problem, theta))
            table = table.assign(unpooled=estimate, unpooled_se=se, unpooled_exists=~np.isnan(estimate))
        return table

    def extreme_subjects(self, threshold: float = 2.0) -> pd.DataFrame:
        """As `Fit.extreme_subjects`: those whose conditional mode lies beyond `threshold` SDs of all the modes."""
        with np.errstate(invalid="ignore"):
            table = extreme_table(self._problem, self._theta, threshold)
        absent = [self._likelihood.spec.effects[k] for k in self._estimates.zero]  # their modes are rounding error
        return table[~table["effect"].isin(absent)].reset_index(drop=True)

    def overdispersion(self, *, marker: str | None = None) -> pd.DataFrame:
        """As `Fit.overdispersion`: the squared Pearson residuals at the conditional modes, over their df."""
        return residuals.overdispersion_table(self._problem, self._theta, choose_markers(self._likelihood.spec, marker))

    def ratios(self, *, ci_prob: float = 0.95) -> pd.DataFrame:
        """As `Fit.ratios`: rate, odds and hazard ratios, with ``estimate`` and the Wald ``lower`` and ``upper``."""
        keys = effects.ratios(self._plugged)[0]
        estimates = self._estimates
        place = {quantity.key: k for k, quantity in enumerate(estimates.quantities)}
        places = [place[key] for key in zip(keys["part"], keys["term"], strict=True)]
        with np.errstate(over="ignore"):
            estimate, lower, upper = np.exp(np.vstack([estimates.value, estimates.wald(ci_prob)])[:, places])
        return keys.assign(estimate=estimate, lower=lower, upper=upper)

    def residuals(self, kind: str = "response", *, marker: str | None = None, random_seed: Seed = None) -> pd.DataFrame:
        """As `Fit.residuals`, at the conditional modes, in the one column ``residual``."""
        steps.require_choice("kind", kind, residuals.MARKER_KINDS + residuals.EVENT_KINDS)
        target = subject_target(self._plugged, None, None)
        rng = np.random.default_rng(random_seed)
        pieces: Iterable[residuals.Piece]
        if kind in residuals.EVENT_KINDS:
            if marker is not None:
                raise ValueError(f"{kind} residuals are those of the event, so leave out marker=.")
            pieces = residuals.event_residuals(self._plugged, target, kind)
        else:
            markers = choose_markers(self._likelihood.spec, marker)
            predictors = (Predictor(self._likelihood, k, self._problem.cohort, target) for k in markers)
            pieces = chain.from_iterable(residuals.marker_residuals(each, kind, rng) for each in predictors)
        tables = [piece.keys.assign(residual=piece.values[0]).set_index(piece.order) for piece in pieces]
        return pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)

    def predict(
        self,
        new: Any,
        *,
        random_effects: str | None = None,
        marker: str | None = None,
        scale: str = "response",
        ci_prob: float = 0.95,
    ) -> pd.DataFrame:
        """A marker's mean at each row of `new`. The arguments are those of `Fit.predict`.

        Returns
        -------
        DataFrame
            The rows' keys, ``target`` and ``estimate``. For ``"zero"`` and ``"marginal"``, also the delta method's
            ``se``, and ``lower`` and ``upper``, formed on the link scale. ``"subject"`` is at the conditional mode and
            has no interval: `Fit.predict` gives one that allows for both θ and b_i.
        """
        spec = self._likelihood.spec
        z = critical_value(ci_prob)
        steps.require_choice("random_effects", random_effects, ("subject", "marginal", "zero"))
        steps.require_choice("scale", scale, ("response", "link"))
        name = str(random_effects)
        markers = choose_markers(spec, marker)
        known = self._problem.cohort if name == "subject" else None
        rows = read_rows(spec, new, markers=markers, need_id=name == "subject", known=known)
        keys = steps.key_columns(spec, new, rows)
        tables = []
        for k in markers:

            def values(target: Target, k: int = k) -> np.ndarray:
                return steps.drawn(Predictor(self._likelihood, k, rows, target), scale, "mean")[0]

            results: dict[str, Any] = {"marker": spec.markers[k].name} if len(spec.markers) > 1 else {}
            results["target"] = steps.target_label(spec, name)
            if name == "subject":
                results["estimate"] = values(subject_target(self._plugged, rows.ids, None))[0]
            else:
                estimate, se = self._estimates.delta(lambda thetas: values(Target(name, thetas[None])))
                results |= _interval(estimate, se, z, "identity" if scale == "link" else spec.markers[k].link)
            tables.append(steps.beside(keys, results))
        return pd.concat(tables)


def _interval(estimate: np.ndarray, se: np.ndarray, z: float, link_name: str) -> dict[str, np.ndarray]:
    link = LINKS[link_name]
    step = 1e-5
    with np.errstate(all="ignore"):
        eta = link.apply(estimate)
        slope = 1 if link_name == "identity" else (link.inverse(eta + step) - link.inverse(eta - step)) / (2 * step)
        lower, upper = link.inverse(eta + np.array([[-z], [z]]) * se / slope)
    return {"estimate": estimate, "se": se, "lower": lower, "upper": upper}
