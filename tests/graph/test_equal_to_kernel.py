"""The PyMC graph and the kernel state one posterior. They share design matrices and no arithmetic."""

import nested
import numpy as np
import options
import oracle
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from events import studies
from pymc.model.transform.conditioning import remove_value_transforms

import bayesjm as bj
from bayesjm.inference import groups
from bayesjm.inference.graph import compiled
from bayesjm.inference.graph import density as graph_density
from bayesjm.inference.priors import centred
from bayesjm.inference.sampling.density import WhitenedPosterior
from bayesjm.inference.sampling.entry import EntryRule
from bayesjm.likelihood.conditional import rule_for
from bayesjm.likelihood.reported import report

pytestmark = pytest.mark.usefixtures("uncompiled")
UNCOMPILED = pytensor.compile.mode.Mode("py", "minimum_compile")


def every_kind_of_prior():
    priors = {
        ("y", "Intercept"): pm.Laplace.dist(0, 2),
        ("y", "t"): pm.TruncatedNormal.dist(0, 1, upper=0.5),
        ("y", "x"): pm.Uniform.dist(-1, 2),
        "sigma": pm.InverseGamma.dist(3, 2),
        ("y", "df"): pm.Exponential.dist(0.1),
        "sd(Intercept)": pm.LogNormal.dist(0, 1),
        "sd(t)": pm.HalfCauchy.dist(1),
        "corr(Intercept, t)": pm.LKJCorr.dist(n=2, eta=3),
    }
    return bj.glmm("y ~ t + x + (1 + t | id)", oracle.glmm_study("t", 25, 0), "t", priors=priors)


def far_origin():
    """Calendar time, a marker far from 0, shuffled rows, and a second marker that is not always measured."""
    data = oracle.glmm_study("gaussian", 25, 0).sample(frac=1, random_state=0)
    data = data.assign(t=data.t + 1990, y=data.y + 140, w=np.sin(7 * data.y).where(data.y < 2))
    return bj.glmm(["y ~ t + (1 + t | id)", "w ~ t + (1 + t | id)"], data)


def every_family():
    first, *others = oracle.FAMILIES
    data = oracle.glmm_study(first, 25, 0)[["id", "t", "x"]]
    formulas = []
    for name in (first, *others):
        study = oracle.glmm_study(name, 25, 0)
        own = {column: f"{column}_{len(formulas)}" for column in study.columns.difference(["id", "t", "x"])}
        data = data.join(study[list(own)].rename(columns=own))
        left = oracle.left_side(name)
        for old, new in own.items():
            left = pd.Series(left).str.replace(rf"\b{old}\b", new, regex=True)[0]
        formulas.append(f"{left} ~ t + (1 | id)")
    families, links = zip(*(each[:2] for each in oracle.FAMILIES.values()), strict=True)
    return bj.glmm(formulas, data, families, link=links, correlated=False)


def graded_and_censored():
    data = oracle.glmm_study("gaussian", 25, 0)
    data = data.assign(grade=np.digitize(data.y, [0, 0.5, 1]) * 2 + 1, low=data.y < 0, high=data.y > 1.5)
    formulas = "grade ~ t + x + (1 | id)", "censored(seen, left=low, right=high) ~ t + (1 | id)"
    return bj.glmm(formulas, data.assign(seen=data.y.clip(0, 1.5)), ["ordinal", "gaussian"])


def with_formulas():
    """Shuffled rows, serial correlation with and without a formula for sigma, and two formulas in one family."""
    data = oracle.glmm_study("zinb", 25, 0).sample(frac=1, random_state=0)
    data = data.assign(v=np.sin(data.y + 9 * data.t), w=np.cos(data.y + 7 * data.x), low=data.y < 1, t=data.t / 12)
    markers = [
        bj.Marker("y ~ t + (1 | id)", "zero_inflated_negativebinomial", size="~ x", zero_probability="~ t + (1 | id)"),
        bj.Marker("v ~ t + (1 | id)", serial="ar1", sigma="~ offset(t) + x + (1 | id)"),
        bj.Marker("I(w + v) ~ x + (1 | id)", serial="ar1"),
        bj.Marker("censored(log1p(y), left=low) ~ t + (1 | id)", sigma="~ 0 + C(x > 0)"),
    ]
    return bj.glmm(markers, data, time="t", correlated=False)


