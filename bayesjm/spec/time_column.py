"""Which covariate is time, in a model that does not say."""

from collections.abc import Collection, Sequence

from bayesjm.spec.model import Marker, Spec


def time_candidates(spec: Spec, markers: Sequence[Marker], changing: Collection[str]) -> list[str]:
    """The model's `time`, or else those of the `changing` covariates that are most like one for these markers.

    Those with a random slope come first, then the other numbers in the fixed effects, and then the categories.
    """
    if spec.time is not None:
        return [spec.time]
    slopes = [name for marker in markers for design in marker.random for name in design.variables if name in changing]
    fixed = [name for marker in markers for name in marker.fixed.variables if name in changing]
    numbers = [name for name in fixed if name not in dict(spec.levels)]
    return list(dict.fromkeys(slopes or numbers or fixed))
