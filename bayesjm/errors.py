"""The errors and warnings that bayesjm raises."""

import os
import warnings


class DataError(ValueError):
    """A table cannot be used as it stands. The message names the column or the subjects."""


class FormulaError(ValueError):
    """A formula or a model option cannot be understood, or is not supported."""


class ConvergenceError(RuntimeError):
    """A result was asked of a fit whose chains have not converged."""


class ConvergenceWarning(UserWarning):
    """A fit finished, but its numbers should not be trusted yet."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's own line, however deep in the package the cause was found."""
    warnings.warn(message, category, skip_file_prefixes=(os.path.dirname(__file__) + os.sep,))
