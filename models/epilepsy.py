"""Seizure counts in the progabide trial: a Poisson model with a random slope, and its check."""

from pathlib import Path

import bayesjm as bj

formula = "seizures ~ trt * visit_c + log_base + age_c + (1 + visit_c | id)"
model = bj.glmm(formula, bj.datasets.epilepsy(), family="poisson")
fit = model.fit(random_seed=1)
check = fit.check_random_effects(random_seed=1)
print(model, fit, check, sep="\n\n", end="\n\n")

Path("results").mkdir(exist_ok=True)
check.plot().savefig("results/epilepsy_check.png")
fit.plot_caterpillar().savefig("results/epilepsy_effects.png")
print("Plots: results/epilepsy_check.png, results/epilepsy_effects.png\n")
