"""The saved form of a model: a specification as plain JSON values, and a cohort as a data set that netCDF can hold.

Every key is written out here, so that a change to a dataclass cannot change the format.
"""

import copy
import json
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np
import pandas as pd
import xarray as xr

from bayesjm.data.categories import MAX_CATEGORIES, Categories
from bayesjm.data.cohort import Cohort, Episodes, Wide
from bayesjm.data.columns import Reading
from bayesjm.data.outcomes import Support
from bayesjm.errors import DataError, FormulaError
from bayesjm.formula import bases
from bayesjm.formula.encoding import MAX_COLUMNS, Alias, Design, Factor, Grouping, Product
from bayesjm.formula.parse import parse_event, parse_marker, parse_submodel
from bayesjm.formula.syntax import PI, Expression, parse_expression, tokenize, with_pi
from bayesjm.formula.terms import check_factor
from bayesjm.likelihood.effects.shapes import DISTRIBUTIONS
from bayesjm.likelihood.families import FAMILIES, require_parameters
from bayesjm.spec import options
from bayesjm.spec.baselines import BASELINES
from bayesjm.spec.model import AnyEvent, Association, Cluster, Event, Events, HazardLink, Marker, Spec, Submodel

FORMAT = 3
FORMATS = range(1, FORMAT + 1)  # those that open
_DAMAGE = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)


def spec_to_dict(spec: Spec) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "group": spec.group,
        "time": spec.time,
        "markers": [_write_marker(marker) for marker in spec.markers],
        "event": spec.event and _write_events(spec.event),
        "distribution": spec.distribution,
        "components": spec.components,
        "correlated": spec.correlated,
        "levels": [{"column": name, "levels": list(levels)} for name, levels in spec.levels],
        "varying": list(spec.varying),
        "reading": _write_reading(spec.reading),
        "margins": [list(row) for row in spec.margins],
    }


def spec_from_dict(saved: Mapping[str, Any]) -> Spec:
    """Rebuild a specification. Every formula and expression is vetted, and none is evaluated."""
    try:
        _check_format(saved["format"])
        if saved["format"] == 1:
            saved = _formulas_of_format_1(saved)
        markers = tuple(_read_marker(marker) for marker in saved["markers"])
        return Spec(
            group=str(saved["group"]),
            time=None if saved["time"] is None else str(saved["time"]),
            markers=markers,
            event=None if saved["event"] is None else _read_events(saved["event"], len(markers)),
            distribution=options.choice("distribution", saved["distribution"], list(DISTRIBUTIONS)),
            components=options.whole("components", saved["components"], 1, options.MAX_COMPONENTS),
            correlated=options.flag("correlated", saved["correlated"]),
            levels=tuple((str(item["column"]), _texts(item["levels"])) for item in saved["levels"]),
            varying=_texts(saved["varying"]),
            reading=_read_reading(saved["reading"]),
            margins=tuple(tuple(map(float, row)) for row in saved.get("margins", ())),
        )
    except (DataError, FormulaError):
        raise
    except _DAMAGE as error:
        raise DataError(f"The saved specification is damaged: {error!r}.") from error


def _formulas_of_format_1(old: Mapping[str, Any]) -> dict[str, Any]:
    """In format 1 a boolean is a number, pi is a column, and %in% binds as loosely as Python's ``in``."""
    saved = copy.deepcopy(dict(old))
    saved["reading"] = _write_reading(Reading(verbatim=True))
    parts = list(saved["markers"])
    designs = [design for marker in parts for design in (marker["fixed"], marker["offset"], *marker["random"])]
    if event := saved["event"]:
        parts.append(event)
        designs += [event["covariates"], *(link["coding"] for link in event["links"] if link["coding"])]
    for part in parts:
        words = [token.text for token in tokenize(part["formula"])]
        if "%in%" in words:
            part["formula"] = " ".join("in" if word == "%in%" else word for word in words)
    for design in designs:
        design["aliases"] = []
        for factor in design["factors"]:
            factor |= {"boolean": False, "pi": False}
    return saved


