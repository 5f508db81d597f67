"""The convergence of b_i."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy.signal import lfilter

import bayesjm as bj
from bayesjm.inference.effect_mixing import effect_mixing, limits
from bayesjm.inference.posterior import Posterior


def autoregressive(rng, ess, subjects):
    """4 chains of 1,000 standard normal draws, whose ESS is 4000 (1 - ρ) / (1 + ρ)."""
    rho = (4000 - ess) / (4000 + ess)
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(4, 1300, subjects, 1)), axis=1)[:, 300:]


def with_effects(fit, effects, thin=1):
    draws = replace(
        fit._posterior.draws,
        effects=effects[:, ::thin],
        settings=replace(fit._posterior.draws.settings, thin_effects=thin),
    )
    return bj.Fit(Posterior(fit._posterior.likelihood, fit._posterior.problem, draws), fit._description)


def test_against_the_closed_form_and_arviz():
    b = autoregressive(np.random.default_rng(0), 800, 400)
    ess, r_hat = effect_mixing(b)
    # Batches of 50 miss a share 2ρ / (50 (1 - ρ²)) = 5% of the variance. The median's error is 1.25 √(2 / 79 / 400).
    assert np.median(ess) == pytest.approx(800 / 0.95, rel=4 * 0.01)
    b[0] += 0.5
    np.testing.assert_allclose(effect_mixing(b)[1], array_stats.rhat(b, 0, 1, method="split"), rtol=1e-9)


@pytest.mark.parametrize(
    "shape", [np.positive, np.sinh, lambda z: z + 10 * (z > 2.3)], ids=["normal", "t", "two modes"]
)
def test_the_worst_of_thousands_is_no_alarm(shape):
    """Each has just enough ESS, and the limit for one parameter would fail many."""
    ess, r_hat = effect_mixing(shape(autoregressive(np.random.default_rng(1), 400, 2000)))
    limit = limits(4, 1000, 2000, 400)
    assert 1.01 < r_hat.max() <= limit.r_hat and limit.ess <= ess.min()


@pytest.mark.parametrize("thin", [1, 10])
@pytest.mark.parametrize("fault", ["elsewhere", "narrow", "slow", "stuck"])
def test_one_badly_mixed_subject_is_found_and_not_named(pbc_fit, fault, thin):
    b = pbc_fit._posterior.draws.effects.copy()
    assert with_effects(pbc_fit, b, thin).diagnose()
    own = b[:, :, 236, 1]
    if fault == "elsewhere":
        own[0] += 2 * own.std()
    elif fault == "narrow":
        own[:2] = own.mean() + (own[:2] - own.mean()) / 10
    else:
        own[:] = autoregressive(np.random.default_rng(0), 30, 1)[..., 0, 0] if fault == "slow" else 0
    diagnosis = with_effects(pbc_fit, b, thin).diagnose()
    (problem,) = diagnosis.problems
    assert "b_i mix poorly for 1 of the subjects, in 'year'" in problem and "237" not in problem
    assert diagnosis.effects["r_hat"].fillna(np.inf).idxmax() == (237, "year")


def test_the_case_studies_converge(pbc_fit, epilepsy_fit, toenail_fit, sleep_fit):
    for fit in (pbc_fit, epilepsy_fit, toenail_fit, sleep_fit):
        assert str(fit.diagnose()).startswith("Converged") and "For b_i" in str(fit.diagnose())


def test_too_few_kept_draws_are_said_to_be_unexamined(sleep_fit):
    assert "Too few draws of b_i" in str(with_effects(sleep_fit, sleep_fit._posterior.draws.effects, 100).diagnose())