def changing_associations():
    visits, subjects = oracle.joint_study(25, 0, rate=-1.8)
    association = [bj.Association("value", by="ns(t, 2) + x + I(t > 2.2)"), bj.Association("area", window=1)]
    association += ["variability"]
    marker = bj.Marker("y ~ t + x:t + (1 + t | id)", sigma="~ t + (1 | id)")
    return bj.joint(marker, "Surv(stop, status) ~ 1", visits, subjects, time="t", association=association, knots=1)


def by_age(distribution):
    visits, subjects = options.late_entry_tables(25, 0)
    visits = visits.assign(t=visits.t + 60, y=visits.y + 140, dose=np.cos(visits.y).round(1))
    subjects = subjects.assign(entry=subjects.entry + 60, stop=subjects.stop + 60, x=np.sin(subjects.id))
    formulas = "y ~ t + x:t + (1 + t | id)", "Surv(entry, stop, status) ~ x + dose"
    return bj.joint(*formulas, visits, subjects, time="t", knots=2, distribution=distribution)


def several_levels(subject):
    """Age as time, slopes at two levels, three correlated effects, a crossed factor, and a marker with none."""
    formulas = [
        "y ~ t + (t | school/pupil) + (1 | teacher)",
        "count ~ x + (t + I((t - 61)**2) | teacher)",
        "I(y > 141) ~ x",
    ]
    return bj.glmm(formulas, nested.schools(4, 3), ["gaussian", "poisson", "bernoulli"], subject=subject)


def sloped_centres():
    visits, subjects = oracle.joint_study(25, 0, rate=-1.8)
    formulas = "y ~ t + (1 | id) + (t | centre)", "Surv(stop, status) ~ 1"
    tables = visits, subjects.assign(centre=subjects.id % 3)
    return bj.joint(*formulas, *tables, time="t", association=["area", "slope", "shared"], knots=1)


