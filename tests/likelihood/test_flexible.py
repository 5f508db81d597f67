"""The flexible distribution, against its definition in docs/mathematics.md written with SciPy."""

import numpy as np
import options
import oracle
import pandas as pd
import pytest
from prediction.frozen import frozen
from scipy import integrate, interpolate, special, stats

import bayesjm as bj
from bayesjm.inference.priors import constrain, unconstrain
from bayesjm.inference.sampling.density import WhitenedPosterior
from bayesjm.inference.sampling.entry import EntryRule, entry_term, shared_points
from bayesjm.likelihood.reported import to_theta

pytestmark = pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
BENDS = np.array([0.25, -0.3, 0.1, 0.35, -0.1, -0.2, 0.15, 0.2])
SHAPE = {"departure(Intercept)": 0.6} | {f"bend({k}: Intercept)": bend for k, bend in enumerate(BENDS, 1)}


def margin(sd):
    """Values of b on a fine grid, the mass at each, and the density."""
    middles = np.arange(-3.75, 4, 0.5)
    waves = np.column_stack(
        [special.eval_hermitenorm(k, 1.25 * middles) / special.factorial(k) ** 0.5 for k in range(1, 9)]
    )
    t = waves @ BENDS / np.maximum(np.sqrt(np.mean(waves**2, axis=1)), 1)
    slope = interpolate.BSpline(np.arange(-5, 5.1, 0.5), np.pad(t / np.sqrt(1 + (t / 0.7) ** 2), 1, "edge"), 2)
    s = np.linspace(-24, 24, 48_001)
    rate = slope(s.clip(-4, 4))
    f = integrate.cumulative_trapezoid(rate, s, initial=0)
    f -= f[24_000]
    mass = stats.norm.pdf(s - f) * (1 - rate) * 0.001
    raw = s + f - mass @ (s + f)
    scale = sd / np.sqrt(mass @ raw**2)
    return scale * raw, mass, mass / (0.001 * scale * (1 + rate))


def test_density_likelihood_and_marginal_mean():
    data = oracle.glmm_study("bernoulli", 12, 0, most=12)
    model = bj.glmm("y ~ t + (1 | id)", data, "bernoulli", distribution="flexible")
    values = {"Intercept": -0.5, "t": 0.2, "sd(Intercept)": 3.0} | SHAPE
    fit = frozen(model, values)
    b, mass, density = margin(3.0)
    fitted = model._problem.marginal(fit._posterior.theta_mean)
    np.testing.assert_allclose(np.exp(fitted.distribution.log_density(b[::100, None])), density[::100], atol=1e-5)
    for i, own in data.groupby("id"):
        chance = special.expit(-0.5 + 0.2 * own.t.to_numpy() + b[:, None])
        posterior = mass * np.where(own.y, chance, 1 - chance).prod(axis=1)
        assert fitted.log_marginal[i] == pytest.approx(np.log(posterior.sum()), abs=3e-3)
        assert fitted.mean[i, 0] == pytest.approx(posterior @ b / posterior.sum(), abs=0.02)
    marginal = fit.predict(pd.DataFrame({"t": [0.0, 9.0]}), random_effects="marginal")["mean"]
    np.testing.assert_allclose(marginal, mass @ special.expit(b[:, None] + [-0.5, 1.3]), atol=1e-4)


def pair(first_visit):
    """The parameters of a level and a slope, and their values on a grid of normal scores, with the mass at each."""
    sd, rho = np.array([1.2, 0.3]), -0.2
    at_first_visit = np.array([[1, first_visit], [0, 1]])
    covariance = at_first_visit @ (np.outer(sd, sd) * [[1, rho], [rho, 1]]) @ at_first_visit.T
    correlation = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    of_scores = correlation * (1 - 0.2 * correlation**4)
    scores = np.reshape(np.meshgrid(*[np.linspace(-6, 6, 241)] * 2), (2, -1))
    mass = special.softmax(stats.multivariate_normal(cov=[[1, of_scores], [of_scores, 1]]).logpdf(scores.T))
    values, masses, _ = margin(1.0)
    w = np.interp(stats.norm.cdf(scores), (np.cumsum(masses) - masses / 2) / masses.sum(), values)
    uncorrelated = np.linalg.solve(np.linalg.cholesky(w * mass @ w.T), w)
    b = np.linalg.solve(at_first_visit, np.linalg.cholesky(covariance) @ uncorrelated)
    effects = {"sd(Intercept)": sd[0], "sd(t)": sd[1], "corr(Intercept, t)": rho} | SHAPE
    effects |= {key.replace("Intercept", "t"): value for key, value in SHAPE.items()}
    return {("id", term): value for term, value in effects.items()}, b, mass


