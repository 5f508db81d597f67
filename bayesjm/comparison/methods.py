"""The methods that this package gives a fit."""

from bayesjm.inference.posterior import Posterior


class Comparisons(Posterior):
    """Leave-one-subject-out comparison and sensitivity."""
