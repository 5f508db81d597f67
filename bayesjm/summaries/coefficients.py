"""The regression coefficients of the markers and the hazard: their terms, their units, and joint tests of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from bayesjm.data.cohort import Cohort
from bayesjm.errors import DataError
from bayesjm.formula.encoding import Design
from bayesjm.formula.parse import parse_marker
from bayesjm.formula.syntax import BASES, CATEGORIES, Expression
from bayesjm.inference.describe import units
from bayesjm.inference.pooled import sources
from bayesjm.inference.posterior import Posterior
from bayesjm.labels import few
from bayesjm.likelihood.event.design import HazardDesign
from bayesjm.likelihood.likelihood import Likelihood
from bayesjm.plots.points import evenly_spaced
from bayesjm.spec.model import Marker

type Per = Mapping[str | tuple[str, str], float | str] | None

_BASES_OF_LOGS = {"log": np.e, "log2": 2.0, "log10": 10.0}
_LINEAR = {"column", "constant", "I", "scale", "center", "+", "-", "negative", "positive"}
_PIECEWISE = {"pmin", "pmax", "ifelse", "<", "<=", ">", ">="}
_SD_SUBJECTS = 2000  # the SD of an association is that among so many subjects
_SD_DRAWS = 20  # and is averaged over so many draws


@dataclass(frozen=True)
class Coefficient:
    """A β, a γ or an α."""

    index: int  # in θ
    part: str
    term: str
    ratio: str | None  # what it is the log of, if it is anything
    design: Design | None  # that has its column; for an association, that of the column by which it is multiplied
    column: int = 0  # in that design
    marker: int | None = None  # None in the hazard
    association: str | None = None  # the term of the plain association, for an α
    parameter: str | None = None  # of the marker's family, for a coefficient of its submodel
    log_of_base: float = 1.0  # its ratio is exp(log_of_base × it). This is log(10) for a response of log10(y)
    only_at: float | None = None  # of an association that changes with time: the time at which it is this α alone
    is_anchor: bool = False  # whether it holds only far from the data: at the year 0, or at a marker of 0

    @property
    def parts(self) -> tuple[tuple[int, int], ...]:
        """The (factor, part) pairs whose product its column is. There are none for an intercept."""
        return self.design.products[self.column] if self.design else ()

    @property
    def compares(self) -> bool:
        """Neither an intercept nor one column of a curve compares anything."""
        if self.design is None or self.is_anchor:
            return not self.is_anchor
        return bool(self.parts) and not any(_is_part_of_curve(self.design, i) for i, _ in self.parts)

    @property
    def has_unit(self) -> bool:
        """Whether it multiplies a quantity, and not only indicators of levels."""
        if self.design is None or self.association:
            return self.design is None or self.compares
        return self.compares and not all(self.design.factors[i].categorical for i, _ in self.parts)

    def belongs_to(self, term: str) -> bool:
        """Whether it is this column, or one of the columns of this term of the formula."""
        term = term.replace(" ", "")
        if term == self.term.replace(" ", ""):
            return True
        if self.design is None:
            return False
        own = self.design.columns[self.column]
        if not (owner := self.association or self.parameter):
            return own in _columns_of(self.design, term)
        prefix = owner.replace(" ", "") + ":"
        return term.startswith(prefix) and own in _columns_of(self.design, term.removeprefix(prefix))

    def slope_in(self, variable: str) -> float | None:
        """How much its column rises with a variable, if it is only a rescaling of it, such as ``scale(age)``."""
        if self.design is None or self.association or len(self.parts) != 1:
            return None
        column = self.design.select([self.column])
        (factor,) = column.factors
        if factor.categorical or column.variables != (variable,) or not _is_linear(factor.expression):
            return None
        at_0, at_1 = column.matrix(pd.DataFrame({variable: [0.0, 1.0]}))[:, 0]
        return float(at_1 - at_0)


def _is_linear(expression: Expression) -> bool:
    if not expression.variables:
        return True
    if expression.op in ("*", "/"):
        left, right = expression.args
        is_scaling = not right.variables or (expression.op == "*" and not left.variables)
        return is_scaling and _is_linear(left) and _is_linear(right)
    return expression.op in _LINEAR and all(map(_is_linear, expression.args))


def _is_part_of_curve(design: Design, position: int) -> bool:
    """Whether a factor is a basis, or one of several functions of a variable, as in ``age + I(age^2)``.

    No one of those can change alone. The pieces of a broken line do not count, since each is a slope or its change.
    """
    factor = design.factors[position]
    if factor.expression.op in BASES:
        return True
    smooth = [
        other.expression
        for other in design.factors
        if other.expression.variables == factor.expression.variables
        and not other.categorical
        and not any(node.op in _PIECEWISE for node in other.expression.walk())
    ]
    return factor.expression in smooth and len(smooth) > 1 and not all(map(_is_linear, smooth))


def _columns_of(design: Design, term: str) -> list[str]:
    """In the term, a factor ``C(stage)`` may be called ``stage``."""
    expressions = (factor.expression for factor in design.factors)
    written = {each.args[0].label.replace(" ", ""): each.label for each in expressions if each.op in CATEGORIES}
    return design.columns_of(term) or design.columns_of(":".join(written.get(name, name) for name in term.split(":")))


def coefficients(likelihood: Likelihood) -> list[Coefficient]:
    """In the order of the summary."""
    keys = [parameter.key for parameter in likelihood.layout.parameters]
    found = []
    for k, process in enumerate(likelihood.markers):
        ratio = _ratio_name(process.marker)
        logged = logged_response(process.marker)
        log_of_base = logged.log_of_base if logged else 1.0
        for j, i in enumerate(process.beta):
            found.append(Coefficient(i, *keys[i], ratio, process.marker.fixed, j, k, log_of_base=log_of_base))
        for own in process.submodels:
            ratio = {"sigma": "SD ratio", "zero_probability": "odds ratio"}.get(own.name, f"{own.name} ratio")
            design = own.submodel.fixed
            found += [Coefficient(i, *keys[i], ratio, design, j, k, parameter=own.name) for j, i in enumerate(own.beta)]
    time = str(likelihood.spec.time)
    for hazard in likelihood.events:
        event = hazard.event
        ratio = "hazard ratio"
        for cause in hazard.causes:
            for j, i in enumerate(cause.gamma):  # a step in time alone is part of the baseline
                is_step = event.covariates.reads_only(j, time)
                found.append(Coefficient(i, *keys[i], ratio, event.covariates, j, is_anchor=is_step))
            for link, alpha in zip(event.links, cause.alpha, strict=True):
                for (row, column), index in np.ndenumerate(alpha):  # row 0 is plain, and the others are times `by`
                    part, term = keys[index]
                    _, plain = keys[alpha[0, column]]
                    by = link.by if row else None
                    own_alpha = Coefficient(int(index), part, term, ratio, by, max(row - 1, 0), association=plain)
                    if not row and link.by and time in link.by.variables:
                        holds = _is_zero_at(link.by, time, event.origin)
                        own_alpha = replace(own_alpha, only_at=event.origin if holds else None, is_anchor=not holds)
                    found.append(own_alpha)
            found += [Coefficient(i, *keys[i], ratio, None, association=keys[i][1]) for i in cause.loadings]
    return found


def _is_zero_at(design: Design, time: str, value: float) -> bool:
    """False also if that depends on another covariate, or if a column has no value there, as log(0) has none."""
    if design.variables != (time,):
        return False
    try:
        return bool(np.abs(design.matrix(pd.DataFrame({time: [value]}))).max() < 1e-9)
    except DataError:
        return False


def when(coefficient: Coefficient, time: str | None) -> str:
    """The words that follow its unit, if it holds at one time only."""
    return "" if coefficient.only_at is None else f", at {time} = {coefficient.only_at:z.7g}"


class Logged(NamedTuple):
    raw: str  # the y of log(y)
    log_of_base: float


def logged_response(marker: Marker) -> Logged | None:
    """For a response that is written as a logarithm, and is its own linear predictor."""
    response = parse_marker(marker.formula).response[0]
    if marker.link != "identity" or response.op not in _BASES_OF_LOGS:
        return None
    return Logged(response.args[0].label, float(np.log(_BASES_OF_LOGS[response.op])))


def _ratio_name(marker: Marker) -> str | None:
    if marker.link == "log":
        return "rate ratio" if marker.support == "count" else "mean ratio"
    if logged_response(marker):
        return "geometric mean ratio"
    return {"logit": "odds ratio", "cloglog": "hazard ratio"}.get(marker.link)


def steps(
    posterior: Posterior, shown: Sequence[Coefficient], per: Per, labels: Mapping[str, str] | None = None
) -> tuple[np.ndarray, list[str]]:
    """For each coefficient, the change in its column for which it is given, and that change in words."""
    if not isinstance(per, Mapping | None):
        raise ValueError(f"per must map terms to a number or to 'sd', such as {{'age': 10}}, not {per!r}.")
    labels = labels or {}
    known = {key: labels.get(unit, unit) for key, unit in units(posterior.likelihood).items()}
    size = np.ones(len(shown))
    words = [known.get((each.part, each.term), "") for each in shown]
    columns = {each.term for each in shown}

    def precedence(key: str | tuple[str, str]) -> tuple[bool, bool]:
        """A (part, term) overrides the term alone, and one column overrides its whole term."""
        return isinstance(key, tuple), part_and_term(key)[1] in columns

    for key, wanted in sorted((per or {}).items(), key=lambda item: precedence(item[0])):
        part, term = part_and_term(key)
        candidates = {j: each for j, each in enumerate(shown) if each.has_unit and part in (None, each.part)}
        named = [j for j, each in candidates.items() if each.belongs_to(term) or each.slope_in(term)]
        if not named:
            terms = few([each.term for each in shown if each.has_unit], 12) or "none"
            raise ValueError(
                f"per names {key!r}, but the terms of this table that have a unit are: {terms}. For a "
                "covariate with a spline or several terms, compare two of its values with contrast(). For an "
                "association that changes with time, see hazard_ratio()."
            )
        for j in named:
            own = shown[j]
            size[j] = amount = _step(posterior, own, wanted)
            unit = known.get((own.part, own.term), "unit")
            if not own.belongs_to(term) and (slope := own.slope_in(term)):
                unit = f"unit of {labels.get(term, term)}"
                amount = amount / abs(slope) if wanted == "sd" else amount
                size[j] = amount * slope
            elif unit == "unit" and (transformed := _transformation(own)):
                unit = f"unit of {labels.get(transformed, transformed)}"
            unit = unit if amount == 1 else unit.replace("unit", "units", 1)
            words[j] = f"SD of {amount:.4g} {unit}" if wanted == "sd" else f"{amount:.6g} {unit}"
    return size, words


def part_and_term(key: str | tuple[str, str]) -> tuple[str | None, str]:
    """Of a key of `per`."""
    return (key[0], str(key[1])) if isinstance(key, tuple) and len(key) == 2 else (None, str(key))


def _transformation(coefficient: Coefficient) -> str | None:
    """Such as ``log(bmi)``, if that is its number. A plain "per 10 units" would be read as units of the variable."""
    factors = [coefficient.design.factors[i] for i, _ in coefficient.parts] if coefficient.design else []
    numbers = [factor.expression for factor in factors if not factor.categorical]
    return numbers[0].label if len(numbers) == 1 and numbers[0].op != "column" else None


def _step(posterior: Posterior, coefficient: Coefficient, wanted: float | str) -> float:
    if isinstance(wanted, Real) and not isinstance(wanted, bool) and np.isfinite(float(wanted)) and wanted != 0:
        return float(wanted)
    if not isinstance(wanted, str) or wanted != "sd":
        raise ValueError(f"per needs a number other than 0, or 'sd', for {coefficient.term!r}. Got {wanted!r}.")
    if len(coefficient.parts) + bool(coefficient.association) > 1:
        raise ValueError(f"{coefficient.term!r} is an interaction, whose SD has no reading. Give per a number for it.")
    variance = _association_variance if coefficient.association else _column_variance
    return float(np.sqrt(np.mean([variance(source, coefficient) for source in sources(posterior)])))


def _column_variance(posterior: Posterior, coefficient: Coefficient) -> float:
    assert coefficient.design is not None
    cohort = posterior.cohort
    column = coefficient.design.select([coefficient.column])
    if coefficient.marker is not None:
        visit = cohort.measurements[coefficient.marker].visit
        return _variance(column.matrix(cohort.frame(visit))[:, 0], cohort.subject[visit])
    if set(column.variables) <= set(cohort.subjects):  # everyone is in the hazard, with visits or without
        return float(np.var(column.matrix(cohort.subjects), ddof=1))
    return _variance(column.matrix(cohort.frame())[:, 0], cohort.subject)


def _association_variance(posterior: Posterior, coefficient: Coefficient) -> float:
    """That of what α multiplies, at the subjects' visits. It is taken in each draw, since means are shrunk."""
    hazard = next(each for each in posterior.likelihood.events if coefficient.index in each.indices)
    for cause in hazard.causes:
        if coefficient.index in cause.loadings:
            effect = hazard.shared[cause.loadings.index(coefficient.index)]
            return float(np.mean(posterior.thetas[:, posterior.likelihood.layout.sd[effect]] ** 2))
    chosen = evenly_spaced(len(posterior.cohort), _SD_SUBJECTS)
    cohort: Cohort = posterior.cohort.take(chosen)
    start = hazard.event.origin + 1e-6 * hazard.event.duration
    time = np.maximum(cohort.visits[hazard.time_column].to_numpy(), start)
    own = next(cause.associations for cause in hazard.causes if coefficient.index in cause.associations)
    thetas, b = posterior.paired
    variances = []
    for position in evenly_spaced(thetas.shape[0] * thetas.shape[1], _SD_DRAWS):
        draw = np.unravel_index(position, thetas.shape[:2])
        design = HazardDesign.at(hazard, cohort, cohort.subject, time, thetas[draw], b[draw][chosen])
        variances.append(_variance(design.associations[:, own.index(coefficient.index)], cohort.subject))
    return float(np.mean(variances))