@pytest.mark.parametrize(("family", "inverse_link"), [("bernoulli", special.expit), ("poisson", np.exp)])
def test_marginal_mean_with_several_effects(family, inverse_link):
    data = oracle.glmm_study(family, 12, 0).assign(t=lambda d: d.t + 3)
    model = bj.glmm("y ~ t + (1 + t | id)", data, family, distribution="flexible")
    effects, (level, slope), mass = pair(first_visit=3)
    times = np.array([0.0, 3.0, 5.0])
    fit = frozen(model, {("y", "Intercept"): -1.5, ("y", "t"): 0.1} | effects)
    found = fit.predict(pd.DataFrame({"t": times}), random_effects="marginal")["mean"]
    expected = inverse_link(-1.5 + level + np.outer(times, 0.1 + slope)) @ mass
    np.testing.assert_allclose(found, expected, rtol=0.005)


def test_survival_to_entry_with_several_effects_and_competing_risks():
    visits, subjects = oracle.joint_study(40, 0)
    subjects["entry"] = np.where(subjects.id % 4, 0.4 * subjects.stop, 0)
    subjects["status"] = np.array(["alive", "dead", "moved"])[subjects.status * (1 + subjects.id % 2)]
    settings = {"time": "t", "causes": ["dead", "moved"], "censored": "alive", "baseline": "piecewise", "knots": 1}
    formulas = "y ~ t + (1 + t | id)", "Surv(entry, stop, status) ~ 1"
    problem = bj.joint(*formulas, visits, subjects, distribution="flexible", **settings)._problem
    effects, (level, slope), mass = pair(first_visit=0)
    values = {("y", "Intercept"): 0.5, ("y", "t"): 0.1, ("y", "sigma"): 1} | effects
    hazard = 0
    for cause, log_rate, alpha in (("dead", -2, 0.8), ("moved", -1.5, -0.4)):
        values |= {(cause, "Intercept"): log_rate, (cause, "value(y)"): alpha}
        entry = subjects[["entry"]].to_numpy()
        hazard += np.exp(log_rate + alpha * (0.5 + level)) * entry * special.exprel(alpha * (0.1 + slope) * entry)
    theta = to_theta(problem.likelihood, values)
    points = shared_points(problem.marginal(theta), np.array([60, 30]))
    found, _ = entry_term(problem, EntryRule(None, problem.entry_rows, points, np.inf, np.inf))(theta)
    assert found == pytest.approx(-np.log(np.exp(-hazard) @ mass).sum(), abs=0.005)


def assert_recovered(model, truth):
    """The effects are those of `options.SHAPES`, with an SD of 1 and modes at -1.4 and 0.6."""
    fit = model.fit(draws=250, tune=200, chains=1, random_seed=1, progressbar=False)
    truth = pd.Series({("y", "Intercept"): 1, ("y", "t"): 0.2, ("y", "sigma"): 0.4, ("id", "sd(Intercept)"): 1} | truth)
    summary = fit.summary(full=True).loc[truth.index]
    np.testing.assert_array_less(np.abs(summary["mean"] - truth), 4 * summary["sd"])
    low, gap, high = np.interp([-1.4, -0.5, 0.6], *fit.plot_distribution().axes[0].lines[0].get_data())
    assert gap < min(low, high)


