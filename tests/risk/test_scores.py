"""The scores as functions of arrays, against scikit-survival and against uncensored truth."""

import numpy as np
import pytest
from scipy import stats
from sksurv import metrics, nonparametric
from sksurv.util import Surv

from bayesjm.comparison.scores import Outcomes, calibrate, score

HORIZON = 1.0


def study(rng, size):
    """(cause, subject) true risks, the uncensored times and causes, and the censored ones."""
    x = rng.normal(size=size)
    rates = np.array([0.35 * np.exp(x), 0.3 * np.exp(-0.5 * x)])
    latent, censoring = rng.exponential(1 / rates), rng.exponential(1.5, size)
    time, cause, total = latent.min(axis=0), 1 + latent.argmin(axis=0), rates.sum(axis=0)
    risk = rates / total * -np.expm1(-total * HORIZON)
    return risk, (time, cause), (np.minimum(time, censoring), cause * (time <= censoring))


def scored(risk, stop, cause, replicates=0):
    return score(np.atleast_2d(risk)[None], Outcomes.at(HORIZON, stop, cause), replicates, np.random.default_rng(0))[
        :, 0
    ]


def uncensored(risk, time, cause):
    """(cause, metric)."""
    rows = []
    for c, own in enumerate(risk, 1):
        case = (time <= HORIZON) & (cause == c)
        auc = stats.mannwhitneyu(own[case], own[~case]).statistic / case.sum() / (~case).sum()
        rows.append((auc, np.mean((case - own) ** 2), 1 - np.mean((case - own) ** 2) / case.var()))
    return np.array(rows)


@pytest.mark.parametrize("decimals", [12, 1])
def test_matches_scikit_survival_with_and_without_tied_risks(decimals):
    risk, _, (stop, cause) = study(np.random.default_rng(0), 400)
    risk, outcome = risk.sum(axis=0).round(decimals), Surv.from_arrays(cause > 0, stop)
    auc, brier, _ = scored(risk, stop, np.sign(cause))[0, 0]
    assert auc == pytest.approx(metrics.cumulative_dynamic_auc(outcome, outcome, risk, HORIZON, tied_tol=0)[0][0])
    assert brier == pytest.approx(metrics.brier_score(outcome, outcome, 1 - risk, HORIZON)[1][0])


def test_weighting_recovers_the_uncensored_scores_of_competing_risks():
    risk, whole, seen = study(np.random.default_rng(1), 20_000)
    scores = scored(risk, *seen, replicates=30)
    np.testing.assert_array_less(np.abs(scores[0] - uncensored(risk, *whole)), 3 * scores[1:].std(axis=0))
    np.testing.assert_allclose(scored(risk, *whole)[0], uncensored(risk, *whole))


def test_the_bootstrap_sd_is_the_sd_over_studies():
    rng = np.random.default_rng(2)
    scores = np.array([scored(risk, *seen, replicates=12) for risk, _, seen in (study(rng, 300) for _ in range(300))])
    bootstrap = np.sqrt(scores[:, 1:].var(axis=1, ddof=1).mean(axis=0))
    np.testing.assert_allclose(bootstrap, scores[:, 0].std(axis=0), rtol=4 / np.sqrt(2 * 300))


def test_tied_times_and_censoring_at_the_horizon():
    """Events come first in a tie: G is 1 up to 0.5, and then 3/4."""
    outcomes = Outcomes.at(1.0, np.array([0.5, 0.5, 1, 1, 2]), np.array([1, 0, 1, 0, 1]))
    assert outcomes.cause.tolist() == [1, 0, 1, 0, 0]
    np.testing.assert_allclose(outcomes.weights(), [1, 0, 4 / 3, 4 / 3, 4 / 3])


def test_calibration_is_aalen_johansen_in_each_group():
    risk, _, (stop, cause) = study(np.random.default_rng(3), 600)
    stop = np.ceil(stop * 20) / 20  # with ties
    table = calibrate(risk[1], Outcomes.at(HORIZON, stop, cause), 2, 3, 0.95)
    for row, subject in zip(table.itertuples(), np.split(np.argsort(risk[1]), 3), strict=True):
        times, curves = nonparametric.cumulative_incidence_competing_risks(cause[subject], stop[subject])
        assert row.observed == pytest.approx(curves[2, times <= HORIZON][-1])
        assert row.predicted == pytest.approx(risk[1, subject].mean())


def test_calibration_intervals_cover_true_risks():
    rng, covered = np.random.default_rng(4), []
    for risk, _, seen in (study(rng, 300) for _ in range(150)):
        table = calibrate(risk[0], Outcomes.at(HORIZON, *seen), 1, 4, 0.9)
        covered += table["predicted"].between(table["lower"], table["upper"]).tolist()
    assert np.mean(covered) == pytest.approx(0.9, abs=4 * np.sqrt(0.09 / len(covered)))


def test_a_group_without_events_has_an_interval_and_one_without_follow_up_has_no_estimate():
    outcomes = Outcomes.at(1.0, np.array([2, 2, 2, 0.2, 0.3, 0.4]), np.array([0, 0, 0, 1, 1, 0]))
    table = calibrate(np.repeat([0.1, 0.6], 3), outcomes, 1, 5, 0.95)
    np.testing.assert_allclose(table.loc[0, ["lower", "upper"]], stats.binomtest(0, 3).proportion_ci(method="wilson"))
    assert len(table) == 2 and np.isnan(table["observed"][1])
