"""Bilirubin and death in the Mayo Clinic trial in primary biliary cholangitis: a joint model and its check."""

from pathlib import Path

import bayesjm as bj

visits, subjects = bj.datasets.pbc()
model = bj.joint("log(bili) ~ year + (1 + year | id)", "Surv(years, death) ~ drug + age", visits, subjects, time="year")
fit = model.fit(random_seed=1)
check = fit.check_random_effects(random_seed=1)
print(model, fit, check, sep="\n\n", end="\n\n")

Path("results").mkdir(exist_ok=True)
check.plot().savefig("results/pbc_check.png")
fit.plot_effects().savefig("results/pbc_effects.png")
print("Plots: results/pbc_check.png, results/pbc_effects.png\n")
