"""Bayesian GLMMs and joint models, with a check of the distribution of their random effects."""

from importlib.metadata import version

from bayesjm import datasets
from bayesjm.api import glmm, joint
from bayesjm.comparison.compare import compare
from bayesjm.comparison.sensitivity import Sensitivity, sensitivity
from bayesjm.design.spec import Association
from bayesjm.errors import ConvergenceError, ConvergenceWarning, DataError, FormulaError
from bayesjm.fit import Fit, load
from bayesjm.likelihood_fit.ratio_test import LikelihoodRatioTest, likelihood_ratio_test
from bayesjm.likelihood_fit.result import MLFit
from bayesjm.model import Model

__version__ = version("bayesjm")
__all__ = [
    "Association",
    "ConvergenceError",
    "ConvergenceWarning",
    "DataError",
    "Fit",
    "FormulaError",
    "LikelihoodRatioTest",
    "MLFit",
    "Model",
    "Sensitivity",
    "compare",
    "datasets",
    "glmm",
    "joint",
    "load",
    "likelihood_ratio_test",
    "sensitivity",
]
