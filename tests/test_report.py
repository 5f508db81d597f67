import re
from dataclasses import replace
from html.parser import HTMLParser
from itertools import pairwise
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pandas as pd
import pytest
from scipy.special import expit

import bayesjm as bj
from bayesjm import html
from bayesjm.inference.posterior import Posterior
from bayesjm.report import sections, verdict
from bayesjm.report.events import Risks, associations
from bayesjm.report.focus import read_focus
from bayesjm.report.markers import MarkerFindings

MARKUP = '<script>alert("x")</script> $\\frac$ & <img src=x>'
QUIET = {"replicates": 99, "progressbar": False}


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(content)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "

    def assert_inert(self):
        assert not {"script", "link", "b", "a"} & {tag for tag, _ in self.tags}
        assert all(each["src"].startswith("data:image/png") for _, each in self.tags if "src" in each)


@pytest.fixture(scope="module")
def model():
    visits, subjects = oracle.joint_study(50, 0, "poisson")
    visits.loc[3, "y"] = np.nan
    subjects["<b>arm"] = np.where(subjects.x > 0, MARKUP, "!control")
    tables = (table.assign(id="patient-" + table.id.astype(str)) for table in (visits, subjects))
    formulas = "`<b>y` ~ t + `<b>arm` + (1 | id)", "Surv(stop, status) ~ `<b>arm`"
    return bj.joint(*formulas, *(table.rename(columns={"y": "<b>y"}) for table in tables), time="t", family="poisson")


@pytest.fixture(scope="module")
def fit(model):
    return model.fit(random_seed=1, progressbar=False)


def written(fit, folder, **options):
    fit.report(folder / "report.html", **QUIET, **options)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def test_the_page_is_whole_inert_and_anonymous(fit, tmp_path, monkeypatch):
    drawn, close = [], plt.close
    monkeypatch.setattr(plt, "close", lambda figure: (drawn.extend(figure.findobj(plt.Text)), close(figure)))
    page = written(fit, tmp_path, title=MARKUP)
    monkeypatch.undo()
    page.assert_inert()
    assert MARKUP in page.text and sum(tag == "img" for tag, _ in page.tags) == 5
    assert drawn and "patient-" not in page.text + "".join(text.get_text() for text in drawn)
    for expected in ("Converged", "HalfStudentT", "Left out", "hazard ratio", "conditional", "marginal", "nutpie 0."):
        assert expected in page.text
    assert fit.check_random_effects(random_seed=0, **QUIET).reading[0] in page.text
    ratio = np.exp(fit.idata["posterior"]["alpha"]).median().item()
    assert f"{ratio:.2f}" in page.text
    assert not plt.get_fignums()


def test_ids_on_request(epilepsy_fit, tmp_path):
    assert (
        epilepsy_fit.extreme_subjects().id.astype(str)[0]
        in written(epilepsy_fit, tmp_path, show_ids=True).text.split("extreme")[1]
    )


def test_notebook_displays_keep_text_as_text(model, fit):
    for shown, expected in [(model, MARKUP), (fit, MARKUP), (fit.check_observations(**QUIET), "<b>y")]:
        page = Page(shown._repr_html_())
        page.assert_inert()
        assert expected in page.text


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_an_unconverged_fit_says_so_and_is_not_checked(sleep_model, tmp_path):
    with pytest.warns(bj.ConvergenceWarning):
        fit = sleep_model.fit(draws=8, tune=20, random_seed=1, progressbar=False)
    text = written(fit, tmp_path).text
    assert "Not to be trusted yet" in text and "None was run" in text
    assert "Findings" not in text and text.index("Do not quote") < text.index("All estimates")


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_a_fit_that_is_usable_but_not_to_be_trusted_is_not_checked(sleep_fit, tmp_path):
    diverging = np.zeros((4, 1000), bool)
    diverging[0, 0] = True
    draws = replace(
        sleep_fit._posterior.draws, statistics=sleep_fit._posterior.draws.statistics | {"diverging": diverging}
    )
    fit = bj.Fit(
        Posterior(sleep_fit._posterior.likelihood, sleep_fit._posterior.problem, draws), sleep_fit._description
    )
    text = written(fit, tmp_path).text
    assert fit.diagnose().usable and "Not to be trusted yet" in text and "Check of the" not in text


