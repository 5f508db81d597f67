"""R-hat and ESS of every subject's effects, and limits that allow for how many there are.

Ranks and autocorrelations of 200,000 series would take far longer than these two passes over the draws. Each half of a
chain is cut into batches. R-hat compares the halves' means, and the ESS comes from the variance of the batches' means.
Both are found for b and for its distance from its mean, which shows a spread that mixes badly, and the worse is kept.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

BATCHES = 10  # in each half of a chain
FALSE_ALARM = 0.005  # the chance that the worst of all the effects passes a limit, if each has just the wanted ESS
_NUMBERS = 2**20  # to hold at a time


@dataclass(frozen=True)
class Limits:
    r_hat: float
    ess: float


def can_examine(kept: int) -> bool:
    """Whether so many draws a chain fill the batches."""
    return kept >= 2 * BATCHES


def effect_mixing(b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ESS and R-hat of each (subject, effect), from (chain, draw, subject, effect)."""
    chains, kept, subjects, effects = b.shape
    width = max(_NUMBERS // (effects * max(kept // BATCHES, 2 * chains * BATCHES)), 1)
    with np.errstate(all="ignore"):
        ess, r_hat = np.concatenate([_mixing(b[:, :, lo : lo + width]) for lo in range(0, subjects, width)], axis=1)
    return ess, r_hat


def limits(chains: int, kept: int, count: int, wanted_ess: float) -> Limits:
    """What the worst of `count` effects would reach by chance alone if each had the wanted ESS.

    The means of k equal parts of N draws have a variance of about (k / ESS) F(k - 1, N - k) times that of a draw. With
    the halves as parts, that ratio is about R̂² - 1. With the batches, it is k over the estimated ESS.
    """
    chance = FALSE_ALARM / (2 * count)  # b, and its distance from its mean
    halves = 2 * chains
    batches = halves * BATCHES
    between_halves = stats.f.isf(chance, halves - 1, chains * kept - halves)
    between_batches = stats.chi2.isf(chance, batches - 1) / (batches - 1)  # F, where the draws are many
    return Limits(float(np.sqrt(1 + halves / wanted_ess * between_halves)), float(wanted_ess / between_batches))


def _mixing(b: np.ndarray) -> np.ndarray:
    """(ESS or R-hat, subject, effect)."""
    chains, kept = b.shape[:2]
    halves = 2 * chains
    edges = np.arange(2 * BATCHES + 1) * kept // (2 * BATCHES)
    centre = b.mean(axis=(0, 1))
    means = np.empty((2, chains, 2 * BATCHES, *centre.shape))  # of the deviation, and of its size
    mean_square = np.zeros(centre.shape)  # which those two share
    for chain, batch in np.ndindex(chains, 2 * BATCHES):
        deviation = b[chain, edges[batch] : edges[batch + 1]] - centre
        means[0, chain, batch] = deviation.mean(axis=0)
        means[1, chain, batch] = np.abs(deviation).mean(axis=0)
        mean_square += np.einsum("dse,dse->se", deviation, deviation) / (len(deviation) * halves * BATCHES)
    means = means.reshape(2, halves, BATCHES, *centre.shape)
    variance = mean_square - means.mean(axis=(1, 2)) ** 2
    ess = halves * BATCHES * variance / means.var(axis=(1, 2), ddof=1)

    # R̂² = (n - 1) / n + B / W, for halves of n draws, whose means have variance B and whose own variance is W.
    n = kept / 2
    half_means = means.mean(axis=2)
    within = (variance - half_means.var(axis=1)) * n / (n - 1)
    r_hat = np.sqrt((n - 1) / n + half_means.var(axis=1, ddof=1) / within)
    return np.stack([ess.min(axis=0), r_hat.max(axis=0)])
