"""The functions that take several of a user's fits."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from bayesjm.comparison import compare as ranking
from bayesjm.comparison import ratio_test
from bayesjm.comparison import sensitivity as side_by_side
from bayesjm.comparison.ratio_test import LikelihoodRatioTest
from bayesjm.comparison.sensitivity import Sensitivity
from bayesjm.fit import Fit, posterior_of
from bayesjm.inference.posterior import Posterior
from bayesjm.ml_fit import MLFit, maximum_of
from bayesjm.parallel import Seed, Workers


def compare(
    fits: Mapping[str, Fit],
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
    return ranking.compare(_posteriors(fits), method, refit, draws, random_seed, Workers(cores, executor, progressbar))


def sensitivity(
    fits: Mapping[str, Fit],
    new: Any = None,
    *,
    random_effects: str | None = None,
    history: Any = None,
    event_data: Any = None,
    landmark: float | None = None,
    times: Any = None,
    ci_prob: float = 0.95,
    random_seed: Seed = None,
) -> Sensitivity:
    """Set fits side by side, to see whether a doubtful assumption matters for the question at hand.

    Parameters
    ----------
    fits
        By name, with the reference first. They must model the same markers, and may differ in anything else, the
        subjects included.
    new, random_effects
        The rows to predict and the target, as in `Fit.predict`. By default, each subject's mean at its last visit.
    history, event_data
        New subjects, whose predictions and risks are wanted in place of those of the fits' common subjects.
        A joint model then needs `landmark`.
    landmark, times
        For risks, as in `Fit.predict_incidence`. By default the time is the median end of follow-up and the landmark
        halfway to it from the earliest entry, or after a given landmark, halfway to the last follow-up. Of the fits'
        own subjects, those still followed at the landmark are taken.
    ci_prob
        The probability of the equal-tailed intervals.
    random_seed
        For the risks and for a history. Every fit gets the same random numbers.
    """
    return side_by_side.sensitivity(
        _posteriors(fits), new, random_effects, history, event_data, landmark, times, ci_prob, random_seed
    )


def likelihood_ratio_test(
    small: MLFit,
    large: MLFit,
    *,
    bootstrap: int = 0,
    random_seed: Seed = None,
    cores: int | None = None,
    executor: Any = None,
    progressbar: bool = True,
) -> LikelihoodRatioTest:
    """Test a model against a larger one that contains it.

    With d parameters added, the statistic is referred to χ²(d) if none is on a boundary under the smaller model. If one
    is, as a new random effect's variance is, it is referred to an equal mixture of χ²(d - 1) and χ²(d). With several,
    that mixture gives an upper bound on the p-value, and `bootstrap` gives the value.

    Parameters
    ----------
    small, large
        Results of `Model.fit_ml` on the same data, in either order.
    bootstrap
        The number of data sets to simulate from the smaller model and refit with both, such as 999. It is required
        for a normal distribution against a mixture or a skew normal, where no χ² holds.
    random_seed, cores, executor, progressbar
        For the bootstrap, as in `Model.fit`.

    Raises
    ------
    ValueError
        If the data differ, the models are not nested, or their likelihoods are approximated too differently.
    """
    return ratio_test.likelihood_ratio_test(
        maximum_of(small), maximum_of(large), bootstrap, random_seed, Workers(cores, executor, progressbar)
    )


def _posteriors(fits: Mapping[str, Fit]) -> dict[str, Posterior]:
    refusal = (
        "Give a dict of results of fit(), such as {'intercept': fit0, 'slope': fit1}. Results of fit_ml() are "
        "compared by their aic, or by likelihood_ratio_test()."
    )
    if not isinstance(fits, Mapping):
        raise TypeError(refusal)
    posteriors = {name: posterior_of(fit, refusal) for name, fit in fits.items()}
    if len(fits) < 2:
        raise ValueError(f"There must be at least two fits, not {len(fits)}.")
    return posteriors