def test_a_fit_with_delayed_entry_recovers_the_population_and_not_the_survivors():
    rng = np.random.default_rng(0)
    b, entry = options.SHAPES["flexible"][0](rng, 450)[:, None], rng.uniform(0, 3, 450)
    stop, status = oracle.event_times(rng, [lambda t: -1.2 + 1.2 * b + 0 * t], entry + 3)
    seen = stop > entry
    time = entry[seen, None] + np.arange(0, 3, 0.5)
    visits = oracle.long_table(time, stop[seen], y=rng.normal(1 + 0.2 * time + b[seen], 0.4))
    subjects = pd.DataFrame({"entry": entry, "stop": stop, "status": status})[seen].assign(id=range(seen.sum()))
    settings = {"time": "t", "association": "shared", "baseline": "piecewise", "knots": 1, "distribution": "flexible"}
    model = bj.joint("y ~ t + (1 | id)", "Surv(entry, stop, status) ~ 1", visits, subjects, **settings)
    assert b[seen].mean() < b.mean() - 4 / np.sqrt(len(b))
    assert_recovered(model, {("status", "shared(Intercept)"): 1.2, ("status", "Intercept"): -1.2})


def test_a_fit_with_dropout_by_the_last_reading_recovers_the_truth():
    rng = np.random.default_rng(0)
    time = np.arange(6.0)[None]
    y = rng.normal(1 + 0.2 * time + options.SHAPES["flexible"][0](rng, 200)[:, None], 0.4)
    leaves = rng.random(y.shape) < special.expit(2 * (y - 2.3))
    visits = oracle.long_table(time, np.where(leaves, time, 5).min(axis=1), y=y)
    assert np.polyfit(visits.t, visits.y, 1)[0] < 0.05  # those who stay hide the rise
    assert_recovered(bj.glmm("y ~ t + (1 | id)", visits, time="t", distribution="flexible"), {})


def test_a_fit_with_competing_risks_recovers_the_truth():
    rng = np.random.default_rng(0)
    b = options.SHAPES["flexible"][0](rng, 200)[:, None]
    hazards = [lambda t: -3 + 0.8 * (1 + 0.2 * t + b), lambda t: -2 - 0.6 * (1 + 0.2 * t + b)]
    stop, cause = oracle.event_times(rng, hazards, rng.uniform(3, 6, 200))
    time = np.arange(6.0)[None]
    visits = oracle.long_table(time, stop, y=rng.normal(1 + 0.2 * time + b, 0.4))
    subjects = pd.DataFrame({"id": range(200), "stop": stop, "status": np.array(["alive", "dead", "moved"])[cause]})
    settings = {"time": "t", "causes": ["dead", "moved"], "censored": "alive", "baseline": "piecewise", "knots": 1}
    model = bj.joint(
        "y ~ t + (1 | id)", "Surv(stop, status) ~ 1", visits, subjects, distribution="flexible", **settings
    )
    truth = {
        ("dead", "Intercept"): -3,
        ("dead", "value(y)"): 0.8,
        ("moved", "Intercept"): -2,
        ("moved", "value(y)"): -0.6,
    }
    assert_recovered(model, truth)


def test_the_zero_of_time_does_not_change_the_family():
    data, marginals = oracle.glmm_study("gaussian", 15, 0), []
    covariance = np.array([[1.0, 0.1], [0.1, 0.09]])
    shape = SHAPE | {key.replace("Intercept", "t"): abs(value) for key, value in SHAPE.items()}
    for zero in (0, 2010):
        problem = bj.glmm("y ~ t + (t | id)", data.assign(t=data.t + zero), distribution="flexible")._problem
        moved = np.array([[1, -zero], [0, 1]]) @ covariance @ np.array([[1, 0], [-zero, 1]])
        sd = np.sqrt(np.diag(moved))
        effects = {"sd(Intercept)": sd[0], "sd(t)": sd[1], "corr(Intercept, t)": moved[0, 1] / sd.prod()} | shape
        values = {("y", "Intercept"): 0.5 + 0.1 * zero, ("y", "t"): -0.1, ("y", "sigma"): 0.6}
        theta = to_theta(problem.likelihood, values | {("id", term): value for term, value in effects.items()})
        marginals.append(problem.marginal(theta).log_marginal)
    np.testing.assert_allclose(*marginals, atol=3e-3)


