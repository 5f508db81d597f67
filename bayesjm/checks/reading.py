"""What a check of the random effects does and does not show, in plain words."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayesjm.checks.adjust import Adjustment
from bayesjm.checks.compare import Check, Comparison
from bayesjm.checks.estimates import Estimates
from bayesjm.checks.ranks import LEVEL
from bayesjm.checks.replicates import Key
from bayesjm.labels import count
from bayesjm.simulation.simulator import Simulator
from bayesjm.spec.model import Spec

type Tests = Mapping[Key, Comparison]

_DIRECTIONS = {  # for a low value and for a high one
    "skewness": ("the estimates lean more to the left", "the estimates lean more to the right"),
    "kurtosis": ("the estimates have lighter tails", "the estimates have heavier tails"),
    "spread": ("the middle half of the estimates is narrower", "the middle half of the estimates is wider"),
    "correlation": ("the estimates' rank correlation is lower", "the estimates' rank correlation is higher"),
    "residual_by_group": ("residuals rise less with the estimate", "residuals rise more with the estimate"),
    "residual_spread_by_group": (
        "residuals spread more among the low estimates",
        "residuals spread more among the high estimates",
    ),
}
_FEW_SUBJECTS = 50
_FEW_EFFECTIVE = 30


def verdict(check: Check, tests: Tests, model: str, refitted: bool = False) -> str:
    figures = (
        f"Overall p = {check.p_value:.3f} (Monte Carlo error {check.p_value_mcse:.3f}), from "
        f"{check.replicates} {'refitted ' * refitted}replicates and allowing for {count(len(tests), 'statistic')}"
    )
    if check.p_value <= LEVEL:
        text = f"{figures}: these data are unusual under {model}."
    else:
        text = f"{figures}: no clear evidence against {model}."
    near = abs(check.p_value - LEVEL) < 2 * check.p_value_mcse
    return text + near * f" More replicates could put it on either side of {LEVEL}."


def lead_in(p_value: float) -> str:
    """What goes before a list of the flagged statistics."""
    if p_value <= LEVEL:
        return "What stands out. "
    return "Taken alone, the following would stand out, but among this many statistics chance can account for it. "


def findings(tests: Tests, grids: Mapping[str, np.ndarray], tail_multiple: float, p_value: float) -> list[str]:
    sentences = []
    for (name, label), test in tests.items():
        if not test.flagged:
            continue
        if name == "gradient":
            text = _gradient(test, grids[label])
        elif name == "tail_count":
            text = _tail_count(test, tail_multiple)
        else:
            text = _DIRECTIONS.get(name, (f"{name} is lower", f"{name} is higher"))[test.high]
            text += f" than expected: {test.values[0, 0]:.2g} against about {test.values[1:, 0].mean():.2g}"
        sentences.append(f"For {label}, {text} ({name}, p = {test.p_value:.3f}).")
    return [lead_in(p_value) + " ".join(sentences)] if sentences else []


def _gradient(test: Comparison, grid: np.ndarray) -> str:
    z = test.z[0]
    ratio = test.values[0] / test.values[1:].mean(axis=0)
    places = [("too little", np.argmax(z), z.max()), ("too much", np.argmin(z), -z.min())]
    said = [
        f"{amount} mass near {grid[at]:+g} SD, where the gradient function is {ratio[at]:.2f}"
        for amount, at, size in places
        if size > min(2, np.abs(z).max() / 2)
    ]
    return "the fitted distribution has " + ", and ".join(said)


def _tail_count(test: Comparison, multiple: float) -> str:
    observed = int(test.values[0, 0])
    expected = np.floor(test.values[1:, 0]).mean()
    if abs(observed - expected) < 0.5:  # the tie-break decided it
        side = "further out" if test.high else "further in"
        return f"the count beyond {multiple:g} SD is as expected, but the next estimate lies {side} than is usual"
    return f"the count of estimates beyond {multiple:g} SD is {observed}, where about {expected:.1f} is expected"


def meaning(tests: Tests, spec: Spec, p_value: float) -> list[str]:
    if p_value > LEVEL:
        return [
            "An ordinary value does not show that the distribution is right. It says that these statistics, with this "
            "many subjects and visits, found nothing that the model could not have produced."
        ]
    causes = "a wrong time trend, a missing covariate" + (", a wrong event model" if spec.event else "")
    others = [f'distribution="{name}"' for name in _remedies(tests) if name != spec.distribution]
    return [
        "This is evidence against the model as a whole, and not the probability that the model is wrong. The "
        f"distribution of the random effects is one possible cause; {causes} or a wrong variance can do the same.",
        "Next, run fit.check_observations() for those other causes, and read the records of the subjects in this "
        f"check's subjects(). If nothing turns up, refit with {' or '.join(others[:2])}, check again, and compare "
        "the fits with bayesjm.sensitivity(). You may stop when the answer to your question no longer moves, even if "
        "the check still fails: a large study can reveal a departure that is too small to matter.",
    ]


def _remedies(tests: Tests) -> list[str]:
    """The other distributions, the likeliest to help first."""
    flagged = {(name, test.high) for (name, _), test in tests.items() if test.flagged}
    if any(name == "skewness" for name, _ in flagged):
        return ["skewnormal", "mixture", "t"]
    return ["t", "mixture", "skewnormal"] if ("kurtosis", True) in flagged else ["mixture", "t", "skewnormal"]


def sight(labels: Sequence[str], estimates: Estimates) -> list[str]:
    """How little the check can see. Shrinkage scales a skewness by about the reliability to the power 3/2."""
    between = estimates.mean[0].var(axis=0)
    within = estimates.variance[0].mean(axis=0)
    reliability = between / (between + within)
    subjects = estimates.mean.shape[1]
    effective = subjects * reliability**3
    sentences = []
    if subjects < _FEW_SUBJECTS:
        sentences.append(f"With only {subjects} subjects, this check sees little but gross departures.")
    for label, share, worth in zip(labels, reliability, effective, strict=True):
        if worth < min(_FEW_EFFECTIVE, subjects / 2):
            sentences.append(
                f"Each subject's visits say little about {label}: the estimates hold {share:.0%} of its variance, so "
                f"for judging its shape these {subjects:,} subjects are worth about {max(worth, 1):.0f} measured "
                "exactly. Even a strong departure could go unseen."
            )
    return [" ".join(sentences)] if sentences else []


def visits(simulator: Simulator) -> str:
    """How the replicates got their visits."""
    attendance = simulator.attendance
    joint = simulator.likelihood.spec.event is not None
    guessed = ""
    if simulator.likelihood.spec.time is None:
        guessed = (
            f" Visits were taken to go from low {simulator.time_column} to high; if they do not, give the model time=."
        )
    if attendance:
        depends = {"visits": attendance.visits_depend, "censoring": attendance.censoring_depends}
        what = " and ".join(name for name, found in depends.items() if found)
        return (
            f"The data suggest that the readings so far affected {what}, which the model allows. So each replicate's "
            f"{what} followed its own readings, in the order of {simulator.time_column}, by a logistic regression."
            + guessed
        )
    kept = "Replicates kept the observed visits" + joint * ", up to their own event or censoring"
    if simulator.visits == "observed":
        return f"{kept}, as asked. If visits depend on earlier readings, that alone can make this check fail."
    if simulator.time_column is None:
        return f"{kept}, whose order is not known. If people may have left because of a reading, give the model time=."
    what = "visits or censoring" if joint else "visits"
    return f"{kept}, as the data show no sign that {what} depend on readings.{guessed}"


def cautions(tests: Tests, adjustment: Adjustment | None, failures: int, replicates: int) -> list[str]:
    sentences = []
    if fixed := [f"{name} of {label}" for (name, label), test in tests.items() if test.fixed]:
        sentences.append(f"Any data with these estimates give the same {', '.join(fixed)}, which so shows nothing.")
    if adjustment and adjustment.remote:
        sentences.append(
            "The posterior mean is far from where the data alone point, as when a prior conflicts with them. Few "
            "replicates are like the data in that, so these p-values are rough."
        )
    if failures:
        sentences.append(f"{count(failures, 'replicate')} could not be refitted and had to be left out.")
    if replicates < 199:
        sentences.append(f"{replicates} replicates give only rough p-values. Report a run with 999.")
    return [" ".join(sentences)] if sentences else []
