"""Onychomycosis: the normal random intercept fails its check, and a mixture of three normals takes its place."""

from pathlib import Path

import pymc as pm

import bayesjm as bj

data, formula = bj.datasets.toenail(), "severe ~ treatment * month + (1 | id)"
normal = bj.glmm(formula, data, family="bernoulli").fit(random_seed=1)
# Over half the patients are never severe. The prior rules out a minor mode with a nearly empty lowest component.
options = {"distribution": "mixture", "components": 3, "priors": {"share(1)": pm.Beta.dist(10, 10)}}
mixture = bj.glmm(formula, data, family="bernoulli", **options).fit(random_seed=1)

Path("results").mkdir(exist_ok=True)
for name, fit in {"normal": normal, "mixture": mixture}.items():
    check = fit.check_random_effects(random_seed=1)
    check.plot().savefig(f"results/toenail_{name}_check.png")
    print(fit, check, sep="\n\n", end="\n\n")
print(bj.sensitivity({"normal": normal, "mixture": mixture}))