# With each, the error of the two sides' quadratures: over time, and with delayed entry over b too.
MODELS = {
    "priors": (every_kind_of_prior, 1e-7),
    "far origin": (far_origin, 1e-5),
    "families": (every_family, 1e-7),
    "ordinal and censored": (graded_and_censored, 1e-7),
    "formulas and serial correlation": (with_formulas, 1e-7),
    "competing risks": (lambda: options.several_markers(40, 0)[0], 1e-7),
    "histories": (lambda: options.histories(40, 0)[0], 1e-5),
    "changing associations": (changing_associations, 1e-5),
    "start-stop rows": (lambda: studies.start_stop(25, 0).model(knots=1), 1e-5),
    "interval censoring": (lambda: studies.found_at_visits(25, 0).model(knots=1), 1e-5),
    "events with their own terms": (lambda: studies.own_terms(30, 0).model(), 1e-4),
    "recurrences and death": (lambda: studies.recurrent(20, 0).model(knots=1), 1e-5),
    "gap time": (lambda: studies.gap_time(20, 0).model(), 1e-5),
    "states": (lambda: studies.states(30, 0).model(baseline="piecewise", knots=1), 1e-5),
    "centres": (lambda: options.centres(40, 0)[0], 1e-5),
    "several levels": (lambda: several_levels("pupil"), 1e-5),
    "levels within the subject": (lambda: several_levels("school"), 1e-5),
    "centres with slopes": (sloped_centres, 1e-5),
    "late entry": (lambda: options.late_entry(30, 0)[0], 1e-3),
    "by age, t": (lambda: by_age("t"), 0.02),
    "by age, flexible": (lambda: by_age("flexible"), 0.02),
    "skew normal": (lambda: options.STUDIES["skewnormal_effects"](25, 0)[0], 1e-7),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_graph_has_the_kernels_density_and_gradient(name):
    """They differ by a constant and by the Jacobian between their coordinates, which is taken numerically."""
    build, tolerance = MODELS[name]
    model = build()
    problem = model._problem
    graph = remove_value_transforms(model.pymc_model)
    target = WhitenedPosterior(problem)
    target.entry_rule = EntryRule(rule_for(problem.likelihood, "fine"))
    kernel, state = target.bind()
    size = len(problem.start)
    names = [free.name for free in model._statement.free] + ["b"]
    order = [index for free in model._statement.free for index in free.indices]
    inputs = [graph.rvs_to_values[graph[name]] for name in names]
    named = [name for name in groups.variable_indices(problem.likelihood) if name not in names]
    logp = graph.logp()
    outputs = [logp, *pt.grad(logp, inputs), *graph.replace_rvs_by_values([graph[name] for name in named])]
    function = pytensor.function(inputs, outputs, mode=UNCOMPILED)

    def variables(position):
        """As `idata` would have them."""
        kernel(position)
        theta = state.theta[None, None]
        values = groups.parameters(problem.likelihood, report(problem.likelihood, theta))
        values = {**values, **groups.free_parameters(problem, theta)}
        return {name: each.values[0, 0] for name, each in values.items()} | {"b": state.b.T.copy()}

    def free(position):
        """The same, end to end and more quickly."""
        kernel(position)
        layout = problem.likelihood.layout
        drawn = np.append(centred(layout, problem.prior_table, state.theta), state.theta[layout.levels])
        return np.append(drawn[order], state.b.T)

    def log_jacobian(position, step=1e-4):
        """It is block triangular, with a block for θ and one for each subject."""
        effects, subjects = state.b.shape
        moves = [*np.eye(size, target.size), *np.pad(np.repeat(np.eye(effects), subjects, 1), [(0, 0), (size, 0)])]
        changes = np.array([free(position + step * move) - free(position - step * move) for move in moves]) / (2 * step)
        of_b = changes[size:, size:].reshape(effects, subjects, effects).swapaxes(0, 1)
        return np.linalg.slogdet(changes[:size, :size])[1] + np.linalg.slogdet(of_b)[1].sum()

    differences = []
    rng = np.random.default_rng(0)
    for position in 0.7 * rng.normal(size=(2, target.size)):
        expected, expected_gradient = kernel(position)
        values = variables(position)
        value, *rest = function(*(values[name] for name in names))
        differences.append(expected - value - log_jacobian(position))
        for variable, found in zip(named, rest[len(names) :], strict=True):
            np.testing.assert_allclose(found, values[variable], rtol=1e-7, atol=1e-9, err_msg=variable)
    move = 1e-3 * rng.normal(size=target.size) / np.sqrt(size)
    gradient = np.concatenate([each.ravel() for each in rest[: len(names)]])
    rise = gradient @ (free(position + move) - free(position - move))
    rise += log_jacobian(position + move) - log_jacobian(position - move)
    assert np.ptp(differences) < tolerance + 1e-6
    assert rise / 2e-3 == pytest.approx(expected_gradient @ move / 1e-3, abs=tolerance + 0.005)


def interpret(inputs, outputs):
    return pytensor.function(inputs, outputs, mode=UNCOMPILED, on_unused_input="ignore")


@pytest.mark.parametrize("study", ["mixture_effects", "flexible_effects", "late_entry"])
def test_the_route_for_edited_graphs_has_the_kernels_density(study, monkeypatch):
    """With nothing edited, even the coordinates are the same, but for their order."""
    monkeypatch.setattr(compiled, "_compile", interpret)
    model = options.STUDIES[study](25, 0)[0]
    by_graph = graph_density.GraphPosterior(model._edited(), 0)
    by_kernel = WhitenedPosterior(model._problem)
    order = np.arange(by_graph.size)
    order[by_graph.known] = [index for free in model._statement.free for index in free.indices]
    differences = []
    for position in np.random.default_rng(0).normal(size=(2, by_kernel.size)):
        expected, expected_gradient = by_kernel.bind()[0](position)
        value, gradient = by_graph.bind()[0](position[order])
        np.testing.assert_allclose(gradient, expected_gradient[order], atol=1e-7)
        differences.append(value - expected)
    assert np.ptp(differences) < 1e-7


@pytest.mark.parametrize("build", [sloped_centres, lambda: options.centres(25, 0)[0]])
@pytest.mark.delivery
def test_that_route_has_the_kernels_density_with_further_factors(build, monkeypatch):
    """The coordinates of the levels differ, so the two are compared at the same θ and b, with their Jacobians."""
    monkeypatch.setattr(compiled, "_compile", interpret)
    model = build()
    by_graph = graph_density.GraphPosterior(model._edited(), 0)
    by_kernel = WhitenedPosterior(model._problem)
    (graph, graph_state), (kernel, kernel_state) = by_graph.bind(), by_kernel.bind()
    levels = model._likelihood.layout.levels

    def jacobian(density, state, position, entries):
        """Of the levels, which are linear in their coordinates. It leaves the state at the position."""
        moved = [(density(position + move), state.theta[levels])[1] for move in np.eye(len(position))[entries]]
        density(position)
        return (moved - state.theta[levels]).T

    differences = []
    for position in np.random.default_rng(0).normal(size=(2, by_graph.size)):
        of_graph = jacobian(graph, graph_state, position, by_graph.following)
        same = position.copy()
        same[: levels.start] = by_kernel.coordinates_of(graph_state.theta)
        of_kernel = jacobian(kernel, kernel_state, same, levels)
        same[levels] += np.linalg.solve(of_kernel, (graph_state.theta - kernel_state.theta)[levels])
        volumes = np.linalg.slogdet([of_graph, of_kernel])[1]
        differences.append(graph(position)[0] - kernel(same)[0] - volumes[0] + volumes[1])
        np.testing.assert_allclose(graph_state.b, kernel_state.b, atol=1e-7)
    assert np.ptp(differences) < 1e-6
    move = np.random.default_rng(1).normal(size=by_graph.size)
    rise = graph(position + 1e-6 * move)[0] - graph(position - 1e-6 * move)[0]
    assert rise / 2e-6 == pytest.approx(graph(position)[1] @ move, rel=1e-4)


@pytest.mark.parametrize("study", ["mixture_effects", "late_entry", "histories"])
@pytest.mark.delivery
def test_an_edited_graph_has_one_density_whichever_side_gives_each_term(study, monkeypatch):
    monkeypatch.setattr(compiled, "_compile", interpret)
    model = options.STUDIES[study](25, 0)[0]
    with model.pymc_model as graph:
        pm.Normal("further", graph["b"][:, 0].sum() + graph["beta"][1], 3, observed=2.0)
    with pytest.warns(UserWarning, match="Intervention expression references"):
        same = pm.do(graph, {name: 1.0 * graph[name] for name in ("beta", "sd")})
    assert {"b", "eta"} <= set(model._edited(same).of_likelihood)

    by_kernel, by_graph = (graph_density.GraphPosterior(model._edited(each), 0) for each in (graph, same))
    assert len(by_kernel.rows.y) > len(by_graph.rows.y) == 0
    rng = np.random.default_rng(0)
    position, move = rng.normal(size=(2, by_kernel.size)) / 2
    density = by_kernel.bind()[0]
    value, gradient = density(position)
    found, found_gradient = by_graph.bind()[0](position)
    np.testing.assert_allclose(found_gradient, gradient, atol=2e-3)
    assert found - by_graph.bind()[0](0 * position)[0] == pytest.approx(value - density(0 * position)[0], abs=2e-3)
    rise = density(position + 1e-5 * move)[0] - density(position - 1e-5 * move)[0]
    assert gradient @ move == pytest.approx(rise / 2e-5, rel=1e-4)
