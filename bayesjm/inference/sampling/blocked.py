"""The blocked sampler: θ moves given z by a short trajectory, and then each subject accepts or rejects a fresh z_i.

After the whitening, θ and z are nearly independent, and both are nearly standard normal. NUTS must keep the error of
one trajectory small over all the subjects together, so it needs more steps as they are added. Here neither move
notices how many there are. Both are Metropolis moves, so the posterior is exact however poor the whitening is. See
"The blocked sampler" in docs/mathematics.md.

It knows no model. "θ" stands for every entry of a position that is not a subject's.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bayesjm.inference.sampling.density import State

# Of a trajectory. π / 2 gives a normal an independent draw, and a little more helps in a long tail. Much more would
# make successive draws opposite, which lowers the tail ESS.
_ANGLE = 1.75
_JITTER = 0.2  # of a trajectory's length, as a share
_CAREFUL = 0.05  # the share of trajectories with shorter steps, which can enter a narrow region
_FINER = 4  # times as many steps in those
_MOST_STEPS = 128
_DIVERGENT = 1000.0  # error in the energy
_HEAVY = 0.1  # the share of the subjects' proposals that come from a t, without which a long tail would hold a chain
_HEAVY_DF = 4.0
_LEAP_SCALE = 2.0  # of the t that proposes for an entry with a long tail, in the pilot's SDs
_LEAPING = 0.5  # the share of sweeps that make such a proposal, which costs a pass over the data
_WINDOWS = 0.15, 0.35, 0.7  # shares of the warm-up, at which θ's conditional is estimated afresh
_STEADYING = 5.0  # imaginary secants for each coordinate, which agree with the simpler estimate
_LEAST_PRECISION = 0.1
_WANTED_TIME = 3.0  # of autocorrelation, in draws
_MOST_SWEEPS = 12  # for a draw


class Separable(Protocol):
    """A log density that is a sum of one term for each subject, and of others in θ alone."""

    size: int  # of a position
    of_subjects: slice  # its entries that are z, as a flat (effect, subject) array
    long_tailed: np.ndarray  # the indices of other entries whose posterior may have a long tail

    def bind(self, by_subject: bool = False) -> tuple[Callable[[np.ndarray], tuple[float, np.ndarray]], State]: ...


class Sweep(NamedTuple):
    """The statistics of one move of θ and one of the subjects, by ArviZ's names."""

    diverging: bool
    energy: float
    lp: float
    n_steps: int
    step_size: float
    acceptance_rate: float
    subject_acceptance_rate: float


class _End(NamedTuple):
    """Of a trajectory."""

    error: float  # in the energy
    w: np.ndarray
    log_density: float
    visited: list[tuple[np.ndarray, np.ndarray]]  # θ and its gradient, at each kick


@dataclass(frozen=True)
class Frame:
    """θ = centre + root · w, where w given z is about standard normal but for its mean. A vector is a diagonal root."""

    centre: np.ndarray
    root: np.ndarray  # symmetric

    def times(self, vector: np.ndarray) -> np.ndarray:
        return self.root @ vector if self.root.ndim == 2 else self.root * vector

    def coordinates(self, theta: np.ndarray) -> np.ndarray:
        shift = theta - self.centre
        return np.linalg.solve(self.root, shift) if self.root.ndim == 2 else shift / self.root

    @classmethod
    def from_secants(cls, centre: np.ndarray, moves: np.ndarray, changes: np.ndarray) -> "Frame":
        """Regress the `changes` of the gradient on the `moves` of θ at a fixed z: change = -precision · move.

        The draws of θ would show its marginal spread, and not this one. Too few secants give only the diagonal.
        """
        squares = np.sum(moves**2, axis=0)
        steadying = _STEADYING * squares / len(moves)
        diagonal = (steadying - np.sum(moves * changes, axis=0)) / (steadying + squares)
        diagonal = np.maximum(diagonal, _LEAST_PRECISION)
        if len(moves) < 2 * len(centre):
            return cls(centre, diagonal**-0.5)
        products = np.diag(steadying * diagonal) - moves.T @ changes
        precision = np.linalg.solve(np.diag(steadying) + moves.T @ moves, products)
        values, vectors = np.linalg.eigh((precision + precision.T) / 2)
        return cls(centre, vectors / np.sqrt(np.maximum(values, _LEAST_PRECISION)) @ vectors.T)