def _check_format(version: Any) -> None:
    if version not in FORMATS:
        raise DataError(f"This was saved in format {version}, and this release reads up to {FORMAT}. Upgrade bayesjm.")


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise DataError(f"The saved model is damaged: {what}.")


def _texts(values: Any) -> tuple[str, ...]:
    return tuple(map(str, values))


def _write_reading(reading: Reading) -> dict[str, Any]:
    return {
        "missing_codes": [{"column": name, "codes": list(codes)} for name, codes in reading.codes],
        "copies": reading.copies,
        "verbatim": reading.verbatim,
    }


def _read_reading(saved: Mapping[str, Any]) -> Reading:
    return Reading(
        codes=tuple((str(item["column"]), tuple(map(float, item["codes"]))) for item in saved["missing_codes"]),
        copies=options.choice("copies", saved["copies"], ("allowed", "judged", "refused")),
        verbatim=options.flag("verbatim", saved["verbatim"]),
    )


def _write_marker(marker: Marker) -> dict[str, Any]:
    saved: dict[str, Any] = {
        "name": marker.name,
        "formula": marker.formula,
        "family": marker.family,
        "link": marker.link,
        "support": marker.support,
        "fixed": _write_design(marker.fixed),
        "offset": _write_design(marker.offset),
        "random": [_write_design(design) for design in marker.random],
        "clusters": [_write_cluster(cluster) for cluster in marker.clusters],
        "submodels": [_write_submodel(submodel) for submodel in marker.submodels],
        "serial_gap": marker.serial_gap,
    }
    if categories := marker.categories:
        pairs = zip(categories.labels, categories.scores, strict=True)
        saved["categories"] = [{"label": label, "score": score} for label, score in pairs]
    return saved


def _read_marker(saved: Mapping[str, Any]) -> Marker:
    options.choice("support", saved["support"], get_args(Support.__value__))
    formula = parse_marker(saved["formula"])
    listed = saved.get("categories", ())
    categories = Categories(_texts(each["label"] for each in listed), tuple(int(each["score"]) for each in listed))
    expected = range(2, MAX_CATEGORIES + 1) if saved["family"] == "ordinal" else range(1)
    _require(len(categories) in expected and np.all(np.diff(categories.scores) > 0), "a marker's categories")
    submodels = tuple(map(_read_submodel, saved.get("submodels", ())))  # before format 3 there are none
    require_parameters(options.choice("family", saved["family"], tuple(FAMILIES)), [own.parameter for own in submodels])
    serial_gap = float(saved.get("serial_gap", 0.0))
    _require(serial_gap == 0 or (0 < serial_gap < np.inf and saved["family"] == "gaussian"), "a serial correlation")
    return Marker(
        name=str(saved["name"]),
        formula=formula.text,
        family=str(saved["family"]),
        link=str(saved["link"]),
        support=saved["support"],
        max_count=FAMILIES[saved["family"]].max_count,
        fixed=_read_design(saved["fixed"]),
        offset=_read_design(saved["offset"]),
        random=tuple(_read_design(design) for design in saved["random"]),
        clusters=tuple(_read_cluster(cluster) for cluster in saved["clusters"]),
        categories=categories,
        censored=bool(formula.flags),
        submodels=submodels,
        serial_gap=serial_gap,
    )


def _write_submodel(submodel: Submodel) -> dict[str, Any]:
    return {
        "parameter": submodel.parameter,
        "formula": submodel.formula,
        "fixed": _write_design(submodel.fixed),
        "offset": _write_design(submodel.offset),
        "random": [_write_design(design) for design in submodel.random],
    }


def _read_submodel(saved: Mapping[str, Any]) -> Submodel:
    return Submodel(
        parameter=str(saved["parameter"]),
        formula=parse_submodel(saved["parameter"], saved["formula"]).text,
        fixed=_read_design(saved["fixed"]),
        offset=_read_design(saved["offset"]),
        random=tuple(_read_design(design) for design in saved["random"]),
    )


