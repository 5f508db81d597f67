"""Coverage of 95% intervals, and false alarms of both checks, in true models of event histories.

    python benchmarks/calibration_histories.py run [STUDY ...]    # stop and resume at will
    python benchmarks/calibration_histories.py table [STUDY ...]

The studies are those of tests/events/studies.py and untidy.py. See docs/calibration.md.
"""

import argparse
import json
import sys
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import bayesjm as bj

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from events import studies, untidy  # noqa: E402

STUDIES = studies.STUDIES | untidy.STUDIES
RESULTS = ROOT / "results" / "calibration"
SUBJECTS = 150


def one_study(name: str, number: int, replicates: int) -> dict:
    """For each parameter, whether its interval holds the truth and its error in SDs; and the checks' p-values."""
    study = STUDIES[name](SUBJECTS, [number, 2024])
    quiet = {"cores": 1, "random_seed": number, "progressbar": False}
    fit = study.model().fit(chains=2, draws=500, tune=300, **quiet)
    truth = pd.Series(studies.MARKER_TRUTH | study.truth)
    summary = fit.summary().loc[truth.index]
    terms = [": ".join(key) for key in truth.index]
    if study.curve:
        draws = np.log(fit.hazard_ratio(list(study.curve), summary=False).values.reshape(-1, len(study.curve)))
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        curve = pd.DataFrame({"mean": draws.mean(axis=0), "sd": draws.std(axis=0), "lower": lower, "upper": upper})
        summary = pd.concat([summary, curve], ignore_index=True)
        truth = pd.Series([*truth, *study.curve.values()])
        terms += [f"log hazard ratio at {time:g}" for time in study.curve]
    checks = {"effects": fit.check_random_effects, "observations": fit.check_observations}
    try:
        p_values = {kind: check(replicates=replicates, **quiet).p_value for kind, check in checks.items()}
    except bj.ConvergenceError:
        p_values = dict.fromkeys(checks)
    return {
        "study": number,
        "covered": dict(zip(terms, truth.between(summary["lower"], summary["upper"]).tolist(), strict=True)),
        "error": dict(zip(terms, (summary["mean"] - truth) / summary["sd"], strict=True)),
        "p": p_values,
    }


def finished(name: str) -> list[dict]:
    path = RESULTS / f"histories-{name}.jsonl"
    lines = path.read_text().splitlines() if path.exists() else []
    return [json.loads(line) for line in lines if line.endswith("}}")]


def run(names: list[str], count: int, replicates: int) -> None:
    """One study of each kind in turn, so that a stopped run has some of every kind."""
    RESULTS.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore", bj.ConvergenceWarning)
    done = {(each["study"], name) for name in names for each in finished(name)}
    for number, name in sorted(set(product(range(count), names)) - done):
        found = one_study(name, number, replicates)
        with (RESULTS / f"histories-{name}.jsonl").open("a") as file:
            file.write("\n" + json.dumps(found))


def table(name: str) -> str:
    done = finished(name)
    covered, error, p = (pd.DataFrame([each[key] for each in done]).dropna() for key in ("covered", "error", "p"))
    terms = pd.DataFrame({"coverage": covered.astype(float).mean(), "mean error in SDs": error.mean()})
    alarms = ", ".join(f"{kind} {rate:.2f}" for kind, rate in (p <= 0.05).mean().items())
    return f"{name}: {len(done)} studies\n{terms.round(2)}\nFalse alarms in the {len(p)} not refused: {alarms}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["run", "table"])
    parser.add_argument("names", nargs="*", choices=list(STUDIES), help="by default, all")
    parser.add_argument("--studies", type=int, default=100)
    parser.add_argument("--replicates", type=int, default=199)
    arguments = parser.parse_args()
    names = arguments.names or list(STUDIES)
    if arguments.command == "run":
        run(names, arguments.studies, arguments.replicates)
    else:
        print(*map(table, names), sep="\n")


if __name__ == "__main__":
    main()
