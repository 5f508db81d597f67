"""The level from which an area under a marker is measured.

A marker near c adds α c L(t) to everyone's log hazard, where L(t) is the length of time that the area covers. A spline
baseline cancels that if it is a line. But a lag or a window gives L a corner, and an α that changes with time bends the
product. What the baseline cannot cancel forces α towards 0, the more so the further c is from 0. So such an area is
that of m - c, and α does not depend on the marker's zero.
"""

import numpy as np

from bayesjm.data.cohort import Cohort
from bayesjm.spec.model import HazardLink, Spec


def area_zero(spec: Spec, link: HazardLink, cohort: Cohort) -> float:
    """c: the mean reading on the scale of the linear predictor, less the offset. It is 0 where none is needed."""
    association = link.association
    changes = link.by is not None and spec.time in link.by.variables
    if association.kind != "area" or not (association.lag or association.window or changes):
        return 0.0
    marker = spec.markers[link.marker]
    readings = cohort.measurements[link.marker]
    offset = marker.offset.matrix(cohort.frame(readings.visit)).sum(axis=1)
    if marker.link == "identity":
        return float(np.mean(readings.y - offset))
    if marker.link == "log" and readings.y.any():
        return float(np.log(readings.y.sum()) - np.logaddexp.reduce(offset))
    return 0.0  # a logit or a probit is never far from 0
