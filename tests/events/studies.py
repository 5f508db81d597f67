"""Simulated studies with event histories. They share no code with the package, and benchmarks/ uses them too.

In each, the marker is y = 0.5 + b0 + (0.1 + b1) t + noise, measured every half unit of time until follow-up ends.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import oracle
import pandas as pd

import bayesjm as bj

MARKER = "y ~ t + (1 + t | id)"
VISIT_TIMES = np.arange(0, 6, 0.5)[None]
MARKER_TRUTH = {("y", "Intercept"): 0.5, ("y", "t"): 0.1}


@dataclass
class Study:
    events: list
    visits: pd.DataFrame
    truth: dict
    b: np.ndarray
    marker: str | bj.Marker = MARKER
    options: dict = field(default_factory=dict)
    curve: dict = field(default_factory=dict)  # the true log hazard ratio of the one association, at some times

    def model(self, **options):
        return bj.joint(self.marker, self.events, self.visits, time="t", **self.options | options)


class People:
    """Arrays are (subject, 1), so that they broadcast against times."""

    def __init__(self, size, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.size = size
        self.b = rng.normal(size=(size, 2)) * [0.8, 0.25]
        self.x = rng.normal(size=(size, 1))
        self.censoring = rng.uniform(3, 6, size)

    def value(self, t):
        return 0.5 + self.b[:, :1] + (0.1 + self.b[:, 1:]) * t

    def visits(self, stop, sigma=0.4):
        return oracle.long_table(VISIT_TIMES, stop, y=self.rng.normal(self.value(VISIT_TIMES), sigma))

    def table(self, **columns):
        return pd.DataFrame({"id": range(self.size), "x": self.x[:, 0]} | columns)


def changing(size, seed):
    """The value's association fades, and a subject whose readings vary more has a higher hazard."""
    people = People(size, seed)
    scale = people.rng.normal(0, 0.4, (size, 1))
    hazard = [lambda t: -2.3 + 0.4 * people.x + (1 - 0.2 * t) * people.value(t) + scale]
    stop, status = oracle.event_times(people.rng, hazard, people.censoring)
    association = [bj.Association("value", by="t"), "variability"]
    event = bj.Event("Surv(stop, death) ~ x", people.table(stop=stop, death=status), association=association)
    terms = {"x": 0.4, "value(y)": 1, "value(y):t": -0.2, "variability(y)": 1}
    truth = {("death", term): value for term, value in terms.items()}
    marker = bj.Marker(MARKER, sigma="~ (1 | id)")
    return Study([event], people.visits(stop, 0.4 * np.exp(scale)), truth, np.hstack([people.b, scale]), marker)


def _with_association(people, association, reading, truth):
    """`reading` gives the association's part of the log hazard."""
    stop, status = oracle.event_times(people.rng, [lambda t: -2.3 + 0.4 * people.x + reading(t)], people.censoring)
    event = bj.Event("Surv(stop, death) ~ x", people.table(stop=stop, death=status), association=association)
    truth = {("death", term): value for term, value in ({"x": 0.4} | truth).items()}
    return Study([event], people.visits(stop), truth, people.b)


def window(size, seed):
    """The hazard reads the area under the last two years of the trajectory."""
    people = People(size, seed)

    def reading(t):
        start = np.maximum(t - 2, 0)
        return 0.4 * (t - start) * people.value((start + t) / 2)

    return _with_association(people, bj.Association("area", window=2), reading, {"area(y, window=2)": 0.4})


def spline(size, seed):
    """The value's association fades along a curve that the fitted spline can only come near."""
    people = People(size, seed)

    def alpha(t):
        return 0.3 + 0.9 * np.exp(-t / 2.5)

    study = _with_association(people, bj.Association("value", by="ns(t, 2)"), lambda t: alpha(t) * people.value(t), {})
    return replace(study, curve={time: alpha(time) for time in (1.0, 2.5, 4.0)})


def step(size, seed, origin=0):
    """The value's association falls after 2.25 years. `origin` is what the caller will add to every time."""
    people = People(size, seed)
    by = f"I(t > {origin + 2.25})"

    def reading(t):
        return (1 - 0.6 * (t > 2.25)) * people.value(t)

    return _with_association(people, bj.Association("value", by=by), reading, {"value(y)": 1, f"value(y):{by}": -0.6})


