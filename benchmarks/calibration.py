"""How often the checks raise false alarms, and how often they find a real fault. See docs/calibration.md.

    python benchmarks/calibration.py run [PART ...]    # about 80 minutes of one core; stop and resume at will
    python benchmarks/calibration.py tables

Each study has its own seed, and its p-values are appended to a file in results/calibration/.
"""

import argparse
import json
import warnings
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from calibration_data import PARAMETERS, Setting, build

import bayesjm as bj
from bayesjm.checks.compare import Check
from bayesjm.checks.observations import check_observations
from bayesjm.checks.random_effects import check_random_effects
from bayesjm.checks.replicates import Workers
from bayesjm.inference import parallel
from bayesjm.inference.conditional import rule_for
from bayesjm.likelihood_fit.maximise import maximise

RESULTS = Path(__file__).parents[1] / "results" / "calibration"
TRUTHS = "t3", "exponential", "bimodal"
MODELS = list(product(PARAMETERS, (False, True)))
_ROUND = 25  # studies of one setting at a time, so that a stopped run has some of every setting in its part


@dataclass(frozen=True)
class Cell:
    """`method` is "score" or "refit" at the maximum-likelihood fit, "observations" likewise, or "nuts" for `fit()`."""

    setting: Setting
    studies: int
    method: str = "score"
    replicates: int = 199

    @property
    def path(self) -> Path:
        return RESULTS / f"{self.setting}-{self.method}-{self.replicates}.jsonl"

    def read(self) -> dict[int, dict[str, float]]:
        """The finished studies' p-values. A line that an interruption cut short does not count."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        found = dict(json.loads(line) for line in lines if line.endswith("}]"))
        return {study: each for study, each in found.items() if study < self.studies}


def _sized(setting: Setting, studies: int) -> Cell:
    return Cell(setting, studies, replicates=199 if setting.subjects < 300 else 119)


PARTS = {
    "targets": [Cell(Setting("gaussian", False, 100, truth), 400) for truth in (*TRUTHS, "mild_bimodal")],
    "false_alarms": [_sized(Setting(*model, size), 400) for model in MODELS for size in (30, 100, 300)],
    "more_studies": [
        Cell(Setting("gaussian", False, 100), 1200),
        *(_sized(Setting("bernoulli", slope, 300), 800) for slope in (False, True)),
    ],
    "nuts": [Cell(Setting("joint", True, 100), 100, "nuts")],
    "refit": [
        Cell(Setting(family, False, 100, truth), 50, method, 119)
        for family, truth, method in product(("gaussian", "poisson"), TRUTHS, ("score", "refit"))
    ],
    "other_faults": [
        Cell(Setting(family, True, 100, truth), 50, method)
        for family, truth in product(("gaussian", "joint"), ("wrong_trend", "omitted_covariate"))
        for method in ("score", "observations")
    ],
    "observations": [
        Cell(Setting(family, True, 100), 400 if family == "bernoulli" else 100, "observations") for family in PARAMETERS
    ],
    "power": [
        _sized(Setting(family, slope, size, truth), 400 if (family, slope, size) == ("gaussian", False, 100) else 25)
        for (family, slope), size, truth in product(MODELS, (30, 100, 300), TRUTHS)
    ],
}


def check(cell: Cell, study: int) -> Check:
    """Cells of one setting see the same data, whatever their methods."""
    rng = np.random.default_rng([zlib.crc32(str(cell.setting).encode()), study])
    if cell.method == "nuts":
        fit = build(cell.setting, rng).fit(chains=2, draws=400, tune=250, cores=1, random_seed=rng, progressbar=False)
        return fit.check_random_effects(replicates=cell.replicates, cores=1, random_seed=rng, progressbar=False)
    options = {"baseline": "weibull", "hazard_nodes": 2} if cell.setting.family == "joint" else {}
    problem = build(cell.setting, rng, **options)._problem
    best = maximise(problem, rule_for(problem.likelihood, "rough"))
    arguments = problem, best.theta, best.draws(rng, cell.replicates), rng, Workers(cores=1)
    if cell.method == "observations":
        return check_observations(*arguments)
    return check_random_effects(*arguments, method=cell.method)


def p_values(result: Check) -> dict[str, float]:
    return {f"{name} {label}": p for (name, label), p in result.p_values.items()} | {"overall": result.p_value}


def waiting(cells: list[Cell]) -> Iterator[tuple[Cell, int]]:
    for first, cell in product(range(0, max(cell.studies for cell in cells), _ROUND), cells):
        done = cell.read()
        yield from ((cell, study) for study in range(first, min(first + _ROUND, cell.studies)) if study not in done)


def study_line(task: tuple[Cell, int]) -> str:
    """A study whose check was refused is recorded with no p-values, and the tables count it."""
    warnings.simplefilter("ignore", bj.ConvergenceWarning)
    try:
        found = p_values(check(*task))
    except bj.ConvergenceError:
        found = {}
    return json.dumps([task[1], found])


def run(cells: list[Cell], executor: Any = None) -> None:
    """`executor` is a Dask client or a `concurrent.futures.Executor`. Without one, studies run one at a time."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    tasks = list(waiting(cells))
    for (cell, _), line in zip(tasks, parallel.run(study_line, tasks, executor, cores=1), strict=True):
        with cell.path.open("a") as file:
            file.write("\n" + line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["run", "tables"])
    parser.add_argument("parts", nargs="*", choices=list(PARTS), help="by default, all")
    parser.add_argument("--processes", type=int, default=1, help="run on a local Dask cluster of this many")
    arguments = parser.parse_args()
    client = None
    if arguments.processes > 1:
        from distributed import Client

        client = Client(n_workers=arguments.processes, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    for part in arguments.parts or PARTS:
        print(f"\n{part}\n", flush=True)
        if arguments.command == "run":
            run(PARTS[part], client)
        else:
            from calibration_tables import table

            print(table(part, PARTS[part]))


if __name__ == "__main__":
    main()
