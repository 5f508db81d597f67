"""Onychomycosis: the normal random intercept fails its check, and a mixture of three normals takes its place."""

from pathlib import Path

import bayesjm as bj

data, formula = bj.datasets.toenail(), "severe ~ treatment * month + (1 | id)"
normal = bj.glmm(formula, data, family="bernoulli").fit(random_seed=1)
mixture = bj.glmm(formula, data, family="bernoulli", distribution="mixture", components=3).fit(random_seed=1)

Path("results").mkdir(exist_ok=True)
for name, fit in {"normal": normal, "mixture": mixture}.items():
    check = fit.check_random_effects(random_seed=1)
    check.plot().savefig(f"results/toenail_{name}_check.png")
    print(fit, check, sep="\n\n", end="\n\n")
print(bj.sensitivity({"normal": normal, "mixture": mixture}))