def test_a_fit_without_subjects(fit, tmp_path):
    fit.save(tmp_path / "fit.nc", prediction_only=True)
    text = written(bj.load(tmp_path / "fit.nc"), tmp_path).text
    assert "saved without its subjects" in text and "the current value of <b>y" in text


def numbers(sentence):
    return [float(each) for each in re.findall(r"-?\d+\.?\d*", sentence.replace("95% CrI", ""))]


def findings(fit, k=0, by=None):
    """The sentences on one marker, without the cost of a whole page."""
    focus = read_focus(fit._posterior, by, None, None, show_ids=False)
    return Page("".join(MarkerFindings(fit._posterior, k, focus).section())).text


def draws_of(fit, variable):
    values = fit.idata["posterior"][variable].values
    return values.reshape(-1, values.shape[-1]).T


def test_a_failed_check_and_the_answer_come_first_and_the_method_last(toenail_fit, tmp_path):
    text = written(toenail_fit, tmp_path).text
    order = ["Read with caution", "Failed", "Findings", "Figure 1", "All estimates"]
    order += ["Convergence", "Check of the random effects", "Method", "Priors"]
    assert [text.index(each) for each in order] == sorted(text.index(each) for each in order)
    assert text.count("At month = 12") == 1


def test_the_groups_of_a_binary_marker_are_compared_in_the_population(toenail_fit):
    intercept, treatment, month, interaction = draws_of(toenail_fit, "beta")
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    b = draws_of(toenail_fit, "sd").T * nodes
    control = intercept + 12 * month
    treated = control + treatment + 12 * interaction
    control, treated = (100 * expit(eta[:, None] + b) @ weights / weights.sum() for eta in (control, treated))
    expected = [12, np.median(treated), np.median(control), *np.quantile(treated - control, [0.5, 0.025, 0.975])]
    assert numbers(findings(toenail_fit))[:6] == pytest.approx(expected, abs=0.06)  # they have one decimal


def test_the_page_of_a_joint_model_gives_risks_and_the_hazard_ratio_of_a_doubling(pbc_fit):
    posterior = pbc_fit._posterior
    focus = read_focus(posterior, None, None, {"drug": "Arm", "bili": "bilirubin"}, show_ids=False)
    (doubling,) = associations(posterior, "death", focus)
    assert "doubling of the current value of bilirubin" in doubling
    expected = np.quantile(2 ** draws_of(pbc_fit, "alpha"), [0.5, 0.025, 0.975])
    assert numbers(Page(doubling).text) == pytest.approx(expected, abs=0.006)

    (risk,) = Risks(posterior, focus, random_seed=0).findings("death")
    assert "with Arm = penicillamine, against" in risk
    start, end, treated, control = numbers(Page(risk).text)[:4]
    survival = pbc_fit.standardised_survival("drug", times=[end], random_seed=0)["mean"]
    assert (start, end) == (0, 6) and [control, treated] == pytest.approx(100 * (1 - survival), abs=1)

    intercept, slope = draws_of(pbc_fit, "beta")
    expected = [np.exp(np.median(intercept + 9 * slope)), 9, np.exp(np.median(intercept)), 0]
    assert numbers(findings(pbc_fit))[:4] == pytest.approx(expected, abs=0.06)