class Chain:
    """`state` holds θ and b at the present position."""

    def __init__(self, target: Separable, position: np.ndarray, target_accept: float, rng: np.random.Generator) -> None:
        self.target_accept = target_accept
        self.rng = rng
        self._gradient, _ = target.bind()
        self._value, self._proposed = target.bind(by_subject=True)
        self._of_subjects = target.of_subjects
        self._of_theta = np.delete(np.arange(target.size), target.of_subjects)
        self._long_tailed = np.searchsorted(self._of_theta, target.long_tailed)  # among θ's entries
        self._position = position.copy()
        self._log_density = self._value(position)[0]
        for _ in range(100):  # the pilot's mode, at 0, has a finite density
            if np.isfinite(self._log_density):
                break
            self._position *= 0.5
            self._log_density = self._value(self._position)[0]
        else:
            raise RuntimeError("The posterior density is not finite at the starting values.")
        proposed = self._proposed
        self.state = State(proposed.theta.copy(), proposed.b.copy(), proposed.weight.copy(), own=proposed.own.copy())
        self._z = self._position[self._of_subjects].reshape(-1, len(proposed.own))  # a view, (effect, subject)
        self._log_proposal = log_proposal(self._z)
        self._set_frame(Frame(np.zeros(len(self._of_theta)), np.ones(len(self._of_theta))))
        self._secants: list[np.ndarray] | None = None  # a list while they are collected
        self.step_size = 0.5
        self.sweeps = 1.0  # for a draw, on average
        self.autocorrelation_time = 1.0  # of θ's slowest coordinate, in sweeps, as the warm-up found it
        self.accepted = np.zeros(len(proposed.own))  # each subject's moves

    def warm_up(self, sweeps: int) -> Iterator[None]:
        """Learn θ's conditional, the step size and the sweeps for a draw. It yields after each sweep."""
        ends = {int(share * sweeps) for share in _WINDOWS}
        thetas = np.empty((sweeps, len(self._of_theta)))
        log_steps = np.empty(sweeps)
        self._secants = []
        begun = 0  # when the present window began
        for k in range(sweeps):
            miss = self._sweep().acceptance_rate - self.target_accept
            self.step_size *= math.exp(1.5 * miss / (k - begun + 3) ** 0.6)  # Robbins and Monro
            self.step_size = min(max(self.step_size, _ANGLE / _MOST_STEPS), _ANGLE)
            log_steps[k] = math.log(self.step_size)
            thetas[k] = self._position[self._of_theta]
            if k in ends and self._secants is not None:
                if len(self._secants) >= _STEADYING:
                    moves, changes = np.stack(self._secants, axis=1)
                    self._set_frame(Frame.from_secants(thetas[k // 3 : k + 1].mean(axis=0), moves, changes))
                    begun = k
                self._secants = None if k == max(ends) else self._secants[len(self._secants) // 2 :]
            yield
        self.step_size = math.exp(log_steps[(2 * begun + sweeps) // 3 :].mean())
        self.autocorrelation_time = _autocorrelation_time(thetas[int(_WINDOWS[1] * sweeps) :])
        # A subject who moves in a share a of the sweeps has an autocorrelation time of at least (2 - a) / a.
        slowest = max(self.autocorrelation_time, 2 * (sweeps + 1) / (self.accepted.min() + 1) - 1)
        self.sweeps = min(max(slowest / _WANTED_TIME, 1.0), _MOST_SWEEPS)

    def draw(self) -> Sweep:
        """Move on to the next draw. Its statistics cover all its sweeps."""
        each = [self._sweep() for _ in range(int(self.sweeps + self.rng.random()))]
        return each[-1]._replace(
            diverging=any(sweep.diverging for sweep in each),
            n_steps=sum(sweep.n_steps for sweep in each),
            acceptance_rate=sum(sweep.acceptance_rate for sweep in each) / len(each),
        )

    def _set_frame(self, frame: Frame) -> None:
        self._frame = frame
        self._w = frame.coordinates(self._position[self._of_theta])

    def _sweep(self) -> Sweep:
        rng = self.rng
        longest = self.step_size / _FINER if rng.random() < _CAREFUL else self.step_size
        steps = int(_ANGLE / longest + rng.random())  # rounded at random, so that tuning is smooth
        steps = min(max(steps, 1 if self._secants is None else 2), _MOST_STEPS)
        step = _ANGLE / steps * (1 + _JITTER * (2 * rng.random() - 1))
        momentum = rng.standard_normal(len(self._w))
        with np.errstate(all="ignore"):
            end = self._trajectory(momentum, steps, step)
            # A long step may overshoot anywhere. The posterior has a part out of reach only if short steps fail too.
            diverging = end.error > _DIVERGENT
            diverging = diverging and self._trajectory(momentum, _FINER * steps, step / _FINER).error > _DIVERGENT
            energy = 0.5 * float(momentum @ momentum) - self._log_density
            if end.error < rng.exponential():
                self._move_theta(end.w, end.log_density)
                energy += end.error
                if self._secants is not None:
                    self._secants.append(np.subtract(end.visited[-1], end.visited[0]))
            if len(self._long_tailed) and rng.random() < _LEAPING:
                self._leap(self._long_tailed[rng.integers(len(self._long_tailed))])
            moved = self._move_subjects()
        return Sweep(diverging, energy, self._log_density, steps, step, math.exp(-max(end.error, 0)), moved)

    def _trajectory(self, momentum: np.ndarray, steps: int, step: float) -> _End:
        """Hamilton's equations at a fixed z, by an integrator that is exact for a standard normal.

        That density turns w + i × momentum about 0. Each step is a turn by half its angle, a kick by the rest of the
        gradient, and the other half. A kick of 2 sin(step / 2) makes it exact whatever the normal's mean is.
        """
        frame = self._frame
        position = self._position.copy()
        phase = self._w + 1j * momentum
        half_turn = complex(math.cos(step / 2), -math.sin(step / 2))
        visited: list[tuple[np.ndarray, np.ndarray]] = []
        for _ in range(steps):
            phase *= half_turn
            theta = position[self._of_theta] = frame.centre + frame.times(phase.real)
            value, whole_gradient = self._gradient(position)
            if not math.isfinite(value):
                return _End(math.inf, phase.real, value, visited)
            gradient = whole_gradient[self._of_theta]
            visited.append((theta, gradient))
            phase.imag += 2 * math.sin(step / 2) * (frame.times(gradient) + phase.real)
            phase *= half_turn
        position[self._of_theta] = frame.centre + frame.times(phase.real)
        log_density = self._value(position)[0]
        error = 0.5 * (phase.imag @ phase.imag - momentum @ momentum) - (log_density - self._log_density)
        return _End(float(error) if math.isfinite(error) else math.inf, phase.real, log_density, visited)

    def _leap(self, j: int) -> None:
        """An independence Metropolis move of θ's entry j, which crosses a tail that would take many trajectories."""
        position = self._position.copy()
        index = self._of_theta[j]
        centre = self._frame.centre[j]
        old = (position[index] - centre) / _LEAP_SCALE
        new = self.rng.standard_t(_HEAVY_DF)
        position[index] = centre + _LEAP_SCALE * new
        log_density = self._value(position)[0]
        log_proposal_ratio = (_HEAVY_DF + 1) / 2 * math.log((_HEAVY_DF + old**2) / (_HEAVY_DF + new**2))
        if -self.rng.exponential() < log_density - self._log_density - log_proposal_ratio < math.inf:
            self._move_theta(self._frame.coordinates(position[self._of_theta]), log_density)

    def _move_theta(self, w: np.ndarray, log_density: float) -> None:
        """Accept the θ whose density was the last to be found."""
        self._w = w
        self._position[self._of_theta] = self._frame.centre + self._frame.times(w)
        self._log_density = log_density
        self.state.theta[:] = self._proposed.theta
        self._take(np.True_)

    def _move_subjects(self) -> float:
        """An independence Metropolis move for each. Given θ they are independent. It returns the share who moved."""
        position = self._position.copy()
        z = position[self._of_subjects].reshape(self._z.shape)
        propose(self.rng, z)
        self._value(position)
        log_density = log_proposal(z)
        gain = self._proposed.own - self.state.own
        log_ratio = gain - log_density + self._log_proposal
        accepted = (log_ratio > -self.rng.standard_exponential(len(gain))) & (gain < np.inf)
        self._log_density += gain.sum(where=accepted)
        np.copyto(self._z, z, where=accepted)
        np.copyto(self._log_proposal, log_density, where=accepted)
        self._take(accepted)
        self.accepted += accepted
        return np.count_nonzero(accepted) / len(accepted)

    def _take(self, accepted: np.ndarray | np.bool_) -> None:
        """Copy these subjects from the proposed state. A mixture's b has a copy of them for each component."""
        shape = -1, len(self.state.own)
        np.copyto(self.state.b.reshape(shape), self._proposed.b.reshape(shape), where=accepted)
        np.copyto(self.state.weight, self._proposed.weight, where=accepted)
        np.copyto(self.state.own, self._proposed.own, where=accepted)


def propose(rng: np.random.Generator, z: np.ndarray) -> None:
    """Fill the (effect, subject) z with standard normal columns, and now and then a multivariate t."""
    rng.standard_normal(out=z)
    heavy = np.flatnonzero(rng.random(z.shape[1]) < _HEAVY)
    z[:, heavy] /= np.sqrt(rng.chisquare(_HEAVY_DF, len(heavy)) / _HEAVY_DF)


def log_proposal(z: np.ndarray) -> np.ndarray:
    """The log density of each column under `propose`, apart from the normal's constant."""
    power = (_HEAVY_DF + len(z)) / 2
    log_constant = math.lgamma(power) - math.lgamma(_HEAVY_DF / 2) - len(z) / 2 * math.log(_HEAVY_DF / 2)
    square = np.einsum("ji,ji->i", z, z)
    heavy = np.exp(log_constant - power * np.log1p(square / _HEAVY_DF))
    return np.log((1 - _HEAVY) * np.exp(-0.5 * square) + _HEAVY * heavy)


def _autocorrelation_time(thetas: np.ndarray) -> float:
    """The largest (1 + ρ) / (1 - ρ) of any column, where 1 - ρ is its mean squared jump over twice its variance."""
    if len(thetas) < 20:
        return 1.0
    jumps = np.mean(np.diff(thetas, axis=0) ** 2, axis=0)
    if not jumps.all():
        return math.inf
    return max(float(np.max(4 * thetas.var(axis=0) / jumps - 1)), 1.0)
