"""The sections of a fit's report."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesjm.checks.result import Check
from bayesjm.errors import DataError
from bayesjm.html import Html, heading, join, lines, paragraphs, picture, table
from bayesjm.inference.describe import Description
from bayesjm.inference.diagnostics import Diagnosis
from bayesjm.prediction.predictor import has_marginal_mean

if TYPE_CHECKING:
    from bayesjm.fit import Fit


def model(description: Description, level: int = 2) -> Html:
    return join(
        lines(description.equations),
        heading("Data", level),
        lines(description.counts),
        heading("Priors", level),
        table(pd.DataFrame(description.priors, columns=["part", "term", "prior"])),
    )


def convergence(diagnosis: Diagnosis) -> Html:
    return paragraphs(str(diagnosis).splitlines(), warning=not diagnosis)


def estimates(fit: "Fit") -> Html:
    return table(fit.summary(units=bool(fit._posterior.spec.event)))


def report(fit: "Fit", checks: list[tuple[str, Check]], show_ids: bool) -> Html:
    note = "Terms were added to the PyMC model. The estimates allow for them, but they are not described here."
    extended = [] if fit._posterior.added is None else [note]
    parts = [heading("Convergence"), convergence(fit.diagnose())]
    parts += [heading("Model"), paragraphs(extended, warning=True), model(fit._description, 3)]
    parts += [heading("Estimates"), paragraphs(["Posterior means and SDs, with equal-tailed 95% intervals."])]
    parts += [estimates(fit), _effects(fit), heading("Variance components"), table(fit.covariance())]
    if fit._posterior.given_problem is None:
        parts.append(paragraphs(["The fit was saved without its subjects, so there is no shrinkage and no check."]))
    else:
        parts.append(_shrinkage(fit, show_ids))
    if fit._posterior.given_problem is not None and not fit.diagnose():
        parts += [heading("Checks"), paragraphs(["None was run, as the fit is not to be trusted yet."], warning=True)]
    for title, check in checks:
        parts += [heading(title), Html(check._repr_html_()), picture(check.plot(), title)]
    return join(*parts, _method(fit))


def _effects(fit: "Fit") -> Html:
    ratios = fit.ratios()
    parts = [heading("Effects")]
    if len(ratios):
        note = (
            "These ratios are conditional: they compare subjects who have the same random effects and, for a hazard, "
            "the same markers. That of an interaction is a ratio of ratios."
        )
        parts += [paragraphs([note]), table(ratios[["part", "term", "measure", "target", "median", "lower", "upper"]])]
    markers = [marker for marker in fit._posterior.spec.markers if marker.fixed.variables]
    if markers and fit._posterior.given_problem is not None:
        note = "A conditional contrast is for a subject whose random effects are 0. A marginal one averages over them"
        note += ", in a cohort in which nobody has the event." if fit._posterior.spec.event else "."
        infinite = not all(has_marginal_mean(fit._posterior.spec, k) for k in range(len(fit._posterior.spec.markers)))
        if infinite:
            note += " No marginal mean exists under a log link with t-distributed effects."
        try:
            parts += [paragraphs([note]), table(fit.contrast(marginal=not infinite).drop(columns=["mean", "sd"]))]
        except DataError:
            parts.append(paragraphs(["Some contrasts need an empty cell. Choose others with fit.contrast(at=...)."]))
    return join(*parts) if len(parts) > 1 else Html("")


def _shrinkage(fit: "Fit", show_ids: bool) -> Html:
    by_effect = pd.DataFrame(fit.shrinkage()).groupby("effect", sort=False)
    summary = pd.DataFrame(
        {
            "median shrinkage": by_effect["shrinkage"].median(),
            "least": by_effect["shrinkage"].min(),
            "most": by_effect["shrinkage"].max(),
            "SD of posterior means": by_effect["mean"].std(),
            "mean posterior SD": by_effect["sd"].mean(),
            "subjects with no unpooled estimate": by_effect["unpooled_exists"].agg(lambda exists: np.sum(~exists)),
        }
    )
    note = (
        "Shrinkage is a subject's conditional variance over the population's: 0 where its own data decide its effect, "
        "and 1 where they say nothing."
    )
    caterpillar = picture(fit.plot_caterpillar(show_ids=show_ids), "Each subject's random effects, with intervals")
    parts = [heading("Shrinkage"), paragraphs([note]), table(summary), caterpillar]
    if show_ids:
        parts += [heading("The most extreme subjects", 3), table(fit.extreme_subjects().head(20))]
    return join(*parts)


def _method(fit: "Fit") -> Html:
    settings = fit._posterior.draws.settings
    method = (
        f"The posterior was sampled by the No-U-Turn sampler: {settings.chains} chains of {settings.draws:,} draws, "
        f"after {settings.tune:,} of warm-up, at a target acceptance of {settings.target_accept:g}. R-hat and the "
        "effective sample sizes are rank-normalised. The checks compare the data with posterior predictive replicates "
        "that have new random effects, given the score of the marginal likelihood. Missing responses are taken to be "
        "missing at random"
    )
    method += (
        ", and censoring and visit times to depend on the random effects only through earlier readings."
        if fit._posterior.spec.event
        else "."
    )
    versions = ", ".join(f"{name} {number}" for name, number in fit._software.items())
    return join(heading("Method"), paragraphs([method, f"Fitted with {versions}."]))
