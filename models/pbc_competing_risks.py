"""Five markers in the PBC trial, with death and transplant as competing risks. It takes a few minutes."""

import bayesjm as bj

visits, subjects = bj.datasets.pbc()
model = bj.joint(
    [
        "log(bili) ~ year + (1 + year | id)",
        "albumin ~ year + (1 + year | id)",
        "log(protime) ~ year + (1 + year | id)",
        "hepato ~ year + (1 | id)",
        "ascites ~ year + (1 | id)",
    ],
    "Surv(years, status) ~ drug + age",
    visits,
    subjects,
    time="year",
    family=["gaussian", "gaussian", "gaussian", "bernoulli", "bernoulli"],
    causes=["dead", "transplant"],
    censored="alive",
)
fit = model.fit(random_seed=1)
print(fit, fit.predict_incidence(ids=[2, 7], landmark=5, times=[8, 10], random_seed=1), sep="\n\n")
