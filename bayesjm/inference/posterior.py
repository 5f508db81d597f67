"""The draws of a fit, with what every question about it needs."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.data.cohort import Cohort
from bayesjm.inference.absorption import distorted_associations
from bayesjm.inference.diagnostics import Diagnosis, mixing
from bayesjm.inference.effect_mixing import can_examine, effect_mixing
from bayesjm.inference.problem import Problem
from bayesjm.inference.sampling.nuts import Draws
from bayesjm.likelihood.likelihood import Likelihood, hazard_error
from bayesjm.likelihood.reported import quantities, report, summary_index
from bayesjm.spec.model import Spec

CHUNK = 2**22  # numbers to hold at a time in work that can be done piecewise


@dataclass(eq=False, repr=False)
class Posterior:
    """A model, its data and its draws. One that was saved for prediction alone has no data, and no draws of b_i."""

    likelihood: Likelihood
    given_problem: Problem | None
    draws: Draws
    added: xr.Dataset | None = None  # the draws of variables that a user put in the PyMC model
    cache: dict[str, Any] = field(default_factory=dict, init=False)  # costly results, such as those of refits

    @property
    def spec(self) -> Spec:
        return self.likelihood.spec

    @property
    def problem(self) -> Problem:
        if self.given_problem is None:
            raise ValueError("This needs the subjects of the fit, and the fit was saved for prediction alone.")
        return self.given_problem

    @property
    def cohort(self) -> Cohort:
        return self.problem.cohort

    @property
    def given_cohort(self) -> Cohort | None:
        return None if self.given_problem is None else self.cohort

    @property
    def thetas(self) -> np.ndarray:
        """(draw, parameter), chain after chain."""
        return self.draws.theta.reshape(-1, self.draws.theta.shape[-1])

    @cached_property
    def theta_mean(self) -> np.ndarray:
        return self.thetas.mean(axis=0)

    @property
    def paired(self) -> tuple[np.ndarray, np.ndarray]:
        """The draws of θ for which b was kept, (chain, draw, parameter), and b, (chain, draw, subject, effect)."""
        return self.draws.theta[:, :: self.draws.settings.thin_effects], self.draws.effects

    @cached_property
    def reported(self) -> np.ndarray:
        """(chain, draw, quantity) on the scale of the summary."""
        return report(self.likelihood, self.draws.theta)

    @cached_property
    def effects(self) -> xr.DataArray:
        return label_effects(self.spec, self.cohort, read_only(self.draws.effects), self.draws.settings.thin_effects)

    @cached_property
    def diagnosis(self) -> Diagnosis:
        known = quantities(self.likelihood)
        table = mixing(self.reported, summary_index(known))
        divergences = int(self.draws.statistics["diverging"].sum())
        # The label of a cluster, such as an eye or a household, may name a subject.
        names = tuple(f"one intercept of {q.part}" if q.variable == "cluster" else str(q.key) for q in known)
        bent = [] if self.given_problem is None else distorted_associations(self.problem, self.theta_mean)
        settings = self.draws.settings
        return Diagnosis(table, divergences, self._hazard_error(), settings, self._effect_mixing(), names, bent)

    def _effect_mixing(self) -> pd.DataFrame:
        if self.given_problem is None or not can_examine(self.draws.effects.shape[1]):
            return pd.DataFrame(columns=["ess", "r_hat"], dtype=float)
        ess, r_hat = effect_mixing(self.draws.effects)
        return pd.DataFrame({"ess": ess.ravel(), "r_hat": r_hat.ravel()}, effect_index(self.spec, self.cohort))

    def _hazard_error(self) -> float:
        if self.spec.event is None or self.given_problem is None:
            return 0.0
        subject = np.unique(np.linspace(0, len(self.cohort) - 1, 2000).astype(int))
        b = self.draws.effects[:, :: -(-self.draws.effects.shape[1] // 50), subject].mean(axis=(0, 1))
        return hazard_error(self.likelihood, self.cohort.take(subject), self.theta_mean, b)


def read_only(values: np.ndarray) -> np.ndarray:
    """A view through which a user cannot change the fit. A copy of the draws of b might not fit in memory."""
    view = values.view()
    view.flags.writeable = False
    return view


def effect_index(spec: Spec, cohort: Cohort) -> pd.MultiIndex:
    return pd.MultiIndex.from_product([cohort.ids, spec.effects], names=["id", "effect"])


def label_effects(spec: Spec, cohort: Cohort, b: np.ndarray, thin: int = 1) -> xr.DataArray:
    coords = {
        "chain": np.arange(b.shape[0]),
        "draw": np.arange(b.shape[1]) * thin,
        "id": cohort.ids.to_numpy(copy=True),
        "effect": list(spec.effects),
    }
    return xr.DataArray(b, coords, tuple(coords), name="b")
