"""Bayesian GLMMs and joint models, with a check of the distribution of their random effects."""

from importlib.metadata import version

from bayesjm import datasets
from bayesjm.api import glmm, joint
from bayesjm.design.spec import Association
from bayesjm.errors import ConvergenceError, ConvergenceWarning, DataError, FormulaError
from bayesjm.fit import Fit
from bayesjm.model import Model

__version__ = version("bayesjm")
__all__ = [
    "Association",
    "ConvergenceError",
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "FormulaError",
    "Model",
    "datasets",
    "glmm",
    "joint",
]
