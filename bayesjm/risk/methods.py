"""The methods that this package gives a fit."""

from bayesjm.inference.posterior import Posterior


class Risks(Posterior):
    """Predictions of events."""