def test_the_blends_leave_the_posterior_unchanged():
    """The sampler's density is prior × likelihood × density of b × a numerical Jacobian."""
    data = oracle.glmm_study("poisson", 8, 0).assign(t=lambda d: d.t + 3)
    problem = bj.glmm("y ~ t + (1 + t | id)", data, "poisson", distribution="flexible")._problem
    target = WhitenedPosterior(problem)
    density, state = target.bind()

    def natural(position):
        density(position)
        return np.append(unconstrain(problem.likelihood, problem.prior_table, state.theta), state.b.T)

    differences = []
    for position in np.random.default_rng(1).normal(size=(4, target.size)):
        jacobian = [(natural(position + step) - natural(position - step)) / 2e-5 for step in 1e-5 * np.eye(target.size)]
        u, b = np.split(natural(position), [len(state.theta)])
        theta, _, log_prior, _ = constrain(problem.prior_table, u)
        b = b.reshape(-1, 2)
        rate = np.exp(theta[0] + b[data.id, 0] + (theta[1] + b[data.id, 1]) * data.t)
        expected = log_prior + stats.poisson.logpmf(data.y, rate).sum()
        expected += problem.likelihood.distribution(theta).log_density(b).sum()
        differences.append(density(position)[0] - expected - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(differences) < 1e-4


def test_two_modes_are_found_at_a_far_origin_and_kept_in_a_file(tmp_path):
    data = oracle.glmm_study("gaussian", 250, 0, draw=options.SHAPES["mixture"][0]).assign(t=lambda d: d.t + 60)
    model = bj.glmm("y ~ t + x + (1 + t | id)", data, distribution="flexible")
    fit = model.fit(draws=300, tune=200, chains=2, random_seed=1, progressbar=False)
    fit.save(tmp_path / "fit.nc", prediction_only=True)
    level = bj.load(tmp_path / "fit.nc").plot_distribution().axes[0]
    assert "level at the first visit" in level.get_xlabel()
    low, gap, high = np.interp([-1.4, -0.5, 0.6], *level.lines[0].get_data())
    assert gap < low < high
    np.testing.assert_allclose(level.lines[0].get_ydata(), fit.plot_distribution().axes[0].lines[0].get_ydata())


def test_a_high_correlation_is_integrated_accurately():
    data = oracle.glmm_study("gaussian", 20, 0)
    problem = bj.glmm("y ~ t + (t | id)", data, distribution="flexible")._problem
    effects = {"sd(Intercept)": 0.8, "sd(t)": 0.2, "corr(Intercept, t)": 0.999} | SHAPE
    effects |= {key.replace("Intercept", "t"): abs(value) for key, value in SHAPE.items()}
    values = {("y", "Intercept"): 0.5, ("y", "t"): -0.1, ("y", "sigma"): 0.6}
    theta = to_theta(problem.likelihood, values | {("id", term): value for term, value in effects.items()})
    b = problem.likelihood.distribution(theta).draw(np.random.default_rng(0), 50_000)
    for (_, own), found in zip(data.groupby("id"), np.exp(problem.marginal(theta).log_marginal), strict=True):
        density = stats.norm.pdf(own.y, 0.5 + b[:, :1] + (b[:, 1:] - 0.1) * own.t.to_numpy(), 0.6).prod(axis=1)
        assert found == pytest.approx(density.mean(), abs=4 * density.std() / np.sqrt(len(b)))


def test_a_simulation_does_not_invent_the_shape():
    model = bj.glmm("y ~ 1 + (1 | id)", oracle.glmm_study("poisson", 20, 0), "poisson", distribution="flexible")
    with pytest.raises(ValueError, match=r"bend.*full=True"):
        model.simulate({("y", "Intercept"): 0, ("id", "sd(Intercept)"): 1, ("id", "departure(Intercept)"): 0.5})


def test_maximum_likelihood_is_refused():
    with pytest.raises(bj.FormulaError, match="which its prior smooths"):
        bj.glmm("y ~ t + (1 | id)", oracle.glmm_study("gaussian", 20, 0), distribution="flexible").fit_ml()
