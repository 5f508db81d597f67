"""Pictures of the checks: the observed data against what the replicates expect."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from bayesjm.checks.compare import Check
from bayesjm.checks.observations import ObservationCheck
from bayesjm.checks.random_effects import RandomEffectsCheck
from bayesjm.checks.ranks import LEVEL
from bayesjm.plots.style import FAINT, MODEL, OBSERVED, grid, styled

_KINDS = "qq", "gradient", "residuals", "p_values", "histograms"
_SIZE = (3.5, 2.9)
_SHADE = 0.2
_AXES = {
    "mean_over_time": "mean",
    "variance_over_time": "variance",
    "residual_over_time": "mean residual",
    "survival": "Kaplan-Meier estimate",
    "overdispersion": "mean squared Pearson residual",
    "zeros": "share of zeros",
    "variogram": "relative squared difference",
    "variance_between_subjects": "correlation of residuals' sizes",
    "survival_by_marker": "log hazard ratio, high to low reading",
}


@styled
def plot_random_effects(
    check: RandomEffectsCheck, kind: str | Sequence[str] | None, effects: str | Sequence[str] | None
) -> Figure:
    labels = list(check.estimates().columns)
    p_values = check.p_values
    default = [each for each in _KINDS[:4] if each != "gradient" or "gradient" in p_values]
    kinds = _chosen("kind", kind, default, _KINDS)
    effects = _chosen("effects", effects, labels, labels)
    draw = {"qq": _qq, "gradient": _gradient, "residuals": _residuals, "p_values": _p_values}
    rows = [[partial(draw[each], check, effect) for each in kinds if each in draw] for effect in effects]
    for row, effect in zip(rows, effects, strict=True):
        row += [partial(_histogram, check, key) for key in _keys(check, effect) if "histograms" in kinds]
    return _figure(check, rows)


@styled
def plot_observations(check: ObservationCheck) -> Figure:
    curves = dict(list(check.curves().groupby(["statistic", "outcome"])))
    outcomes: dict[str, list] = {}
    for key in _varying(check):
        if key in curves and len(curves[key]) > 1:
            panel = partial(_over_time, check, key, curves[key])
        else:
            panel = partial(_group_variances if key[0] == "variance_by_group" else _histogram, check, key)
        outcomes.setdefault("" if key[0].startswith("survival") else key[1], []).append(panel)
    sections = list(outcomes.values())
    if len(outcomes.keys() - {""}) == 1:  # one marker: fill the rows
        sections = [[panel for section in sections for panel in section]]
    longest = max(map(len, sections))
    columns = 4 if longest in (4, 7, 8) else 3
    return _figure(check, [each[lo : lo + columns] for each in sections for lo in range(0, len(each), columns)])


def _chosen(name: str, given: str | Sequence[str] | None, default: list[str], valid: Sequence[str]) -> list[str]:
    chosen = default if given is None else [given] if isinstance(given, str) else list(given)
    if not chosen or not set(chosen) <= set(valid):
        raise ValueError(f"{name} must be among {list(valid)}, not {given!r}.")
    return chosen


def _varying(check: Check) -> list[tuple[str, str]]:
    """The statistics that have something to show. One that the estimates determine is the same in every replicate."""
    spread = check.statistics().nunique()
    return [key for key in check.p_values.index if spread[key] > 1] or list(check.p_values.index)


def _keys(check: RandomEffectsCheck, effect: str) -> list[tuple[str, str]]:
    """A correlation goes with the first of its two effects."""
    own = {effect, *(f"{effect}, {other}" for other in check.estimates().columns)}
    return [key for key in check.p_values.index if key[1] in own]


def _figure(check: Check, rows: list[list]) -> Figure:
    columns = max(map(len, rows))
    width, height = _SIZE if columns > 1 else (5.0, 3.4)
    figure, axes = grid(len(rows), columns, (width, height + 0.6 / len(rows)))  # with room for the title and legend
    for panels, row in zip(rows, axes, strict=True):
        for panel, ax in zip(panels, row, strict=False):
            panel(ax)
        for ax in row[len(panels) :]:
            ax.remove()
    handles = [
        Line2D([], [], color=OBSERVED, marker="o", markersize=4, label="observed"),
        Line2D([], [], color=MODEL, label="expected"),
        Patch(color=MODEL, alpha=_SHADE, linewidth=0, label="95% of replicates"),
    ]
    figure.legend(handles=handles, loc="outside lower center", ncols=3)
    figure.suptitle(f"Overall p = {check.p_value:.3f}, from {check.replicates} replicates")
    return figure


def _band(ax: Axes, x: pd.Series, band: pd.DataFrame, style: str = "o-") -> None:
    ax.fill_between(x, band["lower"], band["upper"], color=MODEL, alpha=_SHADE, linewidth=0)
    ax.plot(x, band["expected"], color=MODEL, linewidth=1.2)
    ax.plot(x, band["observed"], style, color=OBSERVED, markersize=3, linewidth=1.2)


def _title(check: Check, key: tuple[str, str], subject: str | None = None) -> str:
    p_value = check.p_values.get(key)
    return f"{key[1]}\n{subject or key[0].replace('_', ' ')}" + ("" if p_value is None else f", p = {p_value:.3f}")


def _qq(check: RandomEffectsCheck, effect: str, ax: Axes) -> None:
    band = check.quantiles().query("effect == @effect")
    _band(ax, band["normal_quantile"], band, "o")
    ax.set(title=f"{effect}\nQ-Q plot", xlabel="normal quantile", ylabel="empirical Bayes estimate")


def _gradient(check: RandomEffectsCheck, effect: str, ax: Axes) -> None:
    band = check.gradient().query("effect == @effect")
    ax.axhline(1, color=FAINT, linewidth=0.8, linestyle=":")
    _band(ax, band["b"], band)
    title = _title(check, ("gradient", effect), "gradient function")
    ax.set(title=title, xlabel="value of the effect", ylabel="above 1: mass is missing")


def _residuals(check: RandomEffectsCheck, effect: str, ax: Axes) -> None:
    band = check.group_means().query("effect == @effect")
    group = band["group"]
    ax.axhline(0, color=FAINT, linewidth=0.8, linestyle=":")
    ax.bar(group, band["upper"] - band["lower"], 0.5, band["lower"], color=MODEL, alpha=_SHADE)
    ax.hlines(band["expected"], group - 0.25, group + 0.25, color=MODEL, linewidth=1.2)
    ax.plot(group, band["observed"], "o", color=OBSERVED, markersize=5)
    ax.use_sticky_edges = False
    ax.set_xticks(group, ["lowest", *(["middle"] if len(group) == 3 else [""] * (len(group) - 2)), "highest"])
    ax.set(title=_title(check, ("residual_by_group", effect)), xlabel="subjects by estimate", ylabel="mean residual")


def _p_values(check: RandomEffectsCheck, effect: str, ax: Axes) -> None:
    p_values = check.p_values.loc[_keys(check, effect)]
    least = 0.6 / (check.replicates + 1)
    names = [
        name.replace("_by", "\nby").replace("_", " ") + label.removeprefix(effect).replace(",", "\nwith", 1)
        for name, label in p_values.index
    ]
    ax.axvspan(LEVEL, 1.2, color=MODEL, alpha=_SHADE, linewidth=0)
    ax.plot(p_values.to_numpy(), range(len(names)), "o", color=OBSERVED, markersize=5)
    ax.set_yticks(range(len(names)), names)
    ax.set(xscale="log", xlim=(least, 1.2), ylim=(len(names) - 0.5, -0.6), xlabel="p-value, taken alone")
    ticks = [tick for tick in (0.001, 0.01, 0.05, 0.2, 1) if tick > least]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.set_title(f"{effect}\nevery statistic")


def _histogram(check: Check, key: tuple[str, str], ax: Axes) -> None:
    values = check.statistics()[key].to_numpy()
    row = check.summary().loc[key]
    step = np.diff(np.unique(values)).min() if np.ptp(values) else 1.0
    step *= np.ptp(values) <= 60 * step  # a statistic with few values gets a bar for each
    bins = np.arange(values.min() - step / 2, values.max() + step, step).tolist() if step else 30
    ax.axvspan(row["lower"] - step / 2, row["upper"] + step / 2, color=MODEL, alpha=_SHADE, linewidth=0)
    ax.hist(values[1:], bins, color=FAINT)
    ax.axvline(row["expected"], color=MODEL, linewidth=1.2)
    ax.axvline(row["observed"], color=OBSERVED, linewidth=2)
    ax.set(title=_title(check, key), xlabel=_AXES.get(key[0], key[0].replace("_", " ")), ylabel="replicates")


def _over_time(check: Check, key: tuple[str, str], band: pd.DataFrame, ax: Axes) -> None:
    _band(ax, band["time"], band)
    ax.set(title=_title(check, key), xlabel=band["axis"].iloc[0], ylabel=_AXES[key[0]])


def _group_variances(check: ObservationCheck, key: tuple[str, str], ax: Axes) -> None:
    band = check.group_variances()
    band = band[band["outcome"] == key[1]]
    place = np.arange(len(band))
    ax.barh(place, band["upper"] - band["lower"], 0.6, band["lower"], color=MODEL, alpha=_SHADE)
    ax.vlines(band["expected"], place - 0.3, place + 0.3, color=MODEL, linewidth=1.2)
    ax.plot(band["observed"], place, "o", color=OBSERVED, markersize=5)
    ax.use_sticky_edges = False
    ax.set_yticks(place, band["group"], fontsize=min(9, 130 / len(band)))
    ax.invert_yaxis()
    ax.set(title=_title(check, key), xlabel="relative residual variance")
