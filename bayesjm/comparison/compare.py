"""Fits ranked by how well they predict a new subject."""

import copy
import warnings
from collections.abc import Mapping

import numpy as np
import pandas as pd
from arviz_stats import compare as arviz_compare

from bayesjm.comparison.loo import loo
from bayesjm.comparison.same_data import aligned
from bayesjm.errors import warn
from bayesjm.inference.posterior import Posterior
from bayesjm.parallel import Seed, Workers


def compare(
    fits: Mapping[str, Posterior], method: str, refit: bool, draws: int | None, random_seed: Seed, workers: Workers
) -> pd.DataFrame:
    (first_name, first), *_ = fits.items()
    orders = {
        name: aligned(first.problem, fit.problem, (repr(first_name), repr(name)))[1] for name, fit in fits.items()
    }
    results = {}
    for name, fit in fits.items():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results[name] = copy.copy(loo(fit, refit, draws, random_seed, workers))
        for warning in caught:
            warn(f"{name!r}: {warning.message}", warning.category)

    # Stacking takes exp of each elpd_i, which underflows with many visits. A shift common to all fits is harmless.
    values = np.array([result.elpd_i.values[orders[name]] for name, result in results.items()])
    template = results[first_name].elpd_i
    for result, own in zip(results.values(), values - values.max(axis=0), strict=True):
        result.elpd_i = template.copy(data=own)
    table = arviz_compare(results, method=method, round_to="none")
    table["se"] = [results[name].se for name in table.index]
    return table
