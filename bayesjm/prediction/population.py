"""The distribution of b_i at many draws of θ at once."""

import numpy as np
from scipy import special

from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.prediction.average import average

_SCALES = 40  # the normals that stand for a t
_TAIL = 1e-9


class Population:
    """Draws run along the first axis. As in `Distribution`, b = `factor` · x."""

    def __init__(self, likelihood: Likelihood, thetas: np.ndarray) -> None:
        each = [likelihood.distribution(theta) for theta in thetas]
        self.kind = likelihood.spec.distribution
        self.factor = np.array([d.factor for d in each])
        self.shape = np.array([d.shape for d in each])
        self.covariance = np.array([d.covariance for d in each])
        if self.kind == "mixture":
            self.weights, self.means = map(np.array, zip(*(d.components for d in each), strict=True))

    def mean(self, link: str, eta: np.ndarray, loading: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """E inverse_link(η + loading · b + a normal of this variance). η is (draw, row) and loading (row, effect)."""
        if link == "identity":
            return eta
        a = loading @ self.factor  # (draw, row, effect): loadings on x
        own = np.sum(a**2, axis=2)
        if self.kind == "mixture":
            shifts = np.einsum("drq,dcq->cdr", a, self.means)
            parts = zip(self.weights.T, shifts, strict=True)
            return np.sum([w[:, None] * average(link, eta + shift, variance + own) for w, shift in parts], axis=0)
        if self.kind == "skewnormal":  # x = δ |U| + √(1 - δ²) V - its mean
            slant, centre = np.split(self.shape[:, None], 2, axis=2)
            folded = np.moveaxis(a * slant / np.sqrt(1 + slant**2), 2, 0)[a.any(axis=(0, 1))]
            rest = np.sum(a**2 / (1 + slant**2), axis=2)
            return average(link, eta - np.sum(a * centre, axis=2), variance + rest, folded)
        if self.kind == "t":
            total = np.zeros(eta.shape)
            for weight, precision in zip(*self._precisions(), strict=True):
                total += weight[:, None] * average(link, eta, variance + own / precision[:, None])
            return total
        return average(link, eta, variance + own)

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One b for each draw of θ."""
        x = rng.standard_normal(self.factor.shape[:2])
        if self.kind == "t":
            x /= np.sqrt(rng.chisquare(self.shape) / self.shape)
        elif self.kind == "skewnormal":
            slant, centre = np.split(self.shape, 2, axis=1)
            x = np.where(rng.standard_normal(x.shape) < slant * x, x, -x) - centre
        elif self.kind == "mixture":
            x += self.means[np.arange(len(x)), np.argmax(self.weights / rng.exponential(size=self.weights.shape), 1)]
        return np.einsum("dij,dj->di", self.factor, x)

    def _precisions(self) -> tuple[np.ndarray, np.ndarray]:
        """A t is a normal with a gamma precision: the (node, draw) weights and nodes of a trapezoid rule in its log."""
        half = self.shape[:, 0] / 2
        ends = (np.log(special.gammaincinv(half, p) / half) for p in (_TAIL, 1 - _TAIL))
        nodes = np.linspace(next(ends), next(ends), _SCALES)
        return special.softmax(half * (nodes - np.exp(nodes)), axis=0), np.exp(nodes)
