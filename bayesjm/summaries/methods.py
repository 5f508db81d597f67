"""The methods that this package gives a fit."""

from bayesjm.inference.posterior import Posterior


class Summaries(Posterior):
    """Shrinkage, effects and residuals."""
