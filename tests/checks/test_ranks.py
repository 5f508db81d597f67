"""P-values, the overall test, envelopes and the adjustment, on arrays whose distribution is known."""

import numpy as np
import pytest

from bayesjm.checks import ranks
from bayesjm.checks.adjust import Adjustment
from bayesjm.checks.compare import compare, overall_p_value
from bayesjm.checks.replicates import Measured
from bayesjm.checks.statistics.base import Statistic


@pytest.mark.parametrize(("beyond", "replicates", "expected"), [(7, 999, 0.008), (4, 499, 0.010)])
def test_the_plus_one_rule(beyond, replicates, expected):
    values = np.append(replicates - beyond - 0.5, np.arange(replicates))
    assert ranks.p_values(values, "greater")[0] == pytest.approx(expected)
    assert ranks.p_values(-values, "less")[0] == pytest.approx(expected)
    assert ranks.p_values(values)[0] == pytest.approx(2 * expected)


def test_a_tie_counts_as_extreme():
    assert ranks.p_values(np.array([2, 2, 2, 1, 0]), "greater")[0] == 3 / 5
    assert ranks.p_values(np.zeros(100))[0] == 1
    assert ranks.overall(ranks.depths(np.zeros((100, 3))))[0] == 1


def test_the_overall_test_flags_one_data_set_in_twenty_however_many_statistics():
    values = np.random.default_rng(0).standard_t(4, (200, 40))
    assert np.sum(ranks.overall(ranks.depths(values)) <= 0.05) == 10
    values[0, 7] = 1000  # it would tie with the most extreme in each of 79 other tails
    assert ranks.overall(ranks.depths(values))[0] == 1 / 200


def test_one_whole_curve_in_twenty_leaves_the_envelope():
    curves = np.sort(np.random.default_rng(1).standard_normal((1000, 30)), axis=1)
    lower, upper = ranks.envelope(curves)
    assert 45 <= np.sum(np.any((curves < lower) | (curves > upper), axis=1)) <= 50


@pytest.mark.parametrize("parameters", [3, 40, 150])
def test_false_alarms_with_a_score_of_any_length(parameters):
    """As in a check, the observed score is 0 and the statistics curve with it. 150 is more than can be regressed on."""
    rng, flagged = np.random.default_rng(2), []
    for _ in range(100):
        score = np.sqrt(2) * rng.standard_normal((200, parameters))
        score[0] = 0
        mean = 3 * score[:, 0] + 0.5 * score[:, 1] ** 2 + 2 * np.mean(score**2, axis=1)
        moved = Adjustment(score).move(mean[:, None] + rng.standard_normal((200, 40)), score[:, :2])
        flagged.append(ranks.p_values(moved)[0] <= 0.05)
    assert 0.025 < np.mean(flagged) < 0.065


class Given(Statistic):
    label = "e"

    def __init__(self, name, scale="own"):
        self.name = name
        self.scale = scale


def _compared(values, score):
    measured = Measured({("s", "e"): values[:, None]}, {"e": score[:, :1]}, score)
    return compare(measured, [Given("s")], Adjustment(score))["s", "e"]


def test_a_statistic_that_the_score_determines_is_never_flagged():
    score = np.random.default_rng(3).standard_normal((500, 3))
    score[0] = 0
    result = _compared(np.sqrt(10 + score[:, 0]), score)
    assert result.fixed and result.p_value == 1


def test_the_adjustment_does_not_break_a_tie_into_a_finding():
    score = np.random.default_rng(4).standard_normal((500, 3))
    score[0, 0] = 1.9  # the regression expects more than 0 here, though nearly every data set has 0
    result = _compared(1.0 * (score[:, 0] > 2), score)
    assert result.p_value > 0.5 and set(result.values.ravel()) <= {0, 1}


@pytest.mark.parametrize("scale", ["own", "ranks"])
@pytest.mark.parametrize("gross", [8.0, -8.0])
def test_a_gross_misfit_gets_the_smallest_p_value(scale, gross):
    """Among eight statistics whose replicates have an SD of 0.14 and are moved by a score."""
    rng = np.random.default_rng(5)
    for _ in range(40):
        score = rng.standard_normal((200, 6))
        score[0] = 0
        values = 0.1 * (score[:, :1] + rng.standard_normal((200, 8)))
        values[0, 0] = gross
        measured = Measured({(str(j), "e"): values[:, [j]] for j in range(8)}, {"e": score[:, :3]}, score)
        tests = compare(measured, [Given(str(j), scale) for j in range(8)], Adjustment(score))
        assert tests["0", "e"].p_value == 2 / 200 and overall_p_value(tests.values()) == 1 / 200
        assert np.abs(tests["0", "e"].values[1:]).max() < 1  # no replicate is shown with the observed value
