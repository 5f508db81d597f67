"""Fits whose every draw of θ is the same known value, so that results have closed forms."""

import numpy as np
import pandas as pd

from bayesjm.fit import Fit
from bayesjm.inference.posterior import Posterior
from bayesjm.inference.sampling.nuts import Draws, Settings
from bayesjm.likelihood.reported import to_theta


def frozen(model, parameters, b=0.0, draws=2, subjects=True):
    """Keys are (part, term), or a term alone if only one part has it. The rest keep their starting values."""
    likelihood = model._likelihood
    keys = [parameter.key for parameter in likelihood.layout.parameters]
    values = dict(zip(keys, model._problem.start, strict=True))
    for key, value in parameters.items():
        (full,) = [key] if isinstance(key, tuple) else [each for each in keys if each[1] == key]
        values[full] = value
    theta = np.tile(to_theta(likelihood, values), (2, draws, 1))
    effects = np.broadcast_to(b, (2, draws, len(model._cohort) * subjects, len(likelihood.layout.sd))).astype(float)
    result = Draws(theta, effects, {"diverging": np.zeros((2, draws), bool)}, Settings(draws=draws, chains=2))
    return Fit(Posterior(likelihood, model._problem if subjects else None, result), model._description)


def visits(subjects=24, each=4, seed=0):
    """A small study with a response for each kind of family."""
    rng, size = np.random.default_rng(seed), subjects * each
    table = pd.DataFrame({"id": np.repeat(np.arange(1, subjects + 1), each), "t": np.tile(np.arange(each), subjects)})
    return table.assign(
        arm=np.where(table["id"] % 2, "control", "treated"),
        centre=np.array(list("ABCD"))[table["id"] // 2 % 4],
        rater=rng.choice(list("pqrs"), size),
        weeks=rng.integers(1, 4, size),
        y=rng.normal(size=size),
        count=rng.poisson(2, size),
        yes=rng.integers(0, 2, size),
        n=5,
        hits=rng.binomial(5, 0.4, size),
        positive=rng.gamma(2, size=size),
        share=rng.beta(2, 2, size),
    )


def outcomes(subjects=24, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": np.arange(1, subjects + 1),
            "entry": rng.uniform(0, 1, subjects),
            "stop": rng.uniform(3, 8, subjects),
            "dead": np.arange(subjects) % 3 > 0,
            "status": np.array(["alive", "dead", "moved"])[np.arange(subjects) % 3],
            "age": rng.normal(size=subjects),
        }
    )
