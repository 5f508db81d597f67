"""Reaction times under sleep restriction: a linear mixed model, by NUTS and by maximum likelihood."""

from pathlib import Path

import bayesjm as bj

model = bj.glmm("reaction ~ days + (1 + days | id)", bj.datasets.sleepstudy())
fit = model.fit(random_seed=1)
print(fit, model.fit_ml(), sep="\n\n")

Path("results").mkdir(exist_ok=True)
fit.plot_shrinkage().savefig("results/sleepstudy_shrinkage.png")
