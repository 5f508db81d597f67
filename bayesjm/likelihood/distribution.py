"""The distribution of b_i at one value of θ."""

import numpy as np
from scipy import special

from bayesjm.kernels import effects as compiled
from bayesjm.kernels.integral import Anchors
from bayesjm.likelihood.layout import Layout

KINDS = {
    "normal": compiled.NORMAL,
    "t": compiled.STUDENT,
    "skewnormal": compiled.SKEW_NORMAL,
    "mixture": compiled.MIXTURE,
}


def describe_effects(layout: Layout) -> compiled.Effects:
    first = layout.sd.start
    partial = np.where(layout.partial < 0, -1, layout.partial - first)
    return compiled.Effects(KINDS[layout.spec.distribution], layout.spec.components, first, partial)


class Distribution:
    """b = `factor` · x, with x of a standard shape (see `bayesjm.kernels.effects`). Its mean is 0."""

    def __init__(self, effects: compiled.Effects, theta: np.ndarray) -> None:
        self.effects = effects
        self.size = len(effects.partial)
        self.derived = compiled.derive(effects, np.ascontiguousarray(theta))
        split = 4 * self.size**2
        self.factor, self.inverse, self.root, self.precision = self.derived[0, :split].reshape(4, self.size, -1)
        self._log_volume = self.derived[0, split]
        self.shape = self.derived[0, split + 1 :]

    @property
    def covariance(self) -> np.ndarray:
        """G."""
        return self.root @ self.root.T

    @property
    def components(self) -> tuple[np.ndarray, np.ndarray]:
        """A mixture's weights, and its (component, effect) means of x."""
        count = self.effects.components
        return np.exp(self.shape[:count]), self.shape[count:].reshape(count, self.size)

    def log_density(self, b: np.ndarray) -> np.ndarray:
        """Effects run along the last axis."""
        x = self.inverse @ b.reshape(-1, self.size).T
        value = np.empty(x.shape[1])
        unused = np.zeros_like(self.shape)
        compiled.standard_density(self.effects, self.shape, x, value, np.empty_like(x), np.zeros_like(value), unused)
        return value.reshape(b.shape[:-1]) - self._log_volume

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """(count, effect)."""
        x = rng.standard_normal((count, self.size))
        if self.effects.kind == compiled.STUDENT:
            x /= np.sqrt(rng.chisquare(self.shape[0], (count, 1)) / self.shape[0])
        elif self.effects.kind == compiled.SKEW_NORMAL:
            slant, mean = self.shape.reshape(2, -1)
            x = np.where(rng.standard_normal(x.shape) < slant * x, x, -x) - mean
        elif self.effects.kind == compiled.MIXTURE:
            weights, means = self.components
            x += means[rng.choice(len(weights), count, p=weights)]
        return x @ self.factor.T

    def anchors(self) -> Anchors:
        """Normals that together resemble the distribution of x, one for each place where a mode may be."""
        log_weight = np.zeros(1)
        mean = np.zeros((1, self.size))
        precision = np.ones((1, self.size))
        if self.effects.kind == compiled.STUDENT:  # a t is a normal whose precision is gamma: take a grid in its log
            half = self.shape[0] / 2
            log_precision = np.sqrt(special.polygamma(1, half)) * np.array([0.7, -0.7, -2.1, -3.5, -4.9])
            log_weight = half * (log_precision - np.exp(log_precision))
            mean = np.zeros((len(log_weight), self.size))
            precision = np.exp(log_precision)[:, None] * precision
        elif self.effects.kind == compiled.SKEW_NORMAL:
            precision = precision / (1 - self.shape[self.size :] ** 2)
        elif self.effects.kind == compiled.MIXTURE:
            weights, mean = self.components
            log_weight = np.log(weights)
            precision = np.ones_like(mean)
        return Anchors(log_weight + 0.5 * np.log(precision).sum(axis=1), mean, precision)