def _write_events(event: AnyEvent) -> dict[str, Any]:
    if isinstance(event, Event):
        return _write_event(event)
    return {
        "parts": [_write_event(part) for part in event.parts],
        "causes": list(event.causes),
        "states": list(event.states),
        "state_column": event.state_column,
    }


def _read_events(saved: Mapping[str, Any], markers: int) -> AnyEvent:
    if "parts" not in saved:
        return _read_event(saved, markers)
    parts = tuple(_read_event(part, markers) for part in saved["parts"])
    states = _texts(saved["states"])
    frail = {part.name for part in parts if part.random}
    _require(all(set(part.shared) <= frail for part in parts), "the frailties that the events share")
    moves = [code for part in parts if part.state is not None for code in (part.state, part.first_code - 1)]
    _require(all(0 <= state < len(states) for state in moves), "the states of the transitions")
    column = None if saved["state_column"] is None else str(saved["state_column"])
    return Events(parts, _texts(saved["causes"]), parts[0].nodes, states, column)


def _write_event(event: Event) -> dict[str, Any]:
    return {
        "formula": event.formula,
        "causes": list(event.causes),
        "covariates": _write_design(event.covariates),
        "strata": event.strata and _write_grouping(event.strata),
        "links": [
            {
                "marker": link.marker,
                "kind": link.association.kind,
                "lag": link.association.lag,
                "by": link.association.by,
                "window": link.association.window,
                "coding": link.by and _write_design(link.by),
                "zero": link.zero,
            }
            for link in event.links
        ],
        "baseline": event.baseline,
        "knots": list(event.knots),
        "nodes": event.nodes,
        "censored": list(event.censored),
        "codes": list(event.codes),
        "varying": list(event.varying),
        "time_zero": event.time_zero,
        "random": [_write_design(design) for design in event.random],
        "shared": list(event.shared),
        "table": event.table,
        "first_code": event.first_code,
        "state": event.state,
        "span": event.span and list(event.span),
    }


def _read_event(saved: Mapping[str, Any], markers: int) -> Event:
    knots = tuple(map(float, saved["knots"]))
    _require(len(knots) > 1 and np.isfinite(knots).all() and np.all(np.diff(knots) > 0), "the baseline's knots")
    return Event(
        formula=parse_event(saved["formula"]).text,
        causes=_texts(saved["causes"]),
        covariates=_read_design(saved["covariates"]),
        strata=None if saved["strata"] is None else _read_grouping(saved["strata"]),
        links=tuple(
            HazardLink(
                options.whole("An association's marker", link["marker"], 0, markers - 1),
                options.read_association(Association(link["kind"], link["lag"], link["by"], link.get("window"))),
                None if link["coding"] is None else _read_design(link["coding"]),
                float(link.get("zero", 0.0)),
            )
            for link in saved["links"]
        ),
        baseline=options.choice("baseline", saved["baseline"], list(BASELINES)),
        knots=knots,
        nodes=options.whole("hazard_nodes", saved["nodes"], 1, options.MAX_NODES),
        censored=_texts(saved["censored"]),
        codes=tuple(code if isinstance(code, str) else float(code) for code in saved["codes"]),
        varying=_texts(saved["varying"]),
        time_zero=float(saved.get("time_zero", 0.0)),  # format 1 always counts from 0
        random=tuple(_read_design(design) for design in saved.get("random", ())),
        shared=_texts(saved.get("shared", ())),
        table=int(saved.get("table", -1)),
        first_code=int(saved.get("first_code", 1)),
        state=None if saved.get("state") is None else int(saved["state"]),
        span=None if saved.get("span") is None else (float(saved["span"][0]), float(saved["span"][1])),
    )


def _write_grouping(grouping: Grouping) -> dict[str, Any]:
    return {"variables": list(grouping.variables), "levels": [list(key) for key in grouping.keys]}


def _read_grouping(saved: Mapping[str, Any]) -> Grouping:
    grouping = Grouping(_texts(saved["variables"]), tuple(map(_texts, saved["levels"])))
    _require(all(len(key) == len(grouping.variables) for key in grouping.keys), f"the levels of {grouping.name}")
    return grouping


