from dataclasses import replace
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import oracle
import pytest

import bayesjm as bj
from bayesjm.inference.posterior import Posterior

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
    assert MARKUP in page.text and sum(tag == "img" for tag, _ in page.tags) == 3
    assert drawn and "patient-" not in page.text + "".join(text.get_text() for text in drawn)
    for expected in ("Converged", "HalfStudentT", "Left out", "hazard ratio", "conditional", "marginal", "nutpie 0."):
        assert expected in page.text
    assert fit.check_random_effects(random_seed=0, **QUIET).reading[0] in page.text
    ratio = np.exp(fit.idata["posterior"]["alpha"]).median().item()
    assert f"{ratio:#.3g}" in page.text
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


def test_an_unconverged_fit_says_so_and_is_not_checked(sleep_model, tmp_path):
    with pytest.warns(bj.ConvergenceWarning):
        fit = sleep_model.fit(draws=8, tune=20, random_seed=1, progressbar=False)
    text = written(fit, tmp_path).text
    assert "Not to be trusted yet" in text and "None was run" in text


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
    assert "saved without its subjects" in written(bj.load(tmp_path / "fit.nc"), tmp_path).text
