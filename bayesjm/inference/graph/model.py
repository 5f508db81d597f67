"""The PyMC model: PyMC's distributions for the priors, and the compiled likelihood as one Op."""

from contextlib import suppress
from typing import Any

import numba
import numpy as np
import nutpie
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.gradient import DisconnectedType
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from bayesjm.inference.groups import variable_indices
from bayesjm.inference.priors import constrain, mixed_sd, unconstrain
from bayesjm.inference.problem import Problem
from bayesjm.inference.sampling.density import entry_term
from bayesjm.inference.sampling.nuts import STATISTICS, Draws, Settings
from bayesjm.inference.sampling.pilot import Pilot
from bayesjm.kernels.subject_terms import subject_terms
from bayesjm.likelihood.reported import report
from bayesjm.parallel import Seed
from bayesjm.spec.priors import KINDS, Prior


class Subjects(Op):
    """From θ, z and a gradient in b to: log p(data, z | θ), b, and the gradients of their sum in θ and z."""

    itypes = [pt.dvector, pt.dmatrix, pt.dmatrix]
    otypes = [pt.dscalar, pt.dmatrix, pt.dvector, pt.dmatrix]

    def __init__(self, pilot: Pilot) -> None:
        self.problem = pilot.problem
        self.whitening = pilot.whitening
        self.entry_rule = pilot.entry_rule()

    def evaluate(self, theta: np.ndarray, z: np.ndarray, d_b: np.ndarray) -> tuple[np.ndarray, ...]:
        problem = self.problem
        theta = np.array(theta)
        if z.shape != self.whitening.score.T.shape or d_b.shape != z.shape or theta.shape != problem.start.shape:
            raise ValueError("θ or z does not have the model's shape.")
        z = np.array(z.T, order="C")
        d_z = np.array(d_b.T, order="C")
        b = np.empty_like(z)
        d_u = np.zeros_like(theta)
        with np.errstate(all="ignore"):
            u = unconstrain(problem.likelihood, problem.prior_table, theta)
            value, d_theta = entry_term(problem, theta, self.entry_rule)
            fixed = problem.rows, problem.likelihood.effects, self.whitening
            value += subject_terms(*fixed, 1, theta, u, z, b, np.empty(b.shape[1]), d_theta, d_u, d_z)
            with suppress(np.linalg.LinAlgError):  # only at the edge of θ's range, where the density is not finite
                d_theta += np.linalg.solve(constrain(problem.prior_table, u)[1].T, d_u)
            return np.asarray(value), b.T.copy(), d_theta, d_z.T.copy()

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        for output, value in zip(outputs, self.evaluate(*inputs), strict=True):
            output[0] = value

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        (theta, z, nothing) = inputs
        (d_value, d_b) = cotangents[:2]
        if not all(isinstance(each.type, DisconnectedType) for each in cotangents[2:]):
            raise NotImplementedError("The likelihood has no second derivatives in PyMC.")
        weight = 0.0 if isinstance(d_value.type, DisconnectedType) else d_value
        if isinstance(d_b.type, DisconnectedType):
            return [weight * outputs[2], weight * outputs[3], pt.zeros_like(nothing)]
        with_b: Any = self(theta, z, d_b)
        return [*(with_b[k] + (weight - 1) * outputs[k] for k in (2, 3)), pt.zeros_like(nothing)]


@register_funcify_and_cache_key(Subjects)
def _compile_subjects(op: Subjects, **_: Any) -> tuple[Any, None]:
    """Call back into Python. With no cache key, PyTensor cannot serve a stale version from its disk."""

    def evaluate(theta: np.ndarray, z: np.ndarray, d_b: np.ndarray) -> tuple[np.ndarray, ...]:
        return op.evaluate(theta, z, d_b)

    scalar = numba.types.Array(numba.float64, 0, "C")
    vector = numba.float64[::1]
    matrix = numba.float64[:, ::1]

    @numba.njit
    def subjects(theta: np.ndarray, z: np.ndarray, d_b: np.ndarray) -> tuple[np.ndarray, ...]:
        with numba.objmode(value=scalar, b=matrix, d_theta=vector, d_z=matrix):
            value, b, d_theta, d_z = evaluate(theta, z, d_b)
        return value, b, d_theta, d_z

    return subjects, None