def test_an_ordinal_marker_in_calendar_time_follows_the_reference_of_its_formula():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"id": np.repeat(range(40), 4), "year": np.tile([2010, 2011, 2012, 2013], 40)})
    data["arm"] = np.where(data.id % 2, "a", "b")
    latent = rng.normal(size=40)[data.id] + 0.5 * (data.year - 2010) + rng.logistic(size=160)
    data["grade"] = pd.cut(latent, [-np.inf, -1.5, 0.7, np.inf], labels=["none", "mild", "severe"])
    formula = "grade ~ relevel(arm, 'b') + year + (1 | id)"
    fit = bj.glmm(formula, data, family="ordinal").fit(chains=2, draws=500, random_seed=1, progressbar=False)
    text = findings(fit)
    assert re.search(r"At year = 2013, the probability of a category above “mild” is \d+% with arm = a, against", text)
    predicted = fit.predict(pd.DataFrame({"arm": ["a"], "year": [2013]}), random_effects="marginal")
    assert numbers(text)[1] == pytest.approx(100 * predicted["mean"].iloc[-1], abs=1.5)  # a median against a mean


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_small_groups_are_not_shown_and_columns_made_by_hand_are_not_compared():
    data = bj.datasets.sleepstudy()
    data["site"] = np.where(data.id == data.id[0], "far", "near")
    data["squared"] = data.days**2
    model = bj.glmm("reaction ~ site + days + squared + (1 + days | id)", data)
    fit = model.fit(draws=20, tune=20, random_seed=1, progressbar=False)
    assert read_focus(fit._posterior, None, None, None, show_ids=False).by is None
    with pytest.raises(ValueError, match="fewer than 5 subjects"):
        findings(fit, by="site")
    with pytest.raises(ValueError, match="2 to 6 groups. Those that do are: 'site'"):
        findings(fit, by="days")
    assert "'squared' seems to be computed from 'days'" in findings(fit)


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_rates_are_compared_over_the_same_exposure():
    model = bj.glmm("count ~ trt * post + offset(log(weeks)) + (1 | id)", bj.datasets.epilepsy_periods(), "poisson")
    fit = model.fit(draws=50, tune=50, random_seed=1, progressbar=False)
    _, treatment, _, interaction = draws_of(fit, "beta")
    expected = np.quantile(np.exp(treatment + interaction), [0.5, 0.025, 0.975])
    assert numbers(findings(fit))[3:6] == pytest.approx(expected, abs=0.006)
    change = numbers(findings(fit).split("From post = 0 to post = 1, it is multiplied by")[1])
    assert change[2:5] == pytest.approx(np.quantile(np.exp(interaction), [0.5, 0.025, 0.975]), abs=0.006)


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_a_risk_says_what_the_model_holds_or_assumes():
    visits, subjects = (table[table.id <= 60] for table in bj.datasets.pbc())
    formulas = "log(bili) ~ year + drug + (1 | id)", "Surv(years, death) ~ albumin"
    model = bj.joint(*formulas, visits, subjects, time="year", association="shared", baseline="weibull")
    posterior = model.fit(draws=20, tune=30, random_seed=1, progressbar=False)._posterior
    focus = read_focus(posterior, None, None, None, show_ids=False)
    risks = Risks(posterior, focus, random_seed=0)
    assert "(if albumin stayed as on entry)" in risks.findings("death")[0]
    assert "assumes that drug does not change the risk" in risks.note()
    assert "by one SD of" in associations(posterior, "death", focus)[0]


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_an_association_that_differs_between_groups_is_given_for_each():
    visits, subjects = (table[table.id <= 60] for table in bj.datasets.pbc())
    formulas = "log2(bili) ~ year + (1 | id)", "Surv(years, death) ~ drug"
    association = bj.Association("value", by="drug")
    model = bj.joint(*formulas, visits, subjects, time="year", association=association, baseline="weibull")
    fit = model.fit(draws=20, tune=20, chains=1, random_seed=1, progressbar=False)
    placebo, treated = associations(fit._posterior, "death", read_focus(fit._posterior, None, None, None, False))
    plain, product = draws_of(fit, "alpha")
    assert "doubling of the current value of bili, with drug = penicillamine" in treated
    medians = [numbers(Page(each).text)[0] for each in (placebo, treated)]
    assert medians == pytest.approx(np.median(np.exp([plain, plain + product]), axis=1), abs=0.006)


