"""The published case studies, each fitted once with default settings."""

import matplotlib
import matplotlib.pyplot as plt
import pytest

import bayesjm as bj

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def pbc_model():
    visits, subjects = bj.datasets.pbc()
    return bj.joint(
        "log(bili) ~ year + (1 + year | id)", "Surv(years, death) ~ drug + age", visits, subjects, time="year"
    )


@pytest.fixture(scope="session")
def epilepsy_model():
    formula = "seizures ~ trt * visit_c + log_base + age_c + (1 + visit_c | id)"
    return bj.glmm(formula, bj.datasets.epilepsy(), family="poisson")


@pytest.fixture(scope="session")
def toenail_model():
    return bj.glmm("severe ~ treatment * month + (1 | id)", bj.datasets.toenail(), family="bernoulli")


@pytest.fixture(scope="session")
def sleep_model():
    return bj.glmm("reaction ~ days + (1 + days | id)", bj.datasets.sleepstudy())


@pytest.fixture(scope="session")
def pbc_fit(pbc_model):
    return pbc_model.fit(random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def epilepsy_fit(epilepsy_model):
    return epilepsy_model.fit(random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def toenail_fit(toenail_model):
    return toenail_model.fit(random_seed=1, progressbar=False)


@pytest.fixture(scope="session")
def sleep_fit(sleep_model):
    return sleep_model.fit(random_seed=1, progressbar=False)
