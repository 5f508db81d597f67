"""The search for a mode that the pilot and maximum likelihood share."""

import numpy as np

import bayesjm as bj
from bayesjm.inference.sampling.pilot import Pilot
from bayesjm.inference.search import standardising


def test_the_steps_standardise_the_information():
    scores = np.random.default_rng(0).normal(size=(50, 4)) * [1e-3, 1, 10, 1e3]
    steps = standardising(scores)
    np.testing.assert_allclose(steps.T @ (np.eye(4) + scores.T @ scores) @ steps, np.eye(4), atol=1e-9)


def test_the_pilot_finds_the_highest_of_three_peaks():
    """The others are 5 and 24 lower in log density. Only here are both gaps of the spline large."""
    model = bj.glmm("log(bili) ~ year + (1 + ns(year, df=2) | id)", bj.datasets.pbc()[0], distribution="mixture")
    *_, middle, last = Pilot(model._problem).mode.theta
    assert min(abs(middle), abs(last)) > 1 and middle * last < 0