def test_an_association_that_changes_with_time_has_a_figure_and_the_method_names_its_sampler(tmp_path):
    visits, subjects = oracle.joint_study(60, 0, "gaussian")
    association = bj.Association("value", by="t")
    model = bj.joint("y ~ t + (1 | id)", "Surv(stop, status) ~ 1", visits, subjects, time="t", association=association)
    text = written(model.fit(sampler="blocked", random_seed=1, progressbar=False), tmp_path).text
    assert "value(y) changes with time" in text and "The hazard ratio for one unit" in text
    assert "Metropolis" in text and "No-U-Turn" not in text


@pytest.mark.parametrize("effects", ["", "+ (term | school/pupil)"])
def test_a_model_with_no_random_effects_or_with_nested_ones(effects, tmp_path):
    rng = np.random.default_rng(1)
    school, pupil, term = np.indices((16, 6, 4)).reshape(3, -1)
    level, slope = (rng.normal(0, [3, 1], (16, 2))[school] + rng.normal(0, [4, 1], (96, 2))[6 * school + pupil]).T
    data = pd.DataFrame({"school": school, "pupil": pupil, "term": term, "taught": school % 2})
    data["score"] = rng.normal(level + slope * term, 2)
    model = bj.glmm(f"score ~ term * taught {effects}", data, subject="school:pupil")
    fit = model.fit(random_seed=1, progressbar=False)
    text = written(fit, tmp_path, by="taught", labels={"taught": "New method"}).text
    assert "with New method = 1, against" in text and "Figure 1" in text and not re.search(r"\d:\d", text)
    assert ("Shrinkage" in text) == ("Check of the random effects" in text) == bool(effects)
    assert ("16 levels of school" in text) == ("Not checked: how the levels of school" in text) == bool(effects)
    assert ("new random effects" in text) == bool(effects)


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_a_recurrent_event_has_a_rate_ratio_a_figure_and_marks():
    rng = np.random.default_rng(1)
    subjects = pd.DataFrame({"id": range(40), "drug": [0, 1] * 20, "stop": np.minimum(rng.uniform(1, 5, 40), 4)})
    subjects["death"] = (subjects["stop"] < 4) & (subjects["drug"] == 0)
    rows = []
    for who, end in enumerate(subjects["stop"]):
        times = [0, *np.sort(rng.uniform(0, end, 1 + rng.poisson(end))), end]
        rows += [(who, who % 2, start, stop, stop < end) for start, stop in pairwise(times)]
    episodes = pd.DataFrame(rows, columns=["id", "drug", "start", "stop", "admitted"])
    visits = pd.DataFrame({"id": np.repeat(range(40), 3), "t": [0, 182 / 365, 364 / 365] * 40})
    visits["y"] = rng.normal(rng.normal(size=40)[visits["id"]])
    events = [
        bj.Event("Surv(start, stop, admitted) ~ drug + (1 | id)", episodes, recurrent=True),
        bj.Event("Surv(stop, death) ~ drug", subjects, association={"admitted": "shared"}),
    ]
    model = bj.joint("y ~ t + (1 | id)", events, visits, time="t", baseline="weibull", correlated=False)
    fit = model.fit(draws=20, tune=20, chains=1, random_seed=1, progressbar=False)
    focus = read_focus(fit._posterior, None, None, {"y": "BNP"}, show_ids=False)
    text = Page("".join(sections._findings(fit._posterior, focus, None))).text
    expected = np.quantile(np.exp(draws_of(fit, "gamma")[0]), [0.5, 0.025, 0.975])
    assert numbers(text.split("With drug = 1, against drug = 0:  rate ratio")[1])[:3] == pytest.approx(
        expected, abs=0.006
    )
    assert text.count("No subject with drug = 1 had this event") == 1
    assert "per SD of" in sections._estimates(fit._posterior, focus)
    assert "more prone to the event “admitted”" in text and "value of BNP by one unit:" in text
    assert "(if nobody had the event “death”)" in text and "t = 0.9973," in text
    assert "The mean number of events so far" in "".join(sections._figures(fit._posterior, focus, None))
    (marks,) = (line for line in fit.plot_subjects([3]).axes[0].lines if line.get_label() == "admitted")
    np.testing.assert_allclose(marks.get_xdata(), episodes.query("id == 3 and admitted")["stop"])