def _write_cluster(cluster: Cluster) -> dict[str, Any]:
    return _write_grouping(cluster) | {"design": _write_design(cluster.design)}


def _read_cluster(saved: Mapping[str, Any]) -> Cluster:
    """One that was saved with no design has an intercept alone."""
    grouping = _read_grouping(saved)
    design = _read_design(saved["design"]) if "design" in saved else Cluster.design
    return Cluster(grouping.variables, grouping.keys, design)


def _transforms(expression: Expression) -> list[Expression]:
    """The transforms that learn, outermost first and then left to right: the order of "learned"."""
    return [node for node in expression.walk() if node.op in bases.LEARNED]


def _write_design(design: Design) -> dict[str, Any]:
    return {
        "factors": [
            {
                "expression": factor.expression.text,
                "levels": factor.levels and list(factor.levels),
                "learned": [list(dict(factor.learned)[node.text]) for node in _transforms(factor.expression)],
                "boolean": factor.boolean,
                "pi": PI in factor.expression.walk(),
            }
            for factor in design.factors
        ],
        "columns": [
            {"name": name, "product": _write_product(product)}
            for name, product in zip(design.columns, design.products, strict=True)
        ],
        "aliases": [
            {
                "name": alias.name,
                "product": _write_product(alias.product),
                "others": [{"weight": weight, "product": _write_product(product)} for weight, product in alias.others],
                "tolerance": alias.tolerance,
            }
            for alias in design.aliases
        ],
    }


def _write_product(product: Product) -> list[dict[str, int]]:
    return [{"factor": factor, "part": part} for factor, part in product]


def _read_factor(saved: Mapping[str, Any]) -> Factor:
    expression = parse_expression(saved["expression"])
    if options.flag("pi", saved["pi"]):
        expression = with_pi(expression)
    check_factor(expression.args[0] if expression.op == "offset" else expression)
    learned = {}
    for node, numbers in zip(_transforms(expression), saved["learned"], strict=True):
        learned[node.text] = tuple(map(float, numbers))
        _require(bases.plausible(node, learned[node.text]), f"the numbers that fix {node.text}")
    levels = None if saved["levels"] is None else _texts(saved["levels"])
    return Factor(expression, levels, tuple(sorted(learned.items())), options.flag("boolean", saved["boolean"]))


def _read_design(saved: Mapping[str, Any]) -> Design:
    factors = tuple(_read_factor(factor) for factor in saved["factors"])

    def product(column: Mapping[str, Any]) -> Product:
        pairs = tuple((int(item["factor"]), int(item["part"])) for item in column["product"])
        _require(all(0 <= i < len(factors) and 0 <= part < factors[i].width for i, part in pairs), "a design's column")
        return pairs

    columns = saved["columns"]
    _require(len(columns) + len(saved["aliases"]) <= MAX_COLUMNS, "the columns of a design")
    aliases = tuple(
        Alias(
            name=str(alias["name"]),
            product=product(alias),
            others=tuple((float(other["weight"]), product(other)) for other in alias["others"]),
            tolerance=float(alias["tolerance"]),
        )
        for alias in saved["aliases"]
    )
    return Design(_texts(column["name"] for column in columns), factors, tuple(map(product, columns)), aliases)


_EPISODE_COLUMNS = {
    "subject": np.intp,
    "start": float,
    "stop": float,
    "outcome": np.intp,
    "width": float,
    "state": np.intp,
}


