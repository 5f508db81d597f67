"""What a flagged statistic of `check_observations` says, and what to try that the model does not already have."""

import numpy as np

from bayesjm.checks.compare import Comparison
from bayesjm.formula.syntax import BASES
from bayesjm.likelihood.families import FAMILIES
from bayesjm.spec.model import Marker, Spec


def of_marker(name: str, test: Comparison, marker: Marker, axis: str | None, points: int) -> str:
    """`axis` is the covariate along which the marker was followed, in so many `points`."""
    family = FAMILIES[marker.family].remedies.get(name)
    if name == "overdispersion":
        if not test.high:
            return "varies less about each subject's own mean than its family implies"
        wider = f' or family="{family}"' if family else ""
        return f"varies more about each subject's own mean than its family allows: try a further random effect{wider}"
    if name == "zeros":
        found = f"is zero at {test.values[0, 0]:.1%} of visits, where {test.values[1:, 0].mean():.1%} is expected"
        if test.high and family:
            return f'{found}: try family="{family}"'
        return found + test.high * ": look for subjects or periods in which it is always zero"
    if name == "residual_kurtosis":
        if not test.high:
            return "has residuals with lighter tails than expected"
        remedy = f', or try family="{family}"' if family else ""
        return f"has residuals with heavier tails than expected: look for wrong entries{remedy}"
    if name == "variance_by_group":
        return f"has a residual variance that differs between groups: {_rescale(marker)}fit the groups apart"
    if name == "variance_between_subjects":
        return f"varies more about its own curve in some subjects than in others: {_rescale(marker)}read their records"
    if name == "variogram":
        if test.z[0, 0] > 0:
            return "has residuals that differ more at short lags than expected: look for a cycle or a missing covariate"
        remedy = f"a random {_next_curve(marker, axis)} can take up slow changes" if axis else "add a random slope"
        return f"has residuals that are more alike at short lags than expected, as with serial correlation: {remedy}"
    return _over_time(name, marker, axis, points)


def of_cause(test: Comparison, spec: Spec, marker: int | None) -> str:
    assert spec.event
    if marker is None:
        gap = np.abs(test.values[0] - test.values[1:].mean(axis=0)).max()
        baseline = "more knots" if spec.event.baseline == "spline" else 'baseline="spline"'
        return (
            f"has a Kaplan-Meier curve up to {gap:.3f} from the model's: try {baseline}"
            + bool(spec.event.links) * ", or mend the model of the marker"
        )
    linked = any(link.marker == marker for link in spec.event.links)
    return (
        f"has a hazard ratio of {np.exp(test.values[0, 0]):.2f} for a high last reading against a low one, where "
        f"{np.exp(test.values[1:, 0].mean()):.2f} is expected: "
        + ("try another kind of association" if linked else 'try association="value" for this marker')
    )


def _over_time(name: str, marker: Marker, axis: str | None, points: int) -> str:
    if axis is None:
        what = "variance" if name == "variance_over_time" else "mean"
        return f"has an overall {what} that the model does not reproduce: look at its family and its random effects"
    if name == "variance_over_time":
        return f"has a variance that departs from the fitted course: try a random {_next_curve(marker, axis)}"
    found = {
        "mean_over_time": "has a mean that departs from the fitted course",
        "residual_over_time": "departs from the subjects' own fitted curves at some times",
    }[name]
    own = [j for j in range(len(marker.fixed.columns)) if marker.fixed.select([j]).variables == (axis,)]
    if len(own) >= points - 1:
        return f"{found}: its mean is already free to bend, so look at its family and its random effects"
    has_spline = any(factor.expression.op in BASES for factor in marker.fixed.select(own).factors)
    return f"{found}: try {'more degrees of freedom in the' if has_spline else 'a'} spline of {axis}"


def _next_curve(marker: Marker, axis: str) -> str:
    """The next richer random effect along the axis."""
    factors = [factor for design in marker.random for factor in design.factors if axis in factor.expression.variables]
    if any(factor.expression.op in BASES for factor in factors):
        return f"spline of {axis} with more degrees of freedom"
    return f"{'spline' if factors else 'slope'} of {axis}"


def _rescale(marker: Marker) -> str:
    return "try it on another scale, or " if marker.support == "real" else ""