@pytest.mark.parametrize(
    ("p_value", "remark"), [(0.01, "than every simulated study."), (0.06, "could change."), (0.5, "(p = 0.500).")]
)
def test_the_verdict_tells_a_gross_misfit_from_too_few_replicates(p_value, remark):
    check = SimpleNamespace(p_value=p_value, p_value_mcse=0.03, replicates=99)
    check.p_values = pd.Series([0.9], pd.Index(["y"], name="outcome"))
    assert verdict._outcome(check, SimpleNamespace(words=str)).endswith(remark)


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_a_logarithm_to_any_base_gives_ratios_of_geometric_means():
    model = bj.glmm("log10(reaction) ~ days + (1 | id)", bj.datasets.sleepstudy())
    fit = model.fit(draws=50, tune=50, chains=1, random_seed=1, progressbar=False)
    intercept, slope = draws_of(fit, "beta")
    assert fit.ratios(per={"days": 7})["median"].item() == pytest.approx(np.median(10 ** (7 * slope)))
    assert fit.table(per={"days": 7}).iloc[1, 3].startswith(f"{np.median(10 ** (7 * slope)):.2f} (")
    expected = [np.median(10 ** (intercept + 9 * slope)), 9, np.median(10**intercept), 0]
    assert numbers(findings(fit))[:4] == pytest.approx(expected, abs=0.6)
    ml = model.fit_ml()
    assert ml.ratios()["estimate"].item() == pytest.approx(10 ** ml.parameters["log10(reaction)", "days"])


@pytest.mark.filterwarnings("ignore::bayesjm.ConvergenceWarning")
def test_indicators_of_one_factor_are_never_1_together():
    data = bj.datasets.epilepsy()
    level = data.id % 3
    data = data.assign(b=1 * (level == 1), c=level == 2, odd=data.id % 2)
    model = bj.glmm("seizures ~ b + c + odd + (1 | id)", data, "poisson")
    fit = model.fit(draws=20, tune=20, chains=1, random_seed=1, progressbar=False)
    intercept, b, _, odd = draws_of(fit, "beta")
    row = fit.contrast("b", at={"odd": 1}, measure="difference", marginal=False).iloc[0]
    assert row["mean"] == pytest.approx(np.mean(np.exp(intercept + odd + b) - np.exp(intercept + odd)))
    assert row["held"] == "c=0" and "c=0.3" in fit.contrast("odd")["held"][0]
    assert read_focus(fit._posterior, None, None, None, show_ids=False).by == "odd"
    with pytest.raises(ValueError, match="levels of one factor"):
        findings(fit, by="b")


def test_a_printed_estimate_has_the_digits_that_tell_it_from_its_limits():
    rows = [[140.031, 0.039, 139.954, 140.108], [999.68, 0.154, 999.37, 999.97], [99.97, 20, 0.5, np.nan]]
    shown = html.readable(pd.DataFrame(rows, columns=["mean", "sd", "lower", "upper"]))
    expected = [
        ["140.03", "0.0390", "139.95", "140.11"],
        ["999.7", "0.154", "999.4", "1,000.0"],
        ["100", "20", "0.500", ""],
    ]
    assert shown.to_numpy().tolist() == expected
