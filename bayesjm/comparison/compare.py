"""Fits ranked by how well they predict a new subject."""

import copy
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from arviz_stats import compare as arviz_compare

from bayesjm.comparison.methods import Comparisons
from bayesjm.comparison.same_data import aligned
from bayesjm.parallel import Seed


def require_fits(fits: object) -> None:
    if not isinstance(fits, Mapping) or not all(isinstance(fit, Comparisons) for fit in fits.values()):
        raise TypeError(
            "Give a dict of results of fit(), such as {'intercept': fit0, 'slope': fit1}. Results of fit_ml() are "
            "compared by their aic, or by likelihood_ratio_test()."
        )
    if len(fits) < 2:
        raise ValueError(f"There must be at least two fits, not {len(fits)}.")


def compare(
    fits: Mapping[str, Comparisons],
    *,
    method: str = "stacking",
    refit: bool = False,
    draws: int | None = None,
    random_seed: Seed = None,
    cores: int | None = None,
    executor: Any = None,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Rank fits to the same data by `Fit.loo`, through `arviz.compare`.

    Parameters
    ----------
    fits
        By name. Their formulas, priors, distributions, hazards and families may differ.
    method
        For the weights: ``"stacking"``, ``"BB-pseudo-BMA"`` or ``"pseudo-BMA"``.
    refit, draws, random_seed, cores, executor, progressbar
        As in `Fit.loo`.

    Returns
    -------
    DataFrame
        ArviZ's table, unrounded, the best fit first. Read ``elpd_diff`` against its standard error ``dse``.

    Raises
    ------
    DataError
        If subjects, responses, their transforms, event records or units of time differ, or if one family is discrete
        and another continuous.
    """
    require_fits(fits)
    (first_name, first), *_ = fits.items()
    orders = {
        name: aligned(first._problem, fit._problem, (repr(first_name), repr(name)))[1] for name, fit in fits.items()
    }
    options = {
        "draws": draws,
        "random_seed": random_seed,
        "cores": cores,
        "executor": executor,
        "progressbar": progressbar,
    }
    results = {}
    for name, fit in fits.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results[name] = copy.copy(fit.loo(refit=refit, **options))
        for warning in caught:
            warnings.warn(f"{name!r}: {warning.message}", warning.category, stacklevel=2)

    # Stacking takes exp of each elpd_i, which underflows with many visits. A shift common to all fits is harmless.
    values = np.array([result.elpd_i.values[orders[name]] for name, result in results.items()])
    template = results[first_name].elpd_i
    for result, own in zip(results.values(), values - values.max(axis=0), strict=True):
        result.elpd_i = template.copy(data=own)
    table = arviz_compare(results, method=method, round_to="none")
    table["se"] = [results[name].se for name in table.index]
    return table
