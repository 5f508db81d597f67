"""The plots show the right numbers, under the user's names."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from prediction.frozen import frozen, outcomes, visits

import bayesjm as bj
from bayesjm.plots.points import binned

PLOTS = ["trajectories", "subjects", "marginal", "caterpillar", "effects", "shrinkage", "residuals"]
WITH_IDS = ["subjects", "caterpillar", "effects", "shrinkage"]


def words(figure):
    return "\n".join(text.get_text() for text in figure.findobj(Text))


def line(ax, label):
    (found,) = [each for each in ax.lines if each.get_label().startswith(label)]
    return found.get_xydata()


def draw(fit, plot, **options):
    return getattr(fit, f"plot_{plot}")(**({"count": 2} if plot == "subjects" else {}), **options)


def scattered(model, parameters=None):
    shape = 2, 10, len(model._cohort), len(model._likelihood.layout.sd)
    rng = np.random.default_rng(0)
    return frozen(model, parameters or {}, rng.normal(size=shape[2:]) + rng.normal(size=shape) / 3, draws=10)


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize(
    ("study", "time"), [("pbc", "year"), ("epilepsy", "visit_c"), ("toenail", "month"), ("sleep", "days")]
)
def test_every_plot_of_every_study(request, study, time, plot):
    figure = draw(request.getfixturevalue(f"{study}_fit"), plot)
    assert ("b: Intercept" if plot in WITH_IDS[1:] else time) in [ax.get_xlabel() for ax in figure.axes] + [
        ax.get_ylabel() for ax in figure.axes
    ]


def test_trajectories_average_over_the_groups_covariates():
    data = visits().assign(dose=lambda d: d["id"] % 5)
    model = bj.glmm("count ~ arm + dose + t + (1 | id)", data, "poisson")
    fit = frozen(model, {"Intercept": 0, "arm[T.treated]": 1, "dose": 0.5, "t": 0.1, "sd(Intercept)": 1})
    ax, treated = fit.plot_trajectories().axes[1], data[data["arm"] == "treated"]
    t, mean = line(ax, "population mean").T
    assert ax.get_title() == "arm = treated (n = 12)"
    np.testing.assert_allclose(mean, np.exp(1.5 + 0.1 * t) * np.exp(0.5 * treated["dose"]).mean())
    np.testing.assert_allclose(line(ax, "observed mean"), treated.groupby("t")["count"].mean().reset_index())


def test_marginal_and_conditional_curves():
    model = bj.glmm("count ~ arm + t + (1 | id)", visits(), "poisson")
    fit = frozen(model, {"Intercept": 0, "arm[T.treated]": 1, "t": 0, "sd(Intercept)": 1})
    lines = [(each.get_linestyle(), np.log(each.get_ydata()[0])) for each in fit.plot_marginal().axes[0].lines]
    assert lines == [("-", pytest.approx(0.5)), ("--", 0), ("-", pytest.approx(1.5)), ("--", pytest.approx(1))]
    assert fit.plot_marginal(at={"arm": "treated"}).axes[0].get_title() == "At arm=treated"


def test_subjects_show_their_own_data_and_curve(sleep_fit):
    ax, own = sleep_fit.plot_subjects([335, 308]).axes[0], bj.datasets.sleepstudy().query("id == 335")
    np.testing.assert_allclose(line(ax, "observed"), own[["days", "reaction"]])
    ends = sleep_fit.predict(own.iloc[[0, -1]], random_effects="subject")
    assert np.all(np.abs(line(ax, "this subject")[[0, -1], 1] - ends["mean"]) < 4 * ends["sd"] / np.sqrt(500))


def test_subjects_fill_their_rows_evenly(sleep_fit):
    assert sleep_fit.plot_subjects(count=6).axes[0].get_gridspec().get_geometry() == (2, 3)


def test_points_are_the_tables_numbers(sleep_fit):
    table = sleep_fit.shrinkage()
    for plot, label, column in [("shrinkage", "unpooled", "unpooled"), ("effects", "posterior means", "mean")]:
        points = line(draw(sleep_fit, plot).axes[0], label)
        np.testing.assert_allclose(np.sort(points, axis=0), np.sort(table[column].to_numpy().reshape(-1, 2), axis=0))


@pytest.mark.parametrize("plot", WITH_IDS)
def test_ids_can_be_hidden(plot):
    fit = scattered(bj.glmm("y ~ t + (1 + t | id)", visits().assign(id=lambda d: "secret" + d["id"].astype(str))))
    assert "secret" in words(draw(fit, plot))
    assert "secret" not in words(draw(fit, plot, show_ids=False))


@pytest.mark.parametrize("plot", PLOTS)
def test_a_model_with_every_option(plot):
    data = visits().assign(count=lambda d: d["count"].where((d["t"] != 1) & (d["id"] != 3)))
    model = bj.joint(
        ["y ~ t + weeks + (1 + t | id) + (1 | centre)", "count ~ arm + t + (1 | id)"],
        "Surv(entry, stop, status) ~ age + strata(arm)",
        data,
        outcomes(),
        time="t",
        family=["gaussian", "negativebinomial"],
        causes=["dead", "moved"],
        censored="alive",
        distribution="skewnormal",
    )
    figure = draw(scattered(model), plot)
    panels = {"trajectories": 4, "subjects": 2, "marginal": 2, "caterpillar": 3, "residuals": 12}
    assert sum(ax.has_data() for ax in figure.axes) == panels.get(plot, 1)


def test_the_axis_of_time():
    data = visits().assign(phase=lambda d: pd.Categorical.from_codes(d["t"], ["pre", "early", "late", "after"]))
    ax = scattered(bj.glmm("y ~ phase + (1 | id)", data)).plot_trajectories().axes[0]
    assert [tick.get_text() for tick in ax.get_xticklabels()] == ["pre", "early", "late", "after"]
    assert "order of the data" in words(scattered(bj.glmm("y ~ arm + (1 | id)", data)).plot_marginal())
    fit = scattered(bj.glmm("y ~ t + weeks + (1 | id)", data))
    assert fit.plot_residuals(time="t").axes[1].get_xlabel() == "t"
    with pytest.raises(ValueError, match="which of 't', 'weeks' is time"):
        fit.plot_trajectories()
    with pytest.raises(ValueError, match="time='day' is not"):
        fit.plot_trajectories(time="day")


def test_without_a_marginal_mean_the_plots_say_so():
    fit = scattered(bj.glmm("count ~ t + (1 | id)", visits(), "poisson", distribution="t"))
    assert "b = 0" in words(fit.plot_trajectories())
    with pytest.raises(ValueError, match="does not exist"):
        fit.plot_marginal()


def test_thousands_of_subjects_are_thinned():
    fit = scattered(bj.glmm("y ~ t + (1 + t | id)", visits(3000)))
    assert "400 of 3,000" in words(fit.plot_caterpillar())
    assert "150 of 3,000" in words(fit.plot_shrinkage())
    assert len(fit.plot_trajectories().axes[0].collections[0].get_segments()) == 150


def test_ties_leave_no_bin_of_a_few_points():
    x = np.r_[np.zeros(312), np.linspace(0.4, 14, 1633)]
    means = binned(x, np.arange(len(x)))  # the standard error of n consecutive ranks is √((n + 1) / 12)
    counts = 12 * means["se"] ** 2 - 1
    assert counts.sum() == pytest.approx(len(x))
    assert counts.min() > len(x) / 24


def test_a_mixture_is_outlined_by_the_region_that_holds_it():
    """Two normals with SDs of 0.2 and 0.5, far apart: each outline is its own 95% ellipse, 2.45 SDs across."""
    model = bj.glmm("y ~ t + (1 + t | id)", visits(), distribution="mixture")
    terms = {
        "sd(Intercept)": np.hypot(1, 0.2),
        "sd(t)": 0.5,
        "corr(Intercept, t)": 0,
        "weight(1)": 0.5,
        "weight(2)": 0.5,
    }
    terms |= {"mean(1: Intercept)": -1, "mean(2: Intercept)": 1, "mean(1: t)": 0, "mean(2: t)": 0}
    values = {("id", term): value for term, value in terms.items()} | {
        ("y", term): 1 for term in ("Intercept", "t", "sigma")
    }
    ax = scattered(model, values).plot_effects().axes[0]
    outlines = [line.get_xydata() for line in ax.lines if line.get_linestyle() == "-" and len(line.get_xdata()) > 2]
    assert len(outlines) == 2
    for outline in outlines:
        radius = np.hypot((np.abs(outline[:, 0]) - 1) / 0.2, outline[:, 1] / 0.5)
        np.testing.assert_allclose(radius, np.sqrt(-2 * np.log(0.05)), rtol=0.1)  # the grid's smoothing widens it
