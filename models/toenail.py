"""Onychomycosis: the normal random intercept fails its check, and the flexible distribution takes its place."""

from pathlib import Path

import bayesjm as bj

data, formula = bj.datasets.toenail(), "severe ~ treatment * month + (1 | id)"
fits = {
    name: bj.glmm(formula, data, family="bernoulli", distribution=name).fit(random_seed=1)
    for name in ("normal", "flexible")
}

Path("results").mkdir(exist_ok=True)
for name, fit in fits.items():
    check = fit.check_random_effects(random_seed=1)
    check.plot().savefig(f"results/toenail_{name}_check.png")
    print(fit, check, sep="\n\n", end="\n\n")
fits["flexible"].plot_distribution().savefig("results/toenail_distribution.png")
print(bj.sensitivity(fits))
