"""The errors and warnings that bayesjm raises."""


class DataError(ValueError):
    """A table cannot be used as it stands. The message names the column or the subjects."""


class FormulaError(ValueError):
    """A formula or a model option cannot be understood, or is not supported."""


class ConvergenceError(RuntimeError):
    """A result was asked of a fit whose chains have not converged."""


class ConvergenceWarning(UserWarning):
    """A fit finished, but its numbers should not be trusted yet."""
