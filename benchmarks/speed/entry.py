"""What delayed entry costs in whole default fits, and how exact it is. See docs/performance.md.

python benchmarks/speed/entry.py [SUBJECTS [SEEDS]]    # it resumes from results/entry.jsonl
"""

import json
import sys
import time
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

from calibration_data import Setting, build

import bayesjm as bj
from bayesjm.inference.sampling.entry import EntryRule, entry_term, shared_points
from bayesjm.inference.sampling.pilot import Pilot

RESULTS = Path(__file__).parents[2] / "results" / "entry.jsonl"
# With age as time, subjects enter late: between 58 and 62 or, in the registry, between 40 and 80.
CASES = ("normal", "study"), ("normal", "age"), ("normal", "registry study"), ("normal", "registry age")
CASES += ("flexible", "study"), ("flexible", "age")
FINE = np.array([100, 60])  # points on each axis
DRAWS = 100  # at which the rule is compared with that


def registry(subjects: int, seed: int, by_age: bool) -> bj.Model:
    """Those who live to an entry between 40 and 80 are seen yearly for up to 8 years. Time 0 is the age of 60."""
    rng = np.random.default_rng(seed)
    entry = rng.uniform(-20, 20, 4 * subjects)
    level, slope = rng.normal([0, 0.02], [1, 0.04], (len(entry), 2)).T
    growth = 0.06 + 0.7 * slope
    at_40 = np.exp(-4 + 0.7 * level - 20 * growth)  # the hazard
    with np.errstate(invalid="ignore"):
        death = np.nan_to_num(np.log1p(growth * rng.exponential(size=len(entry)) / at_40) / growth - 20, nan=np.inf)
    table = pd.DataFrame({"entry": entry, "stop": np.minimum(death, entry + 8), "dead": death < entry + 8})
    table = table[death > entry].head(subjects).rename_axis("id").reset_index()
    visits = table.merge(pd.DataFrame({"year": range(8)}), how="cross").eval("t = entry + year").query("t < stop")
    visits["y"] = rng.normal(level[visits["id"]] + slope[visits["id"]] * visits["t"], 0.4)
    if by_age:
        return bj.joint(
            "y ~ t + (1 + t | id)", "Surv(entry, stop, dead) ~ 1", visits[["id", "t", "y"]], table, time="t"
        )
    tables = visits[["id", "year", "y"]], table.eval("years = stop - entry")
    return bj.joint("y ~ year + (1 + year | id)", "Surv(years, dead) ~ entry", *tables, time="year")


def study(subjects: int, seed: int, distribution: str, clock: str) -> bj.Model:
    if clock.startswith("registry"):
        return registry(subjects, seed, clock.endswith("age"))
    setting = Setting("joint", True, subjects, "normal", "dropout", clock)
    return build(setting, np.random.default_rng(seed), distribution=distribution)


def error(fit: bj.Fit) -> float:
    """The SD over the posterior of the error in the log posterior. It bounds the shift of any mean, in SDs."""
    problem = fit._posterior.problem
    thetas = np.concatenate(fit._posterior.draws.theta)
    thetas = thetas[:: len(thetas) // DRAWS]
    points = shared_points(problem.marginal(fit._posterior.theta_mean), FINE)
    rules = Pilot(problem).entry_rule(), EntryRule(None, problem.entry_rows, points, np.inf, np.inf)
    used, fine = np.array([[entry_term(problem, rule)(theta)[0] for theta in thetas] for rule in rules])
    return float(np.std(used - fine))


def measure(subjects: int, seed: int, distribution: str, clock: str) -> dict[str, object]:
    model = study(subjects, seed, distribution, clock)
    start = time.process_time()
    fit = model.fit(random_seed=seed, cores=1, progressbar=False)
    result = {"seconds": time.process_time() - start, "converged": fit.diagnose().ok, "ess": fit.diagnose().min_ess}
    return result | {"error": error(fit) if clock.endswith("age") else 0.0}


def main(subjects: int = 70, seeds: int = 3) -> None:
    warnings.simplefilter("ignore", bj.ConvergenceWarning)
    RESULTS.parent.mkdir(exist_ok=True)
    RESULTS.touch()
    runs = {tuple(key): run for key, run in map(json.loads, RESULTS.read_text().splitlines())}
    study(70, 1, "normal", "age").fit(draws=2, tune=2, chains=1, progressbar=False)  # compiling is not timed
    for seed, case in product(range(1, seeds + 1), CASES):
        if (key := (subjects, seed, *case)) not in runs:
            runs[key] = measure(*key)
            with RESULTS.open("a") as file:
                print(json.dumps([key, runs[key]]), file=file)
    table = pd.DataFrame(runs).T.infer_objects().rename_axis(["subjects", "seed", "distribution", "clock"])
    summaries = {"seconds": "mean", "converged": ["sum", "count"], "ess": "min", "error": "max"}
    print(table.groupby(["subjects", "distribution", "clock"]).agg(summaries).round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
