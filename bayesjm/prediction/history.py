"""Draws of (θ, b_i) for subjects whom a fit never saw, given their records."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg

from bayesjm.design.cohort import Cohort
from bayesjm.design.ids import which
from bayesjm.design.spec import Spec
from bayesjm.errors import DataError
from bayesjm.inference import parallel
from bayesjm.inference.conditional import conditional, draw_effects, rule_for, weighted_sample
from bayesjm.inference.posterior import Posterior
from bayesjm.kernels.rows import Rows
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.likelihood.reported import set_covariance

DRAWS = 1000  # the default, over all chains
_BATCH = 25  # draws in a task
_PROPOSALS, _SPLITS = 256, 4  # of b + u in a new centre, and of each one's division between b and u


def spaced(available: int, chains: int, draws: int) -> np.ndarray:
    """Evenly spaced positions in a chain, for at least `draws` in all. They repeat if the chain is too short."""
    if isinstance(draws, bool) or not isinstance(draws, int | np.integer) or draws < 2:
        raise ValueError(f"draws must be a whole number from 2 up, not {draws!r}.")
    each = -(-draws // chains)
    return np.arange(each) * available // each


def history_draws(
    posterior: Posterior, cohort: Cohort, draws: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """θ of shape (chain, draw, parameter), and b of shape (chain, draw, subject, effect) from p(b_i | record_i, θ).

    Subjects share their random numbers, so that none depends on the others. The intercept of a centre that the fit
    never saw is drawn with b_i and added to the subject's own, since the likelihood's rows count it as 0.
    """
    likelihood, (chains, available, _) = posterior._likelihood, posterior._draws.theta.shape
    thetas = posterior._draws.theta[:, spaced(available, chains, draws)]
    flat = thetas.reshape(-1, thetas.shape[-1])
    seeds, b = rng.integers(2**63, size=len(flat)), np.empty((len(flat), len(cohort), len(likelihood.layout.sd)))
    batches = [slice(lo, lo + _BATCH) for lo in range(0, len(flat), _BATCH)]
    links, unseen = _new_centres(likelihood, cohort)
    for pattern in np.unique(unseen, axis=0):
        subject = np.flatnonzero((unseen == pattern).all(axis=1))
        rows = likelihood.rows(cohort.take(subject), event=bool(cohort.stop[subject].any()))
        results = parallel.run(partial(_draw, likelihood, rows, links[pattern]), [(flat[s], seeds[s]) for s in batches])
        for batch, result in zip(batches, results, strict=True):
            b[batch, subject] = result
    return thetas, b.reshape(*thetas.shape[:2], *b.shape[1:])


def is_crossed(spec: Spec, variables: tuple[str, ...]) -> bool:
    """Whether a grouping factor changes within subjects, as a rater does and a centre does not."""
    return any(name in spec.varying for name in variables)


def _new_centres(likelihood: Likelihood, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
    """For each grouping with a new level: its SD's place in θ and its marker's intercept in b; and who is in one."""
    spec, layout, links, unseen = likelihood.spec, likelihood.layout, [], []
    shared = {link.marker for link in spec.event.links if link.association.kind == "shared"} if spec.event else set()
    for k, (marker, places) in enumerate(zip(spec.markers, layout.markers, strict=True)):
        for cluster, levels in zip(marker.clusters, places.clusters, strict=True):
            crossed = is_crossed(spec, cluster.variables)
            if crossed or not set(cluster.variables) <= set(cohort.subjects):
                new = cohort.subject[cluster.codes(cohort.frame(), unseen=True) < 0]
                crossed = True
            else:
                new = np.flatnonzero(cluster.codes(cohort.subjects, unseen=True) < 0)
            if len(new) and (crossed or k in shared or "Intercept" not in marker.effects):
                raise DataError(
                    f"The history of {which(cohort.ids, new)} has a {cluster.name} that the model was not fitted to. "
                    "That needs one that is fixed within a subject, a random intercept for the subject, and no "
                    "'shared' association. Refit with these subjects in the data."
                )
            if len(new):
                links.append((layout.parameters[levels[0]].parent, places.effects[marker.effects.index("Intercept")]))
                unseen.append(np.isin(np.arange(len(cohort)), new))
    # A column that is never set keeps the patterns comparable when nobody is in a new centre.
    return np.array([*links, (0, 0)]), np.column_stack([*unseen, np.zeros(len(cohort), bool)])


def _draw(likelihood: Likelihood, rows: Rows, links: np.ndarray, task: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    # Adding a centre's intercept blurs a skewed or mixed distribution towards the normal, but leaves a t its tails.
    spec = likelihood.spec
    guide = likelihood if spec.distribution == "t" else Likelihood(replace(spec, distribution="normal", components=1))
    draw = partial(_draw_with_centres, links=links, guide=guide) if len(links) else draw_effects
    return np.array([draw(likelihood, rows, t, np.random.default_rng(seed)) for t, seed in zip(*task, strict=True)])


def _draw_with_centres(
    likelihood: Likelihood,
    rows: Rows,
    theta: np.ndarray,
    rng: np.random.Generator,
    links: np.ndarray,
    guide: Likelihood,
) -> np.ndarray:
    """b + u, where u is normal: sample under `guide` with the sum's covariance, and reweight unless b is normal."""
    own = likelihood.distribution(theta)
    spread = np.eye(own.size)[:, links[:, 1]] * theta[links[:, 0]]  # u = spread · v, with v standard normal
    covariance = own.covariance + spread @ spread.T
    wide = theta[: len(guide.layout)].copy()
    set_covariance(guide.layout, wide, np.linalg.cholesky(covariance))
    if likelihood.spec.distribution == "normal":
        return draw_effects(likelihood, rows, wide, rng)
    fitted = conditional(guide, rows, wide, rule_for(guide, "rough"))
    total, weight = weighted_sample(rows, wide, fitted, rng, _PROPOSALS)

    # The sum's true density, by importance sampling of v around where it would be if b were normal.
    gain = linalg.solve(covariance, spread, assume_a="pos")
    noise = rng.standard_normal((_SPLITS, 1, _PROPOSALS, len(links)))
    v = total @ gain + 2 * noise @ np.linalg.cholesky(np.eye(len(links)) - spread.T @ gain).T
    terms = own.log_density(total - v @ spread.T) + (np.sum(noise**2, axis=-1) - np.sum(v**2, axis=-1)) / 2
    with np.errstate(divide="ignore"):
        score = np.log(weight) + np.logaddexp.reduce(terms) - fitted.distribution.log_density(total)
    return total[np.arange(len(total)), np.argmax(score + rng.gumbel(size=_PROPOSALS), axis=1)]
