import options
import pytest
from risk.known import fit_at, plain_study


@pytest.fixture(scope="package")
def plain():
    """A fit at the true θ, with its visits and subjects."""
    return plain_study(300, seed=0)


@pytest.fixture(scope="package")
def competing():
    return fit_at(*options.several_markers(300, seed=0))


@pytest.fixture(scope="package")
def histories():
    return fit_at(*options.histories(150, seed=0))


@pytest.fixture(scope="package")
def centres():
    model, truth = options.centres(100, seed=0)
    return fit_at(model, truth | {("status", "Intercept"): -2.7, ("status", "trend"): 0, ("status", "smoothing"): 1})