def _variance(values: np.ndarray, subject: np.ndarray) -> float:
    """Over subjects if the values never change within one, and otherwise over visits."""
    by_subject = pd.Series(values).groupby(subject)
    is_fixed = (by_subject.max() - by_subject.min()).max() <= 1e-3 * np.std(values)  # a slope has rounding errors
    return float(np.var(by_subject.first() if is_fixed else values, ddof=1))


def hypothesis(posterior: Posterior, terms: str | Sequence[str], part: str | None) -> pd.DataFrame:
    """For each part that has any of the terms, how far 0 lies from the posterior of all their columns."""
    wanted = [terms] if isinstance(terms, str) else list(terms)
    everything = coefficients(posterior.likelihood)
    known = [each for each in everything if part in (None, each.part)]
    if not known:
        raise ValueError(f"part must be one of {few([each.part for each in everything], 12)}, not {part!r}.")
    unknown = [term for term in wanted if not isinstance(term, str) or not any(c.belongs_to(term) for c in known)]
    if unknown or not wanted:
        columns = few([each.term for each in known], 20)
        raise ValueError(
            f"{few(unknown) or 'Nothing'} is not a term. Write a term as the formula has it, or one of the columns "
            f"{columns}."
        )
    rows = []
    for name in dict.fromkeys(each.part for each in known):
        own = [each for each in known if each.part == name]
        if present := [term for term in wanted if any(each.belongs_to(term) for each in own)]:
            index = [each.index for each in own if any(map(each.belongs_to, present))]
            rows.append({"part": name, "term": " + ".join(present)} | _distance_of_zero(posterior.thetas[:, index]))
    return pd.DataFrame(rows)


def _distance_of_zero(draws: np.ndarray) -> dict[str, float]:
    """With posterior mean m and covariance V, the distance of x is (x - m)' V⁻¹ (x - m)."""
    count, df = draws.shape
    if count < 10 * df:
        raise ValueError(f"A test of {df} columns needs a fit with at least {10 * df} draws.")
    mean = draws.mean(axis=0)
    # With centred draws Q R, V = R' R / (count - 1). Powers of calendar years are too collinear to form V itself.
    q, r = np.linalg.qr(draws - mean)
    statistic = float((count - 1) * np.sum(np.linalg.solve(r.T, mean) ** 2))
    further = (count - 1) * np.sum(q**2, axis=1) >= statistic
    return {
        "df": df,
        "chi_square": statistic,
        "p_value": float(stats.chi2.sf(statistic, df)),
        "p_contour": float(further.mean()),
    }
