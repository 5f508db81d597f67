"""The integral over time, given θ and b, against an ODE solver."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate

from bayesjm.prediction.curves import Curves
from bayesjm.spec.new_data import read_history

SUBJECT = {"id": [1], "x": [1]}


def curves(fit, b, landmark, times):
    cohort = read_history(fit._posterior.spec, None, pd.DataFrame(SUBJECT), landmark=landmark)
    b = np.array(b, float).reshape(-1, 1, 3)
    return Curves(fit._posterior.likelihood, cohort, landmark, np.array(times, float))(
        fit._posterior.thetas[[0] * len(b)], b
    )[:, 0]


def solved(b, landmark, times):
    """In u = √t, which removes the pole of the second hazard at 0."""

    def change(u, state):
        t = max(u, 1e-30) ** 2
        dead = 1.3 * t**0.3 * np.exp(-3.4 + 0.4 + 0.8 * (0.5 + b[0] + (0.1 + b[1]) * t) + 0.1 + b[1])
        moved = 0.8 * t**-0.2 * np.exp(-2.6 + 0.5 * (-0.3 + 0.2 * t + b[2]))
        return 2 * u * state[0] * np.array([-dead - moved, dead, moved])

    ends = np.sqrt([landmark, times[-1]])
    return integrate.solve_ivp(change, ends, [1, 0, 0], "LSODA", np.sqrt(times), rtol=1e-10, atol=1e-13).y


@pytest.mark.parametrize("landmark", [0, 2])
@pytest.mark.parametrize("b", [(0, 0, 0), (1, 0.6, -1), (-2, -0.5, 3), (-6, 3, 4), (5, 1, 12), (12, -2, 14)])
def test_matches_an_ode_solver_from_mild_to_huge_hazards(competing, b, landmark):
    times = landmark + np.array([0.01, 1, 3, 7])
    np.testing.assert_allclose(curves(competing, b, landmark, times)[0], solved(b, landmark, times), atol=2e-5)


def test_each_draw_adds_up_and_is_monotone_under_any_hazard(competing):
    b = np.random.default_rng(0).normal(size=(300, 3)) * np.geomspace(0.1, 3000, 300)[:, None]
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        values = curves(competing, b, 1, [1, 1.001, 2, 5, 20, 100])
    np.testing.assert_allclose(values.sum(axis=1), 1, rtol=0, atol=1e-13)
    assert (values[:, :, 0] == [1, 0, 0]).all()
    assert (np.diff(values[:, 0]) <= 0).all() and (np.diff(values[:, 1:]) >= 0).all()
    assert values.min() >= 0 and values.max() <= 1


def test_other_times_matter_only_through_quadrature(competing):
    b = np.random.default_rng(1).normal(size=(100, 3)) * [1.6, 0.6, 2.4]
    among = curves(competing, b, 1, [*np.linspace(1, 30, 200), 4])[..., -1]
    np.testing.assert_allclose(curves(competing, b, 1, [4])[..., 0], among, atol=1e-7)