def _variable(name: str, prior: Prior) -> pt.TensorVariable:
    arguments = dict(zip(KINDS[prior.kind].arguments, prior.arguments, strict=True))
    (lower, upper) = prior.bounds
    distribution = getattr(pm, prior.kind)
    if prior.kind == "Beta":
        return lower + (upper - lower) * distribution(name, **arguments)
    if prior.bounds == ((-np.inf if prior.kind in ("Normal", "StudentT", "Laplace") else 0), np.inf):
        return distribution(name, **arguments)
    if prior.bounds == (0, np.inf) and prior.kind in ("Normal", "StudentT") and arguments["mu"] == 0:
        return getattr(pm, f"Half{prior.kind}")(name, **{key: arguments[key] for key in arguments if key != "mu"})
    finite = {side: bound for side, bound in (("lower", lower), ("upper", upper)) if np.isfinite(bound)}
    return pm.Truncated(name, distribution.dist(**arguments), **finite)


def _theta(problem: Problem, mode: np.ndarray, model: pm.Model) -> pt.TensorVariable:
    """Add a variable for each prior, starting at the mode. Those that share a parent are one vector of multiples."""
    layout = problem.likelihood.layout
    table = problem.prior_table
    initial = table.to_centred @ mode / np.where(table.parent < 0, 1, mode[table.parent])
    names = [f"{p.part}: {p.term}".replace("/", " over ").replace("::", ":") for p in layout.parameters]
    values: dict[int, Any] = {}
    for place, prior in enumerate(problem.priors):
        start = initial[place]
        parent = table.parent[place]
        if parent < 0:
            values[place] = pm.HalfFlat(names[place]) if prior.mix else _variable(names[place], prior)
            start = (start - prior.bounds[0]) / np.ptp(prior.bounds) if prior.kind == "Beta" else start
        elif parent != table.parent[place - 1]:
            start = initial[table.parent == parent]
            scales = table.arguments[table.parent == parent, 1]
            values[place] = values[parent] * pm.Normal(f"multiples of {names[parent]}", 0, scales)
        else:
            continue
        model.set_initval(model.free_RVs[-1], start)
    for place, prior in enumerate(problem.priors):
        if prior.mix:
            (sd, power) = mixed_sd(layout, problem.priors, place, values)
            (_, scale, nu) = prior.arguments
            density = pm.logp(pm.HalfStudentT.dist(nu, scale), sd) + power * pt.log(values[place] / sd)
            pm.Potential(f"{names[place]} at the edge of the data", density)
    drawn = pt.concatenate([pt.atleast_1d(value) for value in values.values()])
    return pt.dot(table.from_centred, drawn)


def build(problem: Problem) -> pm.Model:
    """Each prior is a variable named ``part: term``. The named vectors, such as ``beta``, are made from them."""
    likelihood = problem.likelihood
    pilot = Pilot(problem)
    parameters = likelihood.layout.parameters
    mode = pilot.mode.theta
    # A vector is offered under its name in `idata` only where θ holds it as it is reported.
    same = set(np.flatnonzero(np.isclose(report(likelihood, mode)[: len(mode)], mode, rtol=1e-12, atol=0)))
    variables = {name: places for name, places in variable_indices(likelihood).items() if same >= {*places.values()}}
    coords: dict[str, Any] = {f"{name}_term": list(places) for name, places in variables.items()}
    coords |= {"id": problem.cohort.ids.to_numpy(), "effect": list(likelihood.spec.effects)}
    coords["parameter"] = [f"{p.part}: {p.term}" for p in parameters]
    with pm.Model(coords=coords) as model:
        theta = pm.Deterministic("theta", _theta(problem, mode, model), dims="parameter")
        z = pm.Flat("z", dims=("id", "effect"))
        outputs: Any = Subjects(pilot)(theta, z, pt.zeros_like(z))
        pm.Potential("likelihood", outputs[0])
        pm.Deterministic("b", outputs[1], dims=("id", "effect"))
        for name, places in variables.items():
            pm.Deterministic(name, theta[list(places.values())], dims=f"{name}_term")
    return model


def sample(
    model: pm.Model, settings: Settings, random_seed: Seed, cores: int | None, progressbar: bool
) -> tuple[Draws, xr.Dataset]:
    """Compile and sample the whole graph, with whatever a user added to it. Also returns all its variables' draws."""
    running = nutpie.sample(
        nutpie.compile_pymc_model(model, jitter_rvs={model["z"]}),
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=cores,
        seed=int(np.random.default_rng(random_seed).integers(2**63)),
        target_accept=settings.target_accept,
        progress_bar=progressbar,
        save_warmup=False,
        blocking=False,  # or Ctrl-C would be answered with a partial trace
    )
    try:
        trace = running.wait()
    except KeyboardInterrupt:
        running.cancel()
        raise
    posterior = trace["posterior"].to_dataset()
    statistics = {ours: trace["sample_stats"][name].values for name, ours in STATISTICS.items()}
    effects = posterior["b"].values[:, :: settings.thin_effects].copy()
    return Draws(posterior["theta"].values, effects, statistics, settings), posterior
