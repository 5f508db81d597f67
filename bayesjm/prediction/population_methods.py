"""The methods of a fit that give curves for a population."""

from typing import Any

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from bayesjm.inference.posterior import Posterior
from bayesjm.parallel import Seed
from bayesjm.plots import risk as plots
from bayesjm.prediction import dynamic
from bayesjm.prediction.standardised import DRAWS, baseline, standardise


class PopulationRisks(Posterior):
    """The baseline hazard and standardised curves."""

    def baseline_hazard(
        self,
        times: Any = None,
        *,
        cumulative: bool = False,
        centred: bool = False,
        summary: bool = True,
        ci_prob: float = 0.95,
    ) -> pd.DataFrame | xr.DataArray:
        """The hazard where every covariate's column and every association is 0, for each unit of the data's time.

        Parameters
        ----------
        times
            By default, a grid up to the last follow-up.
        cumulative
            Give its integral from the earliest entry instead.
        centred
            Put the columns and the associations at their means on entry, over the fit's subjects with b_i = 0. The
            shape is the same, but the interval is not widened by the distance to, say, an age of 0.
        summary
            False gives the draws.
        ci_prob
            The probability of the equal-tailed interval.

        Returns
        -------
        DataFrame or DataArray
            A row for each ``cause``, ``stratum`` if there are strata, and ``time``, with ``mean``, ``sd``, ``lower``,
            ``upper`` and ``extrapolated``.
        """
        draws = baseline(self, times, cumulative, centred)
        return dynamic.table(draws, ci_prob) if summary else draws

    def plot_baseline_hazard(
        self, times: Any = None, *, cumulative: bool = False, centred: bool = True, ci_prob: float = 0.95
    ) -> Figure:
        """Draw `baseline_hazard`, centred unless told not to: the hazard on a log scale, or else its integral."""
        table = dynamic.table(baseline(self, times, cumulative, centred), ci_prob)
        label = f"{'Cumulative hazard' if cumulative else 'Hazard'} at {'mean' if centred else 'zero'} covariates"
        return plots.curves(table, str(self._spec.time), self._likelihood.hazard.horizon, label, log=not cumulative)

    def standardised_survival(
        self,
        by: str | None = None,
        *,
        values: Any = None,
        reference: Any = None,
        times: Any = None,
        landmark: float | None = None,
        data: Any = None,
        draws: int = DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
    ) -> pd.DataFrame | xr.DataArray:
        """The population's survival if everyone had each value of `by`, averaged over other covariates and b_i.

        `by` acts both on the hazard and through the markers. A covariate that changes is held at its value on entry.

        Parameters
        ----------
        by
            A covariate of the model. Without it there is one curve, for the subjects as they are.
        values
            Of `by`. By default all its levels, or its distinct numbers if there are at most 10.
        reference
            A value of `by`: give each other curve less this one's.
        times
            By default, a grid up to the last follow-up.
        landmark
            Give the curve of those who have had no event by then. By default, the earliest entry.
        data
            A row for each subject of the population, with its id and covariates. By default, the fit's subjects.
        draws
            The number of posterior draws to use.
        summary
            False gives the draws.
        ci_prob
            The probability of the equal-tailed interval, which takes the population's covariates as fixed.
        random_seed
            For the b_i over which each draw is averaged.

        Returns
        -------
        DataFrame or DataArray
            A row for each value of `by` and ``time``, with ``mean``, ``sd``, ``lower``, ``upper`` and ``extrapolated``.
        """
        result = dynamic.survival(standardise(self, by, values, reference, data, landmark, times, draws, random_seed))
        return dynamic.table(result, ci_prob) if summary else result

    def standardised_incidence(
        self,
        by: str | None = None,
        *,
        values: Any = None,
        reference: Any = None,
        times: Any = None,
        landmark: float | None = None,
        data: Any = None,
        draws: int = DRAWS,
        summary: bool = True,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
    ) -> pd.DataFrame | xr.DataArray:
        """Each cause's cumulative incidence, as in `standardised_survival`, with the further key ``cause``."""
        result = dynamic.incidence(standardise(self, by, values, reference, data, landmark, times, draws, random_seed))
        return dynamic.table(result, ci_prob) if summary else result

    def plot_standardised(
        self,
        by: str | None = None,
        *,
        values: Any = None,
        times: Any = None,
        landmark: float | None = None,
        data: Any = None,
        draws: int = DRAWS,
        ci_prob: float = 0.95,
        random_seed: Seed = None,
    ) -> Figure:
        """Draw `standardised_survival` or, with competing risks, `standardised_incidence`."""
        states = standardise(self, by, values, None, data, landmark, times, draws, random_seed)
        competing = len(self._likelihood.layout.causes) > 1
        table = dynamic.table(dynamic.incidence(states) if competing else dynamic.survival(states), ci_prob)
        label = f"Standardised {'incidence' if competing else 'survival'}"
        return plots.curves(table, str(self._spec.time), self._likelihood.hazard.horizon, label, probability=True)