def start_stop(size, seed):
    """Some subjects begin a treatment between two visits, and half of them are away, and not at risk, for a time."""
    people = People(size, seed)
    rng = people.rng
    begins = rng.exponential(4, (size, 1))
    leaves = np.where(rng.random((size, 1)) < 0.5, rng.uniform(0.3, 2, (size, 1)), np.inf)
    returns = leaves + rng.uniform(0.2, 1, (size, 1))

    def log_hazard(t):
        away = (leaves < t) & (t <= returns)
        return -2.2 + 0.4 * people.x - 0.6 * (t > begins) + 0.8 * people.value(t) - 100 * away

    stop, status = oracle.event_times(rng, [log_hazard], people.censoring)
    rows = []
    for i in range(size):
        cuts = sorted(t for t in (0, begins[i, 0], leaves[i, 0], returns[i, 0], stop[i]) if t <= stop[i])
        own = [(lo, hi) for lo, hi in zip(cuts, cuts[1:], strict=False) if not leaves[i] <= lo < returns[i]]
        rows += [(i, lo, hi, int(status[i] and hi == own[-1][1]), int(lo >= begins[i, 0])) for lo, hi in own]
        stop[i] = own[-1][1]
    table = pd.DataFrame(rows, columns=["id", "start", "stop", "death", "treated"]).merge(people.table())
    truth = {("death", "x"): 0.4, ("death", "treated"): -0.6, ("death", "value(y)"): 0.8}
    return Study([bj.Event("Surv(start, stop, death) ~ x + treated", table)], people.visits(stop), truth, people.b)


def _examined(people, examinations, exact_share=0.0, fatal=False):
    """Follow-up ends with the last examination before censoring. After a `fatal` event there are no visits."""
    examinations = np.where(examinations <= people.censoring[:, None], examinations, np.nan)
    last = np.nanmax(examinations, axis=1)
    time, failed = oracle.event_times(people.rng, [lambda t: -2.2 + 0.4 * people.x + 0.8 * people.value(t)], last)
    left = np.where(failed, np.nanmax(np.where(examinations < time[:, None], examinations, 0), axis=1), last)
    right = np.where(failed, np.where(examinations >= time[:, None], examinations, np.inf).min(axis=1), np.nan)
    exact = (failed > 0) & (people.rng.random(people.size) < exact_share)
    left[exact] = right[exact] = time[exact]
    event = bj.Event('Surv(left, right, type="interval2") ~ x', people.table(left=left, right=right), name="onset")
    truth = {("onset", "x"): 0.4, ("onset", "value(y)"): 0.8}
    return Study([event], people.visits(time if fatal else np.fmax(left, right)), truth, people.b)


def found_at_visits(size, seed):
    """A fifth of the events have exact times, and the others are found at the next visit."""
    return _examined(People(size, seed), VISIT_TIMES, exact_share=0.2)


def whole_years(size, seed):
    """Only the year of death is known."""
    return _examined(People(size, seed), np.arange(7.0)[None], fatal=True)


def own_examinations(size, seed):
    """They have nothing to do with the visits."""
    people = People(size, seed)
    gaps = people.rng.uniform(0.3, 1.7, (size, 20))
    return _examined(people, np.cumsum(gaps, axis=1) - gaps)


def _next_event(rng, log_hazard, start, end):
    """By inversion on a fine grid. It is infinite if there is none by the end."""
    edges = start[:, None] + np.maximum(end - start, 0)[:, None] * np.linspace(0, 1, 401) ** 2
    masses = np.exp(log_hazard((edges[:, 1:] + edges[:, :-1]) / 2 + 1e-12)) * np.diff(edges)
    gathered = np.pad(np.cumsum(masses, axis=1), [(0, 0), (1, 0)])
    return np.array([np.interp(rng.exponential(), *own, right=np.inf) for own in zip(gathered, edges, strict=True)])


def own_terms(size, seed):
    """Two competing events. The rare one has a Weibull baseline, no covariate and the marker's slope."""
    people = People(size, seed)
    hazards = [
        lambda t: -2.2 + 0.4 * people.x + 0.8 * people.value(t),
        lambda t: -3.5 + np.log(1.5 * t**0.5) - 2 * (0.1 + people.b[:, 1:]),
    ]
    stop, cause = oracle.event_times(people.rng, hazards, people.censoring)
    table = people.table(stop=stop, status=np.array(["alive", "dead", "moved"])[cause])
    events = [
        bj.Event("Surv(stop, status == 'dead') ~ x", table, name="death"),
        bj.Event("Surv(stop, status == 'moved') ~ 1", table, name="move", association="slope", baseline="weibull"),
    ]
    truth = {("death", "x"): 0.4, ("death", "value(y)"): 0.8, ("move", "slope(y)"): -2, ("move", "shape"): 1.5}
    return Study(events, people.visits(stop), truth, people.b)


