"""One marker's measurements along an axis of time, and the model's curves along it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayesjm.inference.posterior import Posterior, summarise
from bayesjm.labels import few
from bayesjm.prediction.markers import predict
from bayesjm.prediction.predict import target_label
from bayesjm.prediction.predictor import has_marginal_mean
from bayesjm.summaries.grid import covariates, grid, is_factor, read_at, text

_AXIS = " axis"  # no column of a user's has a space at its start
_POINTS = 25
_BINS = 12
_GROUPS = 6
_PROFILES = 300  # a group's mean curve is averaged over so many subjects' covariates
_DRAWS = 200  # and at so many draws


def spread(count: int, most: int) -> np.ndarray:
    """At most so many evenly spaced positions, with the first and the last."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).round().astype(int))


def binned(x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """The mean of y and its standard error at each x or, if there are many, in bins of about equal counts."""
    values, position, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(values) > _BINS:  # ties stay together, and each bin is filled before the next is begun
        total = np.cumsum(counts)
        size = len(x) / min(_BINS, len(x) // 40 + 2)
        ends = [0]
        while len(x) - ends[-1] >= 1.5 * size:
            ends.append(total[np.searchsorted(total, ends[-1] + size)])
        position = np.searchsorted([end for end in ends if len(x) - end > size / 4], total)[position]
    groups = pd.DataFrame({"x": x, "y": y}).groupby(position)
    return groups.mean().assign(se=groups["y"].sem())


class Timeline:
    """`cohort` has the marker's measurements in order of `x`. Categories of time stand at 0, 1, 2, ..."""

    def __init__(self, fit: Posterior, k: int, time: str | None) -> None:
        self.fit = fit
        self.k = k
        self.marker = fit.spec.markers[k]
        visit = np.flatnonzero(~np.isnan(fit.cohort.y[:, k]))
        cohort = fit.cohort.keep_visits(visit)
        self.time = self._choose(time)
        if self.time is None:
            column = pd.Series(cohort.source).groupby(cohort.subject).rank()
        else:
            column = cohort.visits[self.time]
        self.categories = list(column.cat.categories) if isinstance(column.dtype, pd.CategoricalDtype) else None
        x = (column.cat.codes if self.categories else column).to_numpy(float)
        order = np.lexsort([x, cohort.subject])
        self.visit = visit[order]
        self.x = x[order]
        cohort = cohort.keep_visits(order)
        self.cohort = replace(cohort, visits=cohort.visits.assign(**{_AXIS: self.x}))
        self.y = cohort.y[:, k] / cohort.trials[:, k]
        self.measured = np.unique(cohort.subject)
        self.label = self.time or "visit, in the order of the data"

    def _choose(self, time: str | None) -> str | None:
        spec = self.fit.spec
        visits = self.fit.cohort.visits
        own = [name for name in covariates(self.marker) if name in visits]
        if time is not None and time not in (*own, spec.time):
            known = few(own) if own else "none"
            raise ValueError(
                f"time={time!r} is not one of the covariates of {self.marker.name} that change within subjects: "
                f"{known}. To use another column, build the model with time=."
            )
        if time or spec.time:
            return time or spec.time
        slopes = [name for name in own if any(name in design.variables for design in self.marker.random)]
        fixed = [name for name in own if name in self.marker.fixed.variables]
        candidates = slopes or [name for name in fixed if visits[name].dtype == float] or fixed
        if len(candidates) > 1:
            raise ValueError(f"Say which of {few(candidates)} is time, with time=.")
        return candidates[0] if candidates else None

    def groups(self, by: str | None) -> tuple[str | None, pd.Categorical]:
        """The column that groups subjects, and each one's group. A number with many values is cut into thirds."""
        subjects = self.cohort.subjects
        event = self.fit.spec.event
        if by is None:
            parts = self.marker.fixed, *((event.covariates, event.strata) if event else ())
            names = [name for part in parts if part for name in part.variables]
            by = next((name for name in names if name in subjects and 1 < subjects[name].nunique() <= _GROUPS), None)
        if by is None:
            return None, pd.Categorical(np.full(len(subjects), ""))
        if by not in subjects:
            known = few(list(subjects), 12) if len(subjects.columns) else "none"
            raise ValueError(f"by={by!r} is not one of the model's covariates that are fixed within subjects: {known}.")
        values = subjects[by]
        if values.nunique() > _GROUPS and values.dtype == float:
            thirds = pd.qcut(values, 3, duplicates="drop").array
            return by, thirds.rename_categories([f"{c.left:.3g} to {c.right:.3g}" for c in thirds.categories])
        if values.nunique() > 2 * _GROUPS:
            raise ValueError(f"{by!r} has {values.nunique()} levels, and a plot can show {2 * _GROUPS}.")
        return by, pd.Categorical(values).remove_unused_categories()

    def points(self, x: np.ndarray) -> np.ndarray:
        """Where to evaluate a curve that spans these times."""
        steps = self.time is None or self.categories or is_factor(self.marker, self.time)
        seen = np.unique(x)
        return seen[spread(len(seen), 50)] if steps or len(seen) == 1 else np.linspace(seen[0], seen[-1], _POINTS)

    def group_curve(self, subject: np.ndarray) -> tuple[str, pd.DataFrame]:
        """The target, and its mean over these subjects' covariates: marginal where that exists, or else at b = 0."""
        target = "marginal" if has_marginal_mean(self.fit.spec, self.k) else "zero"
        x = self.points(self.x[np.isin(self.cohort.subject, subject)])
        # Equal steps through the subjects, sorted by their covariates, stand for them better than a sample would.
        profiles = self.cohort.subjects.take(subject).reset_index(drop=True)
        names = [name for name in covariates(self.marker) if name in profiles]
        subject = subject[profiles.sort_values(names).index] if names else subject
        count = min(len(subject), _PROFILES)
        subject = subject[((np.arange(count) + 0.5) * len(subject) / count).astype(int)]
        frame = self._frame(np.repeat(subject, len(x)), np.tile(x, count))
        distinct = frame.groupby(list(frame), observed=True, dropna=False).size().reset_index(name=" count")
        draws = np.asarray(self._predict(distinct, target, summary=False)).reshape(-1, len(distinct))
        weights = (distinct[_AXIS].to_numpy()[:, None] == x) * distinct[[" count"]].to_numpy() / count
        return target_label(self.fit.spec, target), summarise(draws @ weights).assign(x=x)

    def subject_curves(self, i: int) -> dict[str, pd.DataFrame]:
        """A subject's own curve and that at b = 0, to their last visit or to the end of their follow-up."""
        own = self.x[self.cohort.subject == i]
        joint = self.fit.spec.event and self.time == self.fit.spec.time
        x = self.points(np.append(own, self.cohort.stop[i]) if joint else own)
        frame = self._frame(np.full(len(x), i), x).assign(**{self.fit.spec.group: self.cohort.ids[i]})
        return {target: self._predict(frame, target, 1000).assign(x=x) for target in ("subject", "zero")}

    def typical_curves(
        self, by: str | None, at: Mapping[str, Any] | None
    ) -> tuple[str, list[tuple[str, pd.DataFrame, pd.DataFrame]]]:
        """Where the other covariates are held, and for each group its label and its curves at b = 0 and on average."""
        given = read_at([self.marker], at)
        own = covariates(self.marker)
        if by is not None and by not in own:
            raise ValueError(f"by={by!r} is not a covariate of {self.marker.name}, which has {few(own, 12)}.")
        if self.time in given:
            raise ValueError(f"{self.time!r} is the horizontal axis, so leave it out of at=.")
        if by is None and all(len(values) == 1 for values in given.values()):
            by = self.groups(None)[0]
        if by in own and by not in given:
            values = self.cohort.subjects.get(by)
            levels = self.groups(by)[1].categories
            many = values.nunique() > len(levels)
            given[str(by)] = list(values.quantile([1 / 6, 1 / 2, 5 / 6]) if many else levels)
        x = self.points(self.x)
        names = [name for name, values in given.items() if len(values) > 1]
        frame, held = grid(self.fit, self.k, given | {self.time or _AXIS: list(self._times(x))})
        held = ", ".join(filter(None, [*(f"{n}={text(v[0])}" for n, v in given.items() if n not in names), held]))
        tables = [
            self._predict(frame, target, 1000).assign(x=np.resize(x, len(frame))) for target in ("zero", "marginal")
        ]
        curves = []
        for lo in range(0, len(frame), len(x)):
            label = ", ".join(f"{name} = {text(frame[name].iloc[lo])}" for name in names)
            curves.append((label, tables[0][lo : lo + len(x)], tables[1][lo : lo + len(x)]))
        return held, curves

    def _times(self, x: np.ndarray) -> Any:
        return pd.Categorical.from_codes(x.astype(int), self.categories) if self.categories else x

    def _frame(self, subject: np.ndarray, x: np.ndarray) -> pd.DataFrame:
        """Covariates that change hold their last value."""
        frame = self.cohort.at(subject, _AXIS, x)
        groupings = [name for cluster in self.marker.clusters for name in cluster.variables]
        frame = frame.assign(**{self.time: self._times(x)}) if self.time else frame
        return frame[list(dict.fromkeys([_AXIS, *covariates(self.marker), *groupings]))]

    def _predict(self, frame: pd.DataFrame, target: str, draws: int = _DRAWS, summary: bool = True) -> Any:
        name = self.marker.name
        return predict(self.fit, frame, random_effects=target, marker=name, draws=draws, summary=summary, random_seed=0)
