"""The level from which an association measures its marker.

A marker near c adds α c to everyone's log hazard, and the baseline cancels that. But if α changes with time, or if it
multiplies an area, that part is a curve: c α(t), or α c times the length of time that the area covers. What the
baseline cannot cancel of it forces α towards 0, the more so the further c is from 0. So such an association reads
m - c, and does not depend on the marker's zero.
"""

from dataclasses import replace

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.spec.model import Event, HazardLink, Spec


def with_zeros(spec: Spec, event: Event, cohort: Cohort) -> Event:
    """A Weibull or piecewise baseline states the hazard's course in time, and is taken as given, unless in gap time."""
    if not (event.baseline_hazard.smooth or event.span):
        return event
    links = (
        replace(link, zero=_mean_level(spec, link, cohort)) if _makes_a_curve(link, str(spec.time)) else link
        for link in event.links
    )
    return replace(event, links=tuple(links))


def _makes_a_curve(link: HazardLink, time: str) -> bool:
    _, *products = link.from_zero(time)
    return link.kind.reads_level and (link.kind.time_power > 0 or any(products))


def _mean_level(spec: Spec, link: HazardLink, cohort: Cohort) -> float:
    """The mean reading on the scale of the linear predictor, less the offset. For a log sigma, the readings' log SD."""
    marker = spec.markers[link.marker]
    readings = cohort.measurements[link.marker]
    offset = marker.offset.matrix(cohort.frame(readings.visit)).sum(axis=1)
    if marker.link == "identity":
        values = readings.y - offset
        return float(np.log(values.std()) if link.kind.parameter else values.mean())
    if marker.link == "log" and readings.y.any() and not link.kind.parameter:
        return float(np.log(readings.y.sum()) - np.logaddexp.reduce(offset))
    return 0.0  # the rest have no unit, and are never far from 0