def _admissions(people, log_hazard, stop, stay):
    """`log_hazard` takes the time and the last discharge. Nobody is at risk during a stay in hospital."""
    rows = []
    now = np.zeros(people.size)
    while (now < stop).any():
        time = _next_event(people.rng, lambda t, now=now: log_hazard(t, now[:, None]), now, stop)
        own = people.table(start=now, stop=np.minimum(time, stop), admitted=np.isfinite(time).astype(int))
        rows.append(own[now < stop])
        now = np.minimum(time + stay * people.rng.exponential(size=people.size), stop)
    return pd.concat(rows, ignore_index=True)


def recurrent(size, seed):
    """Admissions, whose frailty also raises the hazard of death."""
    people = People(size, seed)
    frailty = people.rng.normal(0, 0.6, (size, 1))
    fatal = [lambda t: -2.6 + 0.4 * people.x + 0.8 * people.value(t) + frailty]
    stop, status = oracle.event_times(people.rng, fatal, people.censoring)
    rows = _admissions(people, lambda t, _: -0.8 - 0.3 * people.x + 0.4 * people.value(t) + frailty, stop, stay=0.05)
    events = [
        bj.Event("Surv(start, stop, admitted) ~ x + (1 | id)", rows, recurrent=True),
        bj.Event("Surv(stop, death) ~ x", people.table(stop=stop, death=status), association={"admitted": "shared"}),
    ]
    truth = {("admitted", "x"): -0.3, ("admitted", "value(y)"): 0.4, ("id", "sd(admitted: Intercept)"): 0.6}
    truth |= {("death", "x"): 0.4, ("death", "value(y)"): 0.8, ("death", "shared(admitted: Intercept)"): 1}
    return Study(events, people.visits(stop), truth, np.hstack([people.b, frailty]), options={"correlated": False})


def gap_time(size, seed):
    """Admissions alone, with a Weibull hazard since the last one. The frailty correlates with the marker's level."""
    people = People(size, seed)
    frailty = 0.6 * (0.5 * people.b[:, :1] / 0.8 + np.sqrt(0.75) * people.rng.normal(size=(size, 1)))

    def log_hazard(t, last):
        return -0.5 + np.log(1.4 * (t - last) ** 0.4) - 0.3 * people.x + frailty

    rows = _admissions(people, log_hazard, people.censoring, stay=0)
    options = {"recurrent": True, "timescale": "gap", "baseline": "weibull", "association": "none"}
    event = bj.Event("Surv(start, stop, admitted) ~ x + (1 | id)", rows, **options)
    truth = {("admitted", "x"): -0.3, ("admitted", "shape"): 1.4, ("admitted", "Intercept"): -0.5}
    truth |= {("id", "sd(admitted: Intercept)"): 0.6, ("id", "corr(Intercept, admitted: Intercept)"): 0.5}
    return Study([event], people.visits(people.censoring), truth, np.hstack([people.b, frailty]))


# For each transition: the log baseline hazard, and the coefficients of x and of the marker
TRANSITIONS = {
    ("well", "ill"): (-1.5, 0.4, 0.6),
    ("well", "dead"): (-3, 0, 0.5),
    ("ill", "well"): (-0.5, 0, -0.4),
    ("ill", "dead"): (-2, 0.3, 0.7),
}


def states(size, seed):
    """Illness and death, with recovery. A tenth of the subjects are ill at first."""
    people = People(size, seed)
    state = np.where(people.rng.random(size) < 0.1, "ill", "well")
    now = np.zeros(size)
    followed = np.ones(size, bool)
    rows = []
    while followed.any():
        stop = people.censoring
        to = np.full(size, "none")
        for (old, new), (level, gamma, alpha) in TRANSITIONS.items():

            def log_hazard(t, level=level, gamma=gamma, alpha=alpha):
                return level + gamma * people.x + alpha * people.value(t)

            time = np.where(state == old, _next_event(people.rng, log_hazard, now, people.censoring), np.inf)
            to = np.where(time < stop, new, to)
            stop = np.minimum(time, stop)
        rows.append(people.table(start=now, stop=stop, to=to, **{"from": state})[followed])
        followed = followed & np.isin(to, ["well", "ill"])
        state = to
        now = stop
    stays = pd.concat(rows, ignore_index=True)
    truth = {
        (" -> ".join(pair), term): value
        for pair, (_, *values) in TRANSITIONS.items()
        for term, value in zip(["x", "value(y)"], values, strict=True)
    }
    event = bj.Event("Surv(start, stop, to) ~ x", stays, state="from", censored="none")
    return Study([event], people.visits(stays.groupby("id").stop.max().to_numpy()), truth, people.b)


INTERVALS = found_at_visits, whole_years, own_examinations
ASSOCIATIONS = changing, window, spline, step
STUDIES = {
    each.__name__: each for each in (*ASSOCIATIONS, start_stop, *INTERVALS, own_terms, recurrent, gap_time, states)
}
