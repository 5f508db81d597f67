"""Bayesian GLMMs and joint models, with a check of the distribution of their random effects."""

from importlib.metadata import version

from bayesjm import datasets
from bayesjm.api import glmm, joint
from bayesjm.checks.observations import ObservationCheck
from bayesjm.checks.random_effects import RandomEffectsCheck
from bayesjm.comparison.compare import compare
from bayesjm.comparison.sensitivity import Sensitivity, sensitivity
from bayesjm.design.spec import Association
from bayesjm.errors import ConvergenceError, ConvergenceWarning, DataError, FormulaError
from bayesjm.fit import Fit, load
from bayesjm.inference.diagnostics import Diagnosis
from bayesjm.likelihood_fit.ratio_test import LikelihoodRatioTest, likelihood_ratio_test
from bayesjm.likelihood_fit.result import MLFit
from bayesjm.model import Model
from bayesjm.risk.accuracy import Accuracy

__version__ = version("bayesjm")
__all__ = [
    "Accuracy",
    "Association",
    "ConvergenceError",
    "ConvergenceWarning",
    "DataError",
    "Diagnosis",
    "Fit",
    "FormulaError",
    "LikelihoodRatioTest",
    "MLFit",
    "Model",
    "ObservationCheck",
    "RandomEffectsCheck",
    "Sensitivity",
    "compare",
    "datasets",
    "glmm",
    "joint",
    "likelihood_ratio_test",
    "load",
    "sensitivity",
]