def cohort_to_dataset(cohort: Cohort) -> xr.Dataset:
    """Covariates are numbered, with their names and levels in a JSON attribute, since netCDF restricts names."""
    numeric = cohort.ids.dtype.kind in "iu"
    wide = cohort.wide()
    variables: dict[str, Any] = {
        "subject_id": ("subject", cohort.ids.to_numpy(dtype=np.int64 if numeric else str)),
        "entry": ("subject", cohort.entry),
        "stop": ("subject", cohort.stop),
        "cause": ("subject", cohort.cause),
        "visit_subject": ("visit", cohort.subject),
        "source": ("visit", cohort.source),
        "y": (("visit", "marker"), wide.y),
        "trials": (("visit", "marker"), wide.trials),
    }
    if any(own.limits is not None for own in cohort.measurements):
        variables["lower_limit"] = (("visit", "marker"), wide.lower)
        variables["upper_limit"] = (("visit", "marker"), wide.upper)
    layout: dict[str, Any] = {"id": cohort.ids.name, "subject": [], "visit": []}
    several = sum(len(own.subject) for own in cohort.episodes) > len(cohort)
    if several or any(own.width.any() for own in cohort.episodes):  # else the subjects' own columns say it all
        layout["events"] = len(cohort.episodes)
        for j, own in enumerate(cohort.episodes):
            variables |= {f"episode_{j}_{name}": (f"episode_{j}", getattr(own, name)) for name in _EPISODE_COLUMNS}
    for dim, frame in (("subject", cohort.subjects), ("visit", cohort.visits)):
        for position, (name, values) in enumerate(frame.items()):
            levels = values.cat.categories.tolist() if values.dtype == "category" else None
            layout[dim].append({"name": name, "levels": levels})
            stored = values.to_numpy(dtype=float) if levels is None else values.cat.codes.to_numpy(dtype=np.int32)
            variables[f"{dim}_column_{position}"] = (dim, stored)
    return xr.Dataset(variables, attrs={"format": FORMAT, "layout": json.dumps(layout)})


def cohort_from_dataset(saved: xr.Dataset) -> Cohort:
    def read(name: str, dtype: type, *dims: str) -> np.ndarray:
        return np.array(saved[name].transpose(*dims).values, dtype=dtype, order="C")

    def frame(dim: str) -> pd.DataFrame:
        columns: dict[str, Any] = {}
        for position, item in enumerate(layout[dim]):
            values = read(f"{dim}_column_{position}", float if item["levels"] is None else np.intp, dim)
            levels = None if item["levels"] is None else pd.Index(item["levels"], dtype=str)
            columns[item["name"]] = values if levels is None else pd.Categorical.from_codes(values, levels)
        return pd.DataFrame(columns, index=pd.RangeIndex(saved.sizes[dim]))

    def episodes_of(event: int) -> Episodes:
        dim = f"episode_{event}"
        return Episodes(**{name: read(f"{dim}_{name}", dtype, dim) for name, dtype in _EPISODE_COLUMNS.items()})

    try:
        _check_format(saved.attrs["format"])
        layout = json.loads(saved.attrs["layout"])
        ids = saved["subject_id"].values
        y = read("y", float, "visit", "marker")
        wide = Wide.blank(*y.shape)._replace(y=y, trials=read("trials", float, "visit", "marker"))
        if "lower_limit" in saved:
            lower, upper = (read(name, float, "visit", "marker") for name in ("lower_limit", "upper_limit"))
            wide = wide._replace(lower=lower, upper=upper)
        times = read("entry", float, "subject"), read("stop", float, "subject")
        episodes = tuple(map(episodes_of, range(layout.get("events", 0))))
        if not episodes and np.any(np.not_equal(*times)):  # without an event, both are 0
            episodes = (Episodes.one_each(*times, read("cause", np.intp, "subject")),)
        cohort = Cohort(
            ids=pd.Index(ids, dtype=np.int64 if ids.dtype.kind in "iu" else str, name=layout["id"]),
            subjects=frame("subject"),
            visits=frame("visit"),
            subject=read("visit_subject", np.intp, "visit"),
            source=read("source", np.intp, "visit"),
            measurements=wide.measurements(),
            episodes=episodes,
        )
    except DataError:
        raise
    except _DAMAGE as error:
        raise DataError(f"The saved data are damaged: {error!r}.") from error
    in_order = np.all(np.diff(cohort.subject, prepend=0, append=max(len(cohort) - 1, 0)) >= 0)
    _require(in_order and all(np.all(own.outcome >= 0) for own in episodes), "the visits' subjects or the causes")
    for own in episodes:
        _require(np.array_equal(own.subject[np.diff(own.subject, prepend=-1) != 0], range(len(cohort))), "the episodes")
    return cohort
