"""The log posterior of an edited graph in the sampler's coordinates.

A position holds the coordinates x of every free variable but b, and then z. The graph turns x into θ, the kernel's
whitening turns z into b, and the kernel gives the density of b and of each process that is still as it was built. The
graph gives the rest: the priors, the edited processes, and whatever was added.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesjm.inference.graph.compiled import CompiledGraph
from bayesjm.inference.graph.edited import Edited
from bayesjm.inference.graph.levels import level_drift
from bayesjm.inference.graph.transforms import Linear
from bayesjm.inference.priors import constrain, unconstrain
from bayesjm.inference.sampling.density import State
from bayesjm.inference.sampling.entry import entry_term
from bayesjm.inference.sampling.level_pilot import LevelPilot, run_pilot
from bayesjm.inference.sampling.pilot import Pilot
from bayesjm.kernels.jit import announce
from bayesjm.kernels.subject_terms import subject_terms
from bayesjm.kernels.whitening import Whitening
from bayesjm.labels import few
from bayesjm.likelihood.blocks import pack
from bayesjm.parallel import available_cores


@dataclass(frozen=True)
class GraphState(State):
    x: np.ndarray
    trace: Callable[..., tuple[np.ndarray, np.ndarray]]

    def record(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        others, b = self.trace(self.x, np.ascontiguousarray(self.effects(rng)))
        return np.append(self.theta, others), b


class GraphPosterior:
    """Making one compiles the graph. It records so many `others` values beside θ and b."""

    def __init__(self, edited: Edited, others: int) -> None:
        graph = edited.graph
        if discrete := [each.name for each in graph.free_RVs if not each.dtype.startswith("float")]:
            raise ValueError(
                f"NUTS cannot sample the discrete {few(discrete)}. "
                "Use model.from_trace(pm.sample(model=graph), graph=graph)."
            )
        self.others = others
        self.problem = problem = edited.problem
        likelihood = problem.likelihood
        self.compiled = CompiledGraph(edited)
        self.whitened = graph["b"] in graph.free_RVs

        # A mixture's copies each have a b of their own, and the graph takes only one.
        self.copies = 1 if self.compiled.reads_b else likelihood.spec.components
        pilot = edited.statement.pilot
        pilot = pilot if pilot.copies == self.copies else run_pilot(problem, self.copies)
        self.whitening = pilot.whitening
        self.levels = pilot.level_whitening() if isinstance(pilot, LevelPilot) else None
        self.entry_rule = pilot.entry_rule() if problem.entry_rows is not None and "b" in edited.by_kernel else None
        cohort = problem.cohort.repeat(self.copies)
        named = zip(edited.statement.observed, likelihood.recorded, strict=True)
        blocks = [each for name, process in named if name in edited.by_kernel for each in process.row_blocks(cohort)]
        self.rows = pack(blocks, len(cohort), len(likelihood.layout.sd))

        self._choose_coordinates(edited, pilot)
        self.size = self.compiled.size + self.whitened * len(problem.cohort) * len(likelihood.layout.sd)
        if self.whitened:
            announce(subject_terms)
        if not np.isfinite(self.bind()[0](np.zeros(self.size))[0]):
            failing = [name for name, value in graph.point_logps().items() if not np.isfinite(value)]
            raise ValueError(
                f"The graph's density is not finite at the starting values{f' of {few(failing)}' * bool(failing)}. "
                "Look for an impossible observation, or a parameter that is fixed on or outside the edge of its range."
            )

    def _choose_coordinates(self, edited: Edited, pilot: Pilot) -> None:
        """x = centre + position, but that the entries which the pilot knows are first multiplied by its `matrix`.

        The levels of further factors also follow those entries, by their `drift`.
        """
        graph = edited.graph
        slices = self.compiled.slices
        self.centre = np.zeros(self.compiled.size)
        for name, own in slices.items():
            if not isinstance(graph.rvs_to_transforms[graph[name]], Linear):  # that one puts the pilot's mode at 0
                self.centre[own] = self.compiled.initial_value(name).ravel()

        coordinates = edited.statement.pilot.coordinates()
        known = [free for free in edited.statement.free if not free.choice and free.name not in edited.edits.changed]
        first_level = len(coordinates.centre)
        levels = [free for free in known if free.indices[0] >= first_level]
        known = [free for free in known if free.indices[0] < first_level]
        in_theta = [index for free in known for index in free.indices]
        self.known, self.following = (
            np.array([j for free in each for j in range(self.compiled.size)[slices[free.name]]], np.intp)
            for each in (known, levels)
        )
        self.centre[self.following] = 0
        self.drift = np.zeros((len(in_theta), 0))
        if isinstance(pilot, LevelPilot) and self.levels is not None:
            entries = [index - first_level for free in levels for index in free.indices]
            self.drift = level_drift(pilot, self.levels)[in_theta][:, entries]
        rows = [np.zeros((0, len(in_theta)))]
        for free in known:
            own_rows = coordinates.matrix[np.ix_(free.indices, in_theta)]
            if isinstance(transform := graph.rvs_to_transforms[graph[free.name]], Linear):
                own_rows = transform.inverse @ own_rows
            else:
                self.centre[slices[free.name]] = coordinates.centre[free.indices]
            rows.append(own_rows)
        self.matrix = np.vstack(rows)

    def useful_threads(self) -> int:
        return available_cores() if self.compiled.reads_b or not self.whitened else 1 + len(self.rows.y) // 5000

    def bind(self) -> tuple[Callable[[np.ndarray], tuple[float, np.ndarray]], GraphState]:
        """A function from a position to its log density and gradient, for one thread."""
        problem = self.problem
        size = len(self.centre)
        weight = np.ones((self.copies, len(problem.cohort)))
        state = GraphState(
            np.zeros(len(problem.start)), 0 * self.whitening.score, weight, np.zeros(size), self.compiled.traced
        )
        x = state.x
        no_theta = np.zeros_like(state.theta)
        no_b = np.zeros(self.whitening.score.shape[::-1])[: len(problem.cohort)]
        entry = entry_term(problem, self.entry_rule) if self.entry_rule else None

        def density(position: np.ndarray) -> tuple[float, np.ndarray]:
            x[:] = position[:size]
            x[self.known] = self.matrix @ position[self.known]
            x[self.following] += position[self.known] @ self.drift
            x[:] += self.centre
            state.theta[:] = self.compiled.theta(x, no_theta)[0]
            z = position[size:]
            with np.errstate(all="ignore"):
                if self.whitened and self.compiled.reads_b:
                    self._subjects(state, z, no_b, for_b_alone=True)
                value, d_x, d_b = self.compiled.log_density(
                    x, np.ascontiguousarray(state.b.T) if self.compiled.reads_b else no_b
                )
                d_z = z
                if self.whitened:
                    own, d_theta, d_z = self._subjects(state, z, d_b)
                    if entry and np.isfinite(own):
                        of_entry, d_entry = entry(state.theta)
                        own += of_entry
                        d_theta += d_entry
                    value = value + own
                    d_x = d_x + self.compiled.theta(x, d_theta)[1]
            gradient = np.append(d_x, d_z)
            gradient[self.known] = gradient[self.known] @ self.matrix + self.drift @ gradient[self.following]
            return float(value), gradient

        return density, state

    def _subjects(
        self, state: State, z: np.ndarray, d_b: np.ndarray, for_b_alone: bool = False
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """The kernel's terms. Their gradients in θ and z allow for `d_b`, that of the graph's terms. It writes b."""
        problem = self.problem
        theta = state.theta
        z = np.tile(z.reshape(len(state.b), -1), self.copies)
        d_z = np.tile(d_b.T, self.copies).copy()
        u = unconstrain(problem.likelihood, problem.prior_table, theta)
        d_u = np.zeros_like(u)
        d_theta = np.zeros_like(theta)
        if not np.isfinite(u).all():
            return -np.inf, d_theta, d_z[:, : len(d_b)].ravel()
        whitening = self._given_levels(theta)
        fixed = self.rows, problem.likelihood.effects, whitening, self.copies
        value = subject_terms(*fixed, theta, u, z, state.b, state.weight.reshape(-1), d_theta, d_u, d_z)
        if not for_b_alone:
            with suppress(np.linalg.LinAlgError):  # only at the edge of θ's range, where the density is not finite
                d_theta[: len(u)] += np.linalg.solve(constrain(problem.prior_table, u)[1].T, d_u)
            if self.levels is not None:
                entry, node = self.levels.links
                np.add.at(d_theta, len(u) + node, self.levels.slopes * whitening.d_score.ravel()[entry])
        return value, d_theta, d_z.reshape(len(z), self.copies, -1).sum(axis=1).ravel()

    def _given_levels(self, theta: np.ndarray) -> Whitening:
        """The whitening of b, with the score that the levels of further factors give it."""
        if self.levels is None:
            return self.whitening
        entry, node = self.levels.links
        moved = (theta - self.levels.pivot)[-self.levels.nodes.levels :]
        score = self.whitening.score.copy()
        np.add.at(score.reshape(-1), entry, self.levels.slopes * moved[node])
        return self.whitening._replace(score=score, d_score=np.zeros_like(score))
