"""The methods that this package gives a fit."""

from bayesjm.inference.posterior import Posterior


class Checks(Posterior):
    """Checks of a fit against replicated data."""
