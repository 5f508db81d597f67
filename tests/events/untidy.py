"""The studies of `studies`, as a real one would record them.

The marker lies near 140, time is the calendar year or age, and subjects leave because of their last reading.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from events import studies

LEVEL = 140
CALENDAR = 2010
AGE = 60
_NO_EVENT = {"death": 0, "admitted": 0, "status": "alive", "to": "none"}  # for each column of statuses


def _leaving_times(visits, size, rng):
    """From the second year on, six in ten leave soon after a yearly reading above 1.3."""
    reasons = visits[visits.t.isin([2, 3, 4]) & (visits.y > 1.3) & (rng.random(len(visits)) < 0.6)]
    return reasons.groupby("id").t.min().reindex(range(size), fill_value=np.inf) + rng.uniform(0.01, 0.45, size)


def _between(table, entry, leaving):
    """An event's table, for those who are still at risk at their entry."""
    entry, leaving = (each[table.id].to_numpy() for each in (entry, leaving))
    if "left" in table:  # the last examination is that of the last reading
        unseen = table.right.fillna(table.left) > np.floor(leaving)
        return table.assign(
            entry=entry, left=table.left.mask(unseen, np.floor(leaving)), right=table.right.mask(unseen)
        )
    statuses = {name: table[name].mask(table.stop > leaving, no) for name, no in _NO_EVENT.items() if name in table}
    start = np.maximum(table.get("start", 0), entry)
    table = table.assign(**statuses, **{"start" if "start" in table else "entry": start})
    return table.assign(stop=np.minimum(table.stop, leaving))[start < np.minimum(table.stop, leaving)]


def _from(origin, table):
    return table.assign(
        **{name: table[name] + origin for name in table.filter(["t", "entry", "start", "stop", "left", "right"])}
    )


def untidy(simulate, origin, size, seed):
    """With age as time, three in four enter up to two years late, if they live so long."""
    study = simulate(size, seed)
    rng = np.random.default_rng([*np.ravel(seed), 1])
    leaving = _leaving_times(study.visits, size, rng)
    entry = pd.Series(rng.uniform(-2 / 3, 2, size).clip(0) * (origin == AGE))
    tables = [_between(event.data, entry, leaving) for event in study.events]
    followed = set.intersection(*(set(table.id) for table in tables))
    visits = study.visits[study.visits.id.isin(followed)]
    end = pd.concat(tables).groupby("id").max(numeric_only=True).filter(["stop", "left", "right"]).max(axis=1)
    visits = visits[visits.t.between(entry[visits.id].to_numpy(), end[visits.id].to_numpy())]
    events = []
    for event, table in zip(study.events, tables, strict=True):
        formula = event.formula if "start" in table else event.formula.replace("Surv(", "Surv(entry, ")
        events.append(replace(event, formula=formula, data=_from(origin, table[table.id.isin(followed)])))
    truth = {key: value for key, value in study.truth.items() if not key[1].startswith("corr(Intercept")}
    truth["y", "Intercept"] = LEVEL + 0.5 - 0.1 * origin
    return replace(
        study,
        events=events,
        visits=_from(origin, visits).assign(y=visits.y + LEVEL),
        truth=truth,
        curve={origin + time: alpha for time, alpha in study.curve.items()},
        b=study.b[sorted(followed)],
    )


_ORIGINS = {
    "window": (studies.window, AGE),
    "spline": (studies.spline, CALENDAR),
    "step": (partial(studies.step, origin=AGE), AGE),
    "start_stop": (studies.start_stop, CALENDAR),
    "found_at_visits": (studies.found_at_visits, CALENDAR),
    "own_terms": (studies.own_terms, CALENDAR),
    "recurrent": (studies.recurrent, AGE),
    "gap_time": (studies.gap_time, CALENDAR),
    "states": (studies.states, CALENDAR),
}
STUDIES = {f"untidy_{name}": partial(untidy, *own) for name, own in _ORIGINS.items()}
