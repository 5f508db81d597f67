"""Studies in which the next visit depends on the readings so far. The mixed model's likelihood is right in all of them.

A reading is a marker's value on a scale with a mean near 0 and an SD near 1.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

END = 3.5  # of a subject's planned visits
STEP = 0.7  # between planned visits


@dataclass(frozen=True)
class Readings:
    """Each is (subject,)."""

    first: np.ndarray
    previous: np.ndarray
    last: np.ndarray


def _leave(chance: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return np.where(rng.random(len(chance)) < chance, np.inf, STEP)


# The time to each subject's next visit, which is infinite for a dropout.
RULES: dict[str, Callable[[Readings, np.random.Generator], np.ndarray]] = {
    "complete": lambda r, rng: np.full(len(r.last), STEP),
    "missed": lambda r, rng: STEP * rng.geometric(0.75, len(r.last)),
    "dropout": lambda r, rng: _leave(expit(-2 + 2 * r.last), rng),
    "threshold": lambda r, rng: _leave(r.last > 0.9, rng),
    "gaps": lambda r, rng: STEP * rng.geometric(expit(1 - 1.5 * r.first.clip(-4, 4))),
    "irregular": lambda r, rng: STEP * np.exp(-0.5 * r.last.clip(-2, 2)) * rng.gamma(4, 1 / 4, len(r.last)),
    "worsening": lambda r, rng: _leave(expit(-2 + 2 * (r.last - r.previous)), rng),
    "recall": lambda r, rng: np.where(r.last > 0.5, 0.3, 1.0) * rng.uniform(0.85, 1.15, len(r.last)),
    # Irregular gaps, with dropout at either extreme
    "extremes": lambda r, rng: _leave(expit(-3.5 + 2 * np.abs(r.last)), rng) * rng.gamma(6, 1 / 6, len(r.last)),
}
RULES["censoring"] = RULES["dropout"]  # in a joint model, where leaving also ends the follow-up for the event
RULES["second_marker"] = RULES["complete"]  # a second marker is measured mostly when the first is high


def follow(
    rule: str,
    subjects: int,
    respond: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """The (subject, visit) times, infinite after the last visit, and responses.

    `respond` draws every subject's response at the given times, and returns it with its reading.
    """
    time = np.zeros(subjects)
    times, responses, readings = [], [], []
    while np.isfinite(time).any():
        response, reading = respond(np.minimum(time, END))
        times.append(time)
        responses.append(response)
        readings.append(reading)
        time = (time + RULES[rule](Readings(readings[0], readings[-2:][0], reading), rng)).round(6)
        time[time > END] = np.inf
    return np.column_stack(times), np.column_stack(responses)
