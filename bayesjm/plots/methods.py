"""The methods that this package gives a fit."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from bayesjm.inference.posterior import tidy
from bayesjm.parallel import Seed
from bayesjm.plots import curves
from bayesjm.plots import effects as effect_plots
from bayesjm.plots.residuals import residuals
from bayesjm.prediction.predict import require_choice
from bayesjm.prediction.predictor import choose_markers
from bayesjm.summaries import views
from bayesjm.summaries.methods import Summaries
from bayesjm.summaries.residuals import MARKER_KINDS
from bayesjm.summaries.shrinkage import shrinkage_table
from bayesjm.summaries.timeline import Timeline


class Plots(Summaries):
    """Drawings of results."""

    def plot_trajectories(self, by: str | None = None, *, marker: str | None = None, time: str | None = None) -> Figure:
        """Subjects' measurements over time by group, with the observed mean and the fitted population mean.

        The fitted mean is averaged over b and over the covariates of the group's subjects.

        Parameters
        ----------
        by
            A covariate that is fixed within subjects; a continuous one is cut into thirds. By default, the model's
            first with at most six values.
        marker
            By default all, a row for each.
        time
            The horizontal axis. By default the model's time, or else the variable of the random slope, or else the
            only numeric covariate that changes within subjects.
        """
        panels = []
        for timeline in self._timelines(marker, time):
            name, group = timeline.groups(by)
            members = {level: timeline.measured[group[timeline.measured] == level] for level in group.categories}
            groups = [(curves.group_title(name, g), s, *timeline.group_curve(s)) for g, s in members.items() if len(s)]
            panels.append((timeline, groups))
        return curves.trajectories(panels)

    def plot_subjects(
        self,
        ids: Any = None,
        *,
        count: int = 12,
        marker: str | None = None,
        time: str | None = None,
        show_ids: bool = True,
    ) -> Figure:
        """Observed against fitted, a panel for each subject, with the curve at b = 0 and the end of follow-up.

        Parameters
        ----------
        ids, count
            The subjects. By default `count` of them, from the lowest first random effect to the highest.
        marker
            By default the first.
        time
            As in `plot_trajectories`.
        show_ids
            If False, panels are numbered instead.
        """
        timeline = Timeline(self, choose_markers(self._spec, marker)[0], time)
        chosen = views.choose_subjects(timeline, ids, count)
        return curves.subjects(timeline, [(i, timeline.subject_curves(i)) for i in chosen], show_ids)

    def plot_marginal(
        self,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        marker: str | None = None,
        time: str | None = None,
    ) -> Figure:
        """The conditional curve, at b = 0, against the marginal one, averaged over b.

        Parameters
        ----------
        by
            A covariate of the marker with a pair of curves for each value, as in `plot_trajectories`.
        at
            Values of other covariates, as in `contrast`. The rest are held at their mean or commonest level.
        marker, time
            As in `plot_trajectories`.
        """
        return curves.marginal([(each, *each.typical_curves(by, at)) for each in self._timelines(marker, time)])

    def plot_caterpillar(
        self, effects: str | Sequence[str] | None = None, *, ci_prob: float = 0.95, show_ids: bool = True
    ) -> Figure:
        """Each subject's posterior mean and interval of b_i, in order, for the named effects or for all.

        With `show_ids`, up to 60 subjects are labelled. Of more than 400, evenly spaced ranks are drawn.
        """
        table = tidy(self._effects.isel(effect=views.choose_effects(self, effects)), ci_prob)
        return effect_plots.caterpillar(table, self._spec.group, ci_prob, show_ids)

    def plot_effects(self, effects: str | Sequence[str] | None = None, *, show_ids: bool = True) -> Figure:
        """One random effect against another, by default the first two, with subjects' posterior ellipses and G's.

        A single effect is drawn as a histogram under its fitted density. `show_ids` labels up to five furthest out.
        """
        return effect_plots.scatter(views.cloud(self, views.choose_effects(self, effects, 2), 60), show_ids)

    def plot_shrinkage(self, effects: str | Sequence[str] | None = None, *, show_ids: bool = True) -> Figure:
        """Arrows from each subject's unpooled estimate to the empirical Bayes one, for one effect or two.

        `show_ids` labels up to five that move furthest. Of more than 150 subjects, evenly spaced ranks are drawn.
        """
        names = [self._spec.effects[j] for j in views.choose_effects(self, effects, 2)]
        return effect_plots.shrinkage(shrinkage_table(self._problem, self._theta_mean), names, show_ids)

    def plot_residuals(
        self, kind: str = "quantile", *, marker: str | None = None, time: str | None = None, random_seed: Seed = None
    ) -> Figure:
        """Residuals against fitted values, over time and against normal quantiles, at one posterior draw.

        At one draw, a correct model's quantile residuals are independent standard normals, with none of the trend that
        shrinkage gives to posterior means. A pattern should persist for another `random_seed`.

        Parameters
        ----------
        kind
            ``"quantile"``, ``"pearson"`` or ``"response"``, as in `residuals`.
        marker
            By default a row for each and, in a joint model, a row of Cox-Snell and martingale residuals for each cause.
        time
            As in `plot_trajectories`.
        random_seed
            It chooses the draw, and randomises a discrete marker's quantile residuals.
        """
        require_choice("kind", kind, MARKER_KINDS)
        timelines = self._timelines(marker, time)
        rng = np.random.default_rng(random_seed)
        target = views.one_draw(self, rng)
        events = views.event_views(self, target) if self._spec.event and marker is None else {}
        return residuals([(each, views.marker_view(each, target, kind, rng)) for each in timelines], events, kind)

    def _timelines(self, marker: str | None, time: str | None) -> list[Timeline]:
        return [Timeline(self, k, time) for k in choose_markers(self._spec, marker)]
